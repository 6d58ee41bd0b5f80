"""The planner as an actor: it reads the facts, plans skills, carries out the first, and plans again."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from demoforge.episodes.actor import Actor
from demoforge.episodes.episode import Skill
from demoforge.planners.goals import get_task_planner
from demoforge.planners.routes import Router
from demoforge.planners.skills import SKILLS, Situation
from demoforge.planners.steering import DISTURBED, DROPPED, GOING, MISSED, MOVE, STAY, STUCK, WOBBLES, drive, review
from demoforge.sim.errors import DemoforgeError
from demoforge.sim.observe import Observations
from demoforge.sim.poses import Pose, flat, norm, subtract
from demoforge.sim.scene import get_scene
from demoforge.sim.setup import Setup

SETBACKS = {MISSED: "missed the grasp", DROPPED: "dropped it", DISTURBED: "its target moved", STUCK: "got stuck"}
MOST_SETBACKS = 5
PACE = (0.8, 1.0)
"""Each episode's top speed is drawn from this share of a full action."""
WOBBLE = 0.05
"""The standard deviation of the noise on each action. It shows a learner how to come back to the path."""


@dataclass
class _Attempt:
    random: np.random.Generator
    pace: float
    skills: list[Skill] = field(default_factory=list)
    setbacks: int = 0


class Planner(Actor):
    """Solves the setup's task from any state, with the actions that a person would use, in each of `size` slots."""

    name = "planner"

    def __init__(self, setup: Setup, size: int = 1) -> None:
        if len(setup.task.arms) > 1:
            raise DemoforgeError(f"The planner drives one arm, and {setup.task.name} has two. Record it with teleop.")
        self.scene = get_scene(setup)
        self._tasks = get_task_planner(self.scene)
        self._moves, self._steps = np.zeros(size, MOVE), np.zeros(size, np.int64)
        self._attempts: dict[int, _Attempt] = {}
        self._failures: dict[int, str] = {}
        self._blank = self.scene.start_state(0)

    def start(self, slots: np.ndarray, seeds: Sequence[int]) -> None:
        self._moves[slots], self._steps[slots] = np.zeros((), MOVE), 0
        for slot, seed in zip(np.asarray(slots).tolist(), seeds, strict=True):
            random = np.random.default_rng([seed, 1])
            self._attempts[slot] = _Attempt(random, random.uniform(*PACE))
            self._failures.pop(slot, None)

    def act(self, obs: Observations, slots: np.ndarray) -> np.ndarray:
        scene = self.scene
        states = np.tile(self._blank, (len(slots), 1))
        scene.observe.fill(states, obs)
        context = (scene.chain, scene.controller, scene.layout, self._moves, slots, states)
        outcomes = review(*context)
        for row in np.flatnonzero(outcomes != GOING).tolist():
            tool, target = (_pose(obs, key, row) for key in ("eef", "target"))
            self._next_move(int(slots[row]), int(outcomes[row]), states[row], tool, target)
        actions = np.empty((len(slots), scene.setup.action_dim), np.float32)
        drive(*context, actions)
        self._steps[slots] += 1
        return actions

    def gave_up(self) -> dict[int, str]:
        return self._failures

    def skills(self, slot: int) -> tuple[Skill, ...]:
        return tuple(self._attempts[slot].skills)

    def _next_move(self, slot: int, outcome: int, state: np.ndarray, tool: Pose, target: Pose) -> None:
        attempt, layout = self._attempts[slot], self.scene.layout
        poses = state[layout.object_pose : layout.object_vel].reshape(-1, 7).tolist()
        now = Situation(self.scene, [(tuple(row[:3]), tuple(row[3:])) for row in poses], tool, target, attempt.random)
        plan, held = self._tasks.plan(state)
        carried = None if held is None else self.scene.names.index(held)
        doing = attempt.skills[-1].words if attempt.skills else "finish"
        repeats = bool(plan and attempt.skills and plan[0] == attempt.skills[-1].action)
        attempt.setbacks += bool(self._steps[slot] and (outcome in SETBACKS or repeats))
        if slot in self._failures or plan == []:
            pass
        elif plan is None:
            self._failures[slot] = "no plan reaches the goal"
        elif attempt.setbacks > MOST_SETBACKS or len(attempt.skills) > 20 * len(poses):
            self._failures[slot] = f"tried to {doing}, but {SETBACKS.get(outcome, 'it did not work')}"
        elif self._begin(slot, plan[0], now, state, carried):
            return
        elif doing != SKILLS["back-off"].words and self._begin(slot, "(back-off)", now, state, carried):
            attempt.setbacks += 1
            return
        else:
            self._failures[slot] = f"found no free way to {self._words(plan[0])}"
        move = self._blank_move(slot, STAY, now, carried)[0]
        move["goal"], move["steps_there"], move["step_limit"] = flat(target), 1, round(self.scene.setup.control_hz)

    def _begin(self, slot: int, action: str, now: Situation, state: np.ndarray, carried: int | None) -> bool:
        name, *names = action.strip("()").split()
        skill, bodies = SKILLS[name], [self.scene.names.index(each) for each in names]
        move = self._blank_move(slot, skill.kind, now, carried)
        move["wobble"] = now.random.normal(0.0, WOBBLE, (WOBBLES, 6))
        if skill.anchor is not None:
            move["anchor"], move["anchor_at"] = bodies[skill.anchor], now.poses[bodies[skill.anchor]][0]
        if not Router(now, state, move, carried).route(skill.goals(now, *bodies)):
            return False
        self._attempts[slot].skills.append(Skill(int(self._steps[slot]), action, self._words(action)))
        return True

    def _blank_move(self, slot: int, kind: int, now: Situation, carried: int | None) -> np.ndarray:
        """The slot's move, as a (1,) view, with only the tool's speed kept from the move before."""
        move = self._moves[slot]
        move["kind"], move["pace"], move["anchor"], move["carried"] = kind, self._attempts[slot].pace, -1, -1
        move["waypoint"] = move["waypoint_count"] = move["steps"] = move["steps_there"] = move["height"] = 0
        move["grip"] = -1.0 if carried is None else 1.0
        if carried is not None:
            move["carried"], move["carried_distance"] = carried, norm(subtract(now.poses[carried][0], now.tool[0]))
        return self._moves[slot : slot + 1]

    def _words(self, action: str) -> str:
        name, *names = action.strip("()").split()
        return SKILLS[name].words.format(*map(self.scene.words_for, names))


def _pose(obs: Observations, key: str, row: int) -> Pose:
    return tuple(obs[f"{key}_pos"][row].tolist()), tuple(obs[f"{key}_quat"][row].tolist())
