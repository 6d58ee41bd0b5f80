"""The things of the bundled tasks that take more than one shape."""

import math

import numpy as np
from msgspec.structs import replace

from demoforge.sim.poses import from_yaw
from demoforge.sim.task import BLUE, GREY, Articulation, Body, Color, Fact, Interval, Region, Shape, Vector, spot

WOOD: Color = (0.5, 0.33, 0.2, 1.0)
CREAM: Color = (0.92, 0.89, 0.8, 1.0)
DARK: Color = (0.16, 0.17, 0.19, 1.0)
WATER: Color = (0.35, 0.65, 1.0, 0.6)
COFFEE: Color = (0.3, 0.17, 0.07, 1.0)
ANYWHERE = spot(0.0, 0.0)
"""The start of a body that `assemble` has yet to place."""


def slab(x: Interval, y: Interval, z: Interval) -> Shape:
    """A box, from the interval that it fills on each axis."""
    ends = np.array([x, y, z])
    return Shape("box", _vector(np.ptp(ends, axis=1)), _vector(ends.mean(axis=1)))


def post(x: float, y: float, z: Interval, width: float) -> Shape:
    """An upright cylinder."""
    return Shape("cylinder", (width, width, round(z[1] - z[0], 6)), (x, y, (z[0] + z[1]) / 2))


def case(x: Interval, y: Interval, z: Interval, thickness: float = 0.012) -> tuple[Shape, ...]:
    """A back, two sides and a top, open toward the robot."""
    return *walls(x, y, z, thickness)[1:], slab(x, y, (z[1] - thickness, z[1]))


def walls(x: Interval, y: Interval, z: Interval, thickness: float) -> tuple[Shape, ...]:
    """The four sides of a box, inside its outline."""
    (x0, x1), (y0, y1) = x, y
    ends = slab((x0, x0 + thickness), y, z), slab((x1 - thickness, x1), y, z)
    return *ends, slab(x, (y0, y0 + thickness), z), slab(x, (y1 - thickness, y1), z)


def assemble(start: Region, *drawn: Body) -> tuple[Body, ...]:
    """Bodies whose shapes, grips and hinges were all drawn in one frame, each moved into a frame of its own.

    The first starts in `start`, and the others have parents. A movable one keeps the drawing's z axis, as a mug
    does whatever its handle. Shapes may be turned about z only.
    """
    placed, footprints = [], {}
    for body in drawn:
        centres, reaches = np.array([[shape.position, _reach(shape)] for shape in body.shapes]).transpose(1, 0, 2)
        lowest, highest = (centres - reaches).min(axis=0), (centres + reaches).max(axis=0)
        centre = (lowest + highest) / 2 * ((0, 0, 1) if body.kind == "movable" else 1)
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


def chest(start: Region) -> tuple[Body, ...]:
    """A cabinet, its drawer, and the drawer's knob."""
    cabinet = Body("cabinet", case((-0.1, 0.1), (-0.13, 0.13), (0.0, 0.085)), ANYWHERE, WOOD, "fixed", "the cabinet")
    x, y = (-0.11, 0.08), (-0.113, 0.113)
    tray = slab(x, y, (0.006, 0.014)), *walls(x, y, (0.006, 0.068), 0.008)
    slide = Articulation("slide", (-1.0, 0.0, 0.0), 0.16, friction=2.0, damping=5.0)
    drawer = Body("drawer", tray, ANYWHERE, CREAM, "fixed", "the drawer", parent="cabinet", joint=slide)
    knob = slab((-0.17, -0.14), (-0.012, 0.012), (0.033, 0.057)), slab((-0.14, -0.11), (-0.005, 0.005), (0.04, 0.05))
    return assemble(start, cabinet, drawer, _handle(drawer, knob, (-0.157, 0.0, 0.045)))


def cupboard(start: Region) -> tuple[Body, ...]:
    """A cupboard, its door, hinged on the robot's left, and the door's handle."""
    x, y = (-0.08, 0.08), (-0.12, 0.12)
    shell = Body("cupboard", (*case(x, y, (0, 0.3)), slab(x, y, (0, 0.012))), ANYWHERE, WOOD, "fixed", "the cupboard")
    hinge = Articulation("hinge", (0.0, 0.0, -1.0), math.pi / 2, (-0.088, 0.12, 0.0), friction=0.15, damping=0.1)
    leaf = slab((-0.094, -0.082), y, (0.008, 0.3))
    door = Body("door", (leaf,), ANYWHERE, CREAM, "fixed", "the door", parent="cupboard", joint=hinge)
    side = (-0.09, -0.07)
    bar = (
        slab((-0.16, -0.135), side, (0.16, 0.26)),
        *(slab((-0.135, -0.094), side, (z, z + 0.01)) for z in (0.16, 0.25)),
    )
    return assemble(start, shell, door, _handle(door, bar, (-0.148, -0.08, 0.235)))


def bookcase(name: str, start: Region, board: float) -> Body:
    """A shelf with a roof, 20 cm deep and 52 cm wide. The top of its board is at the height `board`."""
    x, y = (-0.1, 0.1), (-0.26, 0.26)
    shapes = *case(x, y, (0.0, board + 0.34)), slab(x, y, (board - 0.012, board))
    return assemble(start, Body(name, shapes, ANYWHERE, WOOD, "fixed", "the shelf"))[0]


def sink_unit(start: Region) -> tuple[Body, ...]:
    """A sink, its spout, the tap's lever, the lever's knob, and the water that runs unless the tap is closed."""
    x, y = (-0.1, 0.08), (-0.1, 0.1)
    pipe = post(0.1, 0.0, (0.0, 0.235), 0.025), slab((-0.01, 0.11), (-0.01, 0.01), (0.215, 0.235))
    shapes = slab(x, y, (0.0, 0.006)), *walls(x, y, (0.0, 0.035), 0.008), *pipe, post(0.08, -0.17, (0.0, 0.06), 0.035)
    sink = Body("sink", shapes, ANYWHERE, GREY, "fixed", "the sink")
    spout = Body("spout", (post(0, 0, (0.195, 0.215), 0.018),), ANYWHERE, DARK, "fixed", "the spout", parent="sink")
    hinge = Articulation("hinge", (0.0, 0.0, 1.0), 1.0, (0.08, -0.17, 0.0), friction=0.1, damping=0.02)
    lever = slab((-0.01, 0.095), (-0.18, -0.16), (0.061, 0.073))
    tap = Body("tap", (lever,), ANYWHERE, GREY, "fixed", "the tap", parent="sink", joint=hinge)
    knob = _handle(tap, (slab((-0.012, 0.012), (-0.182, -0.158), (0.073, 0.115)),), (0.0, -0.17, 0.098))
    running = Fact("closed", ("tap",), negated=True)
    water = Body("water", (post(0, 0, (0.006, 0.195), 0.012),), ANYWHERE, WATER, "marker", parent="sink")
    return assemble(start, sink, spout, tap, knob, replace(water, shown_if=running))


def stained_mug(start: Region, clean: Fact) -> tuple[Body, ...]:
    """A mug with its handle along -x, and the old coffee that shows in it until the fact `clean` holds."""
    turns = [index * math.pi / 4 for index in range(8)]
    wall = [
        Shape("box", (0.005, 0.033, 0.07), (0.0375 * math.cos(yaw), 0.0375 * math.sin(yaw), 0.039), from_yaw(yaw))
        for yaw in turns
    ]
    side = (-0.007, 0.007)
    handle = slab((-0.085, -0.06), side, (0.025, 0.07)), slab((-0.06, -0.038), side, (0.058, 0.07))
    shapes = slab((-0.03, 0.03), (-0.03, 0.03), (0.0, 0.006)), post(0, 0, (0.002, 0.008), 0.076), *wall, *handle
    mug = Body("mug", shapes, ANYWHERE, CREAM, words="the mug", density=500.0, grips=((-0.073, 0.0, 0.052),))
    dregs = Body("dregs", (post(0, 0, (0.008, 0.066), 0.072),), ANYWHERE, COFFEE, "marker", parent="mug")
    return assemble(start, mug, replace(dregs, shown_if=replace(clean, negated=True)))


def coffee_maker(name: str, start: Region) -> Body:
    """A drip tray under an overhanging head, open toward the robot."""
    y = (-0.07, 0.07)
    shapes = slab((-0.1, 0.1), y, (0, 0.015)), slab((0.07, 0.1), y, (0, 0.22)), slab((0.0, 0.1), y, (0.165, 0.22))
    return assemble(start, Body(name, shapes, ANYWHERE, DARK, "fixed", "the coffee maker"))[0]


def _handle(moved: Body, shapes: tuple[Shape, ...], grip: Vector) -> Body:
    name, words = f"{moved.name}_handle", f"{moved.words}'s handle"
    return Body(name, shapes, ANYWHERE, DARK, "fixed", words, parent=moved.name, grips=(grip,))


def _reach(shape: Shape) -> Vector:
    (x, y, z), (*_, sine, cosine) = shape.size, shape.rotation
    along, across = abs(cosine**2 - sine**2), abs(2 * sine * cosine)
    return (along * x + across * y) / 2, (across * x + along * y) / 2, z / 2


def _vector(numbers: np.ndarray) -> Vector:
    x, y, z = (numbers.round(6) + 0.0).tolist()
    return x, y, z
