"""The planner interface: a motion-planning query, and the protocol that planners implement."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from demoforge.planners.motion.space import Space

Simplifier = Callable[[Space, np.ndarray, int], np.ndarray]
"""Takes a space, a (K, D) path and a seed, and returns a simpler path with the same ends."""


@dataclass(frozen=True)
class Query:
    space: Space
    """The space that checks collisions on the meshes."""
    spheres: Space | None
    """The faster, sphere-only space. None if it rejects the start or every goal, or if there is an `Upright`."""
    start: np.ndarray
    """(D,)"""
    goals: np.ndarray
    """(G, D), all valid."""
    simplifier: Simplifier | None
    seed: int
    deadline: float
    """A value of `time.perf_counter`."""

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.perf_counter(), 0.0)

    def finish(self, path: np.ndarray, seed: int) -> np.ndarray | None:
        """The path, simplified and validated on the meshes, or None if it is in collision."""
        if self.simplifier:
            for space in filter(None, (self.spheres, self.space)):
                simpler = self.simplifier(space, path, seed)
                if self.space.valid_path(simpler):
                    return simpler
        return path if self.space.valid_path(path) else None


class MotionPlanner(Protocol):
    def paths(self, query: Query) -> Iterator[np.ndarray]:
        """Yield (K, D) paths from the start to a goal until the deadline. The first collision-free one is used."""


def path_length(path: np.ndarray) -> float:
    """The length of a (K, D) path in joint space, in radians."""
    return float(np.linalg.norm(np.diff(path, axis=0), axis=1).sum())
