"""The configurations of the arms in one arrangement of the obstacles."""

from typing import TYPE_CHECKING

import numpy as np

from demoforge.planners.motion.collision import check_all
from demoforge.planners.motion.world import World
from demoforge.sim.errors import DemoforgeError

if TYPE_CHECKING:
    from demoforge.planners.motion.model import SphereModel


class Space:
    """Get one from `SphereModel.space`. A configuration is D numbers: each arm's joints, one arm after another."""

    def __init__(self, model: "SphereModel", world: World) -> None:
        self.model, self.world, self.limits = model, world, model.limits

    def rows(self, configurations: np.ndarray) -> np.ndarray:
        """One or more configurations as the (N, D) array that kernels take."""
        rows = np.array(configurations, dtype=float, order="C", ndmin=2)
        if rows.ndim != 2 or rows.shape[1] != self.limits.shape[1]:
            raise DemoforgeError(f"A configuration has {self.limits.shape[1]} joints, but the shape is {rows.shape}.")
        return rows

    def valid(self, configurations: np.ndarray) -> np.ndarray:
        """Whether each of the (N, D) configurations is within the joints' limits and touches nothing."""
        rows = self.rows(configurations)
        valid = np.empty(len(rows), dtype=bool)
        check_all(self.world, self.limits, rows, valid)
        return valid
