"""An encoder from pictures alone, by time-contrastive learning (Sermanet et al., 2018; Stooke et al., 2021).

Two frames that are next to each other, under different lights and shifts, must have keypoints more alike than any other
frame has. Many of the others are from the same clip, so the keypoints must follow what moves, and not the scenery.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from demoforge.policies.networks import Adam
from demoforge.policies.supervisor import Budget
from demoforge.policies.vision.footage import Footage
from demoforge.policies.vision.pixels import Encoder, as_input, random_shifts, recoloured, shifted
from demoforge.sim.errors import DemoforgeError


@dataclass(frozen=True)
class Contrast:
    updates: int = 1500
    """The budget, unless the user gives one."""
    clips: int = 8
    frames: int = 4
    """A batch has so many pairs from each of `clips` places."""
    span: int = 15
    """How many frames from its place a pair may be."""
    gap: int = 1
    """The most frames between the two of a pair."""
    shift: float = 1 / 12
    """As a share of a picture's longer side."""
    light: float = 0.5
    temperature: float = 0.1
    """In the units of the keypoints' mean squared distance."""
    rate: float = 3e-3


def info_nce(first: Tensor, second: Tensor, temperature: float) -> Tensor:
    """The cross entropy of finding each row's partner, both ways, by distance. Chance gives log N."""
    logits = (first[:, None] - second).square().mean(-1) / -temperature
    partners = torch.arange(len(first), device=first.device)
    return (nn.functional.cross_entropy(logits, partners) + nn.functional.cross_entropy(logits.T, partners)) / 2


def unshifted_keypoints(encoder: Encoder, pictures: Tensor, settings: Contrast) -> Tensor:
    """Found in augmented pictures, and moved back by the shift: only those that stick to something stay the same."""
    shifts = random_shifts(pictures, settings.shift)
    found = encoder(recoloured(as_input(shifted(pictures, shifts)), settings.light)).unflatten(1, (-1, 3))
    moved = 4 * shifts / (shifts.new_tensor(pictures.shape[1:3]) - Encoder.CELL)
    return (found + nn.functional.pad(moved, (0, 1))[:, None]).flatten(1)


def pretrain(
    footage: Footage,
    budget: Budget | None = None,
    settings: Contrast = Contrast(),  # noqa: B008
    *,
    seed: int = 0,
    device: torch.device | None = None,
    watch: Callable[[float], None] = lambda progress: None,
) -> tuple[Encoder, list[float]]:
    """The encoder, and the loss of each update. `watch` is told the share of the budget that is spent."""
    budget, device = budget or Budget(steps=settings.updates), device or torch.device("cpu")
    torch.manual_seed(seed)
    encoder, began, losses = Encoder().to(device), budget.clock(), list[float]()
    optimiser, progress = Adam(encoder.parameters(), settings.rate), 0.0
    while progress < 1:
        firsts = footage.near(torch.randint(len(footage), (settings.clips,)).repeat(settings.frames), settings.span)
        (pictures,) = footage.shelf.take(torch.cat([firsts, footage.near(firsts, settings.gap)]), device)
        first, second = unshifted_keypoints(encoder, pictures, settings).chunk(2)
        loss = info_nce(first, second, settings.temperature)
        losses.append(float(optimiser.descend(loss, (1 + math.cos(math.pi * progress)) / 2)))
        if not math.isfinite(losses[-1]):
            raise DemoforgeError("Pretraining diverged. Try another --seed.")
        watch(progress := max((budget.clock() - began) / (60 * budget.minutes), len(losses) / budget.steps))
    return encoder, losses
