"""The predicates of goals, computed from the state alone so that they are the same on every engine.

A predicate returns its truth, and a progress in [0, 1] for the dense reward. To add one, write its function and add it
to `PREDICATES` and `_evaluate_predicate`.
"""

import math
from typing import NamedTuple

import numpy as np

from demoforge.sim.geometry import relations
from demoforge.sim.geometry.solids import (
    CONTACT_TOLERANCE,
    Solids,
    World,
    centre,
    distance_to,
    model_of,
    parts_of,
    size_of,
    underside,
    within,
)
from demoforge.sim.poses import (
    Numbers,
    Pose,
    invert,
    norm,
    read_pose,
    read_vector,
    rotate,
    scale,
    subtract,
    transform,
    write,
)
from demoforge.sim.robots.kinematics import Chain, tool_pose
from demoforge.sim.robots.linkage import pinch_point
from demoforge.sim.robots.links import Polynomial
from demoforge.sim.state import Layout, arm_part, finger_sum, object_pose
from demoforge.sim.task import Vector
from demoforge.sim.util.jit import jitable, kernel, noalloc

PREDICATES = {
    "tool-at": "the gripper is at {0}",
    "holding": "{0} is in the gripper",
    "lifted": "{0} is lifted",
    "on": "{0} rests on {1}",
    "inside": "{0} rests in {1}",
    "hand-empty": "the gripper has let go and is clear",
    "on-table": "{0} rests on the table",
    "at": "{0} rests at {1}",
    "inserted": "{0} is all the way in {1}",
    "under": "{0} is under {1}",
    "upright": "{0} is upright",
    "open": "{0} is open",
    "closed": "{0} is closed",
    "hanging": "{0} hangs on {1}",
    "around": "{0} rests around {1}",
    "touching": "{0} touches {1}",
    "near": "{0} is near {1}",
    "upside-down": "{0} is upside down",
    "left-of": "{0} is left of {1}",
    "right-of": "{0} is right of {1}",
    "in-front-of": "{0} is in front of {1}",
    "behind": "{0} is behind {1}",
}
"""Each predicate's natural-language template. The placeholders take its bodies."""
TOOL_AT, HOLDING, LIFTED, ON, INSIDE, HAND_EMPTY, ON_TABLE, AT, INSERTED, UNDER, UPRIGHT, OPEN, CLOSED = range(13)
HANGING, AROUND, TOUCHING, NEAR, UPSIDE_DOWN, LEFT_OF, RIGHT_OF, IN_FRONT_OF, BEHIND = range(13, len(PREDICATES))
SIDES = ((0.0, 1.0, 0.0), (0.0, -1.0, 0.0), (-1.0, 0.0, 0.0), (1.0, 0.0, 0.0))
"""The directions of the last four, as the robot sees them: what is in front of an object is nearer to the robot."""
GAUGE_FULL = len(PREDICATES)
"""The predicate that a gauge is full. Its `other` argument is the gauge's index."""
FACT = np.dtype([(name, "i8") for name in ("predicate", "body", "other", "arm", "negated")])
"""A fact as kernels read it. An `arm` of -1 is any arm."""

POSITION_TOLERANCE = 0.02
"""The tolerance, in metres, from the tool to a marker, and horizontally for `at` and `under`."""
LIFT_HEIGHT = 0.1
"""The height, in metres, of a lifted object's lowest point above the table."""
NEAR_GAP = 0.05
"""The largest gap, in metres, between two objects that are near each other."""
MIN_HAND_CLEARANCE = 0.02
"""The clearance, in metres, from the tool point and each fingertip's centre to any movable object or handle."""
RESTING_SPEED = 0.02
RESTING_ANGULAR_SPEED = 0.3
"""A body is at rest below these speeds, in m/s and rad/s."""
MIN_GRASP_SQUEEZE = 0.004
"""In a grasp, the gripper width exceeds its target by at least this many metres, or by half of the width."""
MIN_GRASP_WIDTH = 0.0005
"""Fingers that are nearer than this have closed on nothing."""
UPRIGHT_TILT = 0.2
"""In radians."""
OPEN_FRACTION = 0.8
CLOSED_FRACTION = 0.04
"""The fractions of a joint's travel above which it is open, and below which it is closed."""


class Geometry(NamedTuple):
    half_extents: np.ndarray
    """(objects, 3) of each object's bounding box, or of one that holds every model of its pool."""
    solids: Solids
    movable: np.ndarray
    """(objects,) bool."""
    handled: np.ndarray
    """(objects,) bool: whether the robot can move it, as a movable body or the handle of a jointed one."""
    joint: np.ndarray
    """(objects,) the state column of the joint's position, or -1."""
    travel: np.ndarray
    """(objects,) the joint's range, in metres or radians."""
    handle: np.ndarray
    """(objects,) the index of a jointed body's handle: the first solid fixed to it, or else itself."""
    size: np.ndarray
    """(objects,) the state column of the size factor, or -1."""
    stall_speed: float
    """The rate of the gripper's width, in m/s, under which its fingers have stalled."""
    opening: float
    """The gripper's, in metres."""
    pinch_path: tuple[Polynomial, Polynomial]
    """Where the gripper's pads are: see `linkage.pinch_point`."""


class PredicateInputs(NamedTuple):
    """The inputs of a predicate, for one state."""

    geometry: Geometry
    layout: Layout
    state: np.ndarray
    tools: np.ndarray
    """(arms, 7) poses."""
    half_extents: np.ndarray
    """(objects, 3), for the state's models and size factors."""


@jitable
def _world(inputs: PredicateInputs) -> World:
    return World(inputs.geometry.solids, inputs.layout, inputs.state)


@jitable
def half_height(half_extents: Numbers, pose: Pose) -> float:
    """The vertical distance from the centre of a rotated box to its lowest point."""
    up = rotate(invert(pose)[1], (0.0, 0.0, 1.0))
    return abs(up[0]) * half_extents[0] + abs(up[1]) * half_extents[1] + abs(up[2]) * half_extents[2]


@jitable
def _box_distance(inputs: PredicateInputs, body: int, point: Vector) -> float:
    """The distance from a point to a body's bounding box."""
    x, y, z = transform(invert(object_pose(inputs.layout, inputs.state, body)), point)
    half = inputs.half_extents[body]
    return norm((max(abs(x) - half[0], 0.0), max(abs(y) - half[1], 0.0), max(abs(z) - half[2], 0.0)))


@jitable
def _proximity(distance: float) -> float:
    """The tanh shaping term: 1 at distance 0, and falling to 0."""
    return 1.0 - math.tanh(6.0 * distance)


@jitable
def _tool_distance(inputs: PredicateInputs, body: int, arm: int) -> float:
    """The distance from a body's centre to an arm's tool, or to the nearest tool if `arm` is -1."""
    nearest = math.inf
    for index in range(len(inputs.tools)):
        if arm < 0 or arm == index:
            nearest = min(
                nearest, norm(subtract(inputs.tools[index], object_pose(inputs.layout, inputs.state, body)[0]))
            )
    return nearest


@jitable
def _pinch_frame(inputs: PredicateInputs, arm: int) -> Pose:
    """An arm's tool frame, moved to the point between its pads."""
    tool = read_pose(inputs.tools[arm], 0)
    width = finger_sum(inputs.layout, inputs.state, inputs.layout.finger_pos, arm)
    centre, advance = inputs.geometry.pinch_path
    return transform(tool, pinch_point(centre, advance, width)), tool[1]


@jitable
def _holding(inputs: PredicateInputs, body: int, arm: int) -> bool:
    """Whether the fingers have stalled short of their target, and both are on the body. On a handle, one will do."""
    layout = inputs.layout
    state = inputs.state
    for index in range(len(inputs.tools)):
        gap = finger_sum(layout, state, layout.finger_pos, index)
        squeezes = gap > MIN_GRASP_WIDTH and gap - state[layout.gripper_target + index] > min(
            MIN_GRASP_SQUEEZE, gap / 2
        )
        stalled = abs(finger_sum(layout, state, layout.finger_vel, index)) < inputs.geometry.stall_speed
        if (arm < 0 or arm == index) and squeezes and stalled:
            tool = _pinch_frame(inputs, index)
            pads = relations.fingers_pressing(_world(inputs), body, tool, gap, inputs.geometry.opening)
            if pads >= (2 if inputs.geometry.movable[body] else 1):
                return True
    return False


@jitable
def _transport_progress(inputs: PredicateInputs, body: int, arm: int, remaining: float) -> float:
    """The staged progress of transporting a body: reach it, grasp it, then close the remaining distance."""
    if _holding(inputs, body, arm):
        return 0.4 + 0.5 * _proximity(remaining)
    return 0.25 * _proximity(_tool_distance(inputs, body, arm))


@jitable
def _resting(inputs: PredicateInputs, body: int) -> bool:
    start = inputs.layout.object_vel + 6 * body
    speed = norm(read_vector(inputs.state, start))
    angular_speed = norm(read_vector(inputs.state, start + 3))
    return speed < RESTING_SPEED and angular_speed < RESTING_ANGULAR_SPEED


@jitable
def _placement(inputs: PredicateInputs, predicate: int, body: int, other: int) -> tuple[bool, float]:
    """`on`, `inside`, `hanging` and `around`: the body is in place, and both are at rest."""
    world = _world(inputs)
    pose = object_pose(inputs.layout, inputs.state, body)
    other_pose = object_pose(inputs.layout, inputs.state, other)
    offset = subtract(pose[0], other_pose[0])
    if predicate == ON:
        in_place = relations.is_on(world, body, other)
        top = other_pose[0][2] + half_height(inputs.half_extents[other], other_pose)
        offset = (offset[0], offset[1], pose[0][2] - half_height(inputs.half_extents[body], pose) - top)
    elif predicate == INSIDE:
        in_place = relations.is_inside(world, body, other)
    elif predicate == HANGING:
        in_place = relations.is_hanging(world, body, other)
    else:
        in_place = relations.is_around(world, body, other)
    left_there = predicate in (ON, INSIDE) or not _holding(inputs, body, -1)
    satisfied = in_place and left_there and _resting(inputs, body) and _resting(inputs, other)
    return satisfied, 0.9 if in_place else _transport_progress(inputs, body, -1, norm(offset))


@jitable
def _arrangement(inputs: PredicateInputs, predicate: int, body: int, other: int) -> tuple[bool, float]:
    """`touching`, `near`, and `left-of` and its siblings."""
    world = _world(inputs)
    offset = subtract(centre(world, body), centre(world, other))
    if predicate in (TOUCHING, NEAR):
        gap = NEAR_GAP if predicate == NEAR else relations.TOUCHING_GAP
        satisfied = within(world, parts_of(world, body), parts_of(world, other), gap)
    else:
        side = SIDES[predicate - LEFT_OF]
        satisfied = relations.is_beside(world, body, other, side)
        offset = subtract(offset, scale(side, norm(inputs.half_extents[body]) + norm(inputs.half_extents[other])))
    return satisfied, _transport_progress(inputs, body, -1, norm(offset))


@jitable
def _clearance(inputs: PredicateInputs) -> float:
    """The minimum distance from a tool point or a fingertip's centre to a movable object or a handle.

    It is at most `MIN_HAND_CLEARANCE`, so the true shapes are only looked at where a bounding box is nearer than that.
    """
    nearest = MIN_HAND_CLEARANCE
    for arm in range(len(inputs.tools)):
        tool = _pinch_frame(inputs, arm)
        finger_offset = finger_sum(inputs.layout, inputs.state, inputs.layout.finger_pos, arm) / 2 + 0.008
        for body in range(len(inputs.geometry.movable)):
            if inputs.geometry.handled[body]:
                for side in (-finger_offset, 0.0, finger_offset):
                    point = transform(tool, (0.0, side, 0.0))
                    if _box_distance(inputs, body, point) < nearest:
                        nearest = distance_to(_world(inputs), body, point, nearest)
    return nearest


@jitable
def _pose_predicate(inputs: PredicateInputs, predicate: int, body: int, other: int) -> tuple[bool, float]:
    """`upright`, `upside-down`, `at`, `on-table`, `under` and `inserted`: from height, tilt and horizontal offset."""
    world = _world(inputs)
    pose = object_pose(inputs.layout, inputs.state, body)
    other_pose = object_pose(inputs.layout, inputs.state, other)
    bottom = underside(world, body)
    other_bottom = underside(world, other)
    horizontal_offset = math.hypot(pose[0][0] - other_pose[0][0], pose[0][1] - other_pose[0][1])
    cos_tilt = rotate(pose[1], (0.0, 0.0, 1.0))[2]
    if predicate in (UPRIGHT, UPSIDE_DOWN):
        cos_tilt *= 1.0 if predicate == UPRIGHT else -1.0
        return cos_tilt > math.cos(UPRIGHT_TILT), max(cos_tilt, 0.0)
    if predicate == AT:
        satisfied = (
            horizontal_offset < POSITION_TOLERANCE
            and abs(bottom - other_bottom) < POSITION_TOLERANCE
            and _resting(inputs, body)
        )
        return satisfied, 0.25 * _proximity(_tool_distance(inputs, body, -1)) + 0.65 * _proximity(horizontal_offset)
    if predicate == ON_TABLE:
        satisfied = abs(bottom) < CONTACT_TOLERANCE and _resting(inputs, body)
        remaining = abs(bottom)
    elif predicate == UNDER:
        satisfied = horizontal_offset < POSITION_TOLERANCE and 0.0 < pose[0][2] < other_bottom
        remaining = horizontal_offset
    else:
        satisfied = abs(cos_tilt) > math.cos(UPRIGHT_TILT) and relations.is_inserted(world, body, other)
        remaining = 2 * horizontal_offset + abs(bottom - other_bottom)
    return satisfied, _transport_progress(inputs, body, -1, remaining)


@noalloc
def _evaluate_predicate(inputs: PredicateInputs, predicate: int, body: int, other: int, arm: int) -> tuple[bool, float]:
    """One predicate's truth and progress."""
    if predicate == TOOL_AT:
        distance = _tool_distance(inputs, body, arm)
        return distance < POSITION_TOLERANCE, _proximity(distance)
    if predicate == HOLDING:
        return _holding(inputs, body, arm), _transport_progress(inputs, body, arm, 0.0)
    if predicate == LIFTED:
        remaining = LIFT_HEIGHT - underside(_world(inputs), body)
        return remaining <= 0.0, _transport_progress(inputs, body, -1, max(remaining, 0.0))
    if predicate == HAND_EMPTY:
        clearance = _clearance(inputs)
        return clearance >= MIN_HAND_CLEARANCE, clearance / MIN_HAND_CLEARANCE
    if predicate in (ON, INSIDE, HANGING, AROUND):
        return _placement(inputs, predicate, body, other)
    if predicate in (TOUCHING, NEAR, LEFT_OF, RIGHT_OF, IN_FRONT_OF, BEHIND):
        return _arrangement(inputs, predicate, body, other)
    if predicate in (OPEN, CLOSED):
        fraction = inputs.state[inputs.geometry.joint[body]] / inputs.geometry.travel[body]
        remaining = OPEN_FRACTION - fraction if predicate == OPEN else fraction - CLOSED_FRACTION
        return remaining <= 0.0, _transport_progress(
            inputs, inputs.geometry.handle[body], -1, 0.3 * max(remaining, 0.0)
        )
    if predicate == GAUGE_FULL:
        return inputs.state[inputs.layout.gauges + other] >= 1.0, inputs.state[inputs.layout.gauges + other]
    return _pose_predicate(inputs, predicate, body, other)


@kernel
def evaluate_facts(
    chain: Chain, geometry: Geometry, layout: Layout, facts: np.ndarray, states: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Evaluate `facts` (F,) of `FACT` in `states` (N, S): their truth (N, F), and the progress (N,).

    Progress is the mean over the facts, and `hand-empty` adds to it only once the other facts hold.
    """
    truth = np.empty((len(states), len(facts)), np.bool_)
    progress = np.zeros(len(states))
    tools = np.empty((len(chain.mounts), 7))
    half_extents = geometry.half_extents.copy()
    for row in range(len(states)):
        for arm in range(len(tools)):
            position, rotation = tool_pose(chain, arm, arm_part(layout, states[row], layout.joint_pos, arm))
            write(tools[arm], 0, position + rotation)
        world = World(geometry.solids, layout, states[row])
        for body in range(len(half_extents)):
            write(half_extents[body], 0, scale(model_of(world, body).half_extents, size_of(world, body)))
        inputs = PredicateInputs(geometry, layout, states[row], tools, half_extents)
        others_hold = True
        release_progress = 0.0
        for index in range(len(facts)):
            fact = facts[index]
            satisfied, fact_progress = _evaluate_predicate(inputs, fact.predicate, fact.body, fact.other, fact.arm)
            if fact.negated:
                satisfied = not satisfied
                fact_progress = 0.0
            truth[row, index] = satisfied
            if fact.predicate == HAND_EMPTY:
                release_progress += fact_progress / len(facts)
            else:
                progress[row] += (1.0 if satisfied else fact_progress) / len(facts)
                others_hold = others_hold and satisfied
        if others_hold:
            progress[row] += release_progress
    return truth, progress
