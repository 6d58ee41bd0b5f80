"""Action values: an ensemble that is trained, and a slow copy that gives its targets."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from demoforge.policies.networks import Adam, Mlp, follow


class Critics(nn.Module):
    def __init__(
        self, inputs: int, hidden: Sequence[int], layer_norm: bool, rate: float, device: torch.device, members: int = 2
    ) -> None:
        super().__init__()
        self.fast = Mlp(inputs, hidden, 1, members, layer_norm).to(device)
        self.slow = copy.deepcopy(self.fast).requires_grad_(False)
        self.optimiser = Adam(self.fast.parameters(), rate)

    def forward(self, inputs: Tensor, steps: Tensor) -> Tensor:
        """(members, N, 1) values."""
        return self.fast(torch.cat([inputs, steps], -1))

    def targets(self, inputs: Tensor, steps: Tensor) -> Tensor:
        return self.slow(torch.cat([inputs, steps], -1))

    def descend(self, loss: Tensor, smoothing: float) -> Tensor:
        """One step down `loss`, after which the slow copy moves the share `smoothing` of the way."""
        loss = self.optimiser.descend(loss)
        follow(self.slow, self.fast, smoothing)
        return loss
