"""What there is to learn from an episode in which someone took over from a policy."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from demoforge.episodes.editing.trim import cut
from demoforge.episodes.episode import ACTORS, Episode
from demoforge.sim.task import HOLD_STEPS

STILL = 4e-4
"""A step in which no observed place changes by more than this, in metres or a quaternion's parts, is a pause."""


def by_corrector(episode: Episode) -> np.ndarray:
    """Which steps someone other than the policy took, as (T,) bool."""
    return np.asarray(episode.actors != ACTORS.index("policy"))


def stretches(episode: Episode) -> Iterator[Episode]:
    """The corrector's unbroken runs of steps, each as an episode that is labelled good.

    The policy's own steps lead to its errors, and a person's pauses, as before handing back, would teach it to stall.
    """
    places = [values for key, values in episode.obs.items() if values.ndim == 2 and "_vel" not in key]
    moving = np.abs(np.diff(np.hstack(places), axis=0)).max(axis=1) > STILL
    moving[-HOLD_STEPS:] |= episode.success
    edges = np.flatnonzero(np.diff(by_corrector(episode) & moving, prepend=False, append=False))
    for start, stop in edges.reshape(-1, 2).tolist():
        solved = episode.success and stop == len(episode)
        yield replace(cut(episode, start, stop), success=solved, terminated=solved, failure="", label="good")
