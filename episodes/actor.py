"""A person, a planner and a policy are the same thing here: something that turns observations into actions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from demoforge.episodes.episode import Skill
from demoforge.sim.observe import Observations

if TYPE_CHECKING:
    from demoforge.sim.env import Env


class Actor(ABC):
    """Acts in the slots of a batch. `slots` is always an array of indices, with one row of `obs` for each."""

    name: str
    """One of `ACTORS`."""
    source = ""
    """What its episodes are filed under, if that is not its name."""

    def start(self, slots: np.ndarray, seeds: Sequence[int]) -> None:  # noqa: B027
        """Forget the past in these slots: an episode begins there, or this actor takes one over in any state."""

    def observe(self, env: "Env", slots: np.ndarray) -> Observations:
        """What to pass to `act`, once a step. An actor with cameras adds what it sees, so its wrappers must ask it."""
        return env.observe(slots)

    @abstractmethod
    def act(self, obs: Observations, slots: np.ndarray) -> np.ndarray:
        """One action for each slot, as (len(slots), A)."""

    def gave_up(self) -> dict[int, str]:
        """The slots in which it can do no more since they last started, each with the reason."""
        return {}

    def skills(self, slot: int) -> tuple[Skill, ...]:
        """What it has set out to do in a slot, with steps counted from the last `start`."""
        return ()
