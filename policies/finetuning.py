"""Fine-tuning a policy with RL, in one of our tasks or in an outside environment."""

import copy
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import torch

from demoforge.episodes.envs.gym_factory import GymFactory
from demoforge.episodes.envs.sim_factory import SimFactory
from demoforge.policies.checkpoint import outside_classes
from demoforge.policies.configs.imitation import OfflineConfig
from demoforge.policies.configs.rl import OnlineConfig, StartsName
from demoforge.policies.data.demos import Demos
from demoforge.policies.data.outside import policy_spec
from demoforge.policies.evaluation import check_env
from demoforge.policies.loops.learner import Learner
from demoforge.policies.loops.online import RLProblem
from demoforge.policies.loops.starts import STARTS
from demoforge.policies.method import Method
from demoforge.policies.methods.bc import BehaviourCloning
from demoforge.policies.methods.distillation.transformer import NEEDS_TRIES, DistilledPolicy
from demoforge.policies.models.gaussian import GaussianPolicy
from demoforge.policies.models.policy import Policy
from demoforge.policies.models.residual import ResidualPolicy
from demoforge.policies.recipes import FINETUNE, TRAIN, find_method
from demoforge.policies.rewards import find_reward, make_reward
from demoforge.policies.rewards.registry import Choice
from demoforge.policies.runs.provenance import describe_run, describe_start
from demoforge.policies.runs.runner import Budget, Run, run_learner, start_second_core
from demoforge.policies.runs.threads import torch_threads
from demoforge.policies.training import check_method, choose_device, default_method
from demoforge.sim.errors import DemoforgeError, unknown_name_error
from demoforge.sim.interface import how_to_name
from demoforge.sim.scene import as_spec
from demoforge.sim.setup import Setup
from demoforge.sim.tasks import default_time_limit

MAX_VALIDATIONS = 20
STEPS_PER_VALIDATION = 5000
"""The fewest steps between validations, each of which simulates about this many itself."""
MIN_ROLLOUT_LIMIT = 50
"""Short demos do not cut an outside environment's training episodes below this many steps."""


@torch_threads()
def finetune(
    policy: Policy | None = None,
    demos: Demos | None = None,
    method: str | Method | None = None,
    budget: Budget = Budget(minutes=5, enough=0.99),  # noqa: B008
    *,
    setup: Setup | None = None,
    env: GymFactory | None = None,
    starts: StartsName | None = None,
    reward: Choice = "sparse",
    reward_settings: Mapping[str, Any] | None = None,
    pushes: float | None = None,
    seed: int = 0,
    device: str = "auto",
    workers: int = 1,
    output: Path | None = None,
    resume: tuple[Path, dict[str, Any]] | None = None,
    watch: Callable[[Run], None] = lambda run: None,
    began: float | None = None,
) -> Run:
    """Improve a copy of `policy` by RL, or start from none. The task is `env`, or the policy's, the demos' or `setup`.

    The reward says which method, starts and pushes are the default: for the task's own, `guided` and no pushes.
    With two `workers` or more, an off-policy method's rollouts run beside its updates, in a spawned process or thread.
    The budget counts from the time `began`, by default from now.
    """
    began = budget.clock() if began is None else began
    if isinstance(policy, DistilledPolicy):
        raise DemoforgeError(NEEDS_TRIES)
    reward_class = find_reward(reward)
    chosen = find_method(FINETUNE, method or reward_class.method)
    check_method(chosen, "finetune", env)
    if starts and starts not in STARTS:
        raise unknown_name_error("starts", starts, STARTS)
    _check_settings_apply(chosen, policy, demos, env)
    config = chosen.config if isinstance(chosen.config, OnlineConfig) else OnlineConfig()
    demos = _checked_demos(policy, demos, setup, env, config.action_repeat, starts)
    if env:
        chosen = chosen.in_outside_env(env.spec.has_success)

    second_core = start_second_core(workers, chosen.config, budget, env)
    torch.manual_seed(seed)
    trained = _starting_policy(chosen, config, policy, demos, setup, env, choose_device(device))
    envs = env or SimFactory(trained.setup)
    rewarder = make_reward(reward, envs, trained.spec, demos, reward_settings or {})
    if not starts and demos and _has_states(demos):
        starts = reward_class.starts or _default_starts(chosen, demos, env)
    starts = starts or "task"
    time_limit = trained.time_limit
    if env and demos and env.spec.has_success:
        time_limit = min(time_limit, max(demos.rollout_limit, MIN_ROLLOUT_LIMIT))
    decisions = math.ceil(time_limit / trained.spec.action_repeat)
    start_states = STARTS[starts](envs, min(rewarder.horizon or decisions, decisions), demos)
    if pushes is None:
        pushes = rewarder.default_pushes(trained.spec)

    trained.provenance = describe_run("finetune", chosen, seed, demos, env, start=policy, reward=reward) | {
        "reward": rewarder.name,
        "starts": starts,
        "pushes": pushes,
        "start": policy and describe_start(policy),
    }
    if policy and outside_classes(policy.architecture()):
        trained.provenance["defined_by"] = policy.provenance.get("defined_by") or policy.provenance.get("method")
    trained.provenance["settings"] |= rewarder.settings()
    problem = RLProblem(trained, demos, start_states, rewarder, seed, pushes, output)
    learner = chosen.learner_class(problem, chosen.config)
    validations = int(min(max(budget.steps / STEPS_PER_VALIDATION, 1), MAX_VALIDATIONS))
    run = run_learner(learner, budget, validations, seed, output, resume, watch, began, env, second_core)
    run.problem = problem
    run.learner = learner
    return run


def _check_settings_apply(method: Method, policy: Policy | None, demos: Demos | None, env: GymFactory | None) -> None:
    """Refuse a setting that this run would ignore, since a sweep over it would compare nothing."""
    clones = demos and not policy and (method.clone_first or default_method(demos, env) == "pixels")
    ignored = {
        "pretrain_updates": not clones and "nothing is cloned first",
        "policy_hidden": _trains_directly(method, policy) and "the given policy keeps its own layers",
        "demo_failures": not demos and "there are no demos",
        "demo_share": not demos and method.clone_first and "there are no demos",
    }
    for name in sorted(method.given):
        if reason := ignored.get(name):
            raise DemoforgeError(f"{name} has no effect here, since {reason}. Leave it out.")


def _checked_demos(
    policy: Policy | None,
    demos: Demos | None,
    setup: Setup | None,
    env: GymFactory | None,
    action_repeat: int,
    starts: StartsName | None,
) -> Demos | None:
    """The demos, prepared for the environment, once everything that was given is known to fit it."""
    if env is None:
        if policy is None and demos and not isinstance(demos.header, Setup):
            raise DemoforgeError(
                f"{demos.paths[0]} holds {demos.header.format} episodes of {demos.header.task}, and fine-tuning needs "
                f"that environment. {how_to_name(demos.header.gym)}"
            )
        if action_repeat > 1:
            raise DemoforgeError("action_repeat is for outside environments. For our tasks, choose --control-hz.")
        return demos
    if setup:
        raise DemoforgeError("--env takes the place of --task. Give one of them.")
    if policy:
        check_env(policy, env)
        if action_repeat not in (0, policy.spec.action_repeat):
            raise DemoforgeError(
                f"The policy was trained with action_repeat={policy.spec.action_repeat}, and keeps that. "
                "Set it in `train`, or leave the policy out."
            )
        action_repeat = policy.spec.action_repeat
    if demos is None:
        return None
    if policy is None and default_method(demos, env) == "pixels":
        action_repeat = 1
    demos = demos.prepared(env, action_repeat)
    if starts != "task" and env.repeatable and demos.reproduction and demos.reproduction.begin_elsewhere:
        made = getattr(demos.header, "gym", None)
        raise DemoforgeError(
            f"{demos.paths[0]} does not match the environment {env.spec.name}: reset as its demos were, that begins "
            f"with other observations. {f'They were recorded with {made.options()}. ' if made else ''}"
            "Check --env and --env-kwargs, or add --starts task to learn from the demos all the same."
        )
    return demos


def _default_starts(method: Method, demos: Demos, env: GymFactory | None) -> StartsName:
    """One demo of an outside environment cannot be multiplied, so a curriculum has to widen its start."""
    is_single = env is not None and env.spec.has_success and bool(env.spec.vector_sizes) and len(demos.lengths) == 1
    return "forward" if is_single and method.starts == "demos" else method.starts


def _has_states(demos: Demos) -> bool:
    if demos.reproduction:
        return demos.reproduction.restorable > 0
    return next(demos.watched(0, failures=True, states=True, keys=())).states is not None


def _starting_policy(
    method: Method,
    config: OnlineConfig,
    policy: Policy | None,
    demos: Demos | None,
    setup: Setup | None,
    env: GymFactory | None,
    device: torch.device,
) -> Policy:
    """A policy that RL cannot train itself, such as a flow, gets a residual, whatever the method."""
    learner: type[Learner] = method.learner_class
    transferred = learner.transfer_policy(policy, demos, setup)
    if transferred:
        return transferred.to(device)
    if env is None:
        if policy and setup and (difference := policy.setup.difference(setup)):
            raise DemoforgeError(f"The policy was trained with another {difference}.")
        if demos and (wanted := policy.setup if policy else setup):
            demos.require(wanted, "the policy" if policy else "the task")
    if policy:
        policy = copy.deepcopy(policy).to(device)
        if env:
            _move_to(policy, env)
    else:
        policy = _new_policy(method, config, demos, setup, env, device)
    adapted = learner.adapt_policy(policy)
    if adapted:
        return adapted.to(device)
    if _trains_directly(method, policy):
        return policy
    return ResidualPolicy(policy, config.policy_hidden).to(device)


def _trains_directly(method: Method, policy: Policy | None) -> bool:
    """Whether the method trains this policy's own weights, with no new residual over it."""
    return isinstance(policy, ResidualPolicy if method.residual else GaussianPolicy) and policy.acts_directly


def _new_policy(
    method: Method,
    config: OnlineConfig,
    demos: Demos | None,
    setup: Setup | None,
    env: GymFactory | None,
    device: torch.device,
) -> Policy:
    """Untrained, or cloned from the demos. RL learns no visual encoder, so a policy for images is always cloned."""
    if demos and default_method(demos, env) == "pixels":
        pixels = TRAIN["pixels"]
        return _cloned(pixels.learner_class(demos, device, pixels.config), config.pretrain_updates)
    if demos:
        spec = demos.spec
        time_limit = demos.time_limit
    elif env:
        if env.spec.image_shapes:
            raise DemoforgeError(
                f"{env.spec.name} gives images, and their encoder is learned by cloning. Give --demos, or a policy."
            )
        spec = policy_spec(env.spec, env.spec.vector_sizes, [], env, config.action_repeat or 1)
        time_limit = env.time_limit
    elif setup:
        spec = as_spec(setup)
        time_limit = default_time_limit(setup.task, setup.control_hz)
    else:
        raise DemoforgeError("There is nothing to start from. Give a policy, --demos, --task or --env.")
    policy: Policy = method.learner_class.new_policy(spec, time_limit, config.policy_hidden).to(device)
    if demos and method.clone_first:
        return _cloned(BehaviourCloning(demos, device, OfflineConfig(), policy=policy), config.pretrain_updates)
    return policy


def _cloned(learner: Learner, updates: int) -> Policy:
    for update in range(updates):
        learner.advance(update / updates)
    return learner.policy


def _move_to(policy: Policy, env: GymFactory) -> None:
    """Take the environment's description and time limit. The policy keeps its own features and action scaling."""
    facts = {
        name: getattr(env.spec, name) for name in ("name", "format", "gym", "control_hz", "time_limit", "has_success")
    }
    policy.spec = msgspec.structs.replace(policy.spec, **facts)
    policy.time_limit = env.time_limit
