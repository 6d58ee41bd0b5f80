"""What the defaults learn on each bundled task, through the command line, on one core, scored on 200 unseen starts.

    python benchmarks/every_task.py quickstart [TASK ...] # its time includes planning 500 demos, and filming
    python benchmarks/every_task.py train [TASK ...]      # from 500 planner demos
    python benchmarks/every_task.py finetune [TASK ...]   # from one planner demo, or five of shelf
    python benchmarks/every_task.py finetune stack drawer --novice   # from one slow, hesitant demo by scripted input

The CPU time is that of the learning command, with its start, its validations and its final score.
"""

import tempfile
from pathlib import Path
from typing import Literal

import tyro
from learning_data import novice_demos
from speed import command

from demoforge.sim.tasks import TASKS


def main(
    way: Literal["quickstart", "train", "finetune"],
    tasks: tuple[str, ...] = tuple(TASKS),
    /,
    seed: int = 0,
    novice: bool = False,
    keep: Path | None = None,
) -> None:
    """`keep` is a folder in which the demos and the policies stay."""
    print("| task | steps in a demo | success | CPU-s |")
    with tempfile.TemporaryDirectory() as scratch:
        for task in tasks:
            if way == "quickstart":
                report, seconds, _ = command(way, "--task", task, "-o", Path(keep or scratch, task), "--seed", seed)
                print(f"| {task} | | {report['success_rate']:.1%} | {seconds:.0f} |", flush=True)
                continue
            count = 500 if way == "train" else 5 if task == "shelf" else 1
            demos = Path(keep or scratch, f"{task}_{'novice' if novice else count}_{seed}.hdf5")
            if novice:
                novice_demos(Path(scratch), task, count, seed).paths[0].replace(demos)
            else:
                command("generate", task, "-n", count, "-o", demos, "--seed", seed, "--workers", 1)
            length = command("data", "info", demos)[0]["steps"] / count
            words = ["train", demos] if way == "train" else ["finetune", "--demos", demos, "--workers", 1]
            report, seconds, _ = command(*words, "-o", demos.with_suffix(".safetensors"), "--seed", seed, "--overwrite")
            notes = " ".join(report["notes"])
            print(f"| {task} | {length:.0f} | {report['success_rate']:.1%} | {seconds:.0f} | {notes}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
