"""Episode files as training data."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from demoforge.episodes.episode import Episode
from demoforge.episodes.origin import Origin, difference
from demoforge.episodes.store import EpisodeFile, Summary
from demoforge.policies.foreign import Foreign
from demoforge.policies.policy import Policy
from demoforge.policies.transitions import Horizon, Table
from demoforge.sim.errors import DemoforgeError
from demoforge.sim.setup import Setup
from demoforge.sim.task import HOLD_STEPS

TIME_ALLOWANCE = 2.0
"""The time limit, as a multiple of the length that nine in ten successful demos stay within."""
SHORTEST_LIMIT = 5.0
"""In seconds."""
STILL = 0.02
"""A step in which no feature changes by more than this is a pause. Near an object, it is 0.4 mm."""


class Demos:
    """Files of one setup, each with a weight: how many times each of its steps counts. Nothing labelled bad is used."""

    def __init__(self, paths: Sequence[Path | str], weights: Sequence[float] = ()) -> None:
        self.paths, self.weights = [Path(path) for path in paths], list(weights) or [1.0] * len(paths)
        if not paths:
            raise DemoforgeError("Give at least one file of demos.")
        if len(self.weights) != len(paths) or not all(0 < weight < math.inf for weight in self.weights):
            raise DemoforgeError(f"Give one positive weight for each of the {len(paths)} files.")
        self._summaries: list[list[Summary]] = []
        for path in self.paths:
            with EpisodeFile(path) as file:
                if not self._summaries:
                    self._header = file.header
                self.require(file.header, path)
                self._summaries.append(file.summaries())
            if all(summary.label == "bad" for summary in self._summaries[-1]):
                raise DemoforgeError(f"{path} has no usable episodes. Add some with `demoforge generate` or `teleop`.")
        lengths = [each.steps for summaries in self._summaries for each in summaries if _usable(each, False)]
        if not lengths:
            names = ", ".join(map(str, self.paths))
            raise DemoforgeError(f"No episode in {names} succeeded or is labelled good, so there is nothing to learn.")
        shortest = SHORTEST_LIMIT * (self._header.control_hz or 0)
        self.time_limit = math.ceil(max(TIME_ALLOWANCE * np.quantile(lengths, 0.9), shortest))

    def require(self, header: Setup | Origin, owner: object) -> None:
        if differs := difference(self._header, header):
            raise DemoforgeError(f"{self.paths[0]} does not go with {owner}: it has another {differs}.")

    def task(self) -> Setup | Foreign:
        """What a policy for these demos is made for."""
        if isinstance(self._header, Setup):
            return self._header.with_cameras(None)  # A policy that sees the state needs none.
        lowest, highest = np.inf, -np.inf
        for index in range(len(self.paths)):
            for episode, actions in self.episodes(index, failures=True):
                lowest, highest = np.minimum(lowest, actions.min(0)), np.maximum(highest, actions.max(0))
                sizes = {key: value[0].size for key, value in episode.obs.items()}
        if not sizes:
            raise DemoforgeError(f"{self.paths[0]} has no observations but images, so there is nothing to learn from.")
        ends = (tuple(np.asarray(end).tolist()) for end in (lowest, highest))
        return Foreign(self._header.format, self._header.task, sizes, *ends)

    def episodes(
        self, index: int, failures: bool = False, states: bool = False, keys: Collection[str] | None = None
    ) -> Iterator[tuple[Episode, np.ndarray]]:
        """One file's successes and those labelled good, and its failures too if asked, each with its actions."""
        with EpisodeFile(self.paths[index]) as file:
            for number, summary in enumerate(self._summaries[index]):
                if not _usable(summary, failures):
                    continue
                episode = file.read(number, states=states, images=False, keys=keys)
                if episode.actions is None:
                    raise DemoforgeError(f"{file.path} has no actions, so there is nothing to clone.")
                arrays = [episode.rewards, episode.actions, episode.states, *episode.obs.values()]
                if not all(array is None or np.isfinite(array).all() for array in arrays):
                    raise DemoforgeError(
                        f"{summary.name} of {file.path} has NaN or infinite values. "
                        "Remove it with `demoforge data delete`."
                    )
                yield episode, episode.actions

    def table(
        self,
        policy: Policy,
        horizon: Horizon,
        failures: bool = False,
        inputs: Callable[[Tensor], Tensor] | None = None,
        pay: Callable[[Episode], np.ndarray] | None = None,
        pauses: bool = True,
    ) -> Table:
        """Every usable step as a row for `policy`, with `inputs` of its features, and `pay` for the stored rewards.

        Without `pauses`, steps in which nothing changed are left out, but for an episode's last few.
        """

        def rows(index: int) -> Iterator[np.ndarray]:
            for episode, actions in self.episodes(index, failures, pay is not None, policy.features.sizes):
                seen = policy.features(episode.obs) if inputs is None else inputs(policy.see(episode.obs)).cpu().numpy()
                steps = policy.steps.from_actions({key: value[:-1] for key, value in episode.obs.items()}, actions)
                rewards = pay(episode) if pay else episode.rewards
                if horizon.bootstraps and not (episode.has_last or episode.terminated):
                    seen, steps, rewards = seen[:-1], steps[:-1], rewards[:-1]
                if not pauses:
                    kept = np.abs(np.diff(seen, axis=0)).max(axis=1) > STILL
                    kept[-HOLD_STEPS:] = True
                    seen, steps, rewards = seen[np.append(kept, True)], steps[kept], rewards[kept]
                yield horizon.rows(seen, steps, rewards, episode.terminated)

        return Table([rows(index) for index in range(len(self.paths))], self.weights, policy.centre.device)


def _usable(summary: Summary, failures: bool) -> bool:
    return summary.label != "bad" and (failures or summary.success or summary.label == "good")
