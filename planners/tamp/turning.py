"""Orders an object's grasps to suit the goal: turning it the right way up, or placing it around a peg."""

import math
from collections.abc import Iterator

from demoforge.planners.tamp.context import PlanningContext, ToolMove
from demoforge.planners.tamp.grasps import grasps
from demoforge.planners.tamp.loops import ring_grasps
from demoforge.planners.tamp.resting import must_turn, next_up
from demoforge.sim.poses import dot, rotate

EASY_TILT = 1.1
MAX_TILT = 1.6
"""The tool's tilt from straight down, before and after a turn, that is preferred and that is allowed, in radians."""


def pick_goals(context: PlanningContext, body: int) -> Iterator[ToolMove]:
    """The object's grasps, in the order that suits what the goal wants done with it."""
    if must_turn(context, body):
        return _turning_grasps(context, body)
    name = context.scene.names[body]
    if any(fact.predicate == "around" and fact.bodies[0] == name for fact in context.scene.setup.task.goal):
        return ring_grasps(context, body, grasps(context, body))
    return grasps(context, body)


def _turning_grasps(context: PlanningContext, body: int) -> Iterator[ToolMove]:
    """The grasps within `MAX_TILT` both before and after the turn, those within `EASY_TILT` first."""
    steep = []
    for grasp in grasps(context, body):
        toward_hand = rotate(grasp.pose[1], (0.0, 0.0, -1.0))
        cos_tilt = min(toward_hand[2], dot(toward_hand, next_up(context, body, grasp.pose[1])))
        if cos_tilt > math.cos(EASY_TILT):
            yield grasp
        elif cos_tilt > math.cos(MAX_TILT):
            steep.append(grasp)
    yield from steep
