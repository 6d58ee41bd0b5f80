"""Fits the bundled cameras, and the cloud's crop, to where a task's objects can start."""

import itertools
import math

import numpy as np
from msgspec.structs import replace

from demoforge.sim.cameras.spec import VIEWS, Cameras, View
from demoforge.sim.poses import scale
from demoforge.sim.scene import Scene

HEADROOM = 0.16
"""Metres above the table that are always in the picture, for the gripper and what it lifts."""
CROP_MARGIN, ABOVE_TABLE = 0.2, 0.002


def framed(cameras: Cameras, scene: Scene) -> Cameras:
    """The cameras with plain numbers for all that depends on the task. They are rounded, to be alike on any machine."""
    bounds = []
    for body, (x, y, z) in zip(scene.setup.task.objects, scene.geometry.half_extents, strict=True):
        if not body.parent:
            start, wide = body.start, (x, y) if body.start.yaw == (0, 0) else (math.hypot(x, y),) * 2
            bounds.append([(start.x[0] - wide[0], start.y[0] - wide[1], 0.0)])
            bounds[-1].append((start.x[1] + wide[0], start.y[1] + wide[1], max(start.z[1] + 2 * z, HEADROOM)))
    low, high = np.min(bounds, axis=(0, 1)), np.max(bounds, axis=(0, 1))
    first, last = (*(low[:2] - CROP_MARGIN).round(2).tolist(), ABOVE_TABLE), (high + CROP_MARGIN).round(2).tolist()
    views = tuple(_fitted(view, low, high, cameras.size) if view.fit else view for view in cameras.views)
    views = tuple(_sized(view, scene.setup.robot.task_scale) if view in VIEWS.values() else view for view in views)
    return replace(cameras, views=views, crop=cameras.crop or tuple(zip(first, last, strict=True)))


def _sized(view: View, share: float) -> View:
    """A bundled wrist camera sits closer to a smaller gripper."""
    return replace(view, position=scale(view.position, share), look_at=scale(view.look_at, share))


def _fitted(view: View, low: np.ndarray, high: np.ndarray, size: tuple[int, int]) -> View:
    """Aim at the box's centre from the same direction, as closely as shows all of its corners."""
    back = np.subtract(view.position, view.look_at)
    right = np.cross(view.up, back)
    axes = np.array([each / np.linalg.norm(each) for each in (right, np.cross(back, right), back)])
    centre, slope = (low + high) / 2, math.tan(math.radians(view.field_degrees) / 2)
    x, y, z = axes @ (np.array(list(itertools.product(*zip(low, high, strict=True)))) - centre).T
    distance = (z + np.maximum(abs(x) * size[1] / size[0], abs(y)) / slope).max()
    position, target = (tuple(point.round(3).tolist()) for point in (centre + distance * axes[2], centre))
    return replace(view, position=position, look_at=target, fit=False)
