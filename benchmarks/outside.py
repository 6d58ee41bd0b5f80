"""Learning in outside environments, and demoforge's own cost around their steps, through the command line.

    python benchmarks/outside.py door --demos DOOR [--count 1]
    python benchmarks/outside.py adroit --tasks hammer pen relocate --policies POLICIES
    python benchmarks/outside.py metaworld --python metaworld/bin/python [--tasks soccer hammer]
    python benchmarks/outside.py robosuite --python robosuite/bin/python
    python benchmarks/outside.py pusht --demos PUSHT --python pusht/bin/python
    python benchmarks/outside.py overhead --demos DOOR

DOOR is a Minari dataset of DAPG's 25 human demos of Adroit door, and POLICIES a folder of DAPG's trained networks, as
adroit_TASK_dapg_policy.npz. Both need `pip install gymnasium-robotics`. PUSHT is a Minari dataset of Diffusion Policy's
206 human demos, whose interpreter needs `pip install gym-pusht 'pymunk<7'`. The files in examples/envs say how to
install the other two. Everything runs on one core. CPU time is that of the whole command, with its workers, its start
and its final score.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from demoforge.episodes import EpisodeFile, EpisodeWriter

EXAMPLES = Path(__file__).parents[1] / "examples" / "envs"
DOOR = "gymnasium_robotics:AdroitHandDoor-v1"
METAWORLD = (
    *("assembly", "basketball", "box-close", "coffee-push", "hammer"),
    *("hand-insert", "peg-insert-side", "pick-place", "soccer", "stick-pull"),
)
METAWORLD_STEPS = 250_000
TASKS = {"metaworld": METAWORLD, "adroit": ("hammer", "pen", "relocate")}
BARE_LOOP = """
import sys, time, gymnasium
from demoforge.episodes import EpisodeFile
with EpisodeFile(sys.argv[2]) as file:
    episodes = [(episode.reset.seed, episode.actions) for episode in file]
env = gymnasium.make(sys.argv[1], disable_env_checker=True)
seconds = 0
for seed, actions in episodes:
    env.reset(seed=seed)
    began = time.process_time()
    for action in actions:
        env.step(action)
    seconds += time.process_time() - began
print(seconds / sum(len(actions) for _, actions in episodes))
"""
FUNCTION = """
import numpy as np
def policy():
    actions = iter(np.random.uniform(-0.3, 0.3, (1000, 28)).astype(np.float32))
    return lambda obs: next(actions)
"""


def demoforge(*words):
    """A command's report, with its CPU time."""
    before = os.times()
    command = [sys.executable, "-m", "demoforge.launch", *map(str, words), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    after = os.times()
    seconds = after.children_user + after.children_system - before.children_user - before.children_system
    return json.loads(done.stdout) | {"cpu_seconds": seconds}


def full_score(run, policy, env, seed):
    """On 200 starts. A run's own final score has fewer where the environment is slow."""
    return run if run["episodes"] == 200 else demoforge("eval", policy, *env, "--seed", seed, "-n", 200)


def finetuned(folder, env, demos, seed, options, *more):
    policy = folder / f"{seed}.safetensors"
    run = demoforge("finetune", *env, "--demos", demos, "--seed", seed, "-o", policy, *more, *options.finetune)
    first = json.loads(Path(run["logs"], "run.json").read_text("utf-8"))["curve"][0]
    return {
        "cloned": first["successes"] / first["episodes"],
        "success": full_score(run, policy, env, seed)["success_rate"],
        "steps": run["env_steps"],
        "validation_steps": run["validation_steps"],
        "cpu_seconds": round(run["cpu_seconds"]),
    }


def door(folder, seed, options):
    """With --count, only that many of the successful demos. Each seed takes others."""
    demos = folder / "demos.hdf5"
    demoforge("data", "import", options.demos, "-o", demos)
    if options.count:
        with EpisodeFile(demos) as file, EpisodeWriter(folder / "few.hdf5", file.header) as writer:
            successes = [episode for episode in file if episode.success]
            writer.add([successes[(seed + index) % len(successes)] for index in range(options.count)])
        demos = folder / "few.hdf5"
    return finetuned(folder, ["--env", DOOR], demos, seed, options)


def generated(folder, env, policy, count, seed):
    demoforge("generate", *env, "--policy", policy, "-n", count, "--seed", seed, "-o", folder / "demos.hdf5")
    return folder / "demos.hdf5"


def adroit(folder, seed, options):
    env = ["--env", f"gymnasium_robotics:AdroitHand{options.task.title()}-v1", "--hold", 10]
    os.environ["DAPG_WEIGHTS"] = str(options.policies / f"adroit_{options.task}_dapg_policy.npz")
    demos = generated(folder, env, f"{Path(__file__).with_name('dapg_policy.py')}:policy", 5, seed)
    return finetuned(folder, env, demos, seed, options)


def metaworld(folder, seed, options):
    file = EXAMPLES / "metaworld_task.py"
    env = ["--env", f"{file}:make", "--env-python", options.python, "--env-kwargs", f'{{"task": "{options.task}-v3"}}']
    demos = generated(folder, env, f"{file}:expert", 5, seed)
    return finetuned(folder, env, demos, seed, options, "--steps", METAWORLD_STEPS)


def robosuite(folder, seed, options):
    file = EXAMPLES / "robosuite_lift.py"
    env = ["--env", f"{file}:make", "--env-python", options.python]
    return finetuned(folder, env, generated(folder, env, f"{file}:script", 10, seed), seed, options)


def pusht(folder, seed, options):
    demos = folder / "demos.hdf5"
    demoforge("data", "import", options.demos, "-o", demos)
    env = ["--env", "gym_pusht:gym_pusht/PushT-v0", "--env-python", options.python]
    policy = folder / "flow.safetensors"
    run = demoforge("train", demos, "--method", "flow", *env, "--seed", seed, "-o", policy)
    score = full_score(run, policy, env, seed)
    return {key: score[key] for key in ("mean_best_reward", "success_rate")} | {"cpu_seconds": run["cpu_seconds"]}


def overhead(folder, seed, options):
    """The extra CPU time of a step of `eval`, as a share of the same step in a bare loop over one environment.

    A run of one-step episodes is subtracted, which leaves out the start and the resets.
    The policy's own time counts as ours.
    """
    env = ["--env", DOOR]
    demos = folder / "demos.hdf5"
    demoforge("data", "import", options.demos, "-o", demos)
    for name, repeat in (("default", 0), ("every_step", 1)):
        settings = ["--set", f"action_repeat={repeat}", "validations=1"]
        demoforge("train", demos, *env, "--steps", 2000, *settings, "-o", folder / name)
    (folder / "function.py").write_text(FUNCTION, "utf-8")
    results = {}
    for name in ("default", "every_step", "function.py:policy"):
        words = ["eval", folder / name, *env, "--seed", seed, "-n"]
        kept = folder / f"{name.partition('.')[0]}.hdf5"
        demoforge(*words, 128, "-o", kept)
        bare = float(subprocess.run([sys.executable, "-c", BARE_LOOP, DOOR, kept], capture_output=True).stdout)
        for where, workers in (("in_process", 0), ("in_worker", 1)):
            start = demoforge(*words, 128, "--workers", workers, "--time-limit", 1)
            whole = demoforge(*words, 128, "--workers", workers)
            ours = (whole["cpu_seconds"] - start["cpu_seconds"]) / (steps_of(whole) - steps_of(start))
            results[f"{name} {where}"] = round(ours / bare - 1, 3)
        results[f"{name} bare_microseconds"] = round(1e6 * bare)
    return results


def steps_of(report):
    failures = report["episodes"] - report["successes"]
    return report["successes"] * (report["mean_length"] or 0) + failures * report["time_limit"]


if __name__ == "__main__":
    cases = {each.__name__: each for each in (door, adroit, metaworld, robosuite, pusht, overhead)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--demos", type=Path, help="for door, pusht and overhead")
    parser.add_argument("--count", type=int, help="of door's demos")
    parser.add_argument("--policies", type=Path, help="for adroit")
    parser.add_argument("--python", help="the interpreter of metaworld, robosuite or pusht")
    parser.add_argument("--tasks", nargs="+", help="of adroit or metaworld")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--finetune", nargs=argparse.REMAINDER, default=[], help="further options of finetune")
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    for task in options.tasks or TASKS.get(options.case, [options.case]):
        options.task = task
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                result = cases[options.case](Path(folder), seed, options)
            print(json.dumps({"task": options.task, "seed": seed, **result}), flush=True)
