"""MT-Opt's success detector: one network that tells which tasks are done, from a picture and the arm's readings."""

from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, smooth_l1_loss

from demoforge.policies.features import FAR, NEAR, ArmFeatures
from demoforge.policies.networks import Adam, Mlp
from demoforge.policies.self_collection.chores import chores, done
from demoforge.policies.self_collection.moves import TO_OBJECT, TO_PLACE, TOOL, Bearings, Moves
from demoforge.policies.self_collection.staging import Stage, recombine
from demoforge.policies.vision.pixels import SIDE, Encoder, as_input
from demoforge.sim.cameras.darkroom import photograph
from demoforge.sim.cameras.spec import make_cameras
from demoforge.sim.scene import Scene


class SuccessDetector(nn.Module):
    """It learns once, before practice, from staged scenes whose labels stand in for a person's."""

    name = "success detector"
    scenes, copies = 1280, 8
    """Those that are photographed, and how many recombined ones each gives."""
    updates, batch_size = 250, 24
    """For the whole network."""
    head_updates = 600
    """For the layers after the encoder alone, which cost far less."""
    rate = 6e-3
    blur = 0.004
    """Metres of noise on the positions from which the verdicts are learned."""
    sure = 1.0
    """The logit above which it says yes. A policy exploits a false yes, but is only slowed by a false no."""

    def __init__(self, scene: Scene) -> None:
        super().__init__()
        self.scene, self.arm, moves = scene, ArmFeatures(scene), Moves(scene)
        self.setup = scene.setup.with_cameras(make_cameras("front", size=SIDE))
        self.middle = torch.from_numpy(moves.lowest + moves.highest) / (2 * FAR)
        self.encoder, self.locator = Encoder(), Mlp(Encoder.SIZE + self.arm.size, (128,), 6)
        self.head = Mlp(self.arm.size + 18, (64, 64), len(chores(scene.setup)))

    def fit(self, seeds: range) -> Self:
        """It first learns where the staging put things, which teaches the encoder far more than a yes or no would."""
        states = Stage(self.scene)(seeds[: self.scenes])
        pictures, arms = self._pictures(states), self._arms(states)
        mixed, origins = recombine(self.scene, states, self.copies)
        mixed_arms, labels = self._arms(mixed), torch.from_numpy(done(self.scene.setup, mixed)).float()
        bearings = torch.from_numpy(Bearings(self.scene)(self.scene.observe(states)))
        position = bearings[:, TOOL] + bearings[:, TO_OBJECT] - self.middle
        positions = torch.cat([position, position + bearings[:, TO_PLACE]], 1)

        def train(trained: nn.Module, loss: Callable[[Tensor], Tensor], count: int, updates: int, size: int) -> None:
            optimiser = Adam(trained.parameters(), self.rate, weight_decay=0.02)
            for update, rows in enumerate(torch.randint(count, (updates, size))):
                optimiser.descend(loss(rows), min(2 - 2 * update / updates, 1))

        def misplaced(rows: Tensor, points: Tensor) -> Tensor:
            return smooth_l1_loss(self._locate(points, arms[rows]), positions[rows], beta=0.1)

        def misjudged(rows: Tensor) -> Tensor:
            blurred = found[rows] + self.blur / FAR * torch.randn(len(rows), 6)
            return binary_cross_entropy_with_logits(self._logits(blurred, mixed_arms[rows]), labels[rows])

        both = nn.ModuleList([self.encoder, self.locator])
        train(
            both,
            lambda rows: misplaced(rows, self.encoder(as_input(pictures[rows]))),
            len(states),
            self.updates,
            self.batch_size,
        )
        points = self._points(pictures)
        train(self.locator, lambda rows: misplaced(rows, points[rows]), len(states), self.head_updates, 128)
        found = self._locate(points, arms).detach()[origins]
        train(self.head, misjudged, len(mixed), 2 * self.head_updates, 256)
        return self

    @torch.no_grad()
    def forward(self, states: np.ndarray) -> np.ndarray:
        """(N, tasks) bool, for (N, S) states."""
        pictures, arms = self._pictures(states), self._arms(states)
        verdicts: np.ndarray = (self._logits(self._locate(self._points(pictures), arms), arms) > self.sure).numpy()
        return verdicts

    def _pictures(self, states: np.ndarray) -> Tensor:
        return torch.from_numpy(photograph(self.setup, states)["front_image"])

    def _arms(self, states: np.ndarray) -> Tensor:
        """All that it knows beside the picture. The last three are the tool's position."""
        arms = torch.from_numpy(self.arm(self.scene.observe(states)))
        arms[:, -3:] -= self.middle
        return arms

    @torch.no_grad()
    def _points(self, pictures: Tensor) -> Tensor:
        return torch.cat([self.encoder(as_input(some)) for some in pictures.split(32)])

    def _locate(self, points: Tensor, arms: Tensor) -> Tensor:
        """(N, 6): where the object and its place seem to be, from the workspace's middle, in units of `FAR`."""
        return self.locator(torch.cat([points, arms], 1))

    def _logits(self, found: Tensor, arms: Tensor) -> Tensor:
        offsets = torch.cat([found[:, :3] - found[:, 3:], found[:, :3] - arms[:, -3:]], 1)
        return self.head(torch.cat([arms, found, offsets.abs(), (offsets * FAR / (2 * NEAR)).tanh()], 1))
