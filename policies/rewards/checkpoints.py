"""Pay for passing the checkpoints of one demo, in a learned embedding (Aytar et al., 2018). It needs no actions."""

from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from demoforge.episodes.episode import Episode
from demoforge.policies.demos import Demos
from demoforge.policies.learner import Measure
from demoforge.policies.networks import Adam, Mlp
from demoforge.policies.rewards.base import LearnedReward, draw, read_demos
from demoforge.policies.rewards.wandering import wander
from demoforge.sim.scene import Scene
from demoforge.sim.seeds import episode_seeds
from demoforge.sim.task import HOLD_STEPS


class Checkpoints(LearnedReward):
    """The embedding learns how far apart in time two moments are. The checkpoints lie evenly along the first demo."""

    name = "checkpoints"
    measure: Measure = "paid"
    reusable = True
    method, starts = "ppo", "demos"
    count, width = 12, 16
    """The checkpoints, and the numbers in an embedding."""
    thresholds = (0.5, 0.95)
    """The dot products at which the first and the last are passed. Starts differ, but the end is to be the same."""
    skips = 2
    """How many checkpoints in a row may be left out."""
    updates, batch_size, noise = 600, 96, 0.3
    checkpoints: Tensor

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self.network = Mlp(self.features.size, (64, 64), self.width)
        self.register_buffer("checkpoints", torch.zeros(self.count + HOLD_STEPS, self.width))

    def embed(self, features: Tensor) -> Tensor:
        return normalize(self.network(features), dim=1)

    def fit(self, demos: Demos) -> Self:
        episodes = list(read_demos(demos, states=True))
        self.fit_scales(episodes)
        paths = [self.see(episode.obs) for episode in episodes]
        moments = torch.cat([torch.cat([torch.linspace(0, 1, len(path))[:, None], path], 1) for path in paths])
        astray, size = self.see(wander(self.scene, episodes)), self.batch_size
        starts = np.array([self.scene.start_state(seed) for seed in episode_seeds("training")[-size:]])
        beginnings = pad(self.see(self.scene.observe(starts)), (1, 0))  # Any start is as early as the demos' own.
        optimiser = Adam(self.network.parameters(), 3e-3, weight_decay=0.1)
        for update in range(self.updates):
            phases, shown = torch.cat([draw(moments, size - size // 6), draw(beginnings, size // 6)]).tensor_split(
                [1], 1
            )
            batch = torch.cat([shown, draw(astray, size // 2)])
            embedded = self.embed(batch.add_(torch.randn_like(batch), alpha=self.noise))
            wanted = torch.zeros(size, len(batch))
            wanted[:, :size] = (-((phases - phases.T) * self.count / 2).square()).exp()
            optimiser.descend((embedded[:size] @ embedded.T - wanted).square().mean(), 1 - update / self.updates)
        with torch.no_grad():
            self.checkpoints = self.embed(paths[0][(self._phases() * (len(paths[0]) - 1)).round()])
        return self

    def _phases(self) -> np.ndarray:
        """Where in the demo each checkpoint is. Its end comes several times, which pays for staying there."""
        return (np.arange(1, len(self.checkpoints) + 1) / self.count).clip(max=1)

    @torch.no_grad()
    def forward(self, scene: Scene, episode: Episode, discount: float) -> np.ndarray:
        """The paper's 0.5 for each checkpoint, divided by what they all pay together."""
        likeness = (self.embed(self.see(episode.obs)) @ self.checkpoints.T).numpy()
        thresholds = np.interp(self._phases(), (0, 1), self.thresholds)
        return passes(likeness, thresholds, self.skips) / np.float32(len(thresholds))


def passes(likeness: np.ndarray, thresholds: np.ndarray, skips: int) -> np.ndarray:
    """(T,) bool: the steps that pass a checkpoint, from each of T + 1 moments' likeness to each checkpoint.

    Each is passed at most once, and none after a later one. An episode that starts at one goes on from there.
    """
    near, passed = likeness > thresholds, np.zeros(len(likeness) - 1, bool)
    awaited = int(likeness[0].argmax()) + 1 if near[0].any() else 0
    for time, row in enumerate(near[1:].tolist()):
        if True in (window := row[awaited : awaited + skips + 1]):
            awaited, passed[time] = awaited + window.index(True) + 1, True
    return passed
