"""PyBullet beside MuJoCo and panda-gym 3.0.7, in CPU time on one core.

    python benchmarks/engines.py speed --panda-gym PYTHON
    python benchmarks/engines.py agreement
    python benchmarks/engines.py planner [-n 50] [--engine E] [--robot R] [--tasks T ...] [--random-physics P ...]

PYTHON belongs to an environment with `panda-gym==3.0.7`.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import subprocess
import time

import gymnasium
import mujoco
import numpy as np

from demoforge.episodes import rollout
from demoforge.episodes.replay import replay
from demoforge.planners import Planner
from demoforge.sim import TASKS, Env, make_setup
from demoforge.sim.engines.mujoco_poses import mujoco_pose
from demoforge.sim.poses import compose, invert, transform
from demoforge.sim.robots import ROBOTS
from demoforge.sim.robots.kinematics import links_to_tool
from demoforge.sim.robots.links import link_poses

ENGINES = ("mujoco", "pybullet")
FIRST_SEED = 1000
"""The engine was tuned on seeds under 16."""
RANDOM_ACTIONS = """
def simulated_seconds(env, period, steps=1000):
    "For each second of CPU time, through Gymnasium, with a reset every 100 steps."
    env.action_space.seed(0)
    env.reset(seed=0)
    env.step(env.action_space.sample())
    began = time.process_time()
    for step in range(steps):
        if step % 100 == 0:
            env.reset()
        env.step(env.action_space.sample())
    return steps * period / (time.process_time() - began)
"""
PANDA_GYM = f"""
import time, gymnasium, panda_gym
{RANDOM_ACTIONS}
env = gymnasium.make("PandaStack-v3")
with open(2, "w") as file:
    print(simulated_seconds(env, env.unwrapped.sim.dt), file=file)
"""


def speed(options):
    shared = {"time": time}
    exec(RANDOM_ACTIONS, shared)
    rates = {"panda-gym": [], "pybullet": [], "mujoco": [], "pybullet, replaying demos": []}
    setup = make_setup("stack", engine="pybullet")
    env = Env(setup)
    demos = list(rollout(env, Planner(setup), range(FIRST_SEED, FIRST_SEED + 10), 200))
    for _ in range(3):
        peer = subprocess.run([options.panda_gym, "-c", PANDA_GYM], capture_output=True, text=True, check=True)
        rates["panda-gym"].append(float(peer.stderr.split()[-1]))
        for engine in ENGINES:
            rates[engine].append(shared["simulated_seconds"](gymnasium.make("demoforge/Stack-v0", engine=engine), 0.05))
        began = time.process_time()
        for demo in demos:
            env.restore(demo.states[0])
            for action in demo.actions:
                env.step([action])
                env.observe()
        rates["pybullet, replaying demos"].append(0.05 * sum(map(len, demos)) / (time.process_time() - began))
    for name, found in rates.items():
        rate = np.median(found)
        print(f"{name:<28}{rate:6.1f} simulated s a CPU s, {rate / np.median(rates['panda-gym']):5.1f}x")


def tool_by_each_engine(env):
    """Where PyBullet has the tool now, and where MuJoCo puts it at the same joints: from their own link poses."""
    scene, arm, robot = env.scene, env.engine.arms[0], env.setup.robot
    name = next(link.name for link in reversed(links_to_tool(robot)) if link.joint)
    poses = link_poses(scene.links, {})
    offset = compose(invert(poses[name]), poses[robot.tool])
    model = Env(env.setup.with_physics("mujoco", None)).engine.model
    data = mujoco.MjData(model)
    for joint, position in zip(scene.arm_joints, env.states[0], strict=False):
        data.joint(f"arm0/{joint.name}").qpos = position
    mujoco.mj_kinematics(model, data)
    body = data.body(f"arm0/{name}")
    bullet = env.engine.bullet.getLinkState(arm.body, arm.trees[0].links[f"arm0/{name}"], 0, True)[4:6]
    return compose(bullet, offset), compose(mujoco_pose(body.xpos, body.xquat), offset)


def agreement(options):
    """The worst distance in mm, over the tool point and points 10 cm from it along each axis."""
    print("robot   same joints   same actions: 20% moving, at rest; 100% moving, at rest")
    for robot in ROBOTS:
        envs, random = [Env(make_setup("reach", robot, engine=engine)) for engine in ENGINES], np.random.default_rng(0)
        same_joints, figures = 0.0, []
        for share in (0.2, 1.0):
            apart = []
            for seed in range(FIRST_SEED, FIRST_SEED + 10):
                moves = np.repeat(random.uniform(-share, share, (4, 1, 7)), 3, axis=0)
                moves[..., 2] = np.abs(moves[..., 2])  # Away from the table.
                paths = []
                for env in envs:
                    env.reset([seed])
                    actions = [*moves, *np.zeros((10, 1, 7))]
                    paths.append([(env.step(action), env.observe()["eef_pos"][0])[1] for action in actions])
                apart.append(np.linalg.norm(np.subtract(*paths), axis=1))
                points = [[transform(pose, p) for p in 0.1 * np.eye(4, 3)] for pose in tool_by_each_engine(envs[1])]
                same_joints = max(same_joints, np.linalg.norm(np.subtract(*points), axis=1).max())
            figures += [np.max(apart), np.array(apart)[:, -1].max()]
        print(f"{robot:<8}{1000 * same_joints:<14.5f}" + "".join(f"{1000 * figure:<9.3f}" for figure in figures))


def planner(options):
    """The first five episodes of each task are replayed by their actions, in another world."""
    for task in options.tasks:
        setup = make_setup(task, options.robot, engine=options.engine, random_physics=options.random_physics)
        seeds, began = range(FIRST_SEED, FIRST_SEED + options.n), time.process_time()
        episodes = list(rollout(Env(setup, options.n), Planner(setup, options.n), seeds, 1000))
        rate = sum(map(len, episodes)) / (time.process_time() - began)
        drift = max(each.drift for each in replay(setup, episodes[:5]))
        print(f"{task:<14}{sum(e.success for e in episodes):>4} of {options.n}, drift {drift:g}, {rate:,.0f} steps/s")
        for episode in episodes:
            if not episode.success:
                print(f"    seed {episode.seed}: {episode.failure}", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, agreement, planner)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--panda-gym", metavar="PYTHON")
    parser.add_argument("-n", type=int, default=50)
    parser.add_argument("--engine", choices=ENGINES, default="pybullet")
    parser.add_argument("--robot", default="panda")
    parser.add_argument("--tasks", nargs="+", default=list(TASKS))
    parser.add_argument("--random-physics", nargs="+", default=())
    arguments = parser.parse_args()
    if arguments.part == "speed" and not arguments.panda_gym:
        parser.error("speed needs --panda-gym PYTHON")
    parts[arguments.part](arguments)
