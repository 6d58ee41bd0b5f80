"""The default way to fine-tune: TD3 (Fujimoto et al., 2018), kept close to what has worked so far."""

from dataclasses import dataclass, replace

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from demoforge.policies.gaussian import squash
from demoforge.policies.learner import Metrics
from demoforge.policies.off_policy import OffPolicy, OffPolicyLearner
from demoforge.policies.practice import Practice, Trial
from demoforge.policies.transitions import Batch, Ring, columns


@dataclass(frozen=True)
class Guided(OffPolicy):
    steps_per_update: int = 24
    layer_norm: bool = True
    rate: float = 1e-3
    spread: float = 0.25
    demo_share: float = 0.125
    demo_failures: bool = False
    success_share: float = 0.375
    success_capacity: int = 20_000
    cloning: float = 3.0
    policy_delay: int = 2
    lower_bound: bool = True
    pessimistic: bool = True
    logit: bool = True


class GuidedTd3(OffPolicyLearner):
    settings: Guided

    def __init__(self, practice: Practice, settings: Guided) -> None:
        super().__init__(practice, settings if practice.demos else replace(settings, demo_share=0.0))
        self.successes = Ring(settings.success_capacity, self.policy.input_size, self.step_size, self.device)
        self.good = 0

    def learn(self, trial: Trial) -> Metrics:
        if trial.success:
            self.successes.add(self.settings.horizon.rows(trial.inputs, trial.steps, trial.rewards, trial.terminated))
        return super().learn(trial)

    def sample(self) -> Batch:
        settings = self.settings
        own = round(settings.success_share * settings.batch_size * min(len(self.successes) / 2000, 1.0))
        self.good = (
            round((settings.demo_share + settings.success_share) * settings.batch_size) if settings.demo_share else own
        )
        parts = [self.successes.sample(own)] if own else []
        parts += [self.demos.sample(self.good - own)] if settings.demo_share else []
        return columns(torch.cat([*parts, self.replay.sample(settings.batch_size - self.good)]), self.step_size)

    def update(self, batch: Batch) -> Metrics:
        settings = self.settings
        with torch.no_grad():
            mean = self.policy(batch.later_inputs)[0]
            later = self.critics.targets(batch.later_inputs, squash(mean.add_(torch.randn_like(mean), alpha=0.1)))
            later = later.amin(0) if settings.pessimistic else later.mean(0)
            target = torch.addcmul(
                batch.reward, batch.discount, later.sigmoid() if settings.logit else later.clamp(0, 1)
            )
            if settings.lower_bound:
                target = torch.maximum(target, batch.outcome)
        values = self.critics(batch.inputs, batch.steps)
        loss = (
            binary_cross_entropy_with_logits(values, target.expand_as(values))
            if settings.logit
            else (values - target).square().mean()
        )
        metrics: Metrics = {"critic_loss": self.critics.descend(loss, settings.smoothing)}
        if self.updates >= settings.critic_head_start and self.updates % settings.policy_delay == 0:
            mean = self.policy(batch.inputs)[0]
            steps = squash(mean)
            worth = self.critics(batch.inputs, steps).mean()
            errors = (steps[: self.good] - batch.steps[: self.good]).square().sum() / (
                max(self.good, 1) * self.step_size
            )
            metrics["loss"] = self.optimiser.descend(settings.cloning * errors - worth + 1e-3 * mean.square().mean())
        return metrics
