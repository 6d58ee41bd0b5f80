"""The skill library: for each action of `manipulation.pddl`, a sampler of tool goals that achieve it, best first."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from demoforge.planners.tamp import loops, pushing, turning
from demoforge.planners.tamp import placements as places
from demoforge.planners.tamp.context import AXES, PlanningContext, ToolMove
from demoforge.planners.tamp.grasps import MAX_DEPTH_FRACTION, grasps
from demoforge.planners.tamp.steering import CARRY, FOLLOW, GRASP, MAX_WAYPOINTS, RELEASE
from demoforge.sim.geometry.predicates import LIFT_HEIGHT
from demoforge.sim.poses import (
    TOOL_DOWN,
    Pose,
    add,
    compose,
    from_rotvec,
    from_yaw,
    multiply,
    norm,
    rotate,
    rotvec_between,
    scale,
    transform,
)
from demoforge.sim.robots.kinematics import solve_local_ik, tool_pose

HANDLE_SKEWS = (0.0, 0.15, -0.15, 0.3, -0.3)
"""The tool's turns about its axis, in radians. An offset decides which way the wrist makes a half turn."""
HANDLE_LEANS = (0.0, 0.2, -0.2)
"""The tool's tilts, in radians, on the top of a bar. They take the wrist away from the door."""


class SkillSpec(NamedTuple):
    goals: Callable[..., Iterator[ToolMove]]
    """The goal sampler. It takes the planning context, then the action's objects as indices."""
    kind: int
    """The kind of move, from `steering`."""
    template: str
    """The language annotation, with the action's objects as format fields."""
    anchor: int | None = None
    """The index among the action's objects of the one that the goal moves with."""
    guided: bool = False
    """Whether the action's objects move in contact with something else, so the tool goes slowly and without noise."""
    constrains_grasp: bool = False
    """Whether even a top-down grasp must be checked for feasibility with this skill."""


class Action(NamedTuple):
    """A ground action of a plan."""

    name: str
    bodies: tuple[str, ...] = ()
    arm: int | None = None
    """None if the task has one arm, or if the action names none."""

    @staticmethod
    def parse(text: str) -> "Action":
        name, *terms = text.strip("()").split()
        arms = [int(term.removeprefix("arm-")) for term in terms if term.startswith("arm-")]
        return Action(name, tuple(term for term in terms if not term.startswith("arm-")), arms[0] if arms else None)

    def __str__(self) -> str:
        return f"({' '.join((self.name, *self.bodies))}{'' if self.arm is None else f' arm-{self.arm}'})"


def handle_goals(context: PlanningContext, body: int) -> Iterator[ToolMove]:
    """The object's grasps. A standing bar is first taken by its top, where the hand can turn with a door."""
    model = context.body(body)
    pose = context.poses[body]
    if model.parent and model.grips:
        x, y, z = max((transform(pose, grip) for grip in model.grips), key=lambda point: point[2])
        height = pose[0][2] + context.half_height(body) - MAX_DEPTH_FRACTION * context.scene.controller.opening
        if height > z + 0.005:
            side_x, side_y, _ = rotate(pose[1], AXES[0])
            yaws = [math.atan2(side_y, side_x) + quarter * math.pi / 2 for quarter in range(4)]
            rotations = [multiply(from_yaw(yaw), TOOL_DOWN) for yaw in yaws]
            rotations.sort(key=lambda rotation: norm(rotvec_between(context.target[1], rotation)))
            for skew, lean, rotation in itertools.product(HANDLE_SKEWS, HANDLE_LEANS, rotations):
                leaning = multiply(multiply(rotation, from_rotvec((0.0, lean, 0.0))), from_yaw(skew))
                yield ToolMove(((x, y, height), leaning), rotate(leaning, (0.0, 0.0, -1.0)), approach_length=0.03)
    yield from grasps(context, body)


def lift_goals(context: PlanningContext, body: int) -> Iterator[ToolMove]:
    height = LIFT_HEIGHT + 0.03 + context.half_height(body) - context.poses[body][0][2]
    above = (add(context.tool[0], (0.0, 0.0, height)), context.target[1])
    yield ToolMove(above)
    yield _within_reach(context, above)


def _within_reach(context: PlanningContext, goal: Pose) -> ToolMove:
    """The nearest reachable pose to the goal, tilted as far as a short or five-joint arm needs."""
    chain = context.scene.chain
    return ToolMove(tool_pose(chain, context.arm, solve_local_ik(chain, context.arm, chain.home, goal)))


def reach_goals(context: PlanningContext, marker: int) -> Iterator[ToolMove]:
    yield ToolMove((context.poses[marker][0], context.target[1]))
    yield ToolMove((context.poses[marker][0], TOOL_DOWN))
    yield _within_reach(context, (context.poses[marker][0], context.target[1]))


def retreat_goals(context: PlanningContext) -> Iterator[ToolMove]:
    """Back along the tool's axis, or up, or up and sideways; each with the fingers opening, then left as they are."""
    offsets = [rotate(context.target[1], (0.0, 0.0, -0.09)), (0.0, 0.0, 0.09), (0.0, 0.0, 0.05)]
    sideways = add(scale(context.toward_base(context.target[0]), 0.06), (0.0, 0.0, 0.05))
    offsets += [rotate(from_yaw(quarter * math.pi / 2), sideways) for quarter in (0, 1, -1, 2)]
    for offset in offsets:
        for opening in (None, context.gap):
            yield ToolMove((add(context.target[0], offset), context.target[1]), opening=opening)
    yield _within_reach(context, (add(context.target[0], offsets[2]), context.target[1]))


def in_place(context: PlanningContext, body: int) -> Iterator[ToolMove]:
    yield ToolMove(context.target, via=[context.target])


def articulation_goals(
    fractions: tuple[float, ...], context: PlanningContext, body: int, handle: int
) -> Iterator[ToolMove]:
    """The tool moves rigidly with the handle while the body's joint goes to a fraction of its travel."""
    for end in np.multiply(fractions, context.scene.geometry.travel[body]).tolist():
        pose = compose(context.joint_motion(body, end), context.tool)
        stops = np.linspace(
            context.joint(body), end, min(2 + int(math.dist(pose[0], context.tool[0]) / 0.006), MAX_WAYPOINTS)
        )
        yield ToolMove(
            pose,
            clearance=0.0007,
            via=[compose(context.joint_motion(body, stop), context.tool) for stop in stops.tolist()],
        )


SKILLS = {
    "pick": SkillSpec(turning.pick_goals, GRASP, "pick up {0}", anchor=0),
    "grasp": SkillSpec(handle_goals, GRASP, "take hold of {0}", anchor=0),
    "lift": SkillSpec(lift_goals, CARRY, "lift {0}"),
    "lift-together": SkillSpec(places.level_in_the_air, CARRY, "lift {0} with both arms", guided=True),
    "place-on": SkillSpec(places.on, RELEASE, "put {0} on {1}", anchor=1),
    "place-in": SkillSpec(places.inside, RELEASE, "put {0} in {1}", anchor=1),
    "place-at": SkillSpec(places.at, RELEASE, "put {0} at {1}"),
    "put-down": SkillSpec(places.on_table, RELEASE, "put {0} on the table"),
    "place-around": SkillSpec(loops.around, RELEASE, "put {0} around {1}", anchor=1, constrains_grasp=True),
    "hang": SkillSpec(loops.hanging, CARRY, "hang {0} on {1}", anchor=1, constrains_grasp=True),
    "place-by": SkillSpec(places.arranged, RELEASE, "put {0} by {1}", anchor=1),
    "insert": SkillSpec(places.in_socket, CARRY, "push {0} into {1}", constrains_grasp=True),
    "hold-under": SkillSpec(places.under, CARRY, "hold {0} under {1}", constrains_grasp=True),
    "offer": SkillSpec(places.for_handover, CARRY, "hold out {0}"),
    "let-go": SkillSpec(in_place, RELEASE, "let go of {0}", guided=True),
    "open": SkillSpec(
        functools.partial(articulation_goals, (0.95, 0.86)), RELEASE, "open {0}", guided=True, constrains_grasp=True
    ),
    "close": SkillSpec(
        functools.partial(articulation_goals, (-0.02,)), RELEASE, "close {0}", guided=True, constrains_grasp=True
    ),
    "get-behind": SkillSpec(pushing.pre_push_goals, CARRY, "get behind {0}", anchor=0),
    "push": SkillSpec(pushing.push_goals, FOLLOW, "push {0} to {1}", guided=True),
    "reach": SkillSpec(reach_goals, CARRY, "move to {0}", anchor=0),
    "back-off": SkillSpec(retreat_goals, CARRY, "move clear"),
}


def expand_action(action: Action) -> list[Action]:
    """The sequence of skills that executes one action of the domain."""
    if action.name == "push":
        return [action._replace(name="get-behind"), action]
    if action.name == "hang":  # The tool stops before it lets go, or its speed would set the object swinging.
        return [action, *expand_action(Action("let-go", action.bodies[:1], action.arm))]
    if action.name == "let-go":
        return [action, Action("back-off", (), action.arm)]
    return [action]
