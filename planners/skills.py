"""Each action of `manipulation.pddl` as the tool poses that would achieve it, best first."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from demoforge.planners.steering import CARRY, GRASP, RELEASE
from demoforge.sim.poses import (
    TOOL_DOWN,
    Pose,
    add,
    compose,
    conjugate,
    cross,
    from_rotvec,
    from_yaw,
    invert,
    multiply,
    norm,
    rotate,
    scale,
    subtract,
    turn_between,
)
from demoforge.sim.predicates import LIFT_HEIGHT, half_height
from demoforge.sim.scene import Scene
from demoforge.sim.task import Vector

AXES = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
GRASP_DEPTH = 0.025
"""The furthest that the tool point goes below an object's top, in metres."""
DROP = 0.001
"""From how high an object is let go."""


class Situation(NamedTuple):
    """What a skill is planned from."""

    scene: Scene
    poses: list[Pose]
    """Of the objects."""
    tool: Pose
    target: Pose
    """Where the controller has been told to take the tool."""
    random: np.random.Generator

    def half_height(self, body: int, pose: Pose | None = None) -> float:
        return half_height(self.scene.geometry.half_extents[body].tolist(), pose or self.poses[body])


class Skill(NamedTuple):
    goals: Callable[..., Iterator[Pose]]
    """Takes the situation, and the action's objects as indices."""
    kind: int
    words: str
    anchor: int | None = None
    """Which of the action's objects the goal follows if it moves."""


def grasps(now: Situation, body: int) -> Iterator[Pose]:
    """From above, across each level axis that fits in the gripper, the least turn first."""
    (x, y, z), rotation = now.poses[body]
    point = (x, y, max(z, z + now.half_height(body) - GRASP_DEPTH))
    yaws = []
    for axis, half in zip(AXES, now.scene.geometry.half_extents[body].tolist(), strict=True):
        across = rotate(rotation, axis)
        if abs(across[2]) < 0.6 and 2 * half < now.scene.controller.opening - 0.008:
            yaws += [math.atan2(-across[0], across[1]), math.atan2(across[0], -across[1])]
    turns = [multiply(from_yaw(yaw), TOOL_DOWN) for yaw in yaws]
    for turned in sorted(turns, key=lambda turned: norm(turn_between(now.target[1], turned))):
        yield point, turned


def lifts(now: Situation, body: int) -> Iterator[Pose]:
    height = LIFT_HEIGHT + 0.03 + now.half_height(body) - now.poses[body][0][2]
    yield add(now.tool[0], (0.0, 0.0, height)), now.target[1]


def places_on(now: Situation, body: int, below: int) -> Iterator[Pose]:
    x, y, z = now.poses[below][0]
    yield from _placements(now, body, (x, y, z + now.half_height(below)))


def places_in(now: Situation, body: int, container: int) -> Iterator[Pose]:
    """On the container's floor: in the middle, or else toward a side."""
    shapes, half = now.scene.setup.task.objects[container].shapes, now.scene.geometry.half_extents[container]
    floor = min(shape.position[2] + shape.size[2] / 2 for shape in shapes)
    for x, y in ((0, 0), (1, 1), (-1, -1), (1, -1), (-1, 1)):
        spot = compose(now.poses[container], ((0.4 * x * half[0], 0.4 * y * half[1], floor), TOOL_DOWN))[0]
        yield from _placements(now, body, spot)


def places_on_table(now: Situation, body: int) -> Iterator[Pose]:
    """Somewhere in the region that the object starts from, well apart from the others."""
    region, half = now.scene.setup.task.objects[body].start, now.scene.geometry.half_extents
    for _ in range(30):
        x, y = (now.random.uniform(low - 0.05, high + 0.05) for low, high in (region.x, region.y))
        others = [other for other in np.flatnonzero(now.scene.geometry.movable) if other != body]
        if all(
            math.dist((x, y), now.poses[other][0][:2]) > norm(half[body]) + norm(half[other]) + 0.02 for other in others
        ):
            yield next(_placements(now, body, (x, y, 0.0)))


def _placements(now: Situation, body: int, spot: Vector) -> Iterator[Pose]:
    """Tool poses that set the held body down flat on a spot, the least turn first."""
    rotation, grip = now.poses[body][1], compose(invert(now.tool), now.poses[body])
    up = max((scale(rotate(rotation, axis), sign) for axis in AXES for sign in (1, -1)), key=lambda axis: axis[2])
    hinge = cross(up, AXES[2])
    level = multiply(from_rotvec(scale(hinge, math.atan2(norm(hinge), up[2]) / max(norm(hinge), 1e-9))), rotation)
    centre = add(spot, (0.0, 0.0, now.half_height(body, (spot, level)) + DROP))
    for yaw in (0.0, math.pi / 4, -math.pi / 4, math.pi / 2, -math.pi / 2):
        turned = multiply(multiply(from_yaw(yaw), level), conjugate(grip[1]))
        yield subtract(centre, rotate(turned, grip[0])), turned


def reaches(now: Situation, marker: int) -> Iterator[Pose]:
    yield now.poses[marker][0], now.target[1]
    yield now.poses[marker][0], TOOL_DOWN


def retreats(now: Situation) -> Iterator[Pose]:
    """Back along the fingers, or else straight up."""
    for away in (rotate(now.target[1], (0.0, 0.0, -0.09)), (0.0, 0.0, 0.09), (0.0, 0.0, 0.05)):
        yield add(now.target[0], away), now.target[1]


SKILLS = {
    "pick": Skill(grasps, GRASP, "pick up {0}", anchor=0),
    "lift": Skill(lifts, CARRY, "lift {0}"),
    "place-on": Skill(places_on, RELEASE, "put {0} on {1}", anchor=1),
    "place-in": Skill(places_in, RELEASE, "put {0} in {1}", anchor=1),
    "put-down": Skill(places_on_table, RELEASE, "put {0} on the table"),
    "reach": Skill(reaches, CARRY, "move to {0}", anchor=0),
    "back-off": Skill(retreats, CARRY, "move clear"),
}
