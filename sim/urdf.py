"""A robot's links, read from its URDF into plain values that engines, planners and the renderer share."""

import functools
import importlib.metadata
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from demoforge.sim.errors import DemoforgeError
from demoforge.sim.poses import IDENTITY, Pose, from_rpy
from demoforge.sim.task import Shape, Vector


@dataclass(frozen=True)
class Joint:
    name: str
    sliding: bool
    axis: Vector
    lower: float
    upper: float
    speed: float
    effort: float


@dataclass(frozen=True)
class Inertia:
    mass: float
    frame: Pose
    tensor: tuple[float, ...]
    """xx, yy, zz, xy, xz, yz, about the centre of mass."""


@dataclass(frozen=True)
class Link:
    name: str
    parent: str | None
    origin: Pose
    """In the parent's frame, with the joint at zero."""
    joint: Joint | None
    """None where the link is fixed to its parent."""
    inertia: Inertia | None
    collision: tuple[Shape, ...]
    visual: tuple[Shape, ...]


@functools.cache
def resolve(address: str) -> Path:
    """The file at a `package://example-robot-data/...` address. Nothing outside that package can be named."""
    share = Path(str(importlib.metadata.distribution("example-robot-data").locate_file("cmeel.prefix/share")))
    path = share / address.removeprefix("package://")
    if not address.startswith("package://example-robot-data/") or ".." in path.parts or not path.is_file():
        raise DemoforgeError(f"{address} is not a file of the example-robot-data package.")
    return path


@functools.cache
def read_links(address: str) -> tuple[Link, ...]:
    """The links of a URDF, each after its parent."""
    root = ElementTree.parse(resolve(address)).getroot()
    elements = {link.attrib["name"]: link for link in root.findall("link")}
    joints = {_attribute(joint, "child", "link"): joint for joint in root.findall("joint")}
    order = [name for name in elements if name not in joints]
    for name in order:
        order += [child for child, joint in joints.items() if _attribute(joint, "parent", "link") == name]
    return tuple(_link(elements[name], joints.get(name)) for name in order)


def _attribute(element: ElementTree.Element, tag: str, name: str, default: str = "") -> str:
    child = element.find(tag)
    return default if child is None else child.get(name, default)


def _vector(text: str) -> Vector:
    x, y, z = map(float, text.split())
    return (x, y, z)


def _origin(element: ElementTree.Element) -> Pose:
    angles = _vector(_attribute(element, "origin", "rpy", "0 0 0"))
    return (_vector(_attribute(element, "origin", "xyz", "0 0 0")), from_rpy(*angles))


def _link(element: ElementTree.Element, joint: ElementTree.Element | None) -> Link:
    return Link(
        name=element.attrib["name"],
        parent=None if joint is None else _attribute(joint, "parent", "link"),
        origin=IDENTITY if joint is None else _origin(joint),
        joint=None if joint is None or joint.get("type") == "fixed" else _joint(joint),
        inertia=_inertia(element.find("inertial")),
        collision=tuple(map(_shape, element.findall("collision"))),
        visual=tuple(map(_shape, element.findall("visual"))),
    )


def _joint(element: ElementTree.Element) -> Joint:
    limits = (float(_attribute(element, "limit", name, "0")) for name in ("lower", "upper", "velocity", "effort"))
    axis = _vector(_attribute(element, "axis", "xyz", "1 0 0"))
    return Joint(element.attrib["name"], element.get("type") == "prismatic", axis, *limits)


def _inertia(element: ElementTree.Element | None) -> Inertia | None:
    if element is None or not (mass := float(_attribute(element, "mass", "value"))):
        return None
    tensor = tuple(float(_attribute(element, "inertia", f"i{axes}")) for axes in ("xx", "yy", "zz", "xy", "xz", "yz"))
    return Inertia(mass, _origin(element), tensor)


def _shape(element: ElementTree.Element) -> Shape:
    (geometry,) = element.findall("geometry/*")
    origin, given = _origin(element), geometry.attrib
    if geometry.tag == "mesh":
        return Shape("mesh", _vector(given.get("scale", "1 1 1")), *origin, mesh=given["filename"])
    if geometry.tag == "box":
        return Shape("box", _vector(given["size"]), *origin)
    width = 2 * float(given["radius"])
    if geometry.tag == "sphere":
        return Shape("sphere", (width, width, width), *origin)
    return Shape("cylinder", (width, width, float(given["length"])), *origin)
