"""Straight moves in joint space, and what else the planners' kernels share."""

import math

import numpy as np

from demoforge.planners.motion.collision import free_lanes
from demoforge.planners.motion.lanes import EVERY_LANE, LANES, inlined, lane_numbers, lean, store
from demoforge.planners.motion.world import World

CHECKS_PER_RADIAN = 32


def random_state(seed: int) -> np.ndarray:
    return np.array([int(seed) * 0x9E3779B97F4A7C15 % 2**64], dtype=np.uint64)


@inlined
def uniform(state: np.ndarray) -> float:
    """The next number in [0, 1), from Knuth's linear congruential generator."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return np.int64(state[0] >> np.uint64(11)) / 2**53


@inlined
def distance(a: np.ndarray, b: np.ndarray) -> float:
    squares = 0.0
    for joint in range(len(a)):
        squares += (a[joint] - b[joint]) * (a[joint] - b[joint])
    return math.sqrt(squares)


@inlined
def blend(result: np.ndarray, a: np.ndarray, b: np.ndarray, share: float) -> None:
    for joint in range(len(a)):
        result[joint] = a[joint] + share * (b[joint] - a[joint])


@inlined
def copy(result: np.ndarray, source: np.ndarray) -> None:
    for joint in range(len(source)):
        result[joint] = source[joint]


@lean
def edge_is_free(world: World, start: np.ndarray, end: np.ndarray) -> bool:
    """Checks `end` but not `start`. Each pass spreads its lanes over the whole edge, to meet an obstacle early."""
    passes = max(1, math.ceil(distance(start, end) * CHECKS_PER_RADIAN / LANES))
    for turn in range(passes):
        offset = turn * 7919 % passes  # A prime stride visits each offset once, far from the one before.
        shares = (lane_numbers() + (1 - offset / passes)) * (1 / LANES)
        for joint in range(len(start)):
            store(world.joints, joint, start[joint] + shares * (end[joint] - start[joint]))
        if not free_lanes(world, np.int64(EVERY_LANE)):
            return False
    return True
