"""The planning entry points. They return a path that is collision-free on the meshes, or why there is none."""

import functools
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from demoforge.planners.motion.collision.obstacles import Obstacles
from demoforge.planners.motion.goals import ToolGoal
from demoforge.planners.motion.ik import solve_ik
from demoforge.planners.motion.ompl_planner import Ompl
from demoforge.planners.motion.planners import Anytime, RRTConnect
from demoforge.planners.motion.query import MotionPlanner, Query, Simplifier
from demoforge.planners.motion.roadmap import Roadmap
from demoforge.planners.motion.rrt import rrt_connect
from demoforge.planners.motion.simplify import shortcut
from demoforge.planners.motion.space import ArmModel, Space
from demoforge.sim.errors import DemoforgeError, unknown_name_error
from demoforge.sim.poses import Numbers, add, from_rotvec, multiply, norm, rotvec_between, scale, subtract
from demoforge.sim.robots.kinematics import ROTATION_WEIGHT, tool_pose

PLANNERS: dict[str, type[MotionPlanner]] = {"rrt-connect": RRTConnect, "roadmap": Roadmap, "anytime": Anytime}
LINE_STEP = 0.005
"""Metres between the waypoints of a straight move, with a radian counting as ROTATION_WEIGHT."""
MAX_LINE_LENGTH = 10.0
"""A straight move has no more waypoints than a line of this many metres."""
MAX_JOINT_JUMP = 0.2
"""A joint that turns by more radians between consecutive waypoints is passing through a singularity."""

Goal = Numbers | ToolGoal
"""A configuration (D,), a `ToolGoal`, or a sequence of either, of which any one will do."""


class Motion(NamedTuple):
    """The result of a motion-planning query."""

    status: str
    """One of "solved", "unreachable", "timeout", "blocked", or "start_" or "goal_" and then what `Space.fault` says."""
    path: np.ndarray | None = None
    """(K, D) waypoints, joined by straight moves in joint space."""
    reason: str | None = None
    """Why there is no path, in words."""


def get_planner(name: str) -> MotionPlanner:
    """One of PLANNERS, or "ompl:" and the name of one of OMPL's."""
    if name.lower().startswith("ompl:"):
        return Ompl(name[len("ompl:") :])
    if name.lower() not in PLANNERS:
        raise unknown_name_error("planner", name, [*PLANNERS, "ompl:NAME"])
    return PLANNERS[name.lower()]()


def plan(
    space: Space,
    start: Numbers,
    goal: Goal,
    planner: MotionPlanner | None = None,
    simplifier: Simplifier | None = shortcut,
    seed: int = 0,
    timeout: float = 10.0,
) -> Motion:
    """Plan, by default with RRT-Connect. Unless `timeout` seconds run out, the result depends on the seed alone."""
    if not 0 <= timeout < math.inf:
        raise DemoforgeError(f"The timeout must be a number of seconds, not {timeout}.")
    compile_kernels(space.model)
    deadline = time.perf_counter() + timeout
    space = space.on_meshes()
    start = space.rows(start)[0]
    if failure := _endpoint_failure(space, start, "start"):
        return failure
    timed_out = Motion("timeout", reason=f"No path was found in {timeout:g} s. There may be none, or it needs longer.")
    try:
        goals = _goal_configurations(space, start, goal, seed, deadline)
    except TimeoutError:
        return timed_out
    if not len(goals):
        return Motion("unreachable", reason="No posture was found that puts the tool at the goal.")
    valid = space.valid(goals)
    failure = None if valid.any() else _endpoint_failure(space, goals[0], "goal")
    if failure:
        return failure
    goals = goals[valid]
    if len(goals) > 1:
        goals = goals[np.argsort(np.linalg.norm(goals - start, axis=1))]
    spheres = space.on_spheres()
    spheres_usable = not space.upright and spheres.valid(start)[0] and spheres.valid(goals).any()
    query = Query(space, spheres if spheres_usable else None, start, goals, simplifier, seed, deadline)
    for candidate in (planner or RRTConnect()).paths(query):
        path = query.finish(candidate, seed)
        if path is not None:
            return Motion("solved", path)
    return timed_out


def plan_straight(space: Space, start: Numbers, goal: ToolGoal) -> Motion:
    """A Cartesian path: each tool moves along a line and turns at a constant rate, with the controller's IK."""
    space = space.on_meshes()
    start = space.rows(start)[0]
    chain = space.model.chain
    if failure := _endpoint_failure(space, start, "start"):
        return failure
    arms = start.reshape(len(chain.mounts), -1).copy()
    lines = {}
    for arm, (position, rotation) in goal.poses_for(space).items():
        start_pose = tool_pose(chain, arm, arms[arm])
        lines[arm] = (start_pose, subtract(position, start_pose[0]), rotvec_between(start_pose[1], rotation))
    longest = max(norm(translation) + ROTATION_WEIGHT * norm(rotvec) for _, translation, rotvec in lines.values())
    path = [start]
    for fraction in np.linspace(0, 1, math.ceil(min(longest, MAX_LINE_LENGTH) / LINE_STEP) + 2)[1:]:
        for arm, (start_pose, translation, rotvec) in lines.items():
            pose = (
                add(start_pose[0], scale(translation, fraction)),
                multiply(from_rotvec(scale(rotvec, fraction)), start_pose[1]),
            )
            joints = solve_ik(chain, arm, pose, arms[arm])
            if joints is None or np.abs(joints - arms[arm]).max() > MAX_JOINT_JUMP:
                return Motion("unreachable", reason=f"The arm cannot follow the line beyond {fraction:.0%} of the way.")
            arms[arm] = joints
        path.append(arms.flatten())
    free = space.valid_edges(path[:-1], path[1:])
    if free.all():
        return Motion("solved", np.array(path))
    blocked = Motion("blocked", reason=f"The line is blocked at {free.argmin() / len(free):.0%} of the way.")
    return _endpoint_failure(space, path[-1], "goal") or blocked


@functools.lru_cache(maxsize=1)
def compile_kernels(model: ArmModel) -> None:
    """Compile the kernels that `plan` runs, or load them from the cache. `plan` calls this before its timer starts."""
    spheres = model.space(Obstacles([], []), np.empty((0, 7)), model.robot.opening)
    empty_world = spheres.world._replace(pairs=spheres.world.pairs[:0])
    home = np.tile(model.chain.home, (2, len(model.tools)))
    for hulls in (None, spheres.on_meshes().hulls):
        space = Space(model, spheres.assembly, empty_world, hulls)
        rrt_connect(space, home[0], home, 0, 1)
        shortcut(space, home, 0, 1)
    space.valid_path(home)
    solve_ik(model.chain, 0, tool_pose(model.chain, 0, model.chain.home), model.chain.home)


def _endpoint_failure(space: Space, configuration: np.ndarray, end: str) -> Motion | None:
    """The failure to report if the "start" or "goal" configuration is invalid, or None."""
    fault = space.fault(configuration)
    return fault and Motion(f"{end}_{fault[0]}", reason=f"At the {end}, {fault[1]}.")


def _goal_configurations(space: Space, start: np.ndarray, goal: Goal, seed: int, deadline: float) -> np.ndarray:
    """Any kind of goal as (G, D) configurations."""
    if isinstance(goal, ToolGoal):
        return goal.configurations(space, start, seed, deadline)
    if isinstance(goal, Sequence) and any(isinstance(one, ToolGoal) for one in goal):
        return np.concatenate([_goal_configurations(space, start, one, seed, deadline) for one in goal])
    return space.rows(goal)
