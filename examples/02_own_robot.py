"""A robot of your own, from its URDF to demos. It writes `desk_arm.toml` and `desk_arm.hdf5` in the current folder.

    python examples/02_own_robot.py

On the command line, the same is:

    demoforge robots add examples/desk_arm.urdf -o desk_arm.toml
    demoforge generate stack --robot desk_arm.toml -n 20 -o desk_arm.hdf5
"""

from pathlib import Path

from demoforge.episodes import EpisodeWriter, rollout
from demoforge.launch.robots import Add
from demoforge.planners import Planner
from demoforge.sim import Env, episode_seeds, make_setup

ROBOT, DEMOS, ATTEMPTS = Path("desk_arm.toml"), Path("desk_arm.hdf5"), 20

if not ROBOT.exists():
    print(Add(str(Path(__file__).with_name("desk_arm.urdf")), ROBOT).run().text)

setup, seeds = make_setup("stack", ROBOT), episode_seeds("demos")
with EpisodeWriter(DEMOS, setup) as writer:
    if (used := writer.highest_seed(seeds)) is not None:
        seeds = range(used + 1, seeds.stop)
    attempts = rollout(Env(setup, ATTEMPTS), Planner(setup, ATTEMPTS), seeds[:ATTEMPTS], max_steps=600)
    solved = [episode for episode in attempts if episode.success]
    writer.add(solved)
print(f"Solved {len(solved)} of {ATTEMPTS}. Watch them with: demoforge replay {DEMOS}")
