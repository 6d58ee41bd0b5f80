"""What the three loops (offline, on-policy, off-policy) look like from outside."""

import torch
from torch import Tensor, nn

from demoforge.policies.policy import Policy

Metrics = dict[str, Tensor | float]


class Learner(nn.Module):
    """Its `state_dict` is all that a run needs to resume."""

    policy: Policy

    def __init__(self) -> None:
        super().__init__()
        self.updates = self.env_steps = self.episodes = 0

    @property
    def steps(self) -> int:
        """What a budget in steps counts."""
        return self.env_steps

    def advance(self, progress: float) -> Metrics:
        """Do a little work, with the share `progress` of the budget spent."""
        raise NotImplementedError

    def get_extra_state(self) -> Tensor:
        return torch.tensor([self.updates, self.env_steps, self.episodes])

    def set_extra_state(self, state: Tensor) -> None:
        self.updates, self.env_steps, self.episodes = state.tolist()
