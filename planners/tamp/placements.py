"""Placement sampling: tool goals that bring the held object somewhere, best first."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from demoforge.planners.tamp.context import AXES, UP, PlanningContext, ToolMove, working_radius
from demoforge.planners.tamp.resting import (
    RELEASE_HEIGHT,
    Dropper,
    align_with_vertical,
    centre_of_mass,
    free_travel,
    is_box,
    level_rotation,
    must_turn,
    obstacles,
    only,
    origin_height,
    parts,
    room,
    would_hold,
)
from demoforge.planners.tamp.sweeps import NOTHING, cast_rays
from demoforge.sim.geometry.attachments import attach
from demoforge.sim.geometry.predicates import LIFT_HEIGHT, NEAR_GAP
from demoforge.sim.poses import (
    Pose,
    add,
    compose,
    from_yaw,
    invert,
    multiply,
    rotate,
    scale,
    subtract,
    to_matrix,
    transform,
)
from demoforge.sim.scene import Scene
from demoforge.sim.task import Fact, Task, Vector

YAWS = tuple(step * math.pi / 4 for step in (0, 1, -1, 2, -2, 0.5, -0.5, 1.5, -1.5, 3, -3, 2.5, -2.5, 3.5, -3.5))
TABLE_CLEARANCE = 0.28
"""The free space wanted around an object on the table, as a fraction of the arm's working radius."""
FIRST_SPOTS = ((0.0, 0.0), (-0.4, 0.0), (0.4, 0.4), (-0.4, -0.4), (0.4, -0.4), (-0.4, 0.4))
GRID = tuple(itertools.product(np.linspace(-0.84, 0.84, 13).tolist(), repeat=2))
"""The spots that are tried on or in an object, as shares of its half extents."""
MAX_SPOTS = 10
"""The number of spots with room enough that are offered."""
MAX_LEAN = 0.35
"""An object that leans by fewer radians falls flat when it is let go."""
CUPBOARD_APPROACH = 0.12
"""The length, in metres, of the straight way into a cupboard."""
ARRANGEMENTS = {"touching": 0.0005, "near": 0.6 * NEAR_GAP}
ARRANGEMENTS |= dict.fromkeys(("left-of", "right-of", "in-front-of", "behind"), 0.06)
"""The predicates that a placement on the table achieves, and the gap that each leaves to the other object, in m."""


def on(context: PlanningContext, body: int, below: int) -> Iterator[ToolMove]:
    """With its centre of mass over the other's middle. Towers of over two are built precisely, since errors add up."""
    task = context.scene.setup.task
    poses = _poses_on(context, body, below)
    if sum(fact.predicate == "on" and not fact.negated for fact in task.goal) < 2:
        return (ToolMove(_tool_pose(context, body, pose)) for pose in poses)
    return (precise_goal(context, body, pose, approach_length=0.008, clearance=0.001) for pose in poses)


def _poses_on(context: PlanningContext, body: int, below: int) -> Iterator[Pose]:
    """A box on a box of its own needs no search."""
    support = context.body(below)
    boxes = is_box(context.body(body)) and is_box(support) and not _is_shared(context, "on", below)
    if not boxes and support.kind != "marker":
        return _supported_poses(context, "on", body, below, centre_of_mass(context, body))
    x, y, z = context.poses[below][0]
    return _flat_poses(context, body, (x, y, z + context.half_height(below)))


def at(context: PlanningContext, body: int, marker: int) -> Iterator[ToolMove]:
    x, y, z = context.poses[marker][0]
    return map(ToolMove, _placements(context, body, (x, y, z - context.half_height(marker))))


def inside(context: PlanningContext, body: int, container: int) -> Iterator[ToolMove]:
    """In the container's cavity, clear of its walls and its contents; from above, or else from the front."""
    cupboard = is_cupboard(context, container)
    shut = _with_doors_shut(context, container) if cupboard else context
    for pose in _supported_poses(shut, "inside", body, container, (0.0, 0.0, 0.0)):
        tool = _tool_pose(context, body, pose)
        if cupboard:
            way_in = add(scale(context.toward_base(pose[0]), 0.98), scale(UP, 0.2))
            yield ToolMove(tool, way_in, approach_length=CUPBOARD_APPROACH)
        yield _set_down(context, body, tool)
        yield ToolMove(tool, add(scale(context.toward_base(pose[0]), 0.87), scale(UP, 0.493)), approach_length=0.06)


def _doors(context: PlanningContext, container: int) -> list[int]:
    objects = context.scene.setup.task.objects
    return [index for index, body in enumerate(objects) if body.joint and body.parent == objects[container].name]


def is_cupboard(context: PlanningContext, container: int) -> bool:
    """Whether the container is entered from the side, through a door."""
    return bool(_doors(context, container)) and has_roof(context, container)


def _with_doors_shut(context: PlanningContext, container: int) -> PlanningContext:
    """The context as it will be once the container is closed, so that nothing is left in the way of its doors."""
    scene = context.scene
    state = context.state.copy()
    state[scene.geometry.joint[_doors(context, container)]] = 0.0
    attach(scene.attachments, scene.layout, state[None])
    return context._replace(state=state)


def _middle(context: PlanningContext, body: int) -> Vector:
    """The centre of its bounding box. A mesh's is moved over its centre of mass, as a pan's handle shifts the box."""
    position = context.poses[body][0]
    if not any(shape.kind == "mesh" for shape in context.body(body).shapes):
        return position
    x, y, _ = transform(context.poses[body], centre_of_mass(context, body))
    return x, y, position[2]


def has_roof(context: PlanningContext, container: int) -> bool:
    """Whether a part of the container is above its middle, so that the hand may not fit in it from above."""
    scene = context.scene
    middle = np.array([_middle(context, container)])
    hits = cast_rays(scene.geometry.solids, scene.layout, context.state, only(container), middle, np.array(UP))
    return bool(hits[0])


def _is_shared(context: PlanningContext, predicate: str, other: int) -> bool:
    """Whether the goal puts several objects on or in this one."""
    name = context.scene.names[other]
    goal = context.scene.setup.task.goal
    return sum(fact.predicate == predicate and fact.bodies[1] == name and not fact.negated for fact in goal) > 1


def _spots(context: PlanningContext, predicate: str, other: int) -> Iterator[Vector]:
    """Points above an object: from its middle outward, or in a cupboard from near its front.

    To leave room for more, they go row by row from the far side.
    """
    x, y, z = context.poses[other][0]
    matrix = to_matrix(context.poses[other][1])
    level_axes = np.delete(matrix * context.half_extents(other), np.abs(matrix[2]).argmax(), axis=1)[:2]
    if _is_shared(context, predicate, other):
        outward = np.where(np.dot(context.toward_base((x, y, z))[:2], level_axes) > 0, -1.0, 1.0)
        shares = np.array(GRID[::-1]) * outward
    elif predicate == "inside" and is_cupboard(context, other):
        toward = np.dot(context.toward_base((x, y, z))[:2], level_axes / np.linalg.norm(level_axes, axis=0))
        shares = np.array(sorted(GRID, key=lambda spot: math.dist(spot, 0.4 * toward)))
    else:
        x, y, _ = _middle(context, other)
        shares = np.array([*FIRST_SPOTS, *sorted(GRID, key=lambda spot: math.hypot(*spot))[1:]])
    top = z + context.half_height(other) + 0.01
    return ((x + dx, y + dy, top) for dx, dy in (shares @ level_axes.T).tolist())


def _supported_poses(context: PlanningContext, predicate: str, body: int, other: int, point: Vector) -> Iterator[Pose]:
    """Poses, found by dropping the body, in which it is `on` or `inside` the other. `point` of it is over each spot.

    Those with room for the fingers come first, then ever tighter ones, and last those on top of other contents.
    """
    names = context.scene.names
    fact = Fact(predicate, (names[body], names[other]))
    dropper = Dropper(context, body, _yaws(context, body, other, predicate))
    tight: list[tuple[float, Pose]] = []
    roomy_spots = 0
    for spot in _spots(context, predicate, other):
        landings = dropper.landings(spot, point)
        holds = would_hold(context, body, [landing.pose for landing in landings], [fact])
        found = False
        for pose, support in itertools.compress(landings, holds):
            share = room(context, body, pose) - (support not in (other, NOTHING))
            if share == 1 or (predicate == "on" and share >= 0 and not _is_shared(context, predicate, other)):
                found = True
                yield pose
            else:
                tight.append((share, pose))
        roomy_spots += found
        if roomy_spots == MAX_SPOTS:
            break
    tight.sort(key=lambda pair: -pair[0])
    yield from (pose for _, pose in tight[: MAX_SPOTS * len(YAWS)])


def _yaws(context: PlanningContext, body: int, other: int, predicate: str) -> Iterable[float]:
    """Objects that share a place are lined up with it, and so with each other."""
    if must_turn(context, body):
        return _turning_yaws(context, body, context.poses[other][0])
    if not _is_shared(context, predicate, other):
        return YAWS
    closing = rotate(context.tool[1], AXES[1])
    side = rotate(context.poses[other][1], AXES[0])
    least = math.remainder(math.atan2(side[1], side[0]) - math.atan2(closing[1], closing[0]), math.pi / 2)
    return sorted((least + quarter * math.pi / 2 for quarter in (0, 1, -1)), key=abs)


def _turning_yaws(context: PlanningContext, body: int, spot: Vector) -> list[float]:
    """The yaws for an object that is being turned over: those come first that leave the arm nearest to its home."""
    level = level_rotation(context, body)
    x, y, z = add(spot, (0.0, 0.0, origin_height(context, body, level)))

    def cost(yaw: float) -> float:
        joints = context.joints_for(_tool_pose(context, body, ((x, y, z), multiply(from_yaw(yaw), level))))
        if joints is None:
            return math.inf
        return float(np.square(joints - context.scene.chain.home).sum() + np.square(joints - context.joints).sum())

    return sorted(YAWS, key=cost)


def arrangements(task: Task, name: str) -> list[Fact]:
    """The goal's facts such as `near` of which this is the first movable object, the closest relation first."""
    movable = {body.name for body in task.objects if body.kind == "movable"}
    facts = (fact for fact in task.goal if fact.predicate in ARRANGEMENTS)
    own = [fact for fact in facts if next((each for each in fact.bodies if each in movable), None) == name]
    return sorted(own, key=lambda fact: (fact.negated, ARRANGEMENTS[fact.predicate]))


def arranged(context: PlanningContext, body: int, other: int) -> Iterator[ToolMove]:
    """On the table, where all its `arrangements` hold. It is slid toward the other object from each side in turn."""
    names = context.scene.names
    facts = arrangements(context.scene.setup.task, names[body])
    closest = facts[0]
    gap = 2 * NEAR_GAP if closest.negated else ARRANGEMENTS[closest.predicate]
    x, y, _ = context.poses[other][0]
    reach = math.hypot(*context.half_extents(body)) + math.hypot(*context.half_extents(other)) + gap
    sides = [rotate(from_yaw(step * math.pi / 8), AXES[0]) for step in range(16)]
    yaws = _turning_yaws(context, body, (x, y, 0.0)) if must_turn(context, body) else YAWS
    starts = [
        (pose, side)
        for side in sides
        for pose in _flat_poses(context, body, add((x, y, 0.0), scale(side, reach)), yaws[:5])
    ]
    inward = [scale(side, -reach) for _, side in starts]
    travels = free_travel(context, body, [pose for pose, _ in starts], inward, parts(context, other)).tolist()
    poses = [
        (add(position, scale(side, gap - travel)), rotation)
        for ((position, rotation), side), travel in zip(starts, travels, strict=True)
    ]
    blocked = (
        free_travel(context, body, poses, [UP] * len(poses), obstacles(context, body) & ~parts(context, other)) < 1
    )
    sunk = [(add(position, scale(UP, -RELEASE_HEIGHT)), rotation) for position, rotation in poses]
    valid = np.flatnonzero(would_hold(context, body, sunk, facts) & ~blocked).tolist()

    def cost(index: int) -> float:
        """Prefers a spot along the x or y axis: a diagonal one is near the boundary of `left-of` and its like."""
        askew = min(map(abs, starts[index][1][:2]))
        return askew - room(context, body, poses[index]) + 0.3 * math.dist(poses[index][0], context.poses[body][0])

    for index in sorted(valid, key=cost):
        if closest.predicate == "touching":
            slant = add(scale(starts[index][1], 0.6), scale(UP, 0.8))
            yield precise_goal(context, body, poses[index], 0.02, 0.0003)._replace(axis=slant)
        else:
            yield _set_down(context, body, _tool_pose(context, body, poses[index]))


def under(context: PlanningContext, body: int, above: int) -> Iterator[ToolMove]:
    """Held slightly below the other object, with a horizontal approach."""
    x, y, z = context.poses[above][0]
    spot = (x, y, z - context.half_height(above) - 2 * context.half_extents(body)[2] - 0.035)
    return (ToolMove(pose, context.toward_base(spot)) for pose in _placements(context, body, spot))


def on_table(context: PlanningContext, body: int) -> Iterator[ToolMove]:
    """Nearby, at a sampled spot with free space all around, outside the volume that a door or drawer sweeps.

    An object that is being turned over is first offered the spot where it is.
    """
    if must_turn(context, body):
        yield from _turned_in_place(context, body)
    radius = working_radius(context.scene)
    mount = context.scene.setup.task.arms[context.arm]
    distances, angles = context.rng.uniform((0.75 * radius, -1.0), (1.3 * radius, 1.0), (64, 2)).T
    spots = np.stack([np.cos(angles + mount.yaw), np.sin(angles + mount.yaw), 0 * angles], 1) * distances[:, None]
    spots[:, :2] += mount.position[:2]
    free_space = np.minimum(
        clearance_at(context, spots, body) - max(context.half_extents(body)), TABLE_CLEARANCE * radius
    )
    order = np.argsort(0.1 * np.linalg.norm(spots - context.poses[body][0], axis=1) - free_space)
    for index in order[free_space[order] > 0.01][:12]:
        yield from (
            _set_down(context, body, pose) for pose in _placements(context, body, tuple(spots[index]), YAWS[:5])
        )


def _turned_in_place(context: PlanningContext, body: int) -> Iterator[ToolMove]:
    x, y, _ = context.poses[body][0]
    if clearance_at(context, np.array([[x, y, 0.0]]), body)[0] > max(context.half_extents(body)):
        for pose in _flat_poses(context, body, (x, y, 0.0), _turning_yaws(context, body, (x, y, 0.0))):
            yield precise_goal(context, body, pose, approach_length=0.01, clearance=0.001)


def clearance_at(context: PlanningContext, spots: np.ndarray, body: int) -> np.ndarray:
    """The horizontal distance from each of the (N, 3) spots to the nearest other object, over its joint's travel."""
    free_space = np.full(len(spots), np.inf)
    for other, pose in enumerate(context.poses):
        joint = context.body(other).joint
        swept = (
            [compose(context.joint_motion(other, fraction * joint.travel), pose) for fraction in (0.5, 1.0)]
            if joint
            else []
        )
        if other != body and context.body(other).parent != context.body(body).name:
            for position, rotation in (pose, *swept):
                local = ((spots - position) * (1, 1, 0)) @ to_matrix(rotation)
                free_space = np.minimum(
                    free_space, np.linalg.norm(np.maximum(np.abs(local) - context.half_extents(other), 0), axis=1)
                )
    return free_space


def in_socket(context: PlanningContext, peg: int, socket: int) -> Iterator[ToolMove]:
    """Aligned with the socket's faces, and inserted straight down."""
    (x, y, z), rotation = context.poses[socket]
    depth = 2 * context.half_height(socket)
    peg_axis = rotate(context.poses[peg][1], UP)
    ends = [scale(peg_axis, side) for side in (1, -1) if side * peg_axis[2] > -0.7]
    for level in (align_with_vertical(context.poses[peg][1], up) for up in ends):
        peg_x = rotate(level, AXES[0])
        socket_x = rotate(rotation, AXES[0])
        min_yaw = math.remainder(math.atan2(socket_x[1], socket_x[0]) - math.atan2(peg_x[1], peg_x[0]), math.pi / 2)
        centre = (x, y, z - depth / 2 + context.half_extents(peg)[2] + RELEASE_HEIGHT)
        for yaw in sorted((min_yaw + quarter * math.pi / 2 for quarter in (0, 1, -1, 2)), key=abs):
            yield precise_goal(
                context, peg, (centre, multiply(from_yaw(yaw), level)), approach_length=depth + 0.01, clearance=0.0004
            )


def _set_down(context: PlanningContext, body: int, pose: Pose) -> ToolMove:
    """Use precise placement if the tool is tilted, since the object then rotates in the grasp."""
    return (
        precise_goal(context, body, compose(pose, context.grasp_pose(body)), 0.008, 0.001)
        if context.is_tilted
        else ToolMove(pose)
    )


def precise_goal(
    context: PlanningContext, body: int, body_pose: Pose, approach_length: float, clearance: float
) -> ToolMove:
    """A goal that brings the body to the pose `body_pose`, recomputed at each step to compensate for in-hand slip."""

    def next_goal(current: PlanningContext) -> Pose:
        return _tool_pose(current, body, body_pose)

    return ToolMove(next_goal(context), approach_length=approach_length, clearance=clearance, follow=next_goal)


def level_in_the_air(context: PlanningContext, body: int) -> Iterator[ToolMove]:
    """Level, directly above the object's position. Every arm that holds the object computes the same pose for it."""
    x, y, _ = context.poses[body][0]
    return map(ToolMove, _placements(context, body, (x, y, LIFT_HEIGHT + 0.03), (0.0,)))


def handover_position(scene: Scene) -> Vector:
    """The handover position in the base frame: between the arms, in front of them, and well above the table."""
    radius = working_radius(scene)
    frames = [(mount.position, from_yaw(mount.yaw)) for mount in scene.setup.task.arms]
    x, y, z = np.mean([transform(frame, (0.85 * radius, 0.0, 0.0)) for frame in frames], axis=0)
    return float(x), float(y), float(z) + max(0.4 * radius, 0.15)


def for_handover(context: PlanningContext, body: int) -> Iterator[ToolMove]:
    """At the handover position, with the object's free end toward the other arm."""
    point = handover_position(context.scene)
    free = subtract(context.poses[body][0], context.tool[0])
    toward = subtract(context.scene.setup.task.arms[context.arm - 1].position, context.base)
    yaw = math.atan2(toward[1], toward[0]) - math.atan2(free[1], free[0]) if math.hypot(*free[:2]) > 0.02 else 0.0
    spot = add(point, (0.0, 0.0, -context.half_height(body)))
    return map(ToolMove, _placements(context, body, spot, (yaw + offset for offset in YAWS[:3])))


def _placements(context: PlanningContext, body: int, spot: Vector, yaws: Iterable[float] = YAWS) -> Iterator[Pose]:
    """Tool poses that rest the held body flat on a spot, and the way up that the task's goal requires."""
    return (_tool_pose(context, body, pose) for pose in _flat_poses(context, body, spot, yaws))


def _flat_poses(context: PlanningContext, body: int, spot: Vector, yaws: Iterable[float] = YAWS) -> Iterator[Pose]:
    level = level_rotation(context, body)
    centre = add(spot, (0.0, 0.0, origin_height(context, body, level) + RELEASE_HEIGHT))
    return ((centre, multiply(from_yaw(yaw), level)) for yaw in yaws)


def _tool_pose(context: PlanningContext, body: int, body_pose: Pose) -> Pose:
    """An arm of under six joints cannot tilt its tool at will, so it sets down what leans a little as it is."""
    grasp = context.grasp_pose(body)
    tool = compose(body_pose, invert(grasp))
    back = rotate(tool[1], (0.0, 0.0, -1.0))
    if context.scene.layout.joints >= 6 or back[2] < math.cos(MAX_LEAN):
        return tool
    rotation = align_with_vertical(tool[1], back)
    leaning = (body_pose[0], multiply(rotation, grasp[1]))
    rise = context.half_height(body, leaning) - context.half_height(body, body_pose)
    return compose((add(leaning[0], scale(UP, rise)), leaning[1]), invert(grasp))
