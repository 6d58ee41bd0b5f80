"""Replay by actions: simulate an episode again from its first state, and see where it ends up."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from demoforge.episodes.episode import Episode
from demoforge.sim.env import Env
from demoforge.sim.errors import DemoforgeError
from demoforge.sim.setup import Setup


class Replayed(NamedTuple):
    drift: float
    """The largest difference from the recording at any step, in any joint position or object pose (m or rad)."""
    success: bool
    """Whether the task was solved at some step."""
    states: np.ndarray
    """(T + 1, S), as simulated now."""


def replay(setup: Setup, episodes: Iterable[Episode], batch_size: int = 64) -> Iterator[Replayed]:
    """Each episode's outcome, in order. Give a `setup` with another timestep to test the actions on finer physics."""
    env, waiting = Env(setup, batch_size), iter(episodes)
    layout = env.scene.layout
    positions = np.r_[layout.joint_pos : layout.joint_vel, layout.object_pose : layout.object_vel]
    while batch := [_recording(episode) for episode in itertools.islice(waiting, batch_size)]:
        lengths = np.array([len(actions) for _, actions in batch])
        env.restore(np.array([states[0] for states, _ in batch]), np.arange(len(batch)))
        paths = [states.copy() for states, _ in batch]
        solved = np.zeros(len(batch), bool)
        for time in range(lengths.max()):
            slots = np.flatnonzero(lengths > time)
            solved[slots] |= env.step([batch[slot][1][time] for slot in slots], slots).success
            for slot in slots:
                paths[slot][time + 1] = env.states[slot]
        for (states, _), path, success in zip(batch, paths, solved, strict=True):
            yield Replayed(float(np.abs(path - states)[:, positions].max()), bool(success), path)


def _recording(episode: Episode) -> tuple[np.ndarray, np.ndarray]:
    if episode.states is None or episode.actions is None:
        raise DemoforgeError("This episode has no states or no actions, so it cannot be simulated again.")
    return episode.states, episode.actions
