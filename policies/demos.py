"""Episode files as training data. The table lives in a mapped file, so a dataset may be larger than memory."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import platformdirs
import torch
from torch import Tensor

from demoforge.episodes.episode import Episode
from demoforge.episodes.store import EpisodeFile, Summary
from demoforge.policies.policy import Policy
from demoforge.policies.transitions import Horizon
from demoforge.sim.errors import DemoforgeError
from demoforge.sim.setup import Setup

TIME_ALLOWANCE = 2.0
"""The time limit, as a multiple of the length that nine in ten successful demos stay within."""
SHORTEST_LIMIT = 5.0
"""In seconds."""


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
                    self.setup = file.setup
                self.require_setup(file.setup, path)
                self._summaries.append(file.summaries())
            if all(summary.label == "bad" for summary in self._summaries[-1]):
                raise DemoforgeError(f"{path} has no usable episodes. Add some with `demoforge generate` or `teleop`.")
        lengths = [each.steps for summaries in self._summaries for each in summaries if _usable(each, False)]
        if not lengths:
            raise DemoforgeError(
                f"No episode in {self._names} succeeded or is labelled good: there is nothing to learn."
            )
        self.time_limit = math.ceil(
            max(TIME_ALLOWANCE * np.quantile(lengths, 0.9), SHORTEST_LIMIT * self.setup.control_hz)
        )

    @property
    def _names(self) -> str:
        return ", ".join(map(str, self.paths))

    def require_setup(self, setup: Setup, owner: object) -> None:
        if difference := self.setup.difference(setup):
            raise DemoforgeError(f"{self.paths[0]} does not go with {owner}. It has the {difference}.")

    def count(self, failures: bool = False) -> int:
        return sum(_usable(each, failures) for summaries in self._summaries for each in summaries)

    def episodes(self, index: int, failures: bool = False, states: bool = False) -> Iterator[Episode]:
        """One file's successes and those labelled good, and its failures too if asked."""
        with EpisodeFile(self.paths[index]) as file:
            for number, summary in enumerate(self._summaries[index]):
                if _usable(summary, failures):
                    episode = file.read(number, states=states)
                    arrays = [episode.rewards, episode.actions, episode.states, *episode.obs.values()]
                    if episode.actions is None or not all(a is None or np.isfinite(a).all() for a in arrays):
                        problem = "no actions" if episode.actions is None else "NaN or infinite values"
                        raise DemoforgeError(
                            f"{summary.name} of {file.path} has {problem}. Remove it with `demoforge data delete`."
                        )
                    yield episode

    def table(
        self, policy: Policy, horizon: Horizon, failures: bool = False, inputs: Callable[[Tensor], Tensor] | None = None
    ) -> "Table":
        """Every usable step, as rows for `policy`. `inputs` turns its features into what it learns from."""

        def rows(index: int) -> Iterator[np.ndarray]:
            for episode in self.episodes(index, failures):
                assert episode.actions is not None
                seen = policy.features(episode.obs) if inputs is None else inputs(policy.see(episode.obs)).cpu().numpy()
                steps = policy.steps.from_actions(
                    {key: value[:-1] for key, value in episode.obs.items()}, episode.actions
                )
                yield horizon.rows(seen, steps, episode.rewards, episode.terminated)

        return Table([rows(index) for index in range(len(self.paths))], self.weights, policy.centre.device)


def _usable(summary: Summary, failures: bool) -> bool:
    return summary.label != "bad" and (failures or summary.success or summary.label == "good")


class Table:
    """Rows from several sources, streamed to a temporary file and sampled by weight."""

    def __init__(self, sources: Sequence[Iterable[np.ndarray]], weights: Sequence[float], device: torch.device) -> None:
        # The system's temporary folder is often held in memory, and the cache folder is not.
        with tempfile.TemporaryFile(dir=platformdirs.user_cache_dir("demoforge", ensure_exists=True)) as file:
            sizes = np.zeros(len(sources), np.int64)
            for index, source in enumerate(sources):
                for rows in source:
                    file.write(rows.data)
                    sizes[index], width = sizes[index] + len(rows), rows.shape[1]
            file.flush()
            self.rows = torch.from_numpy(np.memmap(file, np.float32, "r+", shape=(int(sizes.sum()), width)))
        self.device, self._even = device, len(set(weights)) == 1
        self._sizes, self._starts = torch.from_numpy(sizes), torch.from_numpy(sizes.cumsum() - sizes)
        self._shares = torch.from_numpy(sizes * np.array(weights, float))

    def __len__(self) -> int:
        return len(self.rows)

    def draw(self, count: int) -> Tensor:
        """The numbers of `count` random rows."""
        if self._even:
            return torch.randint(len(self.rows), (count,))
        source = torch.multinomial(self._shares, count, replacement=True)
        return self._starts[source] + torch.randint(2**62, (count,)) % self._sizes[source]

    def sample(self, count: int) -> Tensor:
        return self.rows.index_select(0, self.draw(count)).to(self.device)
