"""Cameras as data, which episode files and checkpoints embed. Nothing here needs OpenGL."""

import math
import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from demoforge.sim.errors import DemoforgeError, unknown
from demoforge.sim.task import Data, Interval, Vector

Look = Literal["color", "light", "camera"]
MOST_VIEWS, LARGEST_SIDE, MOST_POINTS, FARTHEST, LARGEST_FILE = 16, 2048, 65_536, 20.0, 100_000


class View(Data, frozen=True):
    """One pinhole camera. Its vectors are in the base frame or, if it rides on an `arm`, in that arm's tool frame."""

    name: str
    position: Vector
    look_at: Vector
    up: Vector = (0.0, 0.0, 1.0)
    """A direction that points up in the picture."""
    field_degrees: float = 45.0
    """The angle from the picture's bottom to its top."""
    arm: int | None = None
    fit: bool = False
    """Keep only its direction, and move it to where it sees all the places at which the task's objects start."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", self.name):
            raise DemoforgeError(f'"{self.name}" cannot name a camera. Use letters, digits and underscores.')
        if not all(abs(value) <= FARTHEST for value in (*self.position, *self.look_at, *self.up)):
            raise DemoforgeError(f"The camera {self.name} has a number beyond {FARTHEST:g}. Give its place in metres.")
        if not 5 <= self.field_degrees <= 150:
            raise DemoforgeError(f"The camera {self.name} needs field_degrees from 5 to 150, not {self.field_degrees}.")
        if self.fit and self.arm is not None:
            raise DemoforgeError(f"The camera {self.name} rides on an arm, so it cannot also `fit` the task.")
        sight = [end - start for start, end in zip(self.position, self.look_at, strict=True)]
        if math.hypot(*sight) < 1e-6:
            raise DemoforgeError(f"The camera {self.name} looks at its own position. Move look_at.")
        along = sum(a * b for a, b in zip(sight, self.up, strict=True))
        if abs(along) >= 0.99999 * math.hypot(*sight) * math.hypot(*self.up):
            raise DemoforgeError(f"The camera {self.name} looks along its `up`. Give another, such as up = [1, 0, 0].")


_ON_HAND: Any = ((0.075, 0.0, -0.085), (0.0, 0.0, 0.083), (1.0, 0.0, 0.0), 68.0)
VIEWS = {
    view.name: view
    for view in (
        View("front", (1.0, 0.0, 0.7), (0.0, 0.0, 0.0), fit=True),
        View("side", (0.0, -1.0, 0.45), (0.0, 0.0, 0.0), fit=True),
        View("top", (0.35, 0.0, 1.0), (0.0, 0.0, 0.0), field_degrees=30.0, fit=True),
        View("wrist", *_ON_HAND, arm=0),  # type: ignore[misc]
        View("second_wrist", *_ON_HAND, arm=1),  # type: ignore[misc]
    )
}


class Cameras(Data, frozen=True):
    """What is recorded. Each view gives `<name>_image`, `<name>_pose` and `<name>_intrinsics`."""

    views: tuple[View, ...]
    size: tuple[int, int] = (84, 84)
    """The width and the height, in pixels."""
    depth: bool = False
    segmentation: bool = False
    points: int = 0
    """The size of `point_cloud`, which is fused from all views; 0 for none."""
    crop: tuple[Interval, Interval, Interval] | None = None
    """The cloud's x, y and z. By default around the task, and above the table, which would take most points."""
    shadows: bool = False
    random_look: tuple[Look, ...] = ()
    """What each episode's seed changes."""

    def __post_init__(self) -> None:
        names = [view.name for view in self.views]
        if not 1 <= len(names) <= MOST_VIEWS:
            raise DemoforgeError(f"Give from 1 to {MOST_VIEWS} cameras, not {len(names)}.")
        if twice := [name for name in names if names.count(name) > 1]:
            raise DemoforgeError(f'Two cameras are called "{twice[0]}". Leave one out, or rename it.')
        if not 8 <= min(self.size) <= max(self.size) <= LARGEST_SIDE:
            raise DemoforgeError(f"An image must be from 8 to {LARGEST_SIDE:,} pixels a side, not {self.size}.")
        if not 0 <= self.points <= MOST_POINTS:
            raise DemoforgeError(f"A cloud may have up to {MOST_POINTS:,} points, not {self.points:,}.")
        if not all(-FARTHEST <= low < high <= FARTHEST for low, high in self.crop or ()):
            raise DemoforgeError(f"The crop needs a low and a higher bound in metres for x, y and z, not {self.crop}.")
        if wrong := [name for name in self.random_look if name not in get_args(Look)]:
            raise unknown("random look", wrong[0], get_args(Look))

    def __str__(self) -> str:
        return " and ".join(view.name for view in self.views)

    def check_arms(self, arms: int) -> None:
        for view in self.views:
            if view.arm is not None and not 0 <= view.arm < arms:
                raise DemoforgeError(
                    f"The camera {view.name} rides on arm {view.arm}, but this task has {arms}, counted from 0."
                )


def make_cameras(*cameras: str | Path | View, **options: Any) -> Cameras:
    """Cameras from bundled names, TOML files and views, in any order. The `options` are the fields of `Cameras`."""
    views = sorted((view for camera in cameras for view in _views(camera)), key=lambda view: view.name)
    if isinstance(side := options.get("size"), int):
        options["size"] = (side, side)
    options["random_look"] = sorted(set(options.get("random_look", ())))
    try:
        return msgspec.convert(options | {"views": msgspec.to_builtins(views)}, Cameras)
    except msgspec.ValidationError as error:
        raise DemoforgeError(f"The cameras' options are not valid: {error}.") from None


def camera_difference(ours: Cameras | None, theirs: Cameras | None) -> str | None:
    """The first way in which `theirs` differs, as "set of cameras: front, not none", or None if it is the same."""
    if ours == theirs:
        return None
    if ours is None or theirs is None or str(ours) != str(theirs):
        return f"set of cameras: {ours or 'none'}, not {theirs or 'none'}"
    field = next(field for field in ours.__struct_fields__ if getattr(ours, field) != getattr(theirs, field))
    if field == "views":
        return f"set of cameras: {ours}, placed differently"
    return f"camera setting: {field} {getattr(ours, field)}, not {getattr(theirs, field)}"


def _views(camera: str | Path | View) -> Sequence[View]:
    if isinstance(camera, View):
        return [camera]
    if str(camera).lower().endswith(".toml"):
        return _read_views(Path(camera).expanduser())
    if str(camera).lower() not in VIEWS:
        raise unknown("camera", str(camera), [*VIEWS, "FILE.toml"])
    return [VIEWS[str(camera).lower()]]


def _read_views(path: Path) -> list[View]:
    """Each table is a view. Letter case, and hyphens for underscores, make no difference."""

    def tidy(name: str) -> str:
        return name.lower().replace("-", "_")

    views, keys = [], View.__struct_fields__[1:]
    try:
        if path.stat().st_size > LARGEST_FILE:
            raise DemoforgeError(f"A camera file holds at most {LARGEST_FILE:,} bytes. Is this the right file?")
        tables = tomllib.loads(path.read_text("utf-8-sig"))
        if not tables or not all(isinstance(table, dict) for table in tables.values()):
            raise DemoforgeError("Begin each camera with its name, in a line such as [shoulder].")
        for name, table in tables.items():
            if wrong := [key for key in table if tidy(key) not in keys]:
                raise unknown(f"[{name}] key", wrong[0], keys)
            views.append(msgspec.convert({tidy(key): table[key] for key in table} | {"name": tidy(name)}, View))
    except OSError as error:
        raise DemoforgeError(f"{path}: {error.strerror}. Check the camera file's name.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise DemoforgeError(f"{path} is not TOML in UTF-8: {error}.") from None
    except msgspec.ValidationError as error:
        raise DemoforgeError(f"{path}: [{name}]: {error}. docs/cameras.md describes the format.") from None
    except DemoforgeError as error:
        raise DemoforgeError(f"{path}: {error}") from None
    return views
