"""The methods by name, as combinations of the shared parts, and the two functions that run them."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from demoforge.policies.demos import SHORTEST_LIMIT, Demos
from demoforge.policies.gaussian import GaussianPolicy
from demoforge.policies.guided import Guided, GuidedTd3
from demoforge.policies.iql import ImplicitQLearning, Iql
from demoforge.policies.learner import Learner
from demoforge.policies.off_policy import OffPolicy, Sac
from demoforge.policies.offline import Cloning, FlowCloning, Offline
from demoforge.policies.on_policy import DemoGradient, OnPolicy, Ppo
from demoforge.policies.policy import Policy
from demoforge.policies.practice import Practice
from demoforge.policies.residual import ResidualPolicy
from demoforge.policies.rewards import REWARDS
from demoforge.policies.starts import STARTS, StartsName
from demoforge.policies.supervisor import Budget, Run, supervise
from demoforge.sim.errors import DemoforgeError, unknown
from demoforge.sim.scene import get_scene
from demoforge.sim.setup import Setup


@dataclass(frozen=True)
class Recipe:
    learner: Callable[..., Learner]
    settings: Any
    """The learner's frozen dataclass of hyperparameters."""
    starts: StartsName = "task"
    """Where there are demos, unless the user chooses."""
    residual: bool = False
    """Whether to freeze the given policy and learn a correction, even where it could be trained itself."""
    clone_first: bool = False
    """Whether to begin by cloning the demos, where no policy is given."""

    def but(self, **settings: Any) -> "Recipe":
        return replace(self, settings=replace(self.settings, **settings))


TRAIN = {
    "bc": Recipe(Cloning, Offline()),
    "flow": Recipe(FlowCloning, Offline(updates=10_000, hidden=(256, 256, 256), rate=2e-3)),
    "iql": Recipe(ImplicitQLearning, Iql()),
}
FINETUNE = {
    "guided": Recipe(GuidedTd3, Guided(), "demos", clone_first=True),
    "residual": Recipe(GuidedTd3, Guided(), "demos", residual=True, clone_first=True),
    "ppo": Recipe(Ppo, OnPolicy()),
    "dapg": Recipe(Ppo, OnPolicy(pull=DemoGradient()), clone_first=True),
    "sac": Recipe(Sac, OffPolicy()),
    "rlpd": Recipe(Sac, OffPolicy(demo_share=0.5, layer_norm=True, entropy_in_target=False)),
}
FIRST_CLONING = Offline(updates=2000)


def choose_device(name: str) -> torch.device:
    if name not in ("auto", "cpu", "cuda"):
        raise unknown("device", name, ("auto", "cpu", "cuda"))
    if name == "cuda" and not torch.cuda.is_available():
        raise DemoforgeError("This build of torch finds no CUDA device. Use --device cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def find_recipe(recipes: dict[str, Recipe], method: str | Recipe) -> Recipe:
    if isinstance(method, str) and method not in recipes:
        raise unknown("method", method, recipes)
    return recipes[method] if isinstance(method, str) else method


def train(
    demos: Demos,
    method: str | Recipe = "bc",
    budget: Budget | None = None,
    *,
    seed: int = 0,
    device: str = "auto",
    output: Path | None = None,
    resume: tuple[Path, dict[str, Any]] | None = None,
    watch: Callable[[Run], None] = lambda run: None,
) -> Run:
    """Learn a policy from episode files alone. `supervise` explains the last three arguments."""
    recipe = find_recipe(TRAIN, method)
    budget = budget or Budget(steps=recipe.settings.updates)
    began = budget.clock()
    torch.manual_seed(seed)
    learner = recipe.learner(demos, choose_device(device), recipe.settings)
    return supervise(learner, budget, 4, seed, output, resume, watch, began)


def finetune(
    policy: Policy | None = None,
    demos: Demos | None = None,
    method: str | Recipe = "guided",
    budget: Budget = Budget(minutes=5, enough=0.99),  # noqa: B008
    *,
    setup: Setup | None = None,
    starts: StartsName | None = None,
    reward: str = "sparse",
    seed: int = 0,
    device: str = "auto",
    output: Path | None = None,
    resume: tuple[Path, dict[str, Any]] | None = None,
    watch: Callable[[Run], None] = lambda run: None,
) -> Run:
    """Improve a copy of `policy` by practice, or start from none. The task is the policy's, the demos' or `setup`."""
    recipe, began = find_recipe(FINETUNE, method), budget.clock()
    if (starts := starts or (recipe.starts if demos else "task")) not in STARTS:
        raise unknown("starts", starts, STARTS)
    if reward not in REWARDS:
        raise unknown("reward", reward, REWARDS)
    torch.manual_seed(seed)
    trained = _starting_policy(recipe, policy, demos, setup, choose_device(device))
    where = STARTS[starts](get_scene(trained.setup), trained.time_limit, demos)
    learner = recipe.learner(Practice(trained, demos, where, REWARDS[reward], seed), recipe.settings)
    return supervise(learner, budget, 20, seed, output, resume, watch, began)


def _starting_policy(
    recipe: Recipe, policy: Policy | None, demos: Demos | None, setup: Setup | None, device: torch.device
) -> GaussianPolicy:
    """A policy that RL cannot train itself, such as a flow, gets a residual, whatever the method."""
    if policy and setup and (difference := policy.setup.difference(setup)):
        raise DemoforgeError(f"The policy was trained with another {difference}.")
    if demos and (wanted := policy.setup if policy else setup):
        demos.require(wanted, "the policy" if policy else "the task")
    if policy:
        policy = copy.deepcopy(policy).to(device)
    elif demos and recipe.clone_first:
        cloning = Cloning(demos, device, FIRST_CLONING)
        for update in range(FIRST_CLONING.updates):
            cloning.advance(update / FIRST_CLONING.updates)
        policy = cloning.policy
    elif demos:
        policy = GaussianPolicy(demos.task(), demos.time_limit).to(device)
    elif setup:
        policy = GaussianPolicy(setup, round(SHORTEST_LIMIT * setup.control_hz)).to(device)
    else:
        raise DemoforgeError("There is nothing to start from. Give a policy, --demos or --task.")
    if isinstance(policy, GaussianPolicy) and (not recipe.residual or isinstance(policy, ResidualPolicy)):
        return policy
    return ResidualPolicy(policy).to(device)
