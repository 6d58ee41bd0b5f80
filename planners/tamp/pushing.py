"""Planar pushing: a feedback controller that pushes an object along the table with closed fingers."""

import math
from collections.abc import Callable, Iterator

from demoforge.planners.tamp.context import PlanningContext, ToolMove
from demoforge.sim.poses import (
    TOOL_DOWN,
    Pose,
    add,
    clamp,
    from_yaw,
    multiply,
    norm,
    rotate,
    rotvec_between,
    scale,
    subtract,
)
from demoforge.sim.task import Quaternion, Vector

MAX_ADVANCE = 0.015
"""The largest forward offset of the goal from the tool, in metres."""
GOAL_TOLERANCE = 0.006
"""The push ends when the object is within this many metres of the marker."""
HEADING_GAIN = 1.5
"""The proportional gain from the object's heading error to the correction of the push direction."""


def pre_push_goals(context: PlanningContext, body: int, marker: int) -> Iterator[ToolMove]:
    """Pre-push poses on the side of the object opposite the marker, lowest first."""
    ahead, _ = heading(context, body, marker)
    opening = context.scene.controller.opening
    x, y, z = subtract(context.poses[body][0], scale(ahead, _radius(context, body) + 0.3 * opening))
    for rise in (0.003, 0.01, 0.02):
        for rotation in _facing(context, ahead):
            yield ToolMove(((x, y, z + rise), rotation), approach_length=2 * context.half_height(body), opening=0.0)


def push_goals(context: PlanningContext, body: int, marker: int) -> Iterator[ToolMove]:
    ahead, distance = heading(context, body, marker)
    end = add(context.target[0], scale(ahead, distance))
    yield ToolMove((end, context.target[1]), opening=0.0, follow=push_law(context, body, marker))


def push_law(context: PlanningContext, body: int, marker: int) -> Callable[[PlanningContext], Pose | None]:
    """A moving goal that keeps the tool on the line through the marker and the object, and advances while on it."""
    initial, _ = heading(context, body, marker)
    height = context.target[0][2]

    def next_goal(current: PlanningContext) -> Pose | None:
        toward, remaining = heading(current, body, marker)
        offset = subtract(current.target[0], current.poses[body][0])
        drift = math.atan2(
            initial[0] * toward[1] - initial[1] * toward[0], initial[0] * toward[0] + initial[1] * toward[1]
        )
        ahead = rotate(from_yaw(clamp(HEADING_GAIN * drift, -0.4, 0.4)), toward)
        along = offset[0] * ahead[0] + offset[1] * ahead[1]
        lateral = offset[1] * ahead[0] - offset[0] * ahead[1]
        lost_contact = along > 0 or abs(lateral) > 0.7 * _radius(current, body)
        if lost_contact or remaining < GOAL_TOLERANCE or abs(drift) > 1.0:
            return None
        forward = min(MAX_ADVANCE, 0.3 * remaining + 0.001) * max(1.0 - abs(lateral) / 0.02, 0.0)
        x, y, _ = add(current.poses[body][0], scale(ahead, along + forward))
        return (x, y, height), _facing(current, ahead)[0]

    return next_goal


def _radius(context: PlanningContext, body: int) -> float:
    x, y, _ = context.half_extents(body)
    return max(x, y) if all(shape.kind != "box" for shape in context.body(body).shapes) else math.hypot(x, y)


def heading(context: PlanningContext, body: int, marker: int) -> tuple[Vector, float]:
    """The horizontal unit vector from the object to the marker, and their distance in metres."""
    x, y, _ = subtract(context.poses[marker][0], context.poses[body][0])
    distance = max(math.hypot(x, y), 1e-9)
    return (x / distance, y / distance, 0.0), distance


def _facing(context: PlanningContext, ahead: Vector) -> list[Quaternion]:
    """Top-down tool rotations with a flat side of the fingers forward, nearest to the present rotation first."""
    yaw = math.atan2(ahead[1], ahead[0])
    rotations = [multiply(from_yaw(yaw + quarter * math.pi / 2), TOOL_DOWN) for quarter in range(4)]
    return sorted(rotations, key=lambda rotation: norm(rotvec_between(context.target[1], rotation)))
