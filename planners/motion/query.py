"""What a planner is asked, and what it must be able to do."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from demoforge.planners.motion.space import Space

Simplifier = Callable[[Space, np.ndarray, int], np.ndarray]
"""From a space, a path and a seed to a better path with the same ends."""


@dataclass(frozen=True)
class Query:
    space: Space
    """Judged on the meshes."""
    spheres: Space | None
    """Its faster twin, where that finds the start and a goal valid and there is no `Upright` to keep."""
    start: np.ndarray
    goals: np.ndarray
    """(G, D), all valid."""
    simplifier: Simplifier | None
    seed: int
    deadline: float
    """By `time.perf_counter`."""

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.perf_counter(), 0.0)

    def finish(self, path: np.ndarray, seed: int) -> np.ndarray | None:
        """The path simplified and proved free on the meshes, or None if it is not free."""
        if self.simplifier:
            for space in filter(None, (self.spheres, self.space)):
                if self.space.valid_path(simpler := self.simplifier(space, path, seed)):
                    return simpler
        return path if self.space.valid_path(path) else None


class Planner(Protocol):
    def paths(self, query: Query) -> Iterator[np.ndarray]:
        """Offer (K, D) paths from the start to a goal until the deadline. The first that proves free is taken."""


def path_length(path: np.ndarray) -> float:
    """In joint space, in radians."""
    return float(np.linalg.norm(np.diff(path, axis=0), axis=1).sum())
