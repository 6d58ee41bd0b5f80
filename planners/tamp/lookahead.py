"""Geometric lookahead: whether a grasp suits the plan's next actions, and which obstacles must be moved first."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from demoforge.planners.tamp.context import UP, PlanningContext, ToolMove, cached_ik, with_held, working_radius
from demoforge.planners.tamp.placements import TABLE_CLEARANCE, has_roof, is_cupboard
from demoforge.planners.tamp.routes import CollisionChecker, Router
from demoforge.planners.tamp.skills import SKILLS, Action
from demoforge.planners.tamp.steering import RELEASE
from demoforge.sim.poses import Pose, add, invert, rotate, transform

MAX_PLACEMENTS = 60
"""The number of a later skill's goals that are tried for each grasp."""
MIN_LIFT = 0.035
"""A grasp must allow lifting the object by this many metres, or less in a scaled-down task."""
SIDE_GRASP_TILT = 0.8
"""From this tilt on, in radians, a grasp is from the side."""
PATH_STRIDE = 8
MAX_JOINT_STEP = 0.8
"""Over that many waypoints of a prescribed path, a joint turns by at most this many radians."""
JOINT_LIMIT_MARGIN = 0.1
"""The margin to the joint limits that those goals must leave, in radians."""


def contact_bodies(context: PlanningContext, action: Action) -> list[int]:
    """The objects that a skill may drag against others, which collision checks therefore ignore.

    These are a guided skill's own objects with their contents, and the held object during a retreat.
    """
    held = context.held[context.arm]
    if action.name == "back-off" and held is not None:
        return [held]
    if not SKILLS[action.name].guided:
        return []
    bodies = [context.scene.names.index(name) for name in action.bodies]
    frame = invert(context.poses[bodies[0]])
    half = context.half_extents(bodies[0])
    return bodies + [
        body
        for body in _free_bodies(context, bodies)
        if (np.abs(transform(frame, context.poses[body][0])) < half).all()
    ]


def feasible_grasps(
    context: PlanningContext, body: int, grasps: Iterator[ToolMove], next_actions: Sequence[Action]
) -> Iterator[ToolMove]:
    """The grasps with which the plan's next actions on the object are also feasible, up to its release."""
    actions = []
    for action in next_actions:
        if action.name in SKILLS and context.body(body).name in action.bodies and action.arm in (None, context.arm):
            actions.append(action)
            if SKILLS[action.name].kind == RELEASE:
                break
    constrains_grasp = context.body(body).grips or any(SKILLS[action.name].constrains_grasp for action in actions)
    containers = [context.scene.names.index(action.bodies[1]) for action in actions if action.name == "place-in"]
    constrains_grasp = constrains_grasp or any(has_roof(context, container) for container in containers)
    if any(is_cupboard(context, container) for container in containers):  # The hand goes in from the side.
        grasps = iter(sorted(grasps, key=lambda grasp: rotate(grasp.pose[1], UP)[2] < -math.cos(SIDE_GRASP_TILT)))
    others = _free_bodies(context, [body])
    lift = MIN_LIFT * min(context.scene.setup.robot.task_scale, 1.0)
    feasible: dict[tuple, bool] = {}
    checker = CollisionChecker(context, others)
    lift_checker = CollisionChecker(context, [body, *others])
    for grasp in grasps:
        if grasp.via or (rotate(grasp.pose[1], UP)[2] < -0.999 and not constrains_grasp):
            yield grasp
            continue
        joints = checker.feasible_joints(grasp)
        if joints is None:
            continue
        if grasp.pose not in feasible:
            held = with_held(context.held, context.arm, body)
            grasped = context._replace(tool=grasp.pose, target=grasp.pose, joints=joints, held=held)
            raised = ToolMove((add(grasp.pose[0], (0.0, 0.0, lift)), grasp.pose[1]), opening=grasp.opening)
            liftable = context.body(body).kind != "movable" or lift_checker.feasible_joints(raised) is not None
            feasible[grasp.pose] = liftable and all(_is_feasible(grasped, action, others) for action in actions)
        if feasible[grasp.pose]:
            yield grasp


def find_obstruction(
    context: PlanningContext,
    move: np.ndarray,
    goals: Callable[[], Iterator[ToolMove]],
    ignore: list[int],
    keep: list[int],
) -> int | None:
    """The object nearest the arm in a minimal set whose removal frees the move. Those in `keep` are never removed."""
    blockers = _free_bodies(context, [*keep, *ignore])

    def free_without(bodies: list[int]) -> bool:
        return Router(context, move.copy(), [*ignore, *bodies]).route(goals(), search=False) is not None

    if not blockers or not free_without(blockers):
        return None
    # Shrink the set greedily, first dropping the objects that are hardest to move: under others, or far away.
    for body in sorted(
        blockers, key=lambda body: (-_count_above(context, body), -math.dist(context.poses[body][0], context.base))
    ):
        rest = [other for other in blockers if other != body]
        if rest and free_without(rest):
            blockers = rest
    return min(blockers, key=lambda body: math.dist(context.poses[body][0], context.base))


def crowded_base(context: PlanningContext, plan: Sequence[Action]) -> int | None:
    """The base of the tower that the plan starts, if that tower would obstruct objects still to be picked up."""
    if len(plan) < 4 or (plan[0].name, plan[1].name) != ("pick", "place-on"):
        return None
    names = context.scene.names
    base = names.index(plan[1].bodies[1])
    x, y, z = context.poses[base][0]
    if context.body(base).kind != "movable" or z > 1.5 * context.half_height(base):
        return None
    picks = [context.poses[names.index(action.bodies[0])][0] for action in plan[2:] if action.name == "pick"]
    clearance = TABLE_CLEARANCE * working_radius(context.scene)
    return base if any(math.dist((x, y), point[:2]) < clearance for point in picks) else None


def _is_feasible(context: PlanningContext, action: Action, ignore: list[int]) -> bool:
    goals = SKILLS[action.name].goals(context, *map(context.scene.names.index, action.bodies))
    checker = CollisionChecker(context, [*ignore, *contact_bodies(context, action)])
    followed = (goal for goal in itertools.islice(goals, MAX_PLACEMENTS) if _can_follow(context, goal.via))
    solutions = map(checker.feasible_joints, followed)
    lower = context.scene.chain.lower + JOINT_LIMIT_MARGIN
    upper = context.scene.chain.upper - JOINT_LIMIT_MARGIN
    return any(joints is not None and (lower < joints).all() and (joints < upper).all() for joints in solutions)


def _can_follow(context: PlanningContext, path: Sequence[Pose]) -> bool:
    """Whether the tool can follow a prescribed path without a jump of the joints, as at the wrist's limit."""
    joints = context.joints
    for pose in path[::-PATH_STRIDE][::-1]:
        following = cached_ik(context.scene, context.arm, pose, joints)
        if following is None or np.abs(following - joints).max() > MAX_JOINT_STEP:
            return False
        joints = following
    return True


def _free_bodies(context: PlanningContext, exclude: list[int]) -> list[int]:
    """The movable objects that no arm holds."""
    return [
        body
        for body in np.flatnonzero(context.scene.geometry.movable).tolist()
        if body not in (*exclude, *context.held)
    ]


def _count_above(context: PlanningContext, body: int) -> int:
    """The number of objects above this one."""
    x, y, z = context.poses[body][0]
    radius = max(context.half_extents(body))
    return sum(point[2] > z and math.dist((x, y), point[:2]) < radius for point, _ in context.poses)
