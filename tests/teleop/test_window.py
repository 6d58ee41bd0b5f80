"""The real commands in a real window, under Xvfb. `scripts.py` holds what the scripted user does, and checks."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from demoforge.episodes.episode import ACTORS
from demoforge.episodes.store import EpisodeFile
from demoforge.sim import episode_seeds

SMALL = ("--size", 640, 360, "--quality", "low")
EXAMPLES = Path(__file__).parents[2] / "examples"
TASK_WITH_FUNCTION = """
from msgspec.structs import replace
from demoforge.sim.tasks import get_task

def is_high(obs):
    return obs["cube_pos"][2] > 0.2

def task():
    return replace(get_task("lift"), success=is_high)
"""
BARE = {key: value for key, value in os.environ.items() if "DISPLAY" not in key and not key.startswith("SDL_")}


@pytest.fixture(scope="module")
def puppet(require, opengl, tmp_path_factory):
    require(shutil.which("Xvfb") and shutil.which("xdotool"), "Xvfb and xdotool")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1400x900x24", "-noreset", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        own = {
            "DISPLAY": f":{server.stdout.readline().strip()}",
            "XDG_CONFIG_HOME": str(tmp_path_factory.mktemp("config")),
        }

        def run(script, *words, code=0, cwd=None, as_json=True):
            words += ("--json",) * as_json
            command = [sys.executable, Path(__file__).with_name("puppet.py"), script, *map(str, words)]
            result = subprocess.run(command, env=BARE | own, cwd=cwd, capture_output=True, text=True, timeout=600)
            assert result.returncode == code, result.stderr
            assert "leaked" not in result.stderr
            return json.loads(result.stdout) if as_json and result.stdout else result.stderr

        yield run
        server.terminate()


def read(path):
    with EpisodeFile(path) as file:
        return list(file)


def actors_in_turn(episode):
    return [ACTORS[actor] for actor in episode.actors[np.flatnonzero(np.diff(episode.actors, prepend=99))]]


@pytest.fixture
def brief_validation(monkeypatch):
    monkeypatch.setattr("demoforge.policies.runs.validation.QUICK_VALIDATION", 1)
    monkeypatch.setattr("demoforge.policies.runs.validation.FULL_VALIDATION", 2)


@pytest.fixture
def assert_usable(cli, tmp_path, brief_validation):
    def check(path, source):
        (episode,) = read(path)
        assert episode.success and episode.source == source and actors_in_turn(episode) == ["human"]
        report = cli("replay", path, "--check")
        assert (report["successes"], report["max_drift"]) == (1, 0)
        cli("train", path, "-o", tmp_path / "policy.safetensors", "--steps", 5)
        assert (tmp_path / "policy.safetensors").exists()

    return check


def test_keyboard_stacks_through_a_rewind(puppet, tmp_path, assert_usable):
    report = puppet("keyboard_stack", "teleop", "stack", "-o", tmp_path / "a.hdf5", *SMALL)
    assert (report["episodes"], report["successes"]) == (1, 1)
    assert_usable(tmp_path / "a.hdf5", "keyboard")


def test_mouse_stacks_from_another_angle(puppet, tmp_path, assert_usable):
    puppet("mouse_stack", "teleop", "stack", "-o", tmp_path / "a.hdf5", *SMALL)
    assert_usable(tmp_path / "a.hdf5", "keyboard")


def test_tab_switches_arms_and_esc_keeps_the_unfinished_episode(puppet, tmp_path):
    report = puppet("two_arms", "teleop", "handover", "-o", tmp_path / "a.hdf5", *SMALL)
    assert (report["total"], report["successes"]) == (1, 0)


def test_a_whole_session_on_the_gamepad(puppet, tmp_path, assert_usable):
    assert puppet("gamepad_session", "teleop", *SMALL, cwd=tmp_path)["file"] == "stack.hdf5"
    assert_usable(tmp_path / "stack.hdf5", "gamepad")


def test_what_was_shown_as_saved_survives_a_kill(puppet, tmp_path, cli):
    path = tmp_path / "a.hdf5"
    puppet("keep_discard_focus_resize_kill", "teleop", "stack", "-o", path, *SMALL, code=-signal.SIGKILL)
    (episode,) = read(path)
    assert not episode.success and "operator" in episode.failure
    assert cli("replay", path, "--check")["max_drift"] == 0


def test_assist_then_autopilot_add_to_a_file(puppet, tmp_path, cli):
    path = tmp_path / "a.hdf5"
    cli("generate", "lift", "-n", 1, "-o", path)
    assert puppet("assist", "teleop", "lift", "-o", path, "--assist", "planner", "-n", 2, *SMALL)["total"] == 3
    episodes = read(path)
    assert [episode.seed for episode in episodes] == list(episode_seeds("demos")[:3])
    assert [episode.source for episode in episodes[1:]] == ["keyboard", "planner"]
    assert [actors_in_turn(episode) for episode in episodes[1:]] == [["planner", "human", "planner"], ["planner"]]
    assert cli("replay", path, "--check")["max_drift"] == 0


def test_eval_view_shows_the_same_episodes_as_eval(puppet, tmp_path, cli, brief_validation):
    demos, policy = tmp_path / "demos.hdf5", tmp_path / "policy.safetensors"
    cli("generate", "reach", "-n", 2, "-o", demos)
    cli("train", demos, "-o", policy, "--steps", 5)
    words = ("eval", policy, "-n", 2, "--time-limit", 8, "-o")
    watched, plain = puppet("only_watch", *words, tmp_path / "a.hdf5", "--view"), cli(*words, tmp_path / "b.hdf5")
    assert (watched["episodes"], watched["success_rate"]) == (2, plain["success_rate"])
    for seen, unseen in zip(read(tmp_path / "a.hdf5"), read(tmp_path / "b.hdf5"), strict=True):
        assert seen.seed == unseen.seed and seen.actions == pytest.approx(unseen.actions, abs=0.05)


def test_improve_swaps_a_policy_in_and_keeps_what_ctrl_c_cuts_short(puppet, tmp_path, cli):
    from demoforge.policies import save_policy
    from demoforge.policies.models.gaussian import GaussianPolicy
    from demoforge.sim import make_setup

    demos, policy, output = (tmp_path / name for name in ("demos.hdf5", "idle.safetensors", "new.safetensors"))
    cli("generate", "reach", "-n", 1, "-o", demos)
    save_policy(GaussianPolicy(make_setup("reach"), time_limit=3), policy)
    message = puppet("correct", "improve", policy, "--demos", demos, "-o", output, "--updates", 2, *SMALL, code=130)
    assert "Traceback" not in message and output.exists()
    kept, cut_short = read(tmp_path / "new.corrections.hdf5")
    assert actors_in_turn(kept) == ["policy", "human", "policy"] and actors_in_turn(cut_short) == ["policy", "human"]
    assert cli("replay", tmp_path / "new.corrections.hdf5", "--check")["max_drift"] == 0


def test_the_viewer_marks_deletes_and_takes_over(puppet, tmp_path, cli):
    path = tmp_path / "a.hdf5"
    cli("generate", "stack", "-n", 3, "-o", path)
    before = read(path)
    puppet("review", "replay", path, as_json=False)
    first, third, new = read(path)
    assert (first.label, third.seed, third.label) == ("good", before[2].seed, "")
    assert new.success and new.source == "keyboard" and (new.states[0] == before[2].states[-4]).all()
    assert cli("replay", path, "--check")["max_drift"] == 0


def test_an_outside_environment_is_recorded_reviewed_and_taken_over(puppet, gantry, tmp_path, cli):
    path = tmp_path / "a.hdf5"
    steering = [*gantry.options, "--env-map", gantry.map]
    assert puppet("outside_keyboard", "teleop", *steering, "-n", 1, "-o", path, *SMALL)["successes"] == 1
    puppet("outside_review", "replay", path, "--viewer", *steering)
    first, second = read(path)
    assert second.success and second.seed == first.seed and (second.actions[:3] == first.actions[:3]).all()
    report = cli("replay", path, *gantry.options)
    assert (report["successes"], report["max_drift"]) == (2, 0)
    assert cli("train", path, "-o", tmp_path / "policy.safetensors", "--steps", 5)["updates"] == 5


def test_improve_learns_from_a_correction_in_an_outside_environment(puppet, gantry, tmp_path, cli):
    demos, policy, output = (tmp_path / name for name in ("demos.hdf5", "weak.safetensors", "new.safetensors"))
    env = [*gantry.options, "--env-kwargs", '{"limit": 12}']
    cli("generate", *env, "--policy", gantry.expert, "-n", 8, "-o", demos)
    cli("train", demos, "-o", policy, "--steps", 1)
    words = ["improve", policy, "--demos", demos, "-o", output, "--updates", 300, *env, "--env-map", gantry.map]
    report = puppet("outside_correct", *words, *SMALL)
    assert report["validation_rates"][1] > report["validation_rates"][0] + 0.2 and report["kept_round"] == 1
    (correction,) = read(tmp_path / "new.corrections.hdf5")
    (lesson,) = read(tmp_path / "new.run" / "lessons.hdf5")
    assert actors_in_turn(correction) == ["policy", "human"] and actors_in_turn(lesson) == ["human"]


def test_a_drag_keeps_up_with_the_pointer_in_an_environments_own_pictures(puppet, reach, tmp_path):
    assert (
        puppet("drag_in_picture", "teleop", *reach.options, "--env-map", reach.map, cwd=tmp_path)["file"] == "toys.hdf5"
    )


def test_one_key_trains_a_policy_that_takes_the_arm(puppet, tmp_path, cli):
    (tmp_path / "reach.safetensors").write_text("an earlier policy")
    report = puppet("train_behind", "teleop", "reach", "--assist", "planner", *SMALL, cwd=tmp_path)
    assert (report["total"], report["policy"]) == (1, "reach-2.safetensors")
    assert (tmp_path / "reach.safetensors").read_text() == "an earlier policy"
    assert not list(tmp_path.glob(".*.run.part"))
    assert cli("eval", tmp_path / report["policy"], "-n", 10)["success_rate"] >= 0.8


def test_the_first_screen_offers_own_files_and_recent_datasets(puppet, tmp_path, monkeypatch):
    monkeypatch.setitem(BARE, "XDG_STATE_HOME", str(tmp_path / "state"))
    for folder in ("work", "elsewhere"):
        (tmp_path / folder).mkdir()
    shutil.copy(EXAMPLES / "tray.toml", tmp_path / "work" / "mine.toml")
    (tmp_path / "broken.toml").write_text('goal = ["on a b"]\n[objects.a]\nbox = "large"')
    (tmp_path / "dropped.py").write_text(TASK_WITH_FUNCTION)
    assert puppet("pick_own_files", "teleop", *SMALL, cwd=tmp_path / "work")["file"] == "dropped.hdf5"
    report = puppet("pick_recent_dataset", "teleop", *SMALL, cwd=tmp_path / "elsewhere")
    assert (report["file"], report["total"]) == (str(tmp_path / "work" / "dropped.hdf5"), 2)


def test_the_device_check_reports_a_miswired_button(puppet, tmp_path):
    puppet("gamepad_and_keys_check", "devices", "--check", cwd=tmp_path, code=1)
    report = json.loads((tmp_path / "devices-report.json").read_text())
    (fault,) = [row for row in report["controls"] if row["result"] != "ok"]
    assert (fault["control"], fault["result"], fault["also_seen"]) == ("x", "missing", ["y"])
    assert len(report["controls"]) > 50 and report["gamepads"][0]["name"] == "Scripted gamepad"


def test_a_spacemouse_stacks_and_its_check_finds_a_dead_button(puppet, tmp_path, assert_usable):
    pytest.importorskip("pyspacemouse")
    puppet("spacemouse_stack", "teleop", "stack", "--device", "spacemouse", "-o", tmp_path / "a.hdf5", *SMALL)
    assert_usable(tmp_path / "a.hdf5", "spacemouse")
    controls = puppet("spacemouse_check", "devices", "--check", "--device", "spacemouse", cwd=tmp_path, code=1)[
        "controls"
    ]
    assert [row["control"] for row in controls if row["result"] != "ok"] == ["right_button"] and len(controls) == 15


def test_devices_shows_live_input(puppet):
    assert puppet("gamepad_live", "devices", "--live")["devices"][:2] == ["keyboard", "gamepad"]


def test_no_gamepad_is_a_clear_error(puppet, tmp_path):
    message = puppet("only_watch", "teleop", "stack", "--device", "gamepad", *SMALL, cwd=tmp_path, code=1)
    assert message.startswith("demoforge: No gamepad is attached") and not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_no_display_is_a_clear_error(spawn, tmp_path):
    process = spawn("teleop", "stack", env=BARE, cwd=tmp_path)
    printed, message = process.communicate()
    assert (process.returncode, printed) == (1, "") and "demoforge: There is no display" in message
    assert "Traceback" not in message and not list(tmp_path.iterdir())
