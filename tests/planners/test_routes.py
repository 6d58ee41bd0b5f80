"""What the planner accepts as a collision-free path, for one move past a thin wall."""

import numpy as np
import pytest

from demoforge.planners.motion import solve_ik
from demoforge.planners.tamp.context import ToolMove
from demoforge.planners.tamp.executor import Executor
from demoforge.planners.tamp.goals import get_task_planner
from demoforge.planners.tamp.routes import ARC_MARGIN, Router
from demoforge.planners.tamp.steering import CARRY, MOVE
from demoforge.sim import Task, get_scene, make_setup
from demoforge.sim.poses import TOOL_DOWN
from demoforge.sim.task import box, lifted, spot

HEIGHT = 0.15
"""The height of the tool throughout the move, in metres."""
ROD = 0.12


def straight_path_is_free(wall, holds_rod, margin=0.0):
    """Whether the level move over a wall of that height is free. The rod hangs from the fingers by its top."""
    rod = box("rod", (0.02, 0.02, ROD), spot(0.3, -0.5))
    objects = rod, box("wall", (0.1, 0.002, wall), spot(0.5, 0.0), kind="fixed")
    scene = get_scene(make_setup(Task(objects, (lifted(rod),))))
    state, layout = scene.start_state(0), scene.layout
    joints = solve_ik(scene.chain, 0, ((0.5, -0.3, HEIGHT), TOOL_DOWN), scene.chain.home)
    state[layout.joint_pos :][:7] = state[layout.joint_target :][:7] = joints
    executor = Executor(scene, get_task_planner(scene), np.zeros(1, MOVE), seed=0)
    executor._held = (0 if holds_rod else None,)
    if holds_rod:
        state[layout.object_pose :][:3] = 0.5, -0.3, HEIGHT - ROD / 2
    context = executor._make_context(state, 0)
    router = Router(context, executor._reset_move(context, CARRY))
    return router._check(ToolMove(((0.5, 0.3, HEIGHT), TOOL_DOWN), opening=0.0), (), 0.0, margin) == "free"


@pytest.mark.parametrize(
    ("holds_rod", "margin", "low", "high"),
    [(False, 0.0, 0.135, 0.145), (True, 0.0, 0.02, 0.04), (False, 3 * ARC_MARGIN, 0.12, 0.135)],
    ids=["fingers", "carried object", "margin"],
)
def test_a_brief_touch_blocks_a_path(holds_rod, margin, low, high):
    assert straight_path_is_free(low, holds_rod, margin) and not straight_path_is_free(high, holds_rod, margin)
