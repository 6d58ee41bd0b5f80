"""A probabilistic roadmap (Kavraki et al., 1996), for many queries in one space."""

from collections.abc import Iterator

import numpy as np

from demoforge.planners.motion.planners import RRTConnect
from demoforge.planners.motion.query import Query
from demoforge.planners.motion.space import Space

BATCH = 100
"""Configurations added between looks at the clock."""


class Roadmap:
    """Built from `samples` draws at the first query, and again whenever a query brings another space.

    Where it has no route, RRT-Connect finds one and the roadmap keeps it, so each narrow passage is paid for once.
    """

    def __init__(self, samples: int = 1000, neighbours: int = 8) -> None:
        self.samples, self.neighbours = samples, neighbours
        self._space: Space | None = None

    def paths(self, query: Query) -> Iterator[np.ndarray]:
        space = query.space
        if not (self._space and self._space.world is space.world and self._space.upright == space.upright):
            self._space, self._drawn, self._random = space, 0, np.random.default_rng(query.seed % 2**64)
            self.points = np.empty((0, len(query.start)))
            self.edges = np.empty((0, 2), dtype=int)
        while self._drawn < self.samples and query.seconds_left:
            drawn = self._random.uniform(space.limits[0], space.limits[1], (BATCH, len(query.start)))
            self._add(space, drawn[space.valid(drawn)])
            self._drawn += BATCH
        start, *goals = self._add(space, np.vstack([query.start, query.goals]))
        if route := self._route(start, goals):
            yield self.points[route]
        for path in RRTConnect().paths(query):
            nodes = self._add(space, path)
            self._join(space, np.column_stack([nodes[:-1], nodes[1:]]))
            yield path

    def _add(self, space: Space, points: np.ndarray) -> np.ndarray:
        """Join each point that is new to its nearest neighbours, and return the points' nodes."""
        from scipy.spatial.distance import cdist

        first = len(self.points)
        self.points = np.concatenate([self.points, points[cdist(points, self.points).all(axis=1)]])
        if first < len(self.points):
            nearest = np.argsort(cdist(self.points[first:], self.points), axis=1)[:, 1 : self.neighbours + 1]
            new = np.repeat(np.arange(first, len(self.points)), nearest.shape[1])
            self._join(space, np.column_stack([new, nearest.ravel()]))
        return cdist(points, self.points).argmin(axis=1) if len(points) else np.empty(0, dtype=int)

    def _join(self, space: Space, edges: np.ndarray) -> None:
        free = space.valid_edges(*self.points[edges.T])
        self.edges = np.concatenate([self.edges, edges[free]])

    def _route(self, start: int, goals: list[int]) -> list[int]:
        """The nodes of the shortest route to any goal, or none."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import dijkstra

        a, b = self.edges.T.astype(np.int32)
        graph = csr_array((np.ones(len(a)), (a, b)), shape=(len(self.points),) * 2).tocoo()  # This merges repeats.
        graph.data = np.linalg.norm(self.points[graph.row] - self.points[graph.col], axis=1)
        distances, parents = dijkstra(graph, directed=False, indices=start, return_predecessors=True)
        route = [min(goals, key=lambda goal: distances[goal])]
        while route[-1] != start and parents[route[-1]] >= 0:
            route.append(parents[route[-1]])
        return route[::-1] if len(route) > 1 and route[-1] == start else []
