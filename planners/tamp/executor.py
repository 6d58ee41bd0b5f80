"""Closed-loop execution of one episode: evaluate the predicates, plan, run the first skill, and replan when it ends."""

import collections
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from demoforge.episodes.episode import Skill
from demoforge.planners.tamp.context import UP, PlanningContext, ToolMove
from demoforge.planners.tamp.diagnosis import explain_infeasibility, explain_ungraspable
from demoforge.planners.tamp.goals import SymbolicState, TaskPlanner, wait_action_name
from demoforge.planners.tamp.grasps import carrying_pace, has_surface_grasps
from demoforge.planners.tamp.hand import JAW_RELEASE, fixed_jaw_side
from demoforge.planners.tamp.lookahead import contact_bodies, crowded_base, feasible_grasps, find_obstruction
from demoforge.planners.tamp.routes import LATERAL_TOLERANCE, CollisionChecker, Router
from demoforge.planners.tamp.skills import SKILLS, Action, expand_action
from demoforge.planners.tamp.steering import (
    DISTURBED,
    DONE,
    DROPPED,
    GRASP,
    IDLE,
    MISSED,
    NOISE_STEPS,
    RELEASE,
    SLIPPED,
    STAY,
    STUCK,
)
from demoforge.sim.poses import Pose, compose, flat, invert
from demoforge.sim.robots.kinematics import tool_pose
from demoforge.sim.scene import Scene
from demoforge.sim.state import arm_part

FAILURE_MESSAGES = {
    MISSED: "missed the grasp",
    DROPPED: "dropped it",
    DISTURBED: "its target moved",
    STUCK: "got stuck",
    SLIPPED: "it slipped",
}
"""The description of each move status that counts as a failure."""
MAX_FAILURES = 6
"""The number of failures tolerated since the plan last reached a new shortest length."""
MAX_SKILLS_PER_OBJECT = 20
SPEED_RANGE = (0.8, 1.0)
"""Each episode's top speed is drawn uniformly from this range, as a fraction of a full action."""
GUIDED_SPEED_SCALE = 0.55
"""The factor on that speed for a guided (in-contact) skill."""
NOISE_STD = 0.05
"""The standard deviation of the injected action noise. As in DART, it shows a learner how to return to the path."""
LEAVING_SECONDS = 0.3
"""The time without noise in which the fingers withdraw from beside an object."""
SETTLE_SECONDS = 0.15
"""The wait between checks of whether a knocked or dropped object has come to rest."""


class Executor:
    """Plans and monitors one episode. It writes each arm's move into `moves` (arms,), which `steering` executes."""

    def __init__(self, scene: Scene, task_planner: TaskPlanner, moves: np.ndarray, seed: int) -> None:
        self.scene = scene
        self._task_planner = task_planner
        self._moves = moves
        self._rng = np.random.default_rng([seed, 1])
        self._release_shift = JAW_RELEASE * fixed_jaw_side(scene.setup.robot)
        self._speed = self._rng.uniform(*SPEED_RANGE)
        self.skills: list[Skill] = []
        self.failure = ""
        self.following: tuple[int, Callable[[PlanningContext], Pose | None]] | None = None
        """The arm whose goal is recomputed at each step, and the function that computes it."""
        self._held: tuple[int | None, ...] = ()
        self._step = 0
        self._failure_count = 0
        self._shortest_plan = math.inf
        self._failure_reasons = collections.Counter[str]()
        """The failures since the plan last got shorter. The most common one is reported on giving up."""
        self._queue: list[Action] = []
        """The remaining skills of the current PDDL action."""
        self._to_clear: list[int] = []
        """A stack of the objects to move out of the way before the plan continues."""
        self._cleared: set[int] = set()
        self._unsettled_poses: np.ndarray | None = None
        self._last_grasp: tuple[int, Pose] | None = None
        """The movable object that the hand last went for and has not released, and the tool's pose in its frame."""
        self._leaving = False
        self._slipped = False
        """Whether the last skill ended because the object turned in the hand. Taking it up again is no setback."""
        self._failed_grasps: list[tuple[int, Pose]] = []

    def update_goal(self, state: np.ndarray) -> bool:
        """Recompute the moving goal, if there is one. Returns whether the move continues."""
        if self.following is None or self._moves[self.following[0]]["steps_at_goal"]:
            return True
        arm, goal_fn = self.following
        pose = goal_fn(self._make_context(state, arm))
        if pose:
            self._moves[arm]["goal"] = flat(pose)
        return pose is not None

    def next_move(self, state: np.ndarray, step: int, status: int) -> None:
        """Replan and set the next move, after the last one has ended with `status`."""
        symbolic = self._task_planner.read(state)
        self._step = step
        self._held = symbolic.held
        self.following = None
        if symbolic.plan is not None and len(symbolic.plan) < self._shortest_plan:
            self._shortest_plan = len(symbolic.plan)
            self._failure_count = 0
            self._failure_reasons.clear()
        self._review_grasp(status)
        may_be_falling = False
        if status in FAILURE_MESSAGES:
            self._slipped = status == SLIPPED
            if not self._slipped:
                self._failure_count += 1
            self._queue = []
            self._failure_reasons[self._failure_message(FAILURE_MESSAGES[status])] += 1
        elif RELEASE in self._moves["kind"] and self.skills[-1].action in map(str, symbolic.plan or ()):
            self._failure_count += 1
            self._failure_reasons[self._failure_message("the goal's predicates did not count that as done")] += 1
            may_be_falling = self.scene.controller.rated  # Its release ends as soon as the slow fingers are clear.
        if self._objects_moving(state, status) or may_be_falling:
            self._stay(state, SETTLE_SECONDS)
        elif self.failure or symbolic.plan == ():
            self._stay(state, 0.5)
        else:
            self.failure = self._advance_plan(state, symbolic, status in FAILURE_MESSAGES or self._slipped)
            self._slipped = False
            if self.failure:
                self._stay(state, 0.5)

    def _review_grasp(self, status: int) -> None:
        """Once the object of the last grasp is not in the hand, note whether it was released, missed or lost."""
        if self._last_grasp is None or self._last_grasp[0] in self._held:
            return
        if status == DONE and RELEASE in self._moves["kind"]:
            self._leaving = has_surface_grasps(self.scene.setup.task.objects[self._last_grasp[0]])
        elif status != DISTURBED:
            self._failed_grasps.append(self._last_grasp)
        self._last_grasp = None

    def _failure_message(self, reason: str) -> str:
        return f"tried to {self.skills[-1].words if self.skills else 'wait'}, but {reason}"

    def _objects_moving(self, state: np.ndarray, status: int) -> bool:
        """Whether an object was just disturbed, or has kept moving since the last check."""
        poses = state[self.scene.layout.object_pose : self.scene.layout.object_vel]
        previous = self._unsettled_poses
        moving = status in (DISTURBED, DROPPED, SLIPPED) or (
            previous is not None and np.abs(poses - previous).max() > 0.005
        )
        self._unsettled_poses = poses.copy() if moving else None
        return moving

    def _advance_plan(self, state: np.ndarray, symbolic: SymbolicState, just_failed: bool) -> str:
        """Start the next skill and return "", or return the reason for giving up."""
        if symbolic.plan is None:
            return "no plan reaches the goal"
        if self._failure_count > MAX_FAILURES or len(self.skills) > MAX_SKILLS_PER_OBJECT * len(self.scene.names):
            if self._failure_reasons:
                return self._failure_reasons.most_common(1)[0][0]
            return self._failure_message("it did not work")
        first_blocked = None
        for _ in range(len(self.scene.names) + 1):
            plan = self._clearing_plan(state, symbolic) or symbolic.plan
            action, *self._queue = self._queue or expand_action(plan[0])
            if not just_failed and self.skills and str(action) == self.skills[-1].action:
                self._failure_count += 1
            if action.name not in SKILLS:
                self._wait_for_gauge(state, action)
                return ""
            if self._start_skill(state, action, plan[1:]):
                return ""
            cause = explain_ungraspable(self._make_context(state, self._arm_for(state, action)), action)
            if cause and not self._to_clear:
                return f"found no free way to {self._describe(action)}{cause}"
            first_blocked = first_blocked or (action, plan[1:])
            self._queue = []
            blocker = self._find_blocker(state, action, plan[1:])
            if blocker is None and action.name == "pick" and not self._to_clear:
                # Regrasp: no grasp here suits the next actions, but one may suit moving the object somewhere better.
                blocker = self.scene.names.index(action.bodies[0])
                self._failure_count += 1
            if blocker is None:
                break
            self._to_clear.append(blocker)
        self._to_clear.clear()
        self._failure_count += 1
        assert first_blocked
        action, next_actions = first_blocked
        cause = explain_infeasibility(
            self._make_context(state, self._arm_for(state, action)), action, next_actions, self._describe
        )
        reason = f"found no free way to {self._describe(action)}{cause}"
        self._failure_reasons[reason] += 1
        return "" if self._recover(state, action) else reason

    def _clearing_plan(self, state: np.ndarray, symbolic: SymbolicState) -> list[Action]:
        """The actions that move the next obstructing object away, after anything in the gripper or on top of it."""
        names = self.scene.names
        plan = symbolic.plan or ()
        if self._to_clear and self.skills:
            last = Action.parse(self.skills[-1].action)
            if last.name == "put-down" and last.bodies == (names[self._to_clear[-1]],):
                self._cleared.add(self._to_clear.pop())
        if len(plan) > 3 and not self._to_clear:
            base = crowded_base(self._make_context(state, plan[0].arm or 0), plan)
            if base is not None and base not in self._cleared:
                self._to_clear.append(base)
        if not self._to_clear:
            return []
        arm = plan[0].arm
        held = self._held[arm or 0]
        if held is not None:
            return [Action("put-down" if self.scene.geometry.movable[held] else "let-go", (names[held],), arm)]
        above = {fact.bodies[1]: fact.bodies[0] for fact in symbolic.true_facts if fact.predicate == "on"}
        name = names[self._to_clear[-1]]
        while name in above:
            name = above.pop(name)
        return [Action("pick", (name,), arm), Action("put-down", (name,), arm)]

    def _recover(self, state: np.ndarray, action: Action) -> bool:
        """After a skill was infeasible: put the held object down to regrasp it, or else retreat and replan."""
        held = self._held[action.arm or 0]
        back_off = Action("back-off", (), action.arm)
        options = [back_off]
        if held is not None:
            put_down = Action("put-down", (self.scene.names[held],), action.arm)
            let_go = put_down._replace(name="let-go")
            options = [put_down, back_off, let_go] if self.scene.geometry.movable[held] else [let_go]
        last = self.skills[-1].action if self.skills else ""
        if any(str(option) != last and self._start_skill(state, option, ()) for option in options):
            return True
        # An arm that is already in collision has no collision-free retreat, so the objects are ignored.
        context = self._make_context(state, self._arm_for(state, action))
        in_collision = CollisionChecker(context).feasible_joints(ToolMove(context.target, opening=context.gap)) is None
        return in_collision and self._start_skill(state, back_off, (), range(len(self.scene.names)))

    def _start_skill(
        self, state: np.ndarray, action: Action, next_actions: Sequence[Action], ignore: Sequence[int] = ()
    ) -> bool:
        """Plan the motion for one skill and set every arm's move. Returns whether a motion was found."""
        skill = SKILLS[action.name]
        arms = list(range(len(self._moves))) if action.name == "lift-together" else [self._arm_for(state, action)]
        for arm in range(len(self._moves)):
            context = self._make_context(state, arm)
            move = self._reset_move(context, skill.kind if arm in arms else IDLE)
            if arm not in arms:
                continue
            if skill.guided:
                move["max_action"] *= GUIDED_SPEED_SCALE
            else:
                move["noise"] = self._rng.normal(0.0, NOISE_STD, (NOISE_STEPS, 6))
                if self._leaving:
                    move["noise"][:, : round(LEAVING_SECONDS * self.scene.setup.control_hz)] = 0.0
            if skill.anchor is not None:
                anchor = self.scene.names.index(action.bodies[skill.anchor])
                move["anchor"] = anchor
                move["anchor_position"] = context.poses[anchor][0]
            goal = Router(context, move, ignore or contact_bodies(context, action)).route(
                self._goals(context, action, next_actions)
            )
            if not goal:
                return False
            self.following = (arm, goal.follow) if goal.follow else None
            if action.name == "pick":
                self._last_grasp = (anchor, compose(invert(context.poses[anchor]), goal.pose))
        self._leaving = False
        self.skills.append(Skill(self._step, str(action), self._describe(action)))
        return True

    def _goals(self, context: PlanningContext, action: Action, next_actions: Sequence[Action]) -> Iterator[ToolMove]:
        skill = SKILLS[action.name]
        bodies = [self.scene.names.index(name) for name in action.bodies]
        goals = skill.goals(context, *bodies)
        return feasible_grasps(context, bodies[0], goals, next_actions) if skill.kind == GRASP else goals

    def _find_blocker(self, state: np.ndarray, action: Action, next_actions: Sequence[Action]) -> int | None:
        context = self._make_context(state, self._arm_for(state, action))
        keep = [*self._to_clear, *map(self.scene.names.index, action.bodies)]
        if action.name == "place-in":  # What the goal wants in the same container stays there.
            goal = self.scene.setup.task.goal
            wanted = [fact.bodies for fact in goal if fact.predicate == "inside" and not fact.negated]
            keep += [self.scene.names.index(name) for name, container in wanted if container == action.bodies[1]]
        move = self._moves[context.arm : context.arm + 1]
        return find_obstruction(
            context, move, lambda: self._goals(context, action, next_actions), contact_bodies(context, action), keep
        )

    def _arm_for(self, state: np.ndarray, action: Action) -> int:
        """The arm that the action names, or else the arm nearest to an object."""
        if action.arm is not None or len(self._moves) == 1:
            return action.arm or 0
        arms = [self._make_context(state, arm) for arm in range(len(self._moves))]
        handled = np.flatnonzero(self.scene.geometry.handled).tolist()
        return min(
            arms, key=lambda context: min(math.dist(context.tool[0], context.poses[body][0]) for body in handled)
        ).arm

    def _wait_for_gauge(self, state: np.ndarray, action: Action) -> None:
        """Hold still until the gauge that the action names is full."""
        gauges = self.scene.setup.task.gauges
        index = [wait_action_name(gauge) for gauge in gauges].index(action.name)
        self._stay(state, gauges[index].seconds * (1 - state[self.scene.layout.gauges + index]))
        self.skills.append(Skill(self._step, str(action), f"wait until {self.scene.describe_fact(gauges[index].full)}"))

    def _stay(self, state: np.ndarray, seconds: float) -> None:
        self.following = None
        for arm in range(len(self._moves)):
            move = self._reset_move(self._make_context(state, arm), STAY)
            move["step_limit"] = math.ceil(seconds * self.scene.setup.control_hz - 1e-3)

    def _reset_move(self, context: PlanningContext, kind: int) -> np.ndarray:
        """Reset the arm's move to hold its target, and return it as a (1,) view. `last_action` carries over."""
        move = self._moves[context.arm]
        held = self._held[context.arm]
        move["kind"] = kind
        move["max_action"] = self._speed
        move["pace"] = 1.0
        move["release_shift"] = self._release_shift
        move["anchor"] = move["carried"] = -1
        move["waypoint"] = move["waypoint_count"] = move["steps"] = 0
        move["travel_height"] = move["approach_length"] = move["noise"] = 0
        move["goal"] = flat(context.target)
        move["axis"] = UP
        move["gap_on_arrival"] = context.gap
        move["lateral_tolerance"] = LATERAL_TOLERANCE
        move["steps_at_goal"] = 1 if kind in (STAY, IDLE) else 0
        move["opening"] = self.scene.controller.opening if held is None else 0.0
        if kind == STAY and self.skills and self.skills[-1].action.startswith("(push "):
            move["opening"] = 0.0
        if held is not None:
            move["carried"] = held
            move["grasp_pose"] = flat(context.grasp_pose(held))
            move["pace"] = 1.0 if kind == IDLE else carrying_pace(context, held)
            move["max_action"] *= move["pace"]
        return self._moves[context.arm : context.arm + 1]

    def _make_context(self, state: np.ndarray, arm: int) -> PlanningContext:
        chain = self.scene.chain
        layout = self.scene.layout
        rows = state[layout.object_pose : layout.object_vel].reshape(-1, 7).tolist()
        poses = [(tuple(row[:3]), tuple(row[3:])) for row in rows]
        joints = arm_part(layout, state, layout.joint_target, arm)
        tool = tool_pose(chain, arm, arm_part(layout, state, layout.joint_pos, arm))
        target = tool_pose(chain, arm, joints)
        return PlanningContext(
            self.scene,
            state,
            poses,
            arm,
            tool,
            target,
            joints,
            self._held,
            self._rng,
            self._failed_grasps,
            self._leaving,
        )

    def _describe(self, action: Action) -> str:
        text = SKILLS[action.name].template.format(*map(self.scene.display_name, action.bodies))
        return text if action.arm is None else f"{text} with {self.scene.arm_name(action.arm)}"
