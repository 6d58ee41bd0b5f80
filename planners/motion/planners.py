"""The planners for single queries."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from demoforge.planners.motion.query import Query, path_length
from demoforge.planners.motion.rrt import rrt_connect


@dataclass(frozen=True)
class RRTConnect:
    """One search on the spheres, then searches on the meshes, each allowed twice as long as the one before."""

    iterations: int = 10_000
    """The samples that the first search may draw."""

    def paths(self, query: Query) -> Iterator[np.ndarray]:
        for attempt in itertools.count():
            space = query.space if attempt else query.spheres or query.space
            iterations, seed = self.iterations << min(attempt, 8), query.seed + (attempt << 32)
            path = rrt_connect(space, query.start, query.goals, seed, iterations, deadline=query.deadline)
            if path is not None:
                yield path
            if not query.seconds_left:
                return


@dataclass(frozen=True)
class Anytime:
    """Anytime path shortening (Luna et al., 2013) with informed sampling (Gammell et al., 2014).

    Each round plans anew between two waypoints of the best path, or from the start to any goal, drawing samples only
    from the box that a shorter way must lie in. It stops after `rounds` or at the deadline, with the best so far.
    """

    rounds: int = 200
    iterations: int = 1000
    """The samples that one round may draw."""

    def paths(self, query: Query) -> Iterator[np.ndarray]:
        yield from list(self.improvements(query))[::-1]

    def improvements(self, query: Query) -> Iterator[np.ndarray]:
        """Ever shorter paths, each free on the meshes."""
        finished = (query.finish(path, query.seed) for path in RRTConnect().paths(query))
        best = next((path for path in finished if path is not None), None)
        if best is None:
            return
        yield best
        random = np.random.default_rng(query.seed % 2**64)
        for turn in range(self.rounds):
            if not query.seconds_left:
                return
            seed, whole = int(random.integers(2**62)), turn % 2 == 0
            first, last = (0, len(best) - 1) if whole else sorted(random.choice(len(best), 2, replace=False))
            goals = query.goals if whole else best[[last]]
            detour = self._replan(query, best[first], goals, path_length(best[first : last + 1]), seed)
            joined = best if detour is None else np.concatenate([best[:first], detour, best[last + 1 :]])
            path = query.finish(joined, seed)
            if path is not None and path_length(path) < path_length(best) - 1e-4:
                yield (best := path)

    def _replan(
        self, query: Query, start: np.ndarray, goals: np.ndarray, length: float, seed: int
    ) -> np.ndarray | None:
        squares = (goals - start) ** 2
        spare = length**2 - squares.sum(axis=1, keepdims=True)
        if not (closer := spare[:, 0] > 1e-9).any():
            return None
        middles, reaches = (start + goals[closer]) / 2, np.sqrt((spare + squares)[closer]) / 2
        lower, upper = (middles - reaches).min(axis=0), (middles + reaches).max(axis=0)
        space = query.spheres or query.space
        return rrt_connect(space, start, goals[closer], seed, self.iterations, lower, upper, query.deadline)
