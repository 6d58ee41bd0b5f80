"""A training loop of your own on the Gymnasium API: the cross-entropy method fits a linear policy in a few seconds.

    python examples/03_own_training_loop.py

The environment takes `make_setup`'s options, so `task="my_task.toml"` and `robot="my_arm.toml"` work here too.
"""

import gymnasium
import numpy as np

import demoforge.sim  # noqa: F401 - registers the environments

POPULATION, ELITE, GENERATIONS, STEPS = 64, 8, 8, 40

envs = gymnasium.make_vec("demoforge/Reach-v0", num_envs=POPULATION, robot="ur5", reward="dense")


def play(weights: np.ndarray, seed: int | list[int]) -> tuple[np.ndarray, np.ndarray]:
    """One episode for each of the (N, 3, 3) policies. Returns their returns, and which succeeded."""
    obs, _ = envs.reset(seed=seed)
    returns, solved = np.zeros(POPULATION), np.zeros(POPULATION, bool)
    for _ in range(STEPS):
        actions = np.zeros((POPULATION, 7), np.float32)
        actions[:, :3] = np.tanh(np.einsum("nij,nj->ni", weights, 10 * (obs["goal_pos"] - obs["eef_pos"])))
        obs, rewards, terminated, _, _ = envs.step(actions)
        returns += rewards * ~solved  # An environment that has ended starts again by itself.
        solved |= terminated
    return returns, solved


random, mean, spread = np.random.default_rng(0), np.zeros((3, 3)), np.ones((3, 3))
for generation in range(GENERATIONS):
    candidates = random.normal(mean, spread, (POPULATION, 3, 3))
    returns, _ = play(candidates, [generation] * POPULATION)  # All get the same start, which makes it a fair race.
    elite = candidates[np.argsort(returns)[-ELITE:]]
    mean, spread = elite.mean(axis=0), elite.std(axis=0) + 0.2
    print(f"generation {generation}: mean return {returns.mean():.1f}")

_, solved = play(np.tile(mean, (POPULATION, 1, 1)), seed=1000)
print(f"Success on new starts: {solved.mean():.0%}")
envs.close()
