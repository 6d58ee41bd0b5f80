"""The work of `generate`: attempts on a range of seeds, in this process or in several, handed back in seed order."""

import collections
import functools
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from demoforge.episodes.actor import Actor
from demoforge.episodes.episode import Episode
from demoforge.episodes.loop import rollout
from demoforge.launch.actors import make_actor
from demoforge.planners.audit import grasped_first_try, unintended_contacts
from demoforge.sim.env import Env
from demoforge.sim.errors import DemoforgeError
from demoforge.sim.setup import Setup

BATCH = 128
"""Attempts that are simulated together, and saved together."""


@dataclass(frozen=True)
class Job:
    setup: Setup
    actor: str
    max_steps: int


class Attempt(NamedTuple):
    episode: Episode
    first_try: bool
    """Whether every grasp held at the first try."""
    touched: set[tuple[str, str]]
    """The planner's unintended contacts."""


@functools.lru_cache(maxsize=1)
def _prepare(job: Job, run: str) -> tuple[Env, Actor]:
    return Env(job.setup, BATCH, sense_contacts=job.actor == "planner"), make_actor(job.actor, job.setup, BATCH)


def attempt(job: Job, run: str, seeds: range) -> list[Attempt]:
    """One attempt for each seed. Calls with the same `run` share their simulator and actor."""
    env, actor = _prepare(job, run)
    attempts = []
    for episode in sorted(rollout(env, actor, seeds, job.max_steps), key=lambda episode: episode.seed):
        contacts = episode.extras.pop("contacts", None)
        touched = set() if contacts is None else unintended_contacts(episode, env.contact_pairs, contacts)
        attempts.append(Attempt(episode, grasped_first_try(episode), touched))
    return attempts


def attempts_in_order(job: Job, seeds: range, workers: int, wanted: Callable[[], int]) -> Generator[list[Attempt], None, None]:
    """Batches of attempts from consecutive seeds, for as long as `wanted()` says that more are needed.

    The first few are made here, so that errors come early and kernels are compiled once, before workers start.
    """
    run, pending = os.urandom(8).hex(), collections.deque[tuple[int, Future]]()

    def take(count: int) -> range:
        nonlocal seeds
        taken, seeds = seeds[:count], seeds[count:]
        return taken

    if wanted() > 0:
        yield attempt(job, run, take(min(wanted(), 4)))
    workers = min(workers, wanted() // (2 * BATCH))
    while workers <= 1 and wanted() > 0:
        yield attempt(job, run, take(min(wanted(), BATCH)))
    if wanted() <= 0:
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_parent)
    try:
        while wanted() > 0:
            while len(pending) < 2 * workers and (left := wanted() - sum(count for count, _ in pending)) > 0:
                pending.append((min(left, BATCH), pool.submit(attempt, job, run, take(min(left, BATCH)))))
            yield pending.popleft()[1].result()
    except BrokenExecutor:
        raise DemoforgeError("A worker died. What was saved is kept: run the command again to go on.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _follow_parent() -> None:
    """In a worker: leave Ctrl-C to the parent, and do not outlive it, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
