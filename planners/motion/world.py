"""The plain data that the kernels read. Lengths are in metres, and poses are seven numbers with xyzw quaternions."""

from typing import NamedTuple

import numpy as np

NODE = np.dtype([("centre", "f4", 3), ("radius", "f4"), ("inner", "f4"), ("size", "u4"), ("piece", "i4")])
"""A sphere of a link's tree, in the link's frame. Its subtree is the `size` nodes from it on, so a leaf has size 1.
A leaf covers a part of the convex `piece`, which in turn holds the sphere of radius `inner` about the same centre."""

LINK = np.dtype(
    [
        ("origin", "f4", 7),
        ("axis", "f4", 3),
        ("parent", "i4"),
        ("joint", "i4"),
        ("root", "i4"),
        ("sliding", "?"),
        ("moves", "?"),
    ],
    align=True,
)
"""A rigid part, after its parent. `joint` is its row of `World.joints` and `root` its first node; -1 stands for none.
Only a link that `moves` is checked against the obstacles."""

SOLID = np.dtype([("inverse", "f4", 7), ("half", "f4", 3), ("rounding", "f4"), ("cylinder", "u4")])
"""An obstacle: all within `rounding` of a box or a cylinder. `inverse` is the base frame's pose in its own."""


class Cover(NamedTuple):
    """The spheres of one rigid part, and the convex pieces that they hold."""

    nodes: np.ndarray
    corners: np.ndarray
    """(V, 3) vertices of the pieces' hulls."""
    owners: np.ndarray
    """(V,) the piece of each corner."""
    rounding: np.ndarray
    """(pieces,) how far each piece reaches beyond its hull: a sphere's radius, or zero."""


class World(NamedTuple):
    """The arms, what they hold and the obstacles, with the kernel's scratch arrays."""

    links: np.ndarray
    nodes: np.ndarray
    pairs: np.ndarray
    """(P, 2) links that may touch each other."""
    solids: np.ndarray
    bounds: np.ndarray
    """(6 * blocks, LANES): the lowest x, y and z, then the highest, of each block of LANES solids."""
    joints: np.ndarray
    """(D + fingers, LANES): the configurations under test, then the fingers' positions."""
    frames: np.ndarray
    """(10 * links, LANES): each link's pose, then the centre of its outermost sphere."""
    stack: np.ndarray
    """(depth, 2) pairs of nodes still to compare."""
