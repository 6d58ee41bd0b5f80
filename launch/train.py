"""`demoforge train`."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from demoforge.launch.command import Report
from demoforge.launch.learning import Learning


@dataclass(frozen=True, kw_only=True)
class Train(Learning):
    """Learn a policy from episode files. After a kill, the same command resumes."""

    files: Annotated[tuple[Path, ...], tyro.conf.Positional]
    """Episode files of one task."""
    method: str = "bc"
    """bc clones the successes; flow clones chunks of actions, for people's demos; iql also learns from failures."""

    def run(self) -> Report:
        from demoforge.policies import Demos, train

        demos = Demos(self.files, self.weights)
        return self.learn(self.method, demos.paths, functools.partial(train, demos, self.method, self.budget()))
