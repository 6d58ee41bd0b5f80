"""Placements that pass something through a hole in the held object: a ring over a peg, and a loop onto a hook."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from demoforge.planners.tamp import sweeps
from demoforge.planners.tamp.context import AXES, UP, PlanningContext, ToolMove
from demoforge.planners.tamp.placements import precise_goal
from demoforge.planners.tamp.resting import (
    RELEASE_HEIGHT,
    align_with_vertical,
    centre_of_mass,
    free_travel,
    obstacles,
    only,
    origin_height,
)
from demoforge.sim.geometry.meshes import outline
from demoforge.sim.poses import (
    IDENTITY,
    Pose,
    add,
    compose,
    cross,
    dot,
    flat,
    from_rotvec,
    from_yaw,
    invert,
    multiply,
    norm,
    rotate,
    rotvec_between,
    scale,
    subtract,
    to_matrix,
    transform,
)
from demoforge.sim.scene import Scene
from demoforge.sim.task import Body, Quaternion, Vector

RAYS = 64
"""The number of rays from the middle to each side of the silhouette in which holes are looked for."""
VIEWS = (UP, *(rotate(from_yaw(step * math.pi / 8), AXES[0]) for step in range(8)))
"""The directions, in the object's frame, along which it is looked through."""
MIN_HOLE_RADIUS = 0.003
MIN_ROD_ASPECT = 1.5
"""A convex piece is a peg or a hook if it is this many times as long as it is wide."""
HOOK_SLOPES = (-0.1, 0.8)
"""The range of the vertical component of a hook's direction. A steeper rod is a peg."""
HOOK_DEPTHS = (0.45, 0.3)
"""How far along a hook a loop is released, as shares of its length from the tip."""
DROOPS = (1.0, 0.8, 0.5, 0.0)
"""How far an object is turned toward the pose in which it hangs, before its release. It swings through the rest."""
HOOK_GAP = 0.003
"""The gap between a loop and the top of the hook that it is slid along, in metres."""
MIN_PENDULUM = 0.02
"""An object whose centre of mass is this many metres below its contact hangs from it."""
PEG_DEPTHS = (0.7, 0.5, 0.3)
"""How far down a peg a ring is released, as shares of the way. It slides the rest, clear of the fingers."""
RING_APPROACH = 0.4
"""The least length of the final approach to a ring, as a fraction of the gripper's opening."""
REACH_COST = 100.0
"""The cost of each metre that the tool reaches beyond a ring, relative to a radian of turning it."""
TIP_CLEARANCE = 0.012
"""The gap between the object and the tip of a peg or a hook while they are lined up, in metres."""


class Hole(NamedTuple):
    """A hole right through an object, in its frame."""

    centre: Vector
    axis: Vector
    radius: float
    """Of the largest circle that fits in it."""


class Rod(NamedTuple):
    """A long piece of an object, in the base frame."""

    tip: Vector
    direction: Vector
    """The unit vector along it toward the tip."""
    length: float
    radius: float


def find_holes(scene: Scene, state: np.ndarray, body: int) -> tuple[Hole, ...]:
    """The largest hole in each of the `VIEWS` that show one, the widest first."""
    return _find_holes(scene, state[scene.factors.columns].tobytes(), body)


@functools.lru_cache(maxsize=256)
def _find_holes(scene: Scene, factors: bytes, body: int) -> tuple[Hole, ...]:
    from scipy import ndimage

    state = np.zeros(scene.layout.size)
    state[scene.factors.columns] = np.frombuffer(factors)
    state[scene.layout.object_pose + 7 * body :][:7] = flat(IDENTITY)
    reach = float(np.linalg.norm(scene.half_extents(state)[body]))
    steps = np.linspace(-reach, reach, 2 * RAYS + 1)
    holes = []
    for axis in VIEWS:
        first = np.array(AXES[0] if axis == UP else UP)
        plane = steps[:, None, None] * first + steps[:, None] * np.cross(axis, first)
        starts = plane.reshape(-1, 3) - scale(axis, reach)
        ray = np.array(scale(axis, 2 * reach))
        solid = sweeps.cast_rays(scene.geometry.solids, scene.layout, state, only(body), starts, ray)
        solid = solid.reshape(plane.shape[:2])
        radii = ndimage.distance_transform_edt(ndimage.binary_fill_holes(solid) & ~solid) * reach / RAYS
        if radii.max() > MIN_HOLE_RADIUS:
            labels = ndimage.label(radii)[0]
            middle = (labels == labels.flat[radii.argmax()]) & (radii > 0.7 * radii.max())
            x, y, z = plane[middle].mean(axis=0).tolist()
            holes.append(Hole(_amid_the_rim(scene, state, body, (x, y, z), axis, radii.max()), axis, radii.max()))
    return tuple(sorted(holes, key=lambda hole: -hole.radius))


def _amid_the_rim(scene: Scene, state: np.ndarray, body: int, point: Vector, axis: Vector, radius: float) -> Vector:
    """The point moved along a hole's axis to the middle of the material around it."""
    reach = float(np.linalg.norm(scene.half_extents(state)[body]))
    depths = np.linspace(-reach, reach, 2 * RAYS + 1)
    starts = point + depths[:, None] * axis
    first = AXES[0] if axis == UP else UP
    walls = np.zeros(len(depths))
    for eighth in range(8):
        ray = np.array(rotate(from_rotvec(scale(axis, eighth * math.pi / 4)), scale(first, 3 * radius)))
        walls += sweeps.cast_rays(scene.geometry.solids, scene.layout, state, only(body), starts, ray)
    return add(point, scale(axis, float(depths[walls == walls.max()].mean())))


def find_rods(body: Body, pose: Pose) -> list[Rod]:
    """Each long piece of the object, once for each of its two ends, the highest tip first."""
    rods = []
    for shape in body.shapes:
        points = outline(shape) @ to_matrix(pose[1]).T + pose[0]
        centre = points.mean(axis=0)
        axes = np.linalg.svd(points - centre, full_matrices=False)[2]
        if shape.kind != "mesh":
            axes = to_matrix(multiply(pose[1], shape.rotation)).T[np.argsort(shape.size)[::-1]]
        local = points @ axes.T
        length, *widths = np.ptp(local, axis=0).tolist()
        middle = (local.min(axis=0) + local.max(axis=0)) / 2 @ axes
        if length > MIN_ROD_ASPECT * max(widths):
            for direction in (axes[0], -axes[0]):
                tip = middle + direction * length / 2
                rods.append(Rod(tuple(tip.tolist()), tuple(direction.tolist()), length, max(widths) / 2))
    return sorted(rods, key=lambda rod: -rod.tip[2])


def find_pegs(body: Body, pose: Pose) -> list[Rod]:
    return [rod for rod in find_rods(body, pose) if rod.direction[2] > HOOK_SLOPES[1]]


def find_hooks(body: Body, pose: Pose) -> list[Rod]:
    return [rod for rod in find_rods(body, pose) if HOOK_SLOPES[0] < rod.direction[2] <= HOOK_SLOPES[1]]


def ring_grasps(context: PlanningContext, body: int, grasps: Iterator[ToolMove]) -> Iterator[ToolMove]:
    """The grasps of a ring. Of the best four, those with the hole ahead of the hand come first.

    The wrist is then at home when the ring is held out to its peg, and demos all end alike, which cloning needs.
    Those four end with a straight approach. Noise would often rule one out, by bringing a fingertip to the table.
    """
    holes = find_holes(context.scene, context.state, body)
    centre = transform(context.poses[body], holes[0].centre) if holes else context.poses[body][0]
    approach = RING_APPROACH * context.scene.controller.opening
    best = [
        grasp._replace(approach_length=max(grasp.approach_length, approach)) for grasp in itertools.islice(grasps, 4)
    ]
    yield from sorted(best, key=lambda grasp: transform(invert(grasp.pose), centre)[0] < MIN_HOLE_RADIUS)
    yield from grasps


def around(context: PlanningContext, body: int, other: int) -> Iterator[ToolMove]:
    """Level, with its hole centred on a peg and turned to leave the most play, and lowered most of the way."""
    rotation = context.poses[body][1]
    holes = find_holes(context.scene, context.state, body)
    if not holes:
        return
    hole = holes[0]
    normal = rotate(rotation, hole.axis)
    level = align_with_vertical(rotation, scale(normal, math.copysign(1.0, normal[2])))
    height = origin_height(context, body, level)
    among = obstacles(context, body)
    for peg in find_pegs(context.body(other), context.poses[other]):
        rotations, play = _best_fits(context, body, hole, peg, _lined_up(level, context.poses[other][1]))
        for turned in rotations:
            x, y, _ = subtract(peg.tip, rotate(turned, hole.centre))
            top = peg.tip[2] + height
            fall = free_travel(context, body, [((x, y, top), turned)], [scale(UP, -peg.tip[2])], among)[0]
            for depth in np.multiply(PEG_DEPTHS, fall - RELEASE_HEIGHT).tolist():
                if depth > height:
                    pose = ((x, y, top - depth), turned)
                    yield precise_goal(context, body, pose, depth + TIP_CLEARANCE, min(play / 3, 0.002))


def _lined_up(level: Quaternion, other: Quaternion) -> list[Quaternion]:
    """Yaws of a level rotation in steps of 15 degrees, of which some are square with the other rotation."""
    own, theirs = (min((rotate(each, axis) for axis in AXES), key=lambda v: abs(v[2])) for each in (level, other))
    square = math.atan2(theirs[1], theirs[0]) - math.atan2(own[1], own[0])
    return [multiply(from_yaw(square + step * math.pi / 12), level) for step in range(24)]


def _best_fits(
    context: PlanningContext, body: int, hole: Hole, peg: Rod, rotations: list[Quaternion]
) -> tuple[list[Quaternion], float]:
    """The rotations with nearly the most play around the peg, in the order of the arm's effort, and that play."""
    point = subtract(peg.tip, scale(peg.direction, peg.length / 4))
    poses = [(subtract(point, rotate(rotation, hole.centre)), rotation) for rotation in rotations]
    among = obstacles(context, body)
    sides = [rotate(from_yaw(eighth * math.pi / 4), (hole.radius, 0.0, 0.0)) for eighth in range(8)]
    plays = np.min([free_travel(context, body, poses, [side] * len(poses), among) for side in sides], axis=0)
    fitting = [pose for pose, play in zip(poses, plays, strict=True) if play > 0.9 * plays.max()]
    return [pose[1] for pose in sorted(fitting, key=lambda pose: _effort(context, body, pose))], float(plays.max())


def _effort(context: PlanningContext, body: int, pose: Pose) -> float:
    """The object's turn in radians, plus a cost for how far the tool must reach past it."""
    tool = precise_goal(context, body, pose, 0.0, 0.0).pose[0]
    reach = math.dist(tool[:2], context.base[:2]) - math.dist(pose[0][:2], context.base[:2])
    return norm(rotvec_between(context.poses[body][1], pose[1])) + REACH_COST * reach


def hanging(context: PlanningContext, body: int, other: int) -> Iterator[ToolMove]:
    """With its widest loop facing along a hook, and slid onto it from the tip."""
    rotation = context.poses[body][1]
    holes = find_holes(context.scene, context.state, body)
    among = obstacles(context, body)
    if not holes:
        return
    hole = holes[0]
    normal = rotate(rotation, hole.axis)
    upward = cross(hole.axis, cross(subtract(hole.centre, centre_of_mass(context, body)), hole.axis))
    if norm(upward) < MIN_HOLE_RADIUS:  # A plain ring hangs any way round.
        upward = (0.0, 0.0, 0.0)
    for hook in find_hooks(context.body(other), context.poses[other]):
        for droop, facing in itertools.product(DROOPS, _facing(rotation, normal, hook.direction)):
            plumb = align_with_vertical(facing, rotate(facing, upward))
            turned = multiply(from_rotvec(scale(rotvec_between(facing, plumb), droop)), facing)
            for share in HOOK_DEPTHS:
                point = subtract(hook.tip, scale(hook.direction, share * hook.length))
                pose = _seated(context, body, (subtract(point, rotate(turned, hole.centre)), turned), hook)
                length = share * hook.length + 2 * TIP_CLEARANCE
                if free_travel(context, body, [pose], [scale(hook.direction, length)], among)[0] > 0.99 * length:
                    goal = precise_goal(context, body, pose, length, clearance=0.002)
                    yield goal._replace(axis=hook.direction)


def _seated(context: PlanningContext, body: int, pose: Pose, hook: Rod) -> Pose:
    """The pose lowered to just over the hook, and tipped along it so that the object will not rock on its contact."""
    scene = context.scene
    among = obstacles(context, body)
    fall = free_travel(context, body, [pose], [scale(UP, -hook.length)], among)[0]
    pose = (add(pose[0], scale(UP, -fall)), pose[1])
    contact = sweeps.support_point(scene.geometry.solids, scene.layout, context.state, body, flat(pose), among)
    arm = subtract(contact, transform(pose, centre_of_mass(context, body)))
    if arm[2] > MIN_PENDULUM:
        along = scale((*hook.direction[:2], 0.0), 1 / math.hypot(*hook.direction[:2]))
        tip = from_rotvec(scale(cross(along, UP), math.atan2(dot(arm, along), arm[2])))
        pose = compose((contact, tip), (subtract(pose[0], contact), pose[1]))
    return add(pose[0], scale(UP, min(HOOK_GAP, fall))), pose[1]


def _facing(rotation: Quaternion, normal: Vector, direction: Vector) -> list[Quaternion]:
    """The two rotations that lay a loop's normal along the level part of a direction, the smaller turn first."""
    if abs(normal[2]) > HOOK_SLOPES[1]:  # A ring that lies flat is stood on edge.
        hinge = cross(normal, direction)
        return [multiply(from_rotvec(scale(hinge, side * math.pi / 2 / norm(hinge))), rotation) for side in (1, -1)]
    level = align_with_vertical(rotation, cross(normal, cross(UP, normal)))
    yaw = math.remainder(math.atan2(direction[1], direction[0]) - math.atan2(normal[1], normal[0]), math.pi)
    return [multiply(from_yaw(yaw + half_turn), level) for half_turn in (0.0, math.pi)]
