"""Episode seeds. Each purpose has its own range, so that scores come from starts that nothing else has seen."""

from typing import Literal, get_args

from demoforge.sim.errors import DemoforgeError

Purpose = Literal["demos", "training", "validation", "evaluation"]
LARGEST_SEED = 2**28 - 1


def episode_seeds(purpose: Purpose, seed: int = 0) -> range:
    """The 2^32 episode seeds that a user's `--seed` stands for."""
    if not 0 <= seed <= LARGEST_SEED:
        raise DemoforgeError(f"The seed must be between 0 and {LARGEST_SEED:,}, not {seed:,}.")
    first = get_args(Purpose).index(purpose) << 60 | seed << 32
    return range(first, first + 2**32)
