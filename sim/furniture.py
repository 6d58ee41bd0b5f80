"""The things of the bundled tasks that take more than one shape."""

import numpy as np
from msgspec.structs import replace

from demoforge.sim.task import BLUE, Body, Interval, Region, Shape, Vector, spot

ANYWHERE = spot(0.0, 0.0)
"""The start of a body that `assemble` has yet to place."""


def slab(x: Interval, y: Interval, z: Interval) -> Shape:
    """A box, from the interval that it fills on each axis."""
    ends = np.array([x, y, z])
    return Shape("box", _vector(np.ptp(ends, axis=1)), _vector(ends.mean(axis=1)))


def walls(x: Interval, y: Interval, z: Interval, thickness: float) -> tuple[Shape, ...]:
    """The four sides of a box, inside its outline."""
    (x0, x1), (y0, y1) = x, y
    ends = slab((x0, x0 + thickness), y, z), slab((x1 - thickness, x1), y, z)
    return *ends, slab(x, (y0, y0 + thickness), z), slab(x, (y1 - thickness, y1), z)


def assemble(start: Region, *drawn: Body) -> tuple[Body, ...]:
    """Bodies whose shapes, grips and hinges were all drawn in one frame, each moved into a frame of its own.

    The first starts in `start`, and the others have parents. Shapes may be turned about z only.
    """
    placed, footprints = [], {}
    for body in drawn:
        centres, reaches = np.array([[shape.position, _reach(shape)] for shape in body.shapes]).transpose(1, 0, 2)
        lowest, highest = (centres - reaches).min(axis=0), (centres + reaches).max(axis=0)
        centre = (lowest + highest) / 2
        footprints[body.name] = np.array([*centre[:2], lowest[2]])
        moved = replace(
            body,
            shapes=tuple(replace(shape, position=_vector(shape.position - centre)) for shape in body.shapes),
            start=spot(*_vector(footprints[body.name] - footprints[body.parent])) if body.parent else start,
            joint=body.joint and replace(body.joint, anchor=_vector(body.joint.anchor - centre)),
            grips=tuple(_vector(grip - centre) for grip in body.grips),
        )
        placed.append(moved)
    return tuple(placed)


def socket(name: str, hole: float, start: Region) -> Body:
    """A fixed block, 4 cm high, with a square hole down to the table."""
    side = (-0.045, 0.045)
    shapes = walls(side, side, (0.0, 0.04), side[1] - hole / 2)
    return assemble(start, Body(name, shapes, ANYWHERE, BLUE, "fixed", "the hole"))[0]


def pot(name: str, start: Region) -> Body:
    """It weighs 1 kg, and has a handle at each end of its y axis."""
    x, y = (-0.08, 0.08), (-0.1, 0.1)
    handles = [slab((-0.012, 0.012), (0.1 * side, 0.2 * side), (0.06, 0.085)) for side in (1, -1)]
    shapes = (slab(x, y, (0.0, 0.01)), *walls(x, y, (0.0, 0.1), 0.008), *handles)
    grips = ((0.0, 0.17, 0.072), (0.0, -0.17, 0.072))
    return assemble(start, Body(name, shapes, ANYWHERE, BLUE, words="the pot", grips=grips))[0]


def _reach(shape: Shape) -> Vector:
    (x, y, z), (*_, sine, cosine) = shape.size, shape.rotation
    along, across = abs(cosine**2 - sine**2), abs(2 * sine * cosine)
    return (along * x + across * y) / 2, (across * x + along * y) / 2, z / 2


def _vector(numbers: np.ndarray) -> Vector:
    x, y, z = (numbers.round(6) + 0.0).tolist()
    return x, y, z
