"""From an option's value to an actor."""

from pathlib import Path

from demoforge.episodes.actor import Actor
from demoforge.sim.errors import DemoforgeError
from demoforge.sim.setup import Setup


def make_actor(spec: str, setup: Setup, size: int) -> Actor:
    """`spec` is "planner" or a checkpoint's path."""
    if spec == "planner":
        from demoforge.planners import Planner

        return Planner(setup, size)
    import torch

    from demoforge.policies import PolicyActor, load_policy
    from demoforge.sim.scene import get_scene

    torch.set_num_threads(1)
    policy = load_policy(Path(spec))
    if difference := policy.setup.with_physics(setup.engine, setup.random_physics).difference(setup):
        raise DemoforgeError(f"The policy {spec} was trained with another {difference}.")
    if policy.features.sizes.keys() - get_scene(setup).observe.sizes.keys():
        raise DemoforgeError(f"The policy {spec} observes the objects' sizes. Add size to --random-physics.")
    return PolicyActor(policy, size)
