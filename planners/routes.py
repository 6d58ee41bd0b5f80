"""Finds a way to a tool pose that is free of collisions when the steering law follows it."""

import functools
from collections.abc import Iterable

import numpy as np

from demoforge.planners.motion import Held, Obstacles, SphereModel, rrt_connect, shortcut, solve_ik
from demoforge.planners.skills import Situation
from demoforge.planners.steering import CARRY, MOST_WAYPOINTS, rehearse
from demoforge.sim.kinematics import tool_pose
from demoforge.sim.poses import IDENTITY, Pose, add, compose, flat, invert
from demoforge.sim.scene import TABLE, Scene
from demoforge.sim.state import arm_part, finger_sum

HEIGHTS = (0.05, 0.1, 0.15, 0.2)
"""The travel heights above the goal to try, in metres, before a path is searched for."""
SEARCHES = 6
SEARCH_MARGINS = (0.02, 0.01, 0.003)
"""Room to leave around a searched path, since the tool cuts its corners. The widest that both ends allow is taken."""
TOUCH_DOWN = 0.008
"""Within this many metres of a move's ends, a carried object may touch what it stands on."""
ESCAPE = 0.05
"""An arm that starts in contact must be free again within this many metres."""
LONGEST_MOVE = 20.0
"""In seconds."""


@functools.lru_cache(maxsize=32)
def _collision_models(scene: Scene) -> tuple[SphereModel, Obstacles]:
    """The arm, and the objects with the table as one more body after them."""
    objects = scene.setup.task.objects
    solid = [(shape, index) for index, body in enumerate(objects) if body.kind != "marker" for shape in body.shapes]
    shapes, owners = zip(*solid, (TABLE, len(objects)), strict=True)
    return SphereModel(scene.setup.robot, scene.setup.task.arms), Obstacles(shapes, owners)


class Router:
    """Completes one move, a (1,) array of `MOVE` whose kind and style are set, from one state."""

    def __init__(self, now: Situation, state: np.ndarray, move: np.ndarray, carried: int | None) -> None:
        self.now, self.move = now, move
        scene, layout = now.scene, now.scene.layout
        self.joints, self.gap = arm_part(layout, state, layout.joint_target, 0), float(state[layout.gripper_target])
        model, obstacles = _collision_models(scene)
        poses = np.append(state[layout.object_pose : layout.object_vel], flat(IDENTITY)).reshape(-1, 7)
        if carried is None:
            self._space = functools.partial(model.space, obstacles, poses, scene.controller.opening)
            self.travelling = self.at_ends = self._space()
        else:
            held = Held(carried, compose(invert(now.tool), now.poses[carried]))
            gap = finger_sum(layout, state, layout.finger_pos, 0)
            self._space = functools.partial(model.space, obstacles, poses, gap, held=held)
            self.travelling = self._space()
            self.at_ends = model.space(obstacles, poses, min(gap + 0.02, scene.controller.opening), ignore=(carried,))

    def route(self, goals: Iterable[Pose]) -> bool:
        """Take the first goal that an arc reaches, or failing that the first that a searched path does."""
        move, reachable = self.move[0], []
        heights = (0.0, *HEIGHTS) if move["kind"] == CARRY else HEIGHTS
        stretch = self.now.random.uniform(1.0, 1.2)
        for goal in goals:
            move["goal"], move["waypoint_count"] = flat(goal), 0
            for height in heights:
                move["height"] = height * stretch
                if (verdict := self._check()) == "free":
                    return True
                if verdict == "goal blocked":
                    break
            else:
                reachable.append(goal)
        return any(self._search(goal, heights[0], attempt) for attempt in range(SEARCHES) for goal in reachable[:4])

    def _check(self) -> str:
        """Rehearse the move as it stands. If it is free, allow it twice the rehearsal's time, and a second."""
        scene, move = self.now.scene, self.move[0]
        move["step_limit"] = round(LONGEST_MOVE / scene.controller.period)
        path, distances = rehearse(scene.chain, scene.controller, self.move.copy(), self.joints, self.gap)
        if not len(path):
            return "never arrives"
        free = self.travelling.valid(path)
        if self.at_ends is not self.travelling:
            ends = distances.min(axis=1) < TOUCH_DOWN
            free[ends] = self.at_ends.valid(path[ends])
        if not free[-1]:
            return "goal blocked"
        escaped = free.argmax()
        if distances[escaped, 0] > ESCAPE or not free[escaped:].all():
            return "way blocked"
        move["step_limit"] = len(path) + round(1 / scene.controller.period)
        return "free"

    def _search(self, goal: Pose, height: float, attempt: int) -> bool:
        """RRT-Connect in joint space, from just above the start to above the goal, followed as tool waypoints."""
        chain, move, random = self.now.scene.chain, self.move[0], self.now.random
        rise = (0.0, 0.0, 0.03)
        start = solve_ik(chain, 0, (add(self.now.target[0], rise), self.now.target[1]), self.joints)
        end = solve_ik(chain, 0, (add(goal[0], (0.0, 0.0, height)), goal[1]), chain.home)
        if start is None or not self.travelling.valid(start[None])[0]:
            start = self.joints
        if end is None:
            return False
        ends = np.array([start, end])
        spaces = (self._space(margin=margin) for margin in SEARCH_MARGINS)
        if (space := next((space for space in spaces if space.valid(ends).all()), None)) is None:
            return False
        slack = 0.4 + 0.3 * attempt
        lower, upper = np.maximum(ends.min(0) - slack, chain.lower), np.minimum(ends.max(0) + slack, chain.upper)
        path = rrt_connect(space, start, ends[1:], int(random.integers(2**31)), 2000, lower, upper)
        if path is None:
            return False
        path = shortcut(space, path, int(random.integers(2**31)))
        along = np.concatenate([[0.0], np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1))])
        stops = np.linspace(0.0, along[-1], min(MOST_WAYPOINTS, 2 + int(along[-1] / 0.02)))
        joints = np.stack([np.interp(stops, along, column) for column in path.T], axis=1)
        move["waypoints"][: len(stops)] = [flat(tool_pose(chain, 0, row)) for row in joints]
        move["goal"], move["height"], move["waypoint_count"] = flat(goal), height, len(stops)
        return self._check() == "free"
