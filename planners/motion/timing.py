"""Time a path within speed and acceleration limits, rounding each corner as far as the obstacles allow."""

import math
from dataclasses import dataclass

import numpy as np

from demoforge.planners.motion.edges import sweep_is_free
from demoforge.planners.motion.space import Space
from demoforge.sim.errors import DemoforgeError
from demoforge.sim.poses import Numbers

ACCELERATION = 5.0
"""The default limit of each joint, in radians a second squared. A URDF states none."""
BLEND = 1 / 3
"""A corner's rounding takes at most this share of the shorter edge beside it."""


@dataclass(frozen=True)
class Trajectory:
    """P phases of constant acceleration, from rest to rest."""

    times: np.ndarray
    """(P + 1,) seconds at which each phase starts, and the last one ends."""
    positions: np.ndarray
    """(P + 1, D) at those times, as are the other two."""
    velocities: np.ndarray
    accelerations: np.ndarray

    @property
    def duration(self) -> float:
        return float(self.times[-1])

    def at(self, times: Numbers) -> tuple[np.ndarray, np.ndarray]:
        """The positions and the velocities (..., D) at any times. Before its start and after its end, it is at rest."""
        times = np.clip(times, 0.0, self.duration)
        phase = np.searchsorted(self.times, times, side="right") - 1
        elapsed = np.expand_dims(times - self.times[phase], -1)
        gained = self.accelerations[phase] * elapsed
        return self.positions[phase] + (self.velocities[phase] + gained / 2) * elapsed, self.velocities[phase] + gained


def time_path(space: Space, path: Numbers, speed: Numbers = None, acceleration: Numbers = ACCELERATION) -> Trajectory:
    """A trajectory along the (K, D) `path` that is free on the meshes throughout.

    `speed`, by default the robot's own limits, and `acceleration` are one number or one for each joint.
    """
    space, path = space.on_meshes(), space.rows(path)
    speed = np.tile(space.model.chain.speed, len(space.model.tools)) if speed is None else speed
    for limit in (speed, acceleration):
        if np.shape(limit) not in ((), path.shape[1:]) or not (np.isfinite(limit) & np.greater(limit, 0)).all():
            raise DemoforgeError(f"A speed or acceleration limit is one positive number, or one a joint, not {limit}.")
    if not len(path) or not space.valid_path(path):
        raise DemoforgeError("The path is not free on the meshes, so it cannot be timed. Get one from `plan`.")
    path = path[np.append(True, np.linalg.norm(np.diff(path, axis=0), axis=1) > 1e-12)]
    lengths = np.linalg.norm(np.diff(path, axis=0), axis=1)
    headings = np.diff(path, axis=0) / lengths[:, None]
    cruise, thrust = (1 / (np.abs(headings) / limit).max(axis=1) for limit in (speed, acceleration))

    # A parabola that starts and ends `cut` from a corner is entered and left at one speed, with one acceleration.
    cuts, speeds = np.zeros((2, len(path)))
    for corner in range(1, len(lengths)):
        inward, outward = headings[corner - 1], headings[corner]
        cuts[corner] = _widest_cut(space, path[corner], inward, outward, BLEND * lengths[corner - 1 : corner + 1].min())
        sharpness = max((np.abs(outward - inward) / acceleration).max(), 1e-12)
        speeds[corner] = min(cruise[corner - 1], cruise[corner], math.sqrt(2 * cuts[corner] / sharpness))
    straights = lengths - cuts[:-1] - cuts[1:]
    gains = 2 * thrust * straights
    for edge in range(len(lengths)):
        speeds[edge + 1] = min(speeds[edge + 1], math.sqrt(speeds[edge] ** 2 + gains[edge]))
    for edge in reversed(range(len(lengths))):
        speeds[edge] = min(speeds[edge], math.sqrt(speeds[edge + 1] ** 2 + gains[edge]))

    phases = []  # Each is its seconds, and the velocity at its end.
    for edge, heading in enumerate(headings):
        entering, leaving = speeds[edge], speeds[edge + 1]
        peak = min(cruise[edge], math.sqrt((entering**2 + leaving**2 + gains[edge]) / 2))
        steady = straights[edge] - (2 * peak**2 - entering**2 - leaving**2) / (2 * thrust[edge])
        phases += [((peak - entering) / thrust[edge], peak * heading), (steady / peak, peak * heading)]
        phases.append(((peak - leaving) / thrust[edge], leaving * heading))
        if cuts[edge + 1]:
            phases.append((2 * cuts[edge + 1] / leaving, leaving * headings[edge + 1]))
    return _integrate(path, [phase for phase in phases if phase[0] > 1e-10])


def _widest_cut(space: Space, corner: np.ndarray, inward: np.ndarray, outward: np.ndarray, most: float) -> float:
    """How far from a corner its rounding may start. At zero, the arm stops there."""
    assert space.exact
    for cut in most / 2.0 ** np.arange(8):
        if sweep_is_free(space.world, space.exact, corner - cut * inward, corner, corner + cut * outward, 1.0):
            return float(cut)
    return 0.0


def _integrate(path: np.ndarray, phases: list[tuple[float, np.ndarray]]) -> Trajectory:
    rest = np.zeros_like(path[:1])
    seconds = np.array([duration for duration, _ in phases]).reshape(-1, 1)
    velocities = np.vstack([rest, *(velocity for _, velocity in phases)])
    positions = path[0] + np.vstack([rest, (velocities[:-1] + velocities[1:]) / 2 * seconds]).cumsum(axis=0)
    positions[-1] = path[-1]
    accelerations = np.vstack([np.diff(velocities, axis=0) / seconds, rest])
    return Trajectory(np.append(0.0, seconds.cumsum()), positions, velocities, accelerations)
