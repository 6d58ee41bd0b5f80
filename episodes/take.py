"""One episode while it is being recorded, by whoever has the arm at each step."""

from collections.abc import Mapping

import numpy as np

from demoforge.episodes.actor import Actor
from demoforge.episodes.episode import Episode, Skill
from demoforge.episodes.recorder import Recorder
from demoforge.sim.env import Env
from demoforge.sim.poses import Pose

SLOT = np.zeros(1, np.int64)
HUMAN = "human"
UNTRACKED = (0.0,) * 7
"""The row of a head or a hand at a step at which it was not seen."""
STEPPING_IN = {HUMAN: ("(teleoperate)", "a person steers"), "policy": ("(policy)", "a policy steers")}
"""The skills that end a planner's where an actor that has none takes over."""


class Take:
    def __init__(self, env: Env, seed: int, state: np.ndarray) -> None:
        self.env, self.seed = env, seed
        self.helper: Actor | None = None
        """Who has the arm, if not the person."""
        self.first_touch: int | None = None
        """The first step at which the person acted."""
        self._recorder, self._helper_since = Recorder(env), 0
        self._skills: list[Skill] = []
        self._poses: list[Mapping[str, Pose]] = []
        env.restore(state[None])
        self._recorder.begin(SLOT)

    @property
    def steps(self) -> int:
        return int(self._recorder.lengths[0])

    def hand_to(self, helper: Actor | None) -> None:
        """Give the arm to a helper, which starts afresh from here, or to the person."""
        if self.helper is not None:
            begun = [skill._replace(start=skill.start + self._helper_since) for skill in self.helper.skills(0)]
            self._skills += [skill for skill in begun if skill.start < self.steps]
        self.helper, self._helper_since = helper, self.steps
        if helper is not None:
            helper.start(SLOT, [self.seed])

    def ask(self, helper: Actor) -> np.ndarray:
        """The (1, A) action that the helper who has the arm would take now."""
        return helper.act(helper.observe(self.env, SLOT), SLOT)

    def step(self, actions: np.ndarray, poses: Mapping[str, Pose] | None = None) -> bool:
        """Record one step with the operator's `poses`, and tell whether the task is solved."""
        now, actor = self.steps, HUMAN if self.helper is None else self.helper.name
        self._poses[now:] = [poses or {}]  # First, so that an episode can be finished wherever Ctrl-C strikes.
        step = self._recorder.step(actions, SLOT, actor)
        if actor == HUMAN and self.first_touch is None:
            self.first_touch = now
        if actor in STEPPING_IN and self._skills and self._skills[-1][1:] != STEPPING_IN[actor]:
            self._skills.append(Skill(now, *STEPPING_IN[actor]))
        return bool(step.success[0])

    def rewind(self, steps: int) -> None:
        """Go back, and give the arm to the person. With 0 steps, this puts the environment at this take's end."""
        self.hand_to(None)
        self._recorder.rewind(0, steps)
        self._skills = [skill for skill in self._skills if skill.start < self.steps]
        if self.first_touch is not None and self.first_touch >= self.steps:
            self.first_touch = None

    def finish(self, source: str, failure: str) -> Episode:
        self.hand_to(None)
        episode = self._recorder.finish(0, self.seed, source, tuple(self._skills), failure)
        tracked = self._poses[: self.steps]
        for name in sorted({name for poses in tracked for name in poses}):
            rows = [(*poses[name][0], *poses[name][1]) if name in poses else UNTRACKED for poses in tracked]
            episode.extras[name] = np.array(rows, np.float32)
        return episode
