"""Grasp sampling: parallel-jaw grasp candidates for an object, best first."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from demoforge.planners.tamp.context import AXES, UP, PlanningContext, ToolMove
from demoforge.planners.tamp.hand import measure_hand, pinch_goal
from demoforge.planners.tamp.pinches import FINGER_MARGIN
from demoforge.planners.tamp.surface_grasps import Grasp, are_alike, load_of, surface_grasps
from demoforge.sim.poses import (
    TOOL_DOWN,
    add,
    compose,
    from_rotvec,
    from_yaw,
    invert,
    multiply,
    norm,
    rotate,
    rotvec_between,
    scale,
    transform,
)
from demoforge.sim.task import Body, Quaternion, Shape, Vector

MAX_DEPTH_FRACTION = 0.3125
"""The maximum depth of the tool point inside an object, as a fraction of the gripper's opening."""
TABLE_GAP_FRACTION = 0.045
"""The gap between the fingertips and the table in a grasp of something low, as a fraction of the opening."""
MARGIN_FRACTION = 0.1
"""The fraction of the opening that must remain free beside an object."""
TIGHT_FRACTION = 0.8
"""A side that takes more of the opening is tried after the others, since the fingers may brush it."""
PITCHES = (0.0, 0.6, 0.85, 1.15)
"""The tool's tilts from straight down, in radians."""
SKEWS = (0.25, 0.5, 0.7)
"""The tool's yaw offsets from alignment with the object's faces, in radians."""
CLEARANCE_FRACTIONS = (0.15, 0.05)
"""The gaps that are tried between each open finger and a surface, as fractions of the gripper's opening."""
GRASP_PRECISION = 0.001
"""The tool's lateral error, in metres, during the final approach to a grasp on a surface."""
STRAINS = (0.25, 1.0)
PACES = (1.0, 0.5)
"""Between these strains on a grasp, the pace of carrying falls linearly. See `carrying_pace`."""


def grasps(context: PlanningContext, body: int) -> Iterator[ToolMove]:
    """The grasps of an object, best first. Those like one that has failed in this episode come last."""
    failed = [compose(context.poses[body], pose) for other, pose in context.failed_grasps if other == body]
    postponed = []
    for goal in _candidates(context, body):
        if any(are_alike(goal.pose, pose) for pose in failed):
            postponed.append(goal)
        else:
            yield goal
    yield from postponed


def carrying_pace(context: PlanningContext, body: int) -> float:
    """The fraction of its usual pace at which the tool carries an object: less if it is heavy, slippery or hangs far.

    The strain is the weight over what the fingers can hold, and grows with the centre of mass's distance from them.
    """
    robot = context.scene.setup.robot
    load = load_of(context.body(body), robot.grip_force)
    lever = norm(transform(context.grasp_pose(body), load.centre))
    strain = load.weight * (1 + 2 * lever / robot.opening)
    return 1.0 if strain < STRAINS[0] or context.held.count(body) > 1 else float(np.interp(strain, STRAINS, PACES))


def has_surface_grasps(body: Body) -> bool:
    """Declared grips and single primitives have closed-form grasps. Any other shape's are found on its surface."""
    has_mesh = any(shape.kind == "mesh" for shape in body.shapes)
    return has_mesh or (len(body.shapes) > 1 and body.kind == "movable" and not body.grips)


def _candidates(context: PlanningContext, body: int) -> Iterator[ToolMove]:
    spec = context.body(body)
    robot = context.scene.setup.robot
    on_surface = has_surface_grasps(spec)
    if not on_surface and _is_between_fingers(context, body):
        yield ToolMove(context.target, opening=context.gap, via=[context.target])
    if spec.grips or not on_surface:
        for goal, width in _primitive_grasps(context, body):
            yield pinch_goal(robot, goal, body, width)
    if on_surface and (spec.kind == "movable" or not spec.grips):
        for grasp in surface_grasps(spec, context.poses[body], measure_hand(robot), load_of(spec, robot.grip_force)):
            for goal in _approaches(context, body, grasp):
                yield pinch_goal(robot, goal, body, grasp.min_opening)


def _approaches(context: PlanningContext, body: int, grasp: Grasp) -> Iterator[ToolMove]:
    """The ways to make one grasp: with either finger on either side, and with the fingers opened more or less."""
    opening = context.scene.controller.opening
    position, rotation = grasp.pose
    rotations = [rotation, multiply(rotation, from_yaw(math.pi))]
    rotations.sort(key=lambda option: norm(rotvec_between(context.target[1], option)))
    back = rotate(rotation, (0.0, 0.0, -1.0))
    length = min(grasp.depth, 0.6 * opening) + 0.1 * opening
    gaps = [min(grasp.min_opening + 2 * fraction * opening, grasp.max_opening) for fraction in CLEARANCE_FRACTIONS]
    for gap, option in itertools.product(dict.fromkeys(gaps), rotations):
        brushes = body if gap - grasp.min_opening < 2.5 * FINGER_MARGIN else None
        goal = ToolMove((position, option), UP, length, GRASP_PRECISION, gap, brushes=brushes)
        yield goal if back[2] > 0.999 else goal._replace(axis=back)
        if back[2] < 0.84:
            level = scale((back[0], back[1], 0.0), 1 / math.hypot(*back[:2]))
            yield goal._replace(axis=level, approach_length=opening, brushes=None)


def _primitive_grasps(context: PlanningContext, body: int) -> Iterator[tuple[ToolMove, float]]:
    """Top-down grasps first, then ever more tilted ones; each with the fingers wide open, then just wide enough.

    Every grasp closes along a horizontal axis, and ties are broken by the smallest rotation of the tool. Skewed grasps,
    which rotate the object as they close, come last. Each comes with the object's width.
    """
    opening = context.scene.controller.opening
    points = list(_grasp_points(context, body))
    styles = [(pitch, narrow, 0.0) for pitch in PITCHES for narrow in (False, True)]
    styles += [(pitch, False, side * skew) for skew in SKEWS for pitch in (0.0, 0.3, 0.6) for side in (1, -1)]
    for (pitch, narrow, skew), (point, axes) in itertools.product(styles, points):
        candidates = [(rotation, width) for axis, width in axes for rotation in _tool_rotations(axis, pitch, skew)]
        candidates.sort(key=lambda pair: norm(rotvec_between(context.target[1], pair[0])))
        for rotation, width in sorted(candidates, key=lambda pair: pair[1] > TIGHT_FRACTION * opening):
            gap = width + 1.5 * MARGIN_FRACTION * opening if narrow else None
            if (gap and gap >= opening) or (skew and width * (math.cos(skew) + abs(math.sin(skew))) > 0.8 * opening):
                continue
            if not pitch:
                yield ToolMove((point, rotation), approach_length=0.3 * opening if narrow else 0.0, opening=gap), width
                continue
            back = rotate(rotation, (0.0, 0.0, -1.0))
            # With the tool tilted, a corner comes closer to the palm than the top face would, so back off a little.
            pose = (point if context.body(body).grips else add(point, scale(back, 0.08 * opening)), rotation)
            yield ToolMove(pose, back, 0.6 * opening, opening=gap), width
            yield ToolMove(pose, scale((back[0], back[1], 0.0), 1 / math.hypot(*back[:2])), opening, opening=gap), width


def _is_between_fingers(context: PlanningContext, body: int) -> bool:
    inside = (
        _box_distance(Shape("box", scale(context.half_extents(body), 2.0), *context.poses[body]), context.tool[0])
        < 0.005
    )
    tilted = max(abs(rotate(context.poses[body][1], axis)[2]) for axis in AXES) < 0.98
    return inside and context.gap > 0.004 and (tilted or context.gap < 0.8 * context.scene.controller.opening)


def graspable(shapes: tuple[Shape, ...], half_extents: list[float], opening: float) -> bool:
    """Whether the upright object, or one of its shapes, fits between the fingers."""
    widths = [2 * min(half_extents[:2]), *(min(shape.size[:2]) for shape in shapes)]
    return min(widths) < (1 - MARGIN_FRACTION) * opening


def _tool_rotations(closing_axis: Vector, pitch: float, skew: float) -> list[Quaternion]:
    yaws = math.atan2(-closing_axis[0], closing_axis[1]), math.atan2(closing_axis[0], -closing_axis[1])
    rotations = [multiply(from_yaw(yaw + skew), TOOL_DOWN) for yaw in yaws]
    return [
        multiply(rotation, from_rotvec((0.0, tilt, 0.0))) for rotation in rotations for tilt in sorted({pitch, -pitch})
    ]


def _grasp_points(context: PlanningContext, body: int) -> Iterator[tuple[Vector, list[tuple[Vector, float]]]]:
    """Grasp points, each with the horizontal closing axes along which the object fits, and its width along each.

    The object's declared `grips` come first, then its centre and its ends, or else the centre of each of its shapes.
    """
    spec = context.body(body)
    pose = context.poses[body]
    half = context.half_extents(body)
    opening = context.scene.controller.opening
    depth = MAX_DEPTH_FRACTION * opening

    def closing_axes(rotation: Quaternion, size: Vector, is_round: bool = False) -> list[tuple[Vector, float]]:
        sides = [(rotate(rotation, axis), width) for axis, width in zip(AXES, size, strict=True)]
        if is_round and abs(sides[2][0][2]) > 0.9:
            ahead = rotate(context.target[1], AXES[1])
            sides = [(rotate(from_yaw(step * math.pi / 4), ahead), size[0]) for step in range(4)]
        return [side for side in sides if abs(side[0][2]) < 0.6 and side[1] < (1 - MARGIN_FRACTION) * opening]

    def shape_closing_axes(shape: Shape) -> list[tuple[Vector, float]]:
        return closing_axes(multiply(pose[1], shape.rotation), shape.size, shape.kind in ("cylinder", "sphere"))

    if spec.grips:
        others = [mount.position for arm, mount in enumerate(context.scene.setup.task.arms) if arm != context.arm]
        grips = sorted(spec.grips, key=lambda grip: -sum(math.dist(transform(pose, grip), base) for base in others))
        for grip in grips:
            yield (
                transform(pose, grip),
                shape_closing_axes(min(spec.shapes, key=lambda shape: _box_distance(shape, grip))),
            )
    if spec.kind != "movable" and spec.grips:
        return
    x, y, z = pose[0]
    top = z + context.half_height(body)
    clear_of_table = measure_hand(context.scene.setup.robot).tip + TABLE_GAP_FRACTION * opening
    point = (x, y, max(z, top - depth, min(clear_of_table, top)))
    single = len(spec.shapes) == 1 and spec.shapes[0].kind != "mesh"
    axes = shape_closing_axes(spec.shapes[0]) if single else closing_axes(pose[1], scale(half, 2.0))
    if axes:
        yield point, axes
        for axis, half_length in zip(AXES, half, strict=True):
            along = rotate(pose[1], axis)
            if abs(along[2]) < 0.6 and half_length > 1.5 * depth:
                for side in (1, -1):
                    yield add(point, scale(along, side * (half_length - 0.7 * depth))), axes
        return
    for shape in spec.shapes:
        x, y, z = transform(pose, shape.position)
        yield (x, y, max(z, z + shape.size[2] / 2 - depth)), shape_closing_axes(shape)


def _box_distance(shape: Shape, point: Vector) -> float:
    """The signed L-infinity distance in metres from the shape's bounding box to a point, negative inside."""
    local = transform(invert((shape.position, shape.rotation)), point)
    return max(abs(value) - size / 2 for value, size in zip(local, shape.size, strict=True))
