"""The README's figures for `stack`, on one core, beside robosuite 1.5.2's Stack. It needs Linux or macOS.

    python benchmarks/speed.py --robosuite PYTHON [--quick] [steps] [demos] [finetune] [quickstart]

PYTHON belongs to an environment with `robosuite==1.5.2 mujoco==3.3.7`; `make benchmark` builds one. The whole run
takes about ten minutes. `--quick` shrinks all but `quickstart`, to show that they work: its figures mean nothing.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import mujoco
import numpy as np

from demoforge.episodes import EpisodeFile
from demoforge.episodes.replay import replay
from demoforge.sim import Env, make_setup
from demoforge.sim.task import Fact

ROBOSUITE = """
import sys, time, numpy as np, robosuite
env = robosuite.make("Stack", robots=sys.argv[1], has_renderer=False, has_offscreen_renderer=False,
                     use_camera_obs=False, control_freq=20)
spent, random = 0.0, np.random.default_rng(0)
for episode in range(6):
    env.reset()
    began = time.process_time()
    for action in random.uniform(-1, 1, (100, 7)):
        env.step(action)
    spent += (time.process_time() - began) * (episode > 0)
print(500 / spent)
"""
"""Its resets, which are slow, are left out of its time. Ours are not."""
MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10


def command(*words, **environment):
    """A command's JSON, its CPU seconds with those of its workers, and its peak memory in MB."""
    arguments = [sys.executable, "-m", "demoforge.launch", *map(str, words), "--json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=os.environ | environment) as process:
        printed, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
    return json.loads(printed), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / MEGABYTE


def robosuite_rate(python, robot="Panda"):
    """Its steps a CPU-second. Its UR5e has a Robotiq 2F-85."""
    printed = subprocess.run([python, "-c", ROBOSUITE, robot], capture_output=True, text=True, check=True).stdout
    return float(printed.split()[-1])


def step_rate(size, count, **options):
    """Control steps a CPU-second through Gymnasium, with random actions and 100-step episodes, and physics' share."""
    name, options = "demoforge/Stack-v0", {"max_episode_steps": 100, **options}
    env = gymnasium.make_vec(name, size, **options) if size else gymnasium.make(name, **options)
    actions = np.random.default_rng(0).uniform(-1, 1, (count, *env.action_space.shape)).astype(np.float32)
    env.reset(seed=0)
    env.step(actions[0])
    batch, physics, steps = env.unwrapped.env.engine.batch, 0.0, 0
    bare_step = batch.step

    def timed(ids, substeps):
        nonlocal physics, steps
        start = time.process_time()
        bare_step(ids, substeps)
        physics, steps = physics + time.process_time() - start, steps + (batch.nsim if ids is None else len(ids))

    batch.step, began = timed, time.process_time()
    for action in actions:
        _, _, terminated, truncated, _ = env.step(action)
        if not size and (terminated or truncated):
            env.reset()
    spent = time.process_time() - began
    return steps / spent, physics / spent


def steps(peer, folder, share):
    for title, size, count, options in (
        ("64 environments", 64, 400, {}),
        ("64 environments, 2 ms timestep", 64, 150, {"timestep": 0.002}),
        ("one environment", 0, 10_000, {}),
    ):
        rate, physics = step_rate(size, round(share * count), **options)
        print(f"{title}: {rate:,.0f} steps/s, {rate / peer:.0f}x robosuite, {physics:.0%} of bare physics")


def grasp_depths(states, timestep):
    """How far, in mm, a finger is inside the red cube by MuJoCo's collision detection, and whether it is held."""
    env = Env(make_setup("stack", timestep=timestep))
    model, layout, depths = env.engine.model, env.scene.layout, np.zeros(len(states))
    data, cube = mujoco.MjData(model), model.body("cube_a").id
    for index, state in enumerate(states):
        data.qpos[:9] = state[: layout.joint_vel]
        data.qpos[9:] = state[layout.object_pose : layout.object_vel].reshape(2, 7)[:, [0, 1, 2, 6, 3, 4, 5]].ravel()
        mujoco.mj_fwdPosition(model, data)
        for contact in data.contact:
            bodies = model.geom_bodyid[contact.geom]
            if cube in bodies and any("finger" in model.body(body).name for body in bodies):
                depths[index] = max(depths[index], -1000 * contact.dist)
    return depths, env.scene.evaluate_facts(states, env.scene.encode([Fact("holding", ("cube_a",))]))[0][:, 0]


def demos(peer, folder, share):
    few, many, file = round(share * 500), round(share * 3000), folder / "few.hdf5"
    _, _, small_memory = command("generate", "stack", "-n", few, "-o", file, "--workers", 1, "--seed", 1)
    made, seconds, memory = command(
        "generate", "stack", "-n", many, "-o", folder / "many.hdf5", "--workers", 1, "--seed", 2
    )
    rate = made["episodes"] / seconds
    print(f"generate: {60 * rate:,.0f} demos a CPU-minute, {rate / peer:.2f} for each robosuite step; {made}")
    print(f"memory: {small_memory:.0f} MB for {few} demos, {memory:.0f} MB for {many:,}")
    budget = ("--steps", 1) if share < 1 else ()
    print(f"cloning {few}:", command("train", file, "-o", folder / "policy.safetensors", "--seed", 1, *budget)[0])
    print("replay in a new process:", command("replay", file, "--check")[0])
    with EpisodeFile(file) as opened:
        episodes = [opened[index] for index in range(round(share * 200))]
    for timestep in (0.01, 0.002):
        replayed = list(replay(make_setup("stack", timestep=timestep), episodes))
        depths, held = grasp_depths(np.concatenate([each.states for each in replayed]), timestep)
        print(f"at {1000 * timestep:g} ms: {np.mean([each.success for each in replayed]):.1%} succeed; fingers sink in")
        for when, chosen in (("while holding", depths[held]), ("at any step, impacts included", depths[depths > 0])):
            print(f"  {when}: median, 99th percentile and most {np.percentile(chosen, [50, 99, 100]).round(2)} mm")


def finetune(peer, folder, share):
    budget = ("--seeds", "0", "--minutes", "0.02") if share < 1 else ()
    subprocess.run([sys.executable, Path(__file__).with_name("finetuning.py"), "stack", *budget], check=True)


def quickstart(peer, folder, share):
    """It uses a second core if there is one. The difference between its two runs is the wait for compiling."""
    caches = {"NUMBA_CACHE_DIR": str(folder / "numba"), "XDG_CACHE_HOME": str(folder / "cache")}
    for state in ("empty", "full"):
        began = time.time()
        report, seconds, memory = command("quickstart", "-o", folder / state, **caches)
        times = f"{time.time() - began:.0f} s, {seconds:.0f} CPU-s"
        print(f"quickstart with {state} caches: {times}, {memory:.0f} MB, {report['success_rate']:.1%}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (steps, demos, finetune, quickstart)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--robosuite", required=True, metavar="PYTHON")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    peer = robosuite_rate(options.robosuite)
    print(f"robosuite: {peer:.0f} steps/s")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.parts:
            parts[name](peer, Path(folder), 0.02 if options.quick else 1.0)
