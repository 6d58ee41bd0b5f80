import pytest

from demoforge.launch.generate import Generate
from demoforge.policies import Budget, Demos, save_policy, train


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """Demos of `reach` and `lift`, and a barely trained policy of each kind for `lift`."""
    folder = tmp_path_factory.mktemp("learning")
    for task in ("reach", "lift"):
        Generate(task, folder / f"{task}.hdf5", 20).run()
    for method in ("bc", "flow"):
        run = train(Demos([folder / "lift.hdf5"]), method, Budget(steps=300), device="cpu")
        save_policy(run.policy, folder / f"{method}.safetensors")
    return folder
