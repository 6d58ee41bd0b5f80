"""From a hand's joints to a path for the gripper, by geometry alone. Nothing here knows where the objects are."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation, Slerp

from demoforge.planners.hands.tracks import Track
from demoforge.sim.errors import DemoforgeError
from demoforge.sim.scene import Scene
from demoforge.sim.task import HOLD_STEPS

THUMB, INDEX = [2, 3, 4], [6, 7, 9]
"""The knuckle, the next joint and the tip."""
PALM = [0, 6, 21]
"""The wrist, and the knuckles of the index and the little finger."""
TIGHT = 0.01
"""Metres by which a pinch may be wider than the tightest, and still show where this hand pinches."""
PINCHED, APART = 0.03, 0.045
"""Metres between the two tips below which the gripper closes, and above which it opens."""
RATE, BLUR = 60.0, 0.04
"""The hand is resampled at this many hertz, and smoothed over this many seconds."""
PACE = 0.8
"""The share of the tool's top speed that a path may use. Where the hand was faster, time is stretched."""
SETTLING = 0.1
"""Seconds for which the tool waits before its gripper works, and after."""
LONGEST_PATH = 600.0
"""In seconds."""


class ToolPath(NamedTuple):
    poses: np.ndarray
    """(T, 7): where the tool should be after each control step."""
    grips: np.ndarray
    """(T,): the gripper's actions."""


def grip_frames(joints: np.ndarray) -> tuple[np.ndarray, Rotation]:
    """The tool's positions and rotations for (T, 25, 3) joints: at the pinch, and pointing there from the knuckles.

    Fingers swing widely as they close, and a gripper must not. So the tool is fixed to the palm, where this hand makes
    its tightest pinch. The line that it closes along is taken behind the tips, since a pinch leaves none between them.
    """
    wrist, index_knuckle, little_knuckle = joints[:, PALM].transpose(1, 0, 2)
    palms, gaps = _frames(index_knuckle - little_knuckle, index_knuckle + little_knuckle - 2 * wrist), _gaps(joints)
    pinch = ((joints - wrist[:, None]) @ palms)[gaps < gaps.min() + TIGHT].mean(axis=0)
    middle, across = (pinch[THUMB] + pinch[INDEX]) / 2, (pinch[INDEX] - pinch[THUMB])[:2].sum(axis=0)
    return wrist + palms @ middle[2], Rotation.from_matrix(palms @ _frames(across[None], middle[2:] - middle[0]))


def _frames(across: np.ndarray, ahead: np.ndarray) -> np.ndarray:
    """(N, 3, 3) rotations whose y is `across`, and whose z is as near to `ahead` as that allows."""
    across, normal = _unit(across), _unit(np.cross(across, ahead))
    return np.stack([normal, across, np.cross(normal, across)], axis=2)


def _gaps(joints: np.ndarray) -> np.ndarray:
    gaps: np.ndarray = np.linalg.norm(joints[:, THUMB[-1]] - joints[:, INDEX[-1]], axis=1)
    return gaps


def _unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if not lengths.all():
        raise DemoforgeError("These joints make no hand. Check the order of the joints.")
    return vectors / lengths


def pinches(joints: np.ndarray) -> np.ndarray:
    """(T,) bool. Between the two thresholds, the hand is taken to be as it was."""
    gaps = _gaps(joints)
    last_plain = np.maximum.accumulate(np.arange(len(gaps)) * ((gaps < PINCHED) | (gaps > APART)))
    return gaps[last_plain] < PINCHED


def retarget(track: Track, scene: Scene, start: np.ndarray) -> ToolPath:
    """From the tool's place in the (S,) state `start` to the hand's first, and then along with the hand."""
    joints, obs, setup = _smoothed(track), scene.observe(start[None]), scene.setup
    (positions, rotations), closed = grip_frames(joints), np.r_[False, pinches(joints)]
    home = Rotation.from_quat(obs["target_quat"])
    # A gripper is the same after half a turn. Take the way round that asks less of the wrist.
    ways = rotations, rotations * Rotation.from_rotvec([0, 0, math.pi])
    rotations = Rotation.concatenate([home, min(ways, key=lambda way: (way * home.inv()).magnitude().mean())])
    positions = np.vstack([obs["target_pos"], positions])
    shifts = np.abs(np.diff(positions, axis=0)).max(axis=1) / setup.step_metres
    turns = np.abs((rotations[1:] * rotations[:-1].inv()).as_rotvec()).max(axis=1) / setup.step_radians
    clock = np.r_[0, np.maximum(np.maximum(shifts, turns) / PACE, setup.control_hz / RATE).cumsum()]
    if clock[-1] > LONGEST_PATH * setup.control_hz:
        raise DemoforgeError(f"The arm would need over {LONGEST_PATH:g} s for this. Check that lengths are metres.")
    settling = math.ceil(SETTLING * setup.control_hz)
    working = math.ceil(scene.controller.opening / scene.controller.gripper_step) + settling
    times, grips = list[float](), list[float]()
    for first, last in itertools.pairwise([0, *np.flatnonzero(np.diff(closed)) + 1, len(clock) - 1]):
        way = np.linspace(clock[first], clock[last], math.ceil(clock[last] - clock[first]) + 1)[1:]
        part = [clock[first]] * (working if first else 0) + way.tolist() + [clock[last]] * settling
        times, grips = times + part, grips + [1.0 if closed[first] else -1.0] * len(part)
    times, grips = times + times[-1:] * 2 * HOLD_STEPS, grips + grips[-1:] * 2 * HOLD_STEPS
    places = [np.interp(times, clock, axis) for axis in positions.T]
    return ToolPath(np.column_stack([*places, Slerp(clock, rotations)(times).as_quat()]), np.array(grips))


def _smoothed(track: Track) -> np.ndarray:
    """The joints at an even rate, with the gaps in the tracking bridged."""
    seconds, joints = np.array(track.seconds), np.array(track.joints).reshape(len(track.joints), -1)
    even = np.linspace(seconds[0], seconds[-1], math.ceil(RATE * (seconds[-1] - seconds[0])) + 1)
    filled = np.column_stack([np.interp(even, seconds, column) for column in joints.T])
    return gaussian_filter1d(filled, BLUR * RATE, axis=0, mode="nearest").reshape(len(even), -1, 3)
