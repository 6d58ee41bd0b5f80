"""`demoforge quickstart`."""

import sys
from dataclasses import dataclass
from pathlib import Path

from demoforge.episodes.files.staging import check_writable
from demoforge.launch.collect.generate import Generate
from demoforge.launch.command import Count, OptionalOutput, Report
from demoforge.launch.learn.evaluate import Eval
from demoforge.launch.learn.train import Train
from demoforge.launch.precompile import precompiling
from demoforge.policies.recipes import TRAIN
from demoforge.policies.runs.folder import RunFolder
from demoforge.sim.errors import DemoforgeError
from demoforge.sim.loading import load_task

BUDGET_SHARE = 0.25


@dataclass(frozen=True)
class Quickstart:
    """Generate demos with the planner, clone them, score the policy and film it. What is already there is reused."""

    task: str = "stack"
    output: OptionalOutput = None
    """The folder for the results: by default quickstart/TASK."""
    episodes: Count = 500
    """How many demos to learn from."""
    seed: int = 0
    overwrite: bool = False
    """Train and film again, even if the folder has a policy and a video."""

    def side_outputs(self) -> list[Path]:
        demos, policy, video = self._files()
        return [demos, policy, video, *RunFolder(policy).files]

    def _files(self) -> tuple[Path, Path, Path]:
        folder = self.output or Path("quickstart", load_task(self.task).name)
        return folder / "demos.hdf5", folder / "policy.safetensors", folder / "policy.mp4"

    def run(self) -> Report:
        from demoforge.sim.loading import make_setup
        from demoforge.sim.render import Renderer
        from demoforge.sim.scene import get_scene

        demos, policy, video = self._files()
        curve = RunFolder(policy).curve
        train = self.overwrite or not policy.exists() or RunFolder(policy).resume.exists()
        for path in (policy, video) if train else ():
            check_writable(path, overwrite=True)
        _say(f"1/3 Planning {self.episodes} demos of {self.task}. The first run also compiles, for about 25 seconds.")
        with precompiling(self.task):
            _say(Generate(task=self.task, output=demos, episodes=self.episodes, seed=self.seed).run().text)
        if train:
            _say(f"2/3 Cloning them, with {BUDGET_SHARE:.0%} of the updates that `demoforge train` takes.")
            _say(self._clone(demos, policy).text.split("\n")[0])
        else:
            _say(f"2/3 Keeping {policy}. Add --overwrite to train again.")
        _say("3/3 Scoring and filming the policy.")
        film = train or not video.exists()  # An older video would show another policy.
        try:
            Renderer(get_scene(make_setup(self.task))).close()
        except DemoforgeError as error:
            film = False
            _say(f"No video. {error}")
        scored = Eval(policy, video=video if film else None, seed=self.seed, overwrite=True).run()
        files = {"demos": demos, "policy": policy, "curve": curve, "video": video}
        found = {name: str(path) if path.exists() else None for name, path in files.items()}
        lines = ["", scored.text.split("\n")[0], *(f"  {name:<8}{path}" for name, path in found.items() if path)]
        return Report(scored.values | found, "\n".join(lines))

    def _clone(self, demos: Path, policy: Path) -> Report:
        from demoforge.policies import Demos
        from demoforge.policies.training import sized_for

        usual = sized_for(TRAIN["flow"], Demos([demos])).config.updates
        return Train(
            files=(demos,),
            output=policy,
            steps=round(BUDGET_SHARE * usual),
            set=("validations=1",),
            seed=self.seed,
            overwrite=self.overwrite,
        ).run()


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
