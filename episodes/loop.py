"""The one loop that runs an actor and yields its episodes."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from demoforge.episodes.actor import Actor
from demoforge.episodes.episode import Episode
from demoforge.episodes.recorder import Recorder
from demoforge.sim.env import DivergedError, Env

OUT_OF_TIME = "ran out of time"
DIVERGED = "the simulation diverged"


def rollout(
    env: Env,
    actor: Actor,
    seeds: Iterable[int],
    max_steps: int,
    start_state: Callable[[int], np.ndarray] | None = None,
) -> Iterator[Episode]:
    """One episode for each seed, in the order in which they end. A slot takes the next seed as soon as it is free.

    An episode starts from the task's own start for its seed, or from `start_state(seed)`. Where the environment senses
    contacts, they come along as `extras["contacts"]`.
    """
    recorder, waiting = Recorder(env), iter(seeds)
    running: dict[int, int] = {}

    def fill(free: Iterable[int]) -> np.ndarray:
        fresh = dict(zip(free, waiting, strict=False))
        if fresh:
            slots = np.array(list(fresh))
            env.restore(np.array([(start_state or env.scene.start_state)(seed) for seed in fresh.values()]), slots)
            recorder.begin(slots)
            actor.start(slots, list(fresh.values()))
            running.update(fresh)
        return np.array(sorted(running), dtype=np.int64)

    slots = fill(range(env.size))
    while len(slots):
        actions = actor.act(actor.observe(env, slots), slots)
        ended = {slot: reason for slot, reason in actor.gave_up().items() if slot in running}
        try:
            step = recorder.step(actions, slots, actor.name)
        except DivergedError as error:
            step = error.step
            ended |= dict.fromkeys(slots[error.diverged].tolist(), DIVERGED)
        for slot in slots[step.success | (recorder.lengths[slots] >= max_steps)].tolist():
            ended.setdefault(slot, OUT_OF_TIME)
        for slot, reason in ended.items():
            episode = recorder.finish(slot, running.pop(slot), actor.source or actor.name, actor.skills(slot), reason)
            if env.contact_pairs:
                episode.extras["contacts"] = recorder.contacts(slot)
            yield episode
        if ended:
            slots = fill(ended)
