"""`demoforge finetune`."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from demoforge.launch.command import Report, check_range
from demoforge.launch.learning import Learning
from demoforge.launch.physics import RandomWords
from demoforge.sim.setup import Engine, Setup, make_setup

MINUTES = 5.0


@dataclass(frozen=True, kw_only=True)
class Finetune(Learning):
    """Improve a policy by practice, for at most 5 minutes by default. After a kill, the same command resumes."""

    policy: Annotated[Path | None, tyro.conf.Positional, tyro.conf.arg(metavar="POLICY")] = None
    """Any checkpoint. Without one, guided, residual and dapg clone the demos first, and the rest start afresh."""
    demos: tuple[Path, ...] = ()
    """Episode files of the same task."""
    task: str | None = None
    """Needed only with neither a policy nor demos."""
    engine: Engine | None = None
    """The physics for --task. A policy or demos bring their own engine and randomisation."""
    random_physics: RandomWords = ()
    method: str = "guided"
    """guided or residual, which use demos if there are any; dapg or rlpd, which need them; ppo or sac."""
    reward: Literal["sparse", "dense"] = "sparse"
    """What practice is paid: success alone, or progress too. Policies are always scored on success."""
    starts: Literal["task", "demos", "reverse"] | None = None
    """Where practice begins: ordinary starts, anywhere in the demos, or backward from their ends. By default, demos
    for guided and residual, and task for the rest."""
    enough: float = 0.99
    """Stop early at this success rate in validation. Above 1, the whole budget is used."""

    def run(self) -> Report:
        from demoforge.policies import Budget, Demos, finetune, load_policy

        check_range("--enough", self.enough, 0, 2)
        policy = load_policy(self.policy) if self.policy else None
        demos = Demos(self.demos, self.weights) if self.demos else None
        budget = self.budget(self.enough) or Budget(MINUTES, enough=self.enough)
        setup = None
        if self.task or self.engine or self.random_physics:
            known = policy.task if policy else demos.task() if demos else None
            setup = known if isinstance(known, Setup) else None
            if self.task and (not setup or setup.task.name != self.task):
                setup = make_setup(self.task, setup.robot if setup else "panda")
        if setup:
            setup = setup.with_physics(self.engine or setup.engine, self.random_physics or setup.random_physics)
        start = functools.partial(
            finetune, policy, demos, self.method, budget, setup=setup, starts=self.starts, reward=self.reward
        )
        return self.learn(self.method, [*self.demos, *filter(None, [self.policy])], start)
