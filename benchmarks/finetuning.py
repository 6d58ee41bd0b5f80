"""`finetune` with its defaults, from a few demos, on one core. Cloning and validation count in the CPU time.

    python benchmarks/finetuning.py stack pick_place novice --seeds 0 1 2

With `--sb3 SECONDS`, Stable-Baselines3's SAC and PPO, with their defaults, get the same task for that long instead.
They need `pip install stable-baselines3`.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from learning_data import cpu_budget, novice_demos, planner_demos, score

from demoforge.episodes import Actor, rollout
from demoforge.policies import Score, finetune
from demoforge.sim import Env, episode_seeds
from demoforge.sim.tasks import gym_id

CASES = {
    "stack": (planner_demos, "stack", 10, 5),
    "pick_place": (planner_demos, "pick_place", 1, 10),
    "novice": (novice_demos, "stack", 10, 10),
    "peg_insert": (planner_demos, "peg_insert", 10, 20),
}
"""Where the demos come from, their task, their number, and the most CPU-minutes."""


def ours(demos, method, minutes, seed):
    run = finetune(None, demos, method, cpu_budget(60 * minutes, enough=0.99), seed=seed)
    print("validation:", *(f"{point.seconds:.0f}s:{point.score.rate:.0%}" for point in run.curve))
    start, last = run.curve[0], run.curve[-1]
    return {
        "cloned": start.score.rate,
        "success": score(run, seed),
        "cpu_seconds": last.seconds,
        "steps": last.env_steps,
    }


class Sb3Actor(Actor):
    name = "policy"

    def __init__(self, model):
        self.model = model

    def act(self, obs, slots):
        return self.model.predict(np.hstack([obs[key] for key in sorted(obs)]), deterministic=True)[0]


def peer(demos, algorithm, seconds, seed):
    import stable_baselines3
    from stable_baselines3.common.callbacks import ConvertCallback

    setup = demos.task()
    env = gymnasium.wrappers.FlattenObservation(gymnasium.make(gym_id(setup.task.name), demos.time_limit))
    model, began = getattr(stable_baselines3, algorithm)("MlpPolicy", env, seed=seed), time.process_time()
    model.learn(10**9, ConvertCallback(lambda *_: time.process_time() - began < seconds))
    seeds = episode_seeds("evaluation", seed)[:200]
    scored = Score.of(rollout(Env(setup, 200), Sb3Actor(model), seeds, demos.time_limit))
    return {"success": scored.rate, "cpu_seconds": seconds, "steps": model.num_timesteps}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--method", default="guided")
    parser.add_argument("--minutes", type=float, help="instead of the case's own budget")
    parser.add_argument("--sb3", type=float, metavar="SECONDS")
    options = parser.parse_args()
    for case in options.cases:
        make_demos, task, count, minutes = CASES[case]
        for method in ("SAC", "PPO") if options.sb3 else (options.method,):
            results = []
            for seed in options.seeds:
                with tempfile.TemporaryDirectory() as folder:
                    demos = make_demos(Path(folder), task, count, seed)
                    run, budget = (peer, options.sb3) if options.sb3 else (ours, options.minutes or minutes)
                    results.append(run(demos, method, budget, seed))
                print(json.dumps({"case": case, "method": method, "seed": seed, **results[-1]}), flush=True)
            medians = {key: statistics.median(result[key] for result in results) for key in results[0]}
            print(json.dumps({"case": case, "method": method, "seed": "median", **medians}), flush=True)
