"""From how far each action's control is pushed to motion in the base frame, as the camera sees it."""

import math
from collections.abc import Mapping

from demoforge.devices.bindings import Settings
from demoforge.devices.command import ArmCommand
from demoforge.sim.poses import from_yaw, rotate, scale
from demoforge.sim.render.camera import Camera
from demoforge.sim.task import Vector

MOVES = (("right", "left"), ("forward", "back"), ("up", "down"))
TURNS = (("tilt_forward", "tilt_back"), ("tilt_left", "tilt_right"), ("turn_left", "turn_right"))
"""Pairs of actions about the viewer's right, forward and up. A tilt swings the fingertips of a hanging tool that way;
turning left is anticlockwise from above."""


def from_viewer(camera: Camera, vector: Vector) -> Vector:
    """A vector given as right, forward and up, where forward is level and away from the camera."""
    x, y, _ = rotate(camera.pose[1], (1.0, 0.0, 0.0))
    return rotate(from_yaw(math.atan2(y, x)), vector)


def axes(levels: Mapping[str, float], pairs: tuple[tuple[str, str], ...]) -> Vector:
    x, y, z = (levels.get(plus, 0.0) - levels.get(minus, 0.0) for plus, minus in pairs)
    return x, y, z


def steer(levels: Mapping[str, float], camera: Camera, settings: Settings, precise: bool) -> ArmCommand:
    """`levels` are from 0 to 1."""
    if not levels:
        return ArmCommand()
    share = settings.precision if precise else 1.0
    return ArmCommand(
        velocity=from_viewer(camera, scale(axes(levels, MOVES), settings.speed * share)),
        spin=from_viewer(camera, scale(axes(levels, TURNS), settings.turn_speed * share)),
    )
