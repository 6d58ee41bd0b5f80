import subprocess
import sys
from pathlib import Path

import av

from demoforge.sim.errors import DemoforgeError


def test_quickstart_ends_with_a_policy_that_stacks_and_running_it_again_keeps_that(cli, require, tmp_path):
    doctor = cli("doctor")
    assert doctor["ok"] and "stack" in cli("tasks")["tasks"]
    require(doctor["checks"]["drawing"]["ok"], "OpenGL")
    report = cli("quickstart", "-o", tmp_path)
    assert report["success_rate"] >= 0.95 and report["episodes"] == 200
    assert cli("data", "info", report["demos"])["episodes"] == 500
    assert Path(report["curve"]).read_bytes().startswith(b"\x89PNG")
    with av.open(report["video"]) as video:
        assert video.streams.video[0].frames > 150
    written = {path: Path(report[path]).stat().st_mtime_ns for path in ("policy", "video")}
    assert cli("quickstart", "-o", tmp_path) == report
    assert written == {path: Path(report[path]).stat().st_mtime_ns for path in written}


def test_quickstart_learns_another_task_from_fewer_demos_and_without_opengl(cli, monkeypatch, tmp_path):
    def without_opengl(scene):
        raise DemoforgeError("There is no OpenGL.")

    monkeypatch.setattr("demoforge.sim.render.Renderer", without_opengl)
    monkeypatch.setattr("demoforge.launch.learn.learning.FINAL_EPISODES", 2)
    report = cli("quickstart", "--task", "door", "-n", 60, "-o", tmp_path)
    assert report["success_rate"] >= 0.9 and report["video"] is None


def test_the_kernels_compiled_ahead_are_those_that_the_planner_runs():
    code = """
from demoforge.episodes import rollout
from demoforge.launch.precompile import compile_motion_kernels
from demoforge.planners import Planner
from demoforge.planners.motion import ik
from demoforge.planners.tamp import steering
from demoforge.sim import Env, make_setup
from demoforge.sim.robots.controller import apply_actions

kernels = [steering.check_moves, steering.kinematic_rollout, steering.compute_actions, apply_actions, ik._iterate_ik]
compile_motion_kernels("stack")
assert [len(kernel.signatures) for kernel in kernels] == [1] * 5
setup = make_setup("stack")
assert all(attempt.success for attempt in rollout(Env(setup, 2), Planner(setup, 2), range(2), max_steps=200))
assert [len(kernel.signatures) for kernel in kernels] == [1] * 5
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
