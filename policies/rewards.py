"""What practice is paid. Each reward is worked out from a whole episode, and keeps every value within [0, 1]."""

from collections.abc import Callable

import numpy as np

from demoforge.episodes.episode import Episode
from demoforge.sim.errors import DemoforgeError
from demoforge.sim.scene import Scene

Reward = Callable[[Scene, Episode, float], np.ndarray]
"""Takes the discount last, and gives (T,) rewards."""


def sparse(scene: Scene, episode: Episode, discount: float) -> np.ndarray:
    """1 at success, whatever reward the episode was recorded with."""
    return np.append(np.zeros(len(episode) - 1, np.float32), np.float32(episode.success))


def dense(scene: Scene, episode: Episode, discount: float) -> np.ndarray:
    """The task's dense reward, shifted and scaled: success is worth as much as full progress for ever."""
    if episode.states is None:
        raise DemoforgeError("The dense reward needs the demos' simulator states. Use --reward sparse.")
    return np.maximum((1 - discount) * scene.judge(episode.states[1:])[1], sparse(scene, episode, discount))


REWARDS: dict[str, Reward] = {"sparse": sparse, "dense": dense}
