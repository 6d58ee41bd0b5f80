"""Where a picture is taken from. Nothing here needs OpenGL."""

import math
from typing import NamedTuple

import numpy as np

from demoforge.sim.poses import Numbers, Pose, from_rpy, invert, rotate, subtract, to_matrix
from demoforge.sim.task import Vector


class Camera(NamedTuple):
    """A pinhole that looks along its own -z, with y up in the picture."""

    pose: Pose
    field: float = math.radians(38)
    """The angle from the picture's bottom to its top, in radians."""
    frustum: tuple[float, float, float, float] | None = None
    """The left, right, bottom and top edges at a distance of 1, for a lens that is off centre. It replaces `field`."""
    near: float = 0.02
    far: float = 30.0

    def edges(self, aspect: float) -> tuple[float, float, float, float]:
        top = math.tan(self.field / 2)
        return self.frustum or (-top * aspect, top * aspect, -top, top)

    def matrix(self, aspect: float) -> np.ndarray:
        """From the base frame to OpenGL's clip space, for a picture `aspect` times as wide as it is high."""
        (left, right, bottom, top), near, far = self.edges(aspect), self.near, self.far
        lens = [
            [2 / (right - left), 0, (right + left) / (right - left), 0],
            [0, 2 / (top - bottom), (top + bottom) / (top - bottom), 0],
            [0, 0, (far + near) / (near - far), 2 * far * near / (near - far)],
            [0, 0, -1, 0],
        ]
        position, rotation = invert(self.pose)
        view = np.eye(4)
        view[:3, :3], view[:3, 3] = to_matrix(rotation), position
        return np.array(lens) @ view

    def pixel(self, point: Numbers, size: tuple[int, int]) -> tuple[float, float]:
        """Where a point appears in a picture of this width and height, from its top left corner."""
        x, y, _, depth = self.matrix(size[0] / size[1]) @ (*point, 1.0)
        return (1 + x / depth) / 2 * size[0], (1 - y / depth) / 2 * size[1]

    def ray(self, pixel: tuple[float, float], size: tuple[int, int]) -> Vector:
        """The direction through a pixel, in the base frame, with a length of 1 along the line of sight."""
        left, right, bottom, top = self.edges(size[0] / size[1])
        x, y = left + (right - left) * pixel[0] / size[0], top + (bottom - top) * pixel[1] / size[1]
        return rotate(self.pose[1], (x, y, -1.0))


def look_at(eye: Vector, target: Vector, field: float = Camera._field_defaults["field"]) -> Camera:
    """An upright camera."""
    x, y, z = subtract(target, eye)
    return Camera((eye, from_rpy(math.atan2(math.hypot(x, y), -z), 0.0, math.atan2(-x, y))), field)


OVERVIEW = look_at((1.36, -0.86, 0.78), (0.36, 0.0, 0.29))
"""The whole arm and the table in front of it."""
