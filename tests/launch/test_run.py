from pathlib import Path

import pytest

from demoforge.launch.run import read_steps

EXAMPLES = sorted((Path(__file__).parents[2] / "examples" / "launch").glob("*.toml"))
STEPS = """
[[step]]
command = "generate"
task = "reach"
n = 3
output = "my démos.hdf5"
control-hz = 10

[[step]]
command = "data info"
file = "my démos.hdf5"
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("text", [STEPS, "\ufeff" + STEPS.replace("\n", "\r\n").replace("task", "Task")])
def test_runs_each_step_with_its_options(cli, text):
    Path("job.toml").write_bytes(text.encode())
    first, second = cli("run", "job.toml")["steps"]
    assert (first["command"], first["attempts"], second["episodes"]) == ("generate", 3, 3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("data info", "data inf", 'step 2: Unknown command "data inf". Did you mean "data info"?'),
        ("file =", "flie =", 'Did you mean "file"?'),
        ('file = "my démos.hdf5"', "", "data info needs file"),
        ("n = 3", 'n = "three"', "episodes cannot be 'three'"),
        ("n = 3", "n = 3\nepisodes = 4", "given twice"),
        ("n = 3", "n = ", "line 5"),
        ("[[step]]", "[[steps]]", "[[step]] tables"),
        ("data info", "run", "Unknown command"),
        ('file = "my', r'file = "runs\new', "a backslash changes the letter"),
    ],
)
def test_a_mistake_in_any_step_is_found_before_the_first_runs(cli_error, old, new, message):
    Path("job.toml").write_text(STEPS.replace(old, new), "utf-8")
    assert message in cli_error("run", "job.toml")
    assert not Path("my démos.hdf5").exists()


def test_a_tilde_is_the_home_folder():
    Path("job.toml").write_text(STEPS.replace("my d", "~/my d"), "utf-8")
    assert read_steps(Path("job.toml"))[0][1].output == Path.home() / "my démos.hdf5"


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_are_valid(path):
    assert read_steps(path)
