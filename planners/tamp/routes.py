"""The motion level of TAMP: finds a route to a goal that is collision-free when the steering controller follows it.

Cheap arcs (up, across and down) are tried first, and RRT-Connect last.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from demoforge.planners.motion import Held, Obstacles, Space, SphereModel, rrt_connect, shortcut
from demoforge.planners.tamp.context import UP, PlanningContext, ToolMove, cached_ik
from demoforge.planners.tamp.steering import CARRY, FOLLOW, MAX_WAYPOINTS, RELEASE, kinematic_rollout
from demoforge.sim.poses import IDENTITY, Pose, add, flat, norm, rotate, scale
from demoforge.sim.robots.kinematics import tool_pose
from demoforge.sim.scene import TABLE, Scene
from demoforge.sim.state import finger_sum

TRAVEL_HEIGHTS = (0.05, 0.1, 0.15, 0.2)
"""The travel heights above the goal that are tried before RRT-Connect, in metres."""
RETREAT_LENGTHS = (0.08, 0.14, 0.2, 0.27)
"""The lengths of the initial retreats that are tried, in metres."""
DROP_HEIGHTS = (0.004, 0.01)
"""The heights, in metres, from which an object is let fall if the hand cannot set it down."""
LATERAL_TOLERANCE = 0.003
"""The lateral error in metres below which the tool may descend fully, unless the goal's clearance is tighter."""
MAX_GOALS = 12
"""The number of feasible goals that are tried."""
MAX_RANKED_GOALS = 60
"""The number of goals that are ranked by joint configuration when a tilted tool places an object."""
ARC_MARGIN = 0.004
"""The collision margin in metres around an arc, away from its ends, since the arm lags its target."""
MAX_SEARCHES = 6
SEARCH_MARGINS = (0.02, 0.01, 0.003)
"""Collision margins in metres for RRT-Connect, since the tool cuts corners. The widest valid at both ends is used."""
CONTACT_DISTANCE = 0.008
"""Within this many metres of a move's ends, a carried object may touch its support. It scales up for long objects."""
ESCAPE_DISTANCE = 0.05
"""An arm that starts in collision must be collision-free within this many metres."""
LEAVING_OVERLAP = 0.004
"""That near a tight release, the hand's spheres may overlap an object by this many metres. They exceed its shape."""
RELEASE_WIDENING = 0.02
"""The fingers need room to open by this many metres where they let go, or by a quarter of a small gripper's opening."""
MAX_MOVE_SECONDS = 12.0


@functools.lru_cache(maxsize=32)
def _arms(scene: Scene) -> SphereModel:
    return SphereModel(scene.setup.robot, scene.setup.task.arms)


@functools.lru_cache(maxsize=256)
def _collision_models(scene: Scene, factors: bytes) -> tuple[SphereModel, Obstacles]:
    """The collision models of the arms and of the objects. The table is one more body, after the objects."""
    objects = scene.factors.bodies(factors)
    solid = [(shape, index) for index, body in enumerate(objects) if body.kind != "marker" for shape in body.shapes]
    shapes, owners = zip(*solid, (TABLE, len(objects)), strict=True)
    return _arms(scene), Obstacles(shapes, owners)


def with_drops(goals: Iterator[ToolMove]) -> Iterator[ToolMove]:
    """The goals for a release, and then the first ones again but higher, for fingertips that reach below the object."""
    first: list[ToolMove] = []
    for goal in goals:
        yield goal
        if len(first) < MAX_GOALS and not (goal.via or goal.follow):
            first.append(goal)
    for height, goal in itertools.product(DROP_HEIGHTS, first):
        yield goal._replace(pose=(add(goal.pose[0], scale(UP, height)), goal.pose[1]))


def _entry(goal: ToolMove) -> ToolMove:
    """The pose on a goal's approach axis at which a searched path ends."""
    height = TRAVEL_HEIGHTS[0] + goal.approach_length
    return goal._replace(pose=(add(goal.pose[0], scale(goal.axis, height)), goal.pose[1]), brushes=None)


class CollisionChecker:
    """Collision checks for one arm and what it carries, with the other arms fixed and the bodies `ignore` left out."""

    def __init__(self, context: PlanningContext, ignore: Sequence[int] = ()) -> None:
        self.context = context
        self.ignore = tuple(ignore)
        layout = context.scene.layout
        state = context.state
        self.carried = None if context.held[context.arm] in self.ignore else context.held[context.arm]
        self._poses = np.append(state[layout.object_pose : layout.object_vel], flat(IDENTITY)).reshape(-1, 7)
        self._gaps = [finger_sum(layout, state, layout.finger_pos, arm) for arm in range(len(context.held))]
        self._joints = state[layout.joint_target : layout.gripper_target]
        self._arm_columns = slice(context.arm * layout.joints, (context.arm + 1) * layout.joints)
        self._spaces: dict[tuple, Space] = {}
        self._joints_cache: dict[tuple, np.ndarray | None] = {}

    def space(self, goal: ToolMove, at_ends: bool = False, margin: float = 0.0) -> Space:
        """The configuration space for a move. With `at_ends`, the carried object is ignored and the fingers opened."""
        brushed = goal.brushes if at_ends else None
        key = (goal.opening, at_ends and self.carried is not None, brushed, margin)
        if key in self._spaces:
            return self._spaces[key]
        context = self.context
        gaps = list(self._gaps)
        max_gap = context.scene.controller.opening
        held = None
        ignore = self.ignore if brushed is None else (*self.ignore, brushed)
        if context.held[context.arm] is None:
            gaps[context.arm] = max_gap if goal.opening is None else goal.opening
        elif self.carried is not None and at_ends:
            widening = min(RELEASE_WIDENING, max_gap / 4)
            gaps[context.arm] = max_gap if context.is_tilted else min(gaps[context.arm] + widening, max_gap)
            ignore = (*ignore, self.carried)
        elif self.carried is not None:
            held = Held(self.carried, context.grasp_pose(self.carried), context.arm)
        model, obstacles = _collision_models(context.scene, context.scene.factors.key(context.state))
        space = model.space(obstacles, self._poses, gaps, ignore, held, margin)
        if len(gaps) > 1:  # A stationary arm may be in contact.
            links = space.world.links.copy()
            links["moves"] &= [part.arm == context.arm for part in space.assembly.parts]
            space = Space(model, space.assembly, space.world._replace(links=links))
        return self._spaces.setdefault(key, space)

    def full_configurations(self, joints: np.ndarray) -> np.ndarray:
        """Extend this arm's (K, J) joints to configurations of all the arms."""
        if len(self._gaps) == 1:
            return joints
        rows = np.tile(self._joints, (len(joints), 1))
        rows[:, self._arm_columns] = joints
        return rows

    def feasible_joints(self, goal: ToolMove) -> np.ndarray | None:
        """The arm's joints at the goal, or None if IK fails or the solution is in collision."""
        key = (goal.pose, goal.opening, goal.brushes)
        if key not in self._joints_cache:
            joints = self.context.joints_for(goal.pose)
            fits = (
                joints is not None and self.space(goal, at_ends=True).valid(self.full_configurations(joints[None]))[0]
            )
            self._joints_cache[key] = joints if fits else None
        return self._joints_cache[key]

    def search(self, goal: ToolMove, start: np.ndarray, end: np.ndarray, slack: float) -> np.ndarray | None:
        """A shortcut RRT-Connect path of (K, J) joints, sampled within `slack` radians of the range of its ends."""
        chain = self.context.scene.chain
        rng = self.context.rng
        ends = np.array([start, end])
        bounds = [np.maximum(ends.min(0) - slack, chain.lower), np.minimum(ends.max(0) + slack, chain.upper)]
        lower, upper = self.full_configurations(np.array(bounds))
        ends = self.full_configurations(ends)
        spaces = (self.space(goal, margin=margin) for margin in SEARCH_MARGINS)
        space = next((space for space in spaces if space.valid(ends).all()), None)
        if space is None:
            return None
        path = rrt_connect(space, ends[0], ends[1:], int(rng.integers(2**31)), 2000, lower, upper)
        return None if path is None else shortcut(space, path, int(rng.integers(2**31)))[:, self._arm_columns]


class Router:
    """Fills in the route of one move: a (1,) array of `MOVE` whose kind, speed and noise are already set."""

    def __init__(self, context: PlanningContext, move: np.ndarray, ignore: Sequence[int] = ()) -> None:
        self.context = context
        self.move = move
        self.checker = CollisionChecker(context, ignore)

    def route(self, goals: Iterable[ToolMove], search: bool = True) -> ToolMove | None:
        """Route to the first goal that an arc reaches; else a retreat and an arc; else, with `search`, RRT-Connect."""
        height_scale = self.context.rng.uniform(1.0, 1.2)
        reachable = []
        for goal in itertools.islice(self._feasible_goals(iter(goals)), MAX_GOALS):
            if self._try_arcs(goal, goal.via, height_scale) == "free":
                return goal
            if not goal.via and self.checker.feasible_joints(goal) is not None:
                reachable.append(goal)
        # A goal whose approach cannot be entered must not crowd out the others.
        reachable.sort(key=lambda goal: self.checker.feasible_joints(_entry(goal)) is None)
        for retreat, goal in itertools.product(self._retreats(), reachable[:4]):
            if self._try_arcs(goal, retreat, height_scale) == "free":
                return goal
        if search:
            for retry, goal in itertools.product(range(MAX_SEARCHES), reachable[:4]):
                if self._search(goal, retry):
                    return goal
        return None

    def _feasible_goals(self, goals: Iterator[ToolMove]) -> Iterator[ToolMove]:
        """The goals with a collision-free IK solution. The first is passed on unchecked, since it usually has one.

        Placing with a tilted tool can contort the arm, so those goals are sorted by joint distance from home.
        """
        context = self.context
        feasible_joints = self.checker.feasible_joints
        if self.move[0]["kind"] == RELEASE and self.checker.carried is not None:
            goals = with_drops(goals)
        if self.move[0]["kind"] == RELEASE and self.checker.carried is not None and context.is_tilted:
            solved = [(goal, feasible_joints(goal)) for goal in itertools.islice(goals, MAX_RANKED_GOALS)]
            home = context.scene.chain.home
            costs = [(goal, np.square(joints - home)[1:-1].sum()) for goal, joints in solved if joints is not None]
            yield from (goal for goal, _ in sorted(costs, key=lambda pair: pair[1]))
        else:
            yield from itertools.islice(goals, 1)
        yield from (goal for goal in goals if feasible_joints(goal) is not None)

    def _retreats(self) -> list[list[Pose]]:
        """Retreat waypoints: back along the tool's axis; straight up; or slightly up and then horizontally back."""
        context = self.context
        position, rotation = context.target
        back = rotate(rotation, (0.0, 0.0, -1.0))
        level = (back[0], back[1], 0.0) if context.is_tilted else context.toward_base(position)
        retreats = []
        for length in RETREAT_LENGTHS:
            out = add(scale(level, (length + 0.03) / norm(level)), scale(UP, 0.025))
            retreats += [[scale(back, length)], [scale(UP, length)], [scale(UP, 0.045), out]]
        return [[(add(position, offset), rotation) for offset in retreat] for retreat in retreats]

    def _try_arcs(self, goal: ToolMove, waypoints: Sequence[Pose], height_scale: float) -> str:
        """Try ever higher arcs for as long as only the path is blocked. Returns the last result of `_check`."""
        heights: tuple[float, ...] = TRAVEL_HEIGHTS
        if goal.via:
            heights = (0.0,)
        elif self.move[0]["kind"] in (CARRY, FOLLOW) and not goal.approach_length:
            heights = (0.0, *TRAVEL_HEIGHTS)
        margin = 0.0 if goal.via else ARC_MARGIN
        # Even the lowest arc passes above the start of a long final approach.
        lead = max(goal.approach_length / 2, goal.approach_length - 0.8 * TRAVEL_HEIGHTS[0])
        for height in heights:
            result = self._check(goal, waypoints, height * height_scale + lead, margin)
            if result != "path blocked":
                break
        return result

    def _check(self, goal: ToolMove, waypoints: Sequence[Pose], height: float, margin: float = 0.0) -> str:
        """Set the move, roll it out kinematically, and check the result for collisions.

        Returns "free", "path blocked", "goal blocked" or "never arrives". A free move gets a time limit of twice the
        rollout's duration plus a second.
        """
        context = self.context
        scene = context.scene
        checker = self.checker
        move = self.move[0]
        move["goal"] = flat(goal.pose)
        move["axis"] = goal.axis
        move["approach_length"] = goal.approach_length
        move["travel_height"] = height
        move["lateral_tolerance"] = min(LATERAL_TOLERANCE, goal.clearance)
        move["waypoint_count"] = len(waypoints)
        move["step_limit"] = round(MAX_MOVE_SECONDS / scene.controller.period)
        if waypoints:
            move["waypoints"][: len(waypoints)] = [position + rotation for position, rotation in waypoints]
        if context.held[context.arm] is None:
            move["opening"] = scene.controller.opening if goal.opening is None else goal.opening
        scratch = self.move.copy()
        following = move["kind"] == FOLLOW
        if following:
            scratch["kind"] = CARRY
        path, distances = kinematic_rollout(
            scene.chain, scene.controller, scene.layout, context.arm, scratch, context.joints, context.state
        )
        if not len(path):
            return "never arrives"
        if goal.pose == context.target and goal.via:  # Only the fingers move, so existing contacts are allowed.
            move["step_limit"] = round(1 / scene.controller.period)
            return "free"
        path = checker.full_configurations(path)
        free = checker.space(goal).valid(path)
        if checker.carried is not None:
            insertion = goal.approach_length if goal.clearance < LATERAL_TOLERANCE else 0.0
            near = CONTACT_DISTANCE * max(1.0, max(context.half_extents(checker.carried)) / 0.06)
            ends = (distances < (near, near + insertion)).any(axis=1)
            free[ends] = checker.space(goal, at_ends=True).valid(path[ends])
        elif goal.brushes is not None:
            ends = distances[:, 1] < goal.approach_length
            free[ends] = checker.space(goal, at_ends=True).valid(path[ends])
        if context.leaving:
            start = distances[:, 0] < ESCAPE_DISTANCE
            free[start] |= checker.space(goal, margin=-LEAVING_OVERLAP).valid(path[start])
        if margin:
            midway = (distances > (ESCAPE_DISTANCE, ESCAPE_DISTANCE + goal.approach_length)).all(axis=1)
            if midway.any():
                free[midway] = checker.space(goal, margin=margin).valid(path[midway])
        if not free[-1]:
            return "goal blocked"
        first_free = free.argmax()
        if distances[first_free, 0] > ESCAPE_DISTANCE or not free[first_free:].all():
            return "path blocked"
        if not following:
            move["step_limit"] = len(path) + round(1 / scene.controller.period)
        return "free"

    def _search(self, goal: ToolMove, retry: int) -> bool:
        """Plan in joint space from just above the start to above the goal, and follow the path as tool waypoints."""
        context = self.context
        chain = context.scene.chain
        checker = self.checker
        height = TRAVEL_HEIGHTS[0] + goal.approach_length
        start = cached_ik(
            context.scene, context.arm, (add(context.target[0], scale(UP, 0.03)), context.target[1]), context.joints
        )
        end = cached_ik(context.scene, context.arm, _entry(goal).pose, chain.home)
        if start is None or not checker.space(goal).valid(checker.full_configurations(start[None]))[0]:
            start = context.joints
        if end is None:
            return False
        path = checker.search(goal, start, end, 0.4 + 0.3 * retry)
        if path is None:
            return False
        arc_length = np.concatenate([[0.0], np.cumsum(np.linalg.norm(np.diff(path, axis=0), axis=1))])
        samples = np.linspace(0.0, arc_length[-1], min(MAX_WAYPOINTS, 2 + int(arc_length[-1] / 0.02)))
        joints = np.stack([np.interp(samples, arc_length, column) for column in path.T], axis=1)
        return self._check(goal, [tool_pose(chain, context.arm, row) for row in joints], height) == "free"
