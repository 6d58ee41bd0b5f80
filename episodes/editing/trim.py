"""Cutting off an episode's idle start and end. Every state can be restored, so what is left still replays exactly."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from demoforge.episodes.episode import Episode, Skill
from demoforge.sim.task import HOLD_STEPS

if TYPE_CHECKING:
    from demoforge.sim.scene import Scene

METRES_PER_RADIAN = 0.2
"""A turn counts as much as it moves a point this far from its axis."""


def trim(scene: "Scene", episode: Episode, tolerance: float) -> Episode:
    """Without the start in which the arm was told to stay, and the end in which nothing moved by `tolerance` metres.

    A success keeps the steps for which its goal must hold. An episode that is idle throughout is left as it is.
    """
    steps, obs = len(episode), episode.obs
    commands = _places(obs, ["target_pos", "target_quat", "gripper_target"])
    start = _stillness(commands, tolerance)
    if start == steps:
        return episode
    everything = _places(obs, [key for key in scene.observe.sizes if not key.startswith("joint") and "_vel" not in key])
    stop = max(steps - _stillness(everything[::-1], tolerance), start + 1)
    if episode.success:
        assert episode.states is not None
        spare = int(episode.states[-1, scene.layout.held_steps]) - HOLD_STEPS
        stop = max(stop, steps - max(spare, 0))
    return cut(episode, start, stop)


def cut(episode: Episode, start: int, stop: int) -> Episode:
    """The steps from `start` up to `stop`."""
    ends = [skill.start for skill in episode.skills[1:]] + [len(episode) + 1]
    return dataclasses.replace(
        episode,
        obs={key: values[start : stop + 1] for key, values in episode.obs.items()},
        states=None if episode.states is None else episode.states[start : stop + 1],
        actions=None if episode.actions is None else episode.actions[start:stop],
        rewards=episode.rewards[start:stop],
        actors=episode.actors[start:stop],
        extras={key: values[start:stop] for key, values in episode.extras.items()},
        skills=tuple(
            Skill(max(skill.start - start, 0), skill.action, skill.words)
            for skill, end in zip(episode.skills, ends, strict=False)
            if (not start or end > start) and (stop == len(episode) or skill.start < stop)
        ),
        has_last=episode.has_last or stop < len(episode),
    )


def _places(obs: dict[str, np.ndarray], keys: list[str]) -> np.ndarray:
    """(T + 1, N) in metres. A quaternion's parts change by half of the angle."""
    return np.concatenate([obs[key] * (2 * METRES_PER_RADIAN if key.endswith("_quat") else 1) for key in keys], axis=1)


def _stillness(places: np.ndarray, tolerance: float) -> int:
    """For how many steps the rows stay at the first. The gentle beginning of a motion does not count as staying."""
    distances = np.abs(places - places[0]).max(axis=1)
    if distances.max() <= tolerance:
        return len(places) - 1
    row = int(np.argmax(distances > tolerance)) - 1
    while row and distances[row] - distances[row - 1] > tolerance / 20:
        row -= 1
    return row
