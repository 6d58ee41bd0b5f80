"""The dimensions of a gripper, measured on its collision shapes."""

import functools
import math
from typing import NamedTuple

import numpy as np

from demoforge.planners.tamp.context import ToolMove
from demoforge.sim.geometry.bounds import surface_points
from demoforge.sim.geometry.meshes import Piece, hull
from demoforge.sim.geometry.slicing import points_between
from demoforge.sim.poses import IDENTITY, add, compose, invert, norm, rotate, scale, to_matrix, transform
from demoforge.sim.robots import Robot
from demoforge.sim.robots.arm import finger_positions, hand_links, robot_links
from demoforge.sim.robots.linkage import pinch_path, pinch_point
from demoforge.sim.robots.links import link_poses
from demoforge.sim.util.disk_cache import cached

VERSION = 2
"""Increase this when the measurements change."""
PAD_TOLERANCE = 0.002
"""The pad is the part of a finger that is within this many metres of its inner face."""
JAW_CLEARANCE = 0.0007
"""The gap, in metres, between a fixed jaw and the object as the other jaw closes."""
JAW_RELEASE = 0.002
"""How far a fixed jaw moves off the object as the other jaw opens, in metres."""
JAW_SLANT = 0.25
"""How far a fixed jaw comes sideways for each metre of its final approach."""


class Hand(NamedTuple):
    """In metres, in the tool frame: z points out of the gripper, and the fingers slide along y."""

    opening: float
    tip: float
    """The z of the fingertips."""
    pad_length: float
    pad_half_width: float
    pad_thickness: float
    """Of a finger along its pad."""
    finger_thickness: float
    """Of a finger anywhere."""
    finger_length: float
    """From the palm to the fingertips."""
    palm_half_width: float
    """Along x."""
    palm_half_length: float
    """Along y."""
    offset: float
    """The distance from the pads' measured middle to the nominal pinch point. It is 0 with a correct tool frame."""


@functools.lru_cache(maxsize=32)
def measure_hand(robot: Robot) -> Hand:
    """Cached on disk, since reading a robot's mesh files takes a slow import."""
    key = f"{VERSION} {robot_links(robot)} {robot.tool} {robot.fingers} {robot.opening} {robot.linkage}"
    (lengths,) = cached("hands", key, lambda: [np.array(_measure(robot))])
    return Hand(*lengths.tolist())


def _measure(robot: Robot) -> Hand:
    """The palm ends at the last thing between the half-open fingers. All beyond it is finger, a fixed jaw included."""
    width = max(robot.opening / 2, robot.linkage.closed if robot.linkage else 0.0)
    pieces = _pieces(robot, width)
    tip = max(piece.points[:, 2].max() for piece in pieces)
    between = [points_between(piece, piece.points[:, 1], -width / 4, width / 4) for piece in pieces]
    palm_face = min(np.concatenate(between)[:, 2].max(initial=-np.inf), tip - robot.opening / 4)
    palm_face = max(palm_face, min(piece.points[:, 2].min() for piece in pieces))

    def slab(some: list[Piece], low: float, high: float) -> np.ndarray:
        return np.concatenate([points_between(piece, piece.points[:, 2], low, high) for piece in some])

    fingers = slab(pieces, palm_face + 1e-4, tip)
    pad = slab([piece for piece in pieces if piece.points[:, 2].max() > tip - robot.opening / 8], palm_face + 1e-4, tip)
    corners = np.concatenate([piece.points for piece in pieces])
    behind = corners[(corners[:, 2] > palm_face - robot.opening / 2) & (corners[:, 2] <= palm_face)]
    front = np.concatenate([behind, slab(pieces, palm_face - 1e-4, palm_face)])
    inner = pad[np.abs(pad[:, 1]) < np.abs(pad[:, 1]).min() + PAD_TOLERANCE]
    sides = [side * pad[side * pad[:, 1] > 0, 1] for side in (-1, 1)]
    offset = math.hypot(np.ptp([side.min(initial=1.0) for side in sides]), inner[:, 0].min() + inner[:, 0].max()) / 2
    return Hand(
        opening=robot.opening,
        tip=float(tip),
        pad_length=float(np.clip(np.ptp(inner[:, 2]), robot.opening / 8, tip - palm_face)),
        pad_half_width=float(np.abs(inner[:, 0]).max()),
        pad_thickness=float(np.abs(pad[:, 1]).max() - width / 2),
        finger_thickness=float(np.abs(fingers[:, 1]).max() - width / 2),
        finger_length=float(tip - palm_face),
        palm_half_width=float(np.abs(front[:, 0]).max()),
        palm_half_length=float(np.abs(front[:, 1]).max()),
        offset=offset,
    )


def _pieces(robot: Robot, width: float) -> list[Piece]:
    """The hand's convex pieces at this width, with the tool's axes and the point between the pads as their frame."""
    poses = link_poses(robot_links(robot), finger_positions(robot, width))
    frame = compose(poses[robot.tool], (pinch_point(*pinch_path(robot.linkage), width), IDENTITY[1]))
    pieces = []
    for link in hand_links(robot):
        position, rotation = compose(invert(frame), poses[link.name])
        pieces += [hull(surface_points(shape) @ to_matrix(rotation).T + position) for shape in link.collision]
    return pieces


def fixed_jaw_side(robot: Robot) -> float:
    """1 or -1 if the jaw on that side of the tool's y stays still, and 0 if both move."""
    _, open_y, _ = pinch_point(*pinch_path(robot.linkage), robot.opening)
    _, closed_y, _ = pinch_point(*pinch_path(robot.linkage), 0.0)
    return math.copysign(1.0, closed_y - open_y) if abs(open_y - closed_y) > robot.opening / 4 else 0.0


def pinch_goal(robot: Robot, goal: ToolMove, body: int, width: float) -> ToolMove:
    """The goal at which this gripper's pads close on a body that is `width` metres wide at the pose of `goal`.

    A linkage goes as much farther as it has drawn back. A fixed jaw slants in until it all but touches the body, which
    the moving jaw would otherwise tip over.
    """
    if robot.linkage is None:
        return goal
    _, y, z = pinch_point(*pinch_path(robot.linkage), width)
    rotation = goal.pose[1]
    fixed_side = fixed_jaw_side(robot)
    if not fixed_side:
        return goal._replace(pose=(transform(goal.pose, (0.0, -y, -z)), rotation))
    axis = add(goal.axis, rotate(rotation, (0.0, fixed_side * JAW_SLANT, 0.0)))
    return goal._replace(
        pose=(transform(goal.pose, (0.0, fixed_side * JAW_CLEARANCE - y, -z)), rotation),
        axis=scale(axis, 1 / norm(axis)),
        approach_length=max(goal.approach_length, 0.5 * robot.opening),
        clearance=min(goal.clearance, JAW_CLEARANCE),
        brushes=body,
    )
