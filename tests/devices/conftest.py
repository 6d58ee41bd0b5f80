import pytest

from demoforge.devices import View, bindings
from demoforge.sim.render.camera import look_at


@pytest.fixture(autouse=True)
def user_file(tmp_path, monkeypatch):
    """The developer's own bindings stay out of the tests."""
    monkeypatch.setattr(bindings, "user_file", lambda: tmp_path / "user.toml")
    return tmp_path / "user.toml"


@pytest.fixture
def view():
    """From the robot's right, so that the viewer's right is +x and forward is +y."""
    return View(look_at((0.5, -0.8, 0.7), (0.5, 0.0, 0.1)), (1280, 720), (0.5, 0.0, 0.1))
