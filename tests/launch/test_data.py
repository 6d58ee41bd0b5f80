import pytest

from demoforge.episodes.store import EpisodeWriter

from ..episodes.synthetic import SETUP, episode, write


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "mes démos.hdf5", range(3))


def test_info_counts_what_a_live_writer_has_saved(cli, path):
    with EpisodeWriter(path, SETUP) as writer:
        writer.add([episode(10, source="keyboard", label="good")])
        info = cli("data", "info", path)
    expected = {
        "episodes": 4,
        "steps": 213,
        "action_dim": 7,
        "successes": 3,
        "lengths": {"min": 50, "median": 51.5, "max": 60},
        "sources": {"planner": 3, "keyboard": 1},
        "labels": {"good": 1},
        "task": "stack",
        "robot": "panda",
    }
    assert {key: info[key] for key in expected} == expected


def test_label_and_delete(cli, path):
    assert cli("data", "label", path, "bad", "demo_0", "2")["labelled"] == ["demo_0", "demo_2"]
    cli("data", "label", path, "none", "0")
    assert cli("data", "delete", path, "1") == {"deleted": ["demo_1"], "episodes": 2, "steps": 102, "action_dim": 7}
    listed = cli("data", "info", path, "--list")["list"]
    assert [(each["name"], each["label"]) for each in listed] == [("demo_0", ""), ("demo_2", "bad")]
    cli("data", "delete", path, "0", "2")
    assert cli("data", "info", path)["lengths"] is None


def test_mistakes_change_nothing(cli_error, path):
    before = path.read_bytes()
    assert "demo_9" in cli_error("data", "delete", path, "0", "9")
    assert "at least one episode" in cli_error("data", "delete", path)
    assert "does not exist" in cli_error("data", "label", path.with_name("typo.hdf5"), "good", "0")
    assert "is a folder" in cli_error("data", "info", path.parent)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
