"""What stands around every task: the table and the floor, as meshes."""

import numpy as np

from demoforge.sim.render.meshes import Mesh, grid_faces, lathe, make_mesh, shapes_mesh
from demoforge.sim.scene import FLOOR_HEIGHT, TABLE
from demoforge.sim.task import Shape

BACKGROUND = (0.16, 0.18, 0.22)
FLOOR = (0.3, 0.33, 0.38)
WOOD = (0.8, 0.69, 0.55)
LEG = 0.06


def table_top() -> Mesh:
    """A little darker away from the work, as under a lamp. Its colours are final: it takes no further light."""
    x, y = np.meshgrid(*(np.linspace(-0.5, 0.5, 5) * TABLE.size[axis] + TABLE.position[axis] for axis in (0, 1)))
    points = np.stack([x.ravel(), y.ravel(), np.zeros(x.size)], axis=1)
    glow = 1 - 0.17 * ((points - (0.45, 0, 0)) ** 2).sum(axis=1, keepdims=True)
    return make_mesh(points, np.array([0, 0, 1]), glow * WOOD, grid_faces(5, 5))


def table_frame() -> Mesh:
    """The slab's edges and underside, and the legs."""
    (width, depth, _), (x, y, _) = TABLE.size, TABLE.position
    spots = [(x + a * (width / 2 - LEG), y + b * (depth / 2 - LEG)) for a in (-1, 1) for b in (-1, 1)]
    legs = [Shape("box", (LEG, LEG, -FLOOR_HEIGHT - 0.02), (*spot, FLOOR_HEIGHT / 2 - 0.01)) for spot in spots]
    vertices, faces = shapes_mesh([TABLE, *legs])
    vertices[:, 6:] = np.multiply(WOOD, 0.8)
    return Mesh(vertices, faces[vertices[faces[:, 0], 5] < 0.5])


def floor() -> Mesh:
    """A disc that is dark under the table and fades into the background. Its colours are final too."""
    radii, glow = np.array([5.0, 3.2, 2.0, 1.3, 0.7, 0.0]), np.array([0.0, 0.45, 0.9, 1.0, 0.45, 0.3])
    vertices, faces = lathe(np.array([[radius, FLOOR_HEIGHT, 0, 1] for radius in radii]))
    vertices[:, :2] += TABLE.position[:2]
    vertices[:, 6:] = BACKGROUND + np.repeat(glow, len(vertices) // len(radii))[:, None] * np.subtract(
        FLOOR, BACKGROUND
    )
    return Mesh(vertices, faces)
