"""The actor for MimicGen-style augmentation: plans a motion to each transformed segment, then tracks the segment."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence

import numpy as np

from demoforge.episodes.episode import Skill
from demoforge.planners.multiply.paths import SPACING, pose_distance
from demoforge.planners.multiply.segments import INSERTION_TOLERANCE, TRACKING_TOLERANCE, Segment, Subtask
from demoforge.planners.multiply.transforms import TransformedSegment, reachable_pose, transform_segment
from demoforge.planners.tamp.context import PlanningContext, ToolMove, with_held
from demoforge.planners.tamp.executor import FAILURE_MESSAGES, GUIDED_SPEED_SCALE, NOISE_STD, Executor
from demoforge.planners.tamp.goals import TaskPlanner
from demoforge.planners.tamp.planner import Planner
from demoforge.planners.tamp.pushing import push_law
from demoforge.planners.tamp.routes import MAX_MOVE_SECONDS, Router
from demoforge.planners.tamp.skills import Action
from demoforge.planners.tamp.steering import (
    ARRIVAL_TOLERANCE,
    CARRY,
    CONVERGENCE_RATE,
    FOLLOW,
    GRASP,
    IDLE,
    NOISE_STEPS,
    RELEASE,
)
from demoforge.sim.poses import (
    Pose,
    add,
    clamp,
    compose,
    flat,
    from_rotvec,
    invert,
    multiply,
    norm,
    rotvec_between,
    scale,
    subtract,
)
from demoforge.sim.robots.limits import braking_step
from demoforge.sim.scene import Scene
from demoforge.sim.setup import Setup

TRACKING_SPEED = 0.6
"""The speed along a path in free space, as a fraction of a full action."""
INSERTION_SPEED = 0.35
"""The speed where the path's tolerance is tight."""
MIN_SPEED = 0.02
"""Below this mean speed, in metres a second, the tool counts as stuck."""
BLEND_DISTANCE = 0.025
"""The planned motion hands over to tracking this many metres from a segment's entry, with the tool still moving."""
FINAL_WAIT = 2.0
"""Seconds in which the goal may still come to hold, as when a hung object stops swinging."""

GoalFunction = Callable[[PlanningContext], Pose | None]
Moves = Iterator[None]
"""A coroutine that sets a move and yields. It is resumed when that move is done."""


class Multiplier(Planner):
    """MimicGen-style data generation from `Sources.demos`, in `size` slots, from the task's usual start states."""

    source = "multiplied"

    def __init__(self, setup: Setup, demos: list[list[Subtask]], size: int = 1) -> None:
        super().__init__(setup, size)
        self._demos = demos

    def _new_executor(self, moves: np.ndarray, seed: int) -> Executor:
        return SegmentExecutor(self.scene, self._task_planner, moves, seed, self._demos)


class SegmentExecutor(Executor):
    """Executes source segments instead of the planner's skills. There are no retries: any failure ends the episode."""

    def __init__(
        self, scene: Scene, task_planner: TaskPlanner, moves: np.ndarray, seed: int, demos: list[list[Subtask]]
    ) -> None:
        super().__init__(scene, task_planner, moves, seed)
        self._held = (None,) * len(moves)
        self._script = self._run_subtasks(demos)

    def next_move(self, state: np.ndarray, step: int, status: int) -> None:
        self._state = state
        self._step = step
        self.following = None
        if status in FAILURE_MESSAGES:
            self.failure = self._failure_message(FAILURE_MESSAGES[status])
        else:
            next(self._script, None)
        if self.failure:
            self._stay(state, 0.5)

    def _context(self, arm: int) -> PlanningContext:
        return self._make_context(self._state, arm)

    def _run_subtasks(self, demos: list[list[Subtask]]) -> Moves:
        """Take each subtask whole from one source, among the sources whose actions have matched so far."""
        while any(demos):
            subtask = yield from self._approach([demo[0] for demo in demos if demo])
            if not subtask:
                return
            for index, segment in enumerate(subtask[1:], 1):
                if not segment.is_approach:
                    yield from self._depart(segment)
                elif not (yield from self._approach([subtask[index:]])):
                    return
            demos = [demo[1:] for demo in demos if demo and _actions(demo[0]) == _actions(subtask)]
            if not all(demos):
                break
        self._stay(self._state, FINAL_WAIT)
        yield
        self.failure = "did as the source did, but the goal does not hold"

    def _approach(self, subtasks: Sequence[Subtask]) -> Generator[None, None, Subtask | None]:
        """Execute the nearest feasible first segment among the subtasks, and return its subtask, or None."""
        arm = subtasks[0][0].arm
        subtasks = [subtask for subtask in subtasks if subtask[0].arm == arm]
        context = self._context(arm)
        candidates: list[tuple[ToolMove, TransformedSegment, int, Subtask]] = []
        options = [
            (transformed, subtask) for subtask in subtasks for transformed in transform_segment(context, subtask[0])
        ]

        def goals() -> Iterator[ToolMove]:
            for transformed, subtask in sorted(options, key=lambda option: option[0].cost(context)):
                entry = transformed.entry(context)
                if transformed.is_feasible(context, entry, subtask[1:]):
                    goal = _entry_goal(context, transformed, entry)
                    candidates.append((goal, transformed, entry, subtask))
                    yield goal

        move = self._noisy_move(context, CARRY)
        is_articulation = subtasks[0][0].is_articulation
        goal = next(goals(), None) if is_articulation else Router(context, move).route(goals())
        if goal is None:
            self.failure = f"found no free way to {self._describe(subtasks[0][0].action)}"
            return None
        transformed, entry, subtask = next(candidate[1:] for candidate in candidates if candidate[0] is goal)
        self._record_skill(transformed.segment.action)
        if not is_articulation and pose_distance(context.target, goal.pose) > BLEND_DISTANCE:
            self.following = (
                arm,
                lambda context: goal.pose if pose_distance(context.target, goal.pose) > BLEND_DISTANCE else None,
            )
            yield
        yield from self._track(transformed, entry)
        yield from self._finish(transformed)
        return subtask

    def _depart(self, segment: Segment) -> Moves:
        """Follow a departure unless it is blocked. It starts where the object was held, even if that has fallen."""
        if segment.releases_first:
            context = self._context(segment.arm)
            yield from self._settle(context, RELEASE, context.target)
        context = self._context(segment.arm)
        reference = context if self._held[segment.arm] is not None else self._arrival_context
        transformed = min(
            transform_segment(reference, segment), key=lambda transformed: transformed.cost(reference), default=None
        )
        if transformed and transformed.feasible_joints(context, 0) is not None:
            self._record_skill(segment.action)
            yield from self._track(transformed, 0)

    def _track(self, transformed: TransformedSegment, entry: int) -> Moves:
        segment = transformed.segment
        context = self._context(segment.arm)
        move = self._noisy_move(context, FOLLOW, segment.opening)[0]
        seconds = 1 + (len(segment.path) - entry) * SPACING / MIN_SPEED
        move["step_limit"] = round(seconds * self.scene.setup.control_hz)
        next_goal: GoalFunction = PathTracker(transformed, entry, move).next_goal
        if segment.together:
            next_goal = self._with_partners(context, next_goal)
        goal = next_goal(context)
        if goal:
            move["goal"] = flat(goal)
            self.following = (segment.arm, next_goal)
            yield

    def _with_partners(self, leader: PlanningContext, next_goal: GoalFunction) -> GoalFunction:
        """`next_goal`, but the other arms that hold the object also keep their poses to the leader's tool."""
        move = self._moves[leader.arm]
        move["noise"] = 0.0
        offsets = {}
        for arm, held in enumerate(self._held):
            if arm != leader.arm and held == self._held[leader.arm]:
                partner = self._context(arm)
                self._reset_move(partner, FOLLOW)["step_limit"] = move["step_limit"]
                offsets[arm] = compose(invert(leader.target), partner.target)

        def shared_goal(context: PlanningContext) -> Pose | None:
            goal = next_goal(context)
            if goal:
                for arm, offset in offsets.items():
                    self._moves[arm]["goal"] = flat(compose(goal, offset))
            return goal

        return shared_goal

    def _finish(self, transformed: TransformedSegment) -> Moves:
        """Settle at the path's end, and grasp, release or wait there."""
        segment = transformed.segment
        context = self._context(segment.arm)
        end = reachable_pose(context, transformed.tool(context, -1))
        if segment.is_articulation:  # A tap or a door must come all the way before it is let go.
            yield from self._settle(context, CARRY, end)
        yield from self._settle(context, segment.final_move, end, segment.opening)
        if segment.final_move == GRASP:
            self._held = with_held(self._held, segment.arm, segment.anchor)
        if segment.pushes_to is not None:
            yield from self._push(segment)
        if segment.gauge is not None:
            gauge = self.scene.setup.task.gauges[segment.gauge]
            self._stay(self._state, gauge.seconds * (1 - self._state[self.scene.layout.gauges + segment.gauge]))
            yield

    def _push(self, segment: Segment) -> Moves:
        """From the source's point of contact. An object slips aside, so its path cannot be followed blindly."""
        assert segment.anchor is not None and segment.pushes_to is not None
        context = self._context(segment.arm)
        move = self._only_move(context, FOLLOW, segment.opening)[0]
        move["max_action"] *= GUIDED_SPEED_SCALE
        move["step_limit"] = round(MAX_MOVE_SECONDS * self.scene.setup.control_hz)
        self._record_skill(segment.action._replace(name="push"))
        self.following = (segment.arm, push_law(context, segment.anchor, segment.pushes_to))
        yield

    def _settle(self, context: PlanningContext, kind: int, goal: Pose, opening: float | None = None) -> Moves:
        move = self._only_move(context, kind, opening)[0]
        move["goal"] = flat(goal)
        move["step_limit"] = round(2 * self.scene.setup.control_hz)
        move["lateral_tolerance"] = INSERTION_TOLERANCE
        self._arrival_context = context
        yield
        if kind == RELEASE:
            self._held = with_held(self._held, context.arm, None)

    def _only_move(self, context: PlanningContext, kind: int, opening: float | None) -> np.ndarray:
        """A new move for one arm, while the others hold still."""
        for arm in range(len(self._moves)):
            if arm != context.arm:
                self._reset_move(self._context(arm), IDLE)
        move = self._reset_move(context, kind)
        if opening is not None:
            move["opening"] = opening
        return move

    def _noisy_move(self, context: PlanningContext, kind: int, opening: float | None = None) -> np.ndarray:
        move = self._only_move(context, kind, opening)
        move["noise"] = self._rng.normal(0.0, NOISE_STD, (NOISE_STEPS, 6))
        return move

    def _record_skill(self, action: Action) -> None:
        self.skills.append(Skill(self._step, str(action), self._describe(action)))


class PathTracker:
    """Tracks a path at constant speed, advancing only while the tool is within the path's tolerance."""

    def __init__(self, transformed: TransformedSegment, entry: int, move: np.void) -> None:
        self._transformed = transformed
        self._move = move
        self._progress = float(entry)
        """The position along the path, as a fractional index."""

    def next_goal(self, context: PlanningContext) -> Pose | None:
        """The goal that makes the steering advance one step along the path and converge to it. None at its end."""
        segment = self._transformed.segment
        controller = context.scene.controller
        index = int(self._progress)
        remaining = len(segment.path) - 1 - index
        if remaining * SPACING <= (ARRIVAL_TOLERANCE if segment.is_approach else 0.0):
            return None
        here = self._transformed.tool(context, index)
        tolerance = segment.tolerance(index)
        slack = clamp((tolerance - INSERTION_TOLERANCE) / (2 * TRACKING_TOLERANCE), 0.0, 1.0)
        self._move["noise"][self._move["steps"] % NOISE_STEPS] *= slack
        on_path = clamp(2.0 - 2.0 * pose_distance(context.target, here) / tolerance, 0.0, 1.0)
        speed = on_path * (INSERTION_SPEED + (TRACKING_SPEED - INSERTION_SPEED) * slack)
        advance = speed * controller.step_metres
        if segment.is_approach:
            advance = min(advance, braking_step(remaining * SPACING, controller.shift_change))
        self._progress += min(advance / SPACING, remaining)
        ahead = self._transformed.tool(context, int(self._progress))
        inverse_gain = 1 / (1 - math.exp(-CONVERGENCE_RATE * controller.period))
        translation = scale(subtract(ahead[0], here[0]), inverse_gain)
        rotvec = scale(rotvec_between(here[1], ahead[1]), inverse_gain)
        return add(here[0], translation), multiply(from_rotvec(rotvec), here[1])


def _entry_goal(context: PlanningContext, transformed: TransformedSegment, entry: int) -> ToolMove:
    """The goal at the path's entry, approached along the line toward the path's end."""
    pose = reachable_pose(context, transformed.tool(context, entry))
    outward = add(subtract(pose[0], transformed.tool(context, -1)[0]), (0.0, 0.0, SPACING))
    return ToolMove(pose, scale(outward, 1 / norm(outward)), opening=transformed.segment.opening)


def _actions(subtask: Subtask) -> list[Action]:
    return [segment.action for segment in subtask]
