"""OMPL's own planners, on our collision checks. They need the `ompl` extra."""

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np

from demoforge.planners.motion.query import Query
from demoforge.sim.errors import DemoforgeError, unknown


class Ompl:
    """A planner of `ompl.geometric`, such as "RRTConnect" or "BITstar". One that optimises runs until the deadline.

    OMPL seeds itself once for a process, so its paths do not follow the query's seed.
    """

    def __init__(self, name: str) -> None:
        try:
            from ompl import base, geometric, util
        except ImportError:
            raise DemoforgeError('OMPL\'s planners need the ompl extra: pip install "demoforge[ompl]"') from None
        util.setLogLevel(util.LOG_ERROR)
        kinds = {
            key: kind for key, kind in inspect.getmembers(geometric, inspect.isclass) if issubclass(kind, base.Planner)
        }
        matches = [kind for key, kind in kinds.items() if key.lower() == name.lower()]
        if not matches:
            raise unknown("OMPL planner", name, kinds)
        self._kind: Any = matches[0]

    def paths(self, query: Query) -> Iterator[np.ndarray]:
        from ompl import base, geometric

        space, width = query.space, len(query.start)
        joints, bounds = base.RealVectorStateSpace(width), base.RealVectorBounds(width)
        bounds.low, bounds.high = space.limits.tolist()
        joints.setBounds(bounds)
        setup = geometric.SimpleSetup(joints)
        information = setup.getSpaceInformation()

        class Edges(base.MotionValidator):
            def checkMotion(self, start: Any, end: Any, *_: Any) -> bool:
                return space.valid_path([start[0:width], end[0:width]])

        def state(point: np.ndarray) -> Any:
            made = information.allocState()
            made[0:width] = point.tolist()
            return made

        setup.setStateValidityChecker(lambda point: bool(space.valid(point[0:width])[0]))
        information.setMotionValidator(Edges(information))
        goals = base.GoalStates(information)
        for goal in query.goals:
            goals.addState(state(goal))
        setup.setStartState(state(query.start))
        setup.setGoal(goals)
        setup.setPlanner(self._kind(information))
        while query.seconds_left:
            setup.solve(query.seconds_left)
            if setup.haveExactSolutionPath():
                yield np.array([point[0:width] for point in setup.getSolutionPath().getStates()])
            setup.clear()
