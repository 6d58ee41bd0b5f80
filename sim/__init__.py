"""Poses, robots, scenes, tasks, control and physics. Importing it registers each task with Gymnasium."""

import gymnasium
import lazy_loader

from demoforge.sim.tasks import STEP_LIMITS, TASKS, gym_id

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

for _name in TASKS:
    gymnasium.register(
        gym_id(_name),
        entry_point="demoforge.sim.gym:SingleEnv",
        vector_entry_point="demoforge.sim.gym:BatchedEnv",
        max_episode_steps=STEP_LIMITS[_name],
        kwargs={"task": _name},
    )
