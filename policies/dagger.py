"""A corrector that watches a policy and steps in where it errs, as a person would (HG-DAgger; Kelly et al., 2019)."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from demoforge.episodes.actor import Actor
from demoforge.episodes.episode import Episode
from demoforge.episodes.loop import DIVERGED, OUT_OF_TIME
from demoforge.episodes.store import EpisodeWriter
from demoforge.episodes.take import Take
from demoforge.policies.checkpoint import load_policy
from demoforge.policies.corrections import by_corrector
from demoforge.policies.policy import Policy, PolicyActor
from demoforge.policies.relearning import Relearning
from demoforge.sim.env import DivergedError, Env

PATIENCE = 0.1
"""The share of the policy's time limit for which it may make no progress."""
GAIN = 0.01
"""The least rise in the task's progress, which runs from 0 to 1, that counts."""
ALLOWANCE = 2
"""An episode's time, in the policy's time limits: it holds both the errors and their repair."""
FLAWLESS = 200
"""After this many episodes in a row that needed no correction, there is nothing left to teach."""


def dagger(
    relearning: Relearning, corrector: Actor, writer: EpisodeWriter, seeds: Iterable[int], steps: int, rounds: int
) -> Iterator[int]:
    """Correct and train in turn until the file holds `steps` by the corrector. Yields that count as it grows."""
    env, episodes, unneeded = Env(writer.setup), len(writer.summaries()), 0
    relearning(0)
    supplied = learned = relearning(episodes)[-1].steps
    policy = load_policy(relearning.acting)
    for seed in seeds:
        if supplied >= steps or unneeded >= FLAWLESS:
            break
        episode = corrected(env, policy, corrector, seed)
        count = int(by_corrector(episode).sum())
        supplied, unneeded = supplied + count, 0 if count else unneeded + 1
        if count:
            writer.add([episode])
            episodes += 1
            yield supplied
        if supplied * rounds // steps > learned * rounds // steps:
            learned, policy = relearning(episodes)[-1].steps, load_policy(relearning.acting)
    relearning(episodes)


def corrected(env: Env, policy: Policy, corrector: Actor, seed: int) -> Episode:
    """One episode of the policy, in an environment of one. Wherever it stalls, the corrector carries out one skill.

    An episode in which the corrector gives up, or the simulation diverges, is labelled bad.
    """
    pupil, take = PolicyActor(policy, 1), Take(env, seed, env.scene.start_state(seed))
    best, stalled, failure = -math.inf, 0, OUT_OF_TIME
    take.hand_to(pupil)
    while take.steps < ALLOWANCE * policy.time_limit:
        if take.helper is pupil:
            progress = float(env.scene.judge(env.states)[1][0])
            best, stalled = (progress, 0) if progress > best + GAIN else (best, stalled + 1)
            if stalled > PATIENCE * policy.time_limit:
                take.hand_to(corrector)
        actions = take.ask(pupil if take.helper is pupil else corrector)
        if take.helper is corrector and corrector.gave_up():
            failure = corrector.gave_up()[0]
            break
        if take.helper is corrector and len(corrector.skills(0)) > 1:
            take.hand_to(pupil)
            best = -math.inf
            continue
        try:
            if take.step(actions):
                break
        except DivergedError:
            failure = DIVERGED
            break
    episode = take.finish(pupil.name, failure)
    if not by_corrector(episode).any():
        return episode
    return replace(episode, source=corrector.name, label="" if failure == OUT_OF_TIME else "bad")
