"""The lists of episodes in a file: the index table, which spares opening each episode, and robomimic's masks."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import h5py
import numpy as np

from demoforge.episodes.columns import SOURCE_BYTES
from demoforge.episodes.episode import Episode, Label
from demoforge.episodes.hdf5 import Damaged, Group, Source

ROW = np.dtype(
    [
        ("number", "<i8"),
        ("steps", "<i8"),
        ("success", "?"),
        ("seed", "<u8"),
        ("source", f"S{SOURCE_BYTES}"),
        ("label", "S8"),
        ("deleted", "?"),
    ]
)
"""One episode, in the order of adding. A deleted one keeps its row, so its name and seed are never used again."""


class Summary(NamedTuple):
    name: str
    """Its group under `data`, such as `demo_3`. It never changes, and is never given to another episode."""
    steps: int
    success: bool
    seed: int
    source: str
    label: Label


def name_of(number: int) -> str:
    return f"demo_{number}"


def row_of(number: int, episode: Episode) -> tuple[object, ...]:
    return number, len(episode), episode.success, episode.seed, episode.source.encode(), episode.label.encode(), False


def summarise(rows: np.ndarray) -> list[Summary]:
    return [
        Summary(name_of(number), steps, success, seed, source.decode(), label.decode())
        for number, steps, success, seed, source, label, deleted in rows.tolist()
        if not deleted
    ]


def read_index(root: Group) -> np.ndarray:
    """Every row. If another tool has added or removed episodes, the rows are made anew from their attributes."""
    rows, data = root.group("demoforge").array("index"), root.group("data")
    if rows.ndim != 1 or rows.dtype != ROW:
        raise Damaged("its index is not a table")
    if np.count_nonzero(~rows["deleted"]) == len(data.id):
        return rows
    rows["deleted"] = True
    found = {row[0]: row for row in rows.tolist()}
    for name in data.names():
        if not re.fullmatch(r"demo_(0|[1-9][0-9]*)", name):
            raise Damaged(f"/data/{name} is not an episode")
        number, given = int(name.removeprefix("demo_")), data.group(name).attrs
        texts = str(given["source"]).encode(), str(given.get("label", "")).encode()
        found[number] = (number, given["num_samples"], given["success"], given["seed"], *texts, False)
    return np.array(sorted(found.values()), ROW)


def create_index(file: Source) -> None:
    write_index(file, np.empty(0, ROW))


def write_index(file: Source, rows: np.ndarray) -> None:
    """Replace the index, and all that follows from it."""
    live = rows[~rows["deleted"]]
    _replace(file["demoforge"], "index", rows)
    _replace(file["mask"], "success", _successes(live))
    file["data"].attrs.modify("total", live["steps"].sum())


def extend_index(file: Source, rows: np.ndarray) -> None:
    """Add rows, at a cost that does not grow with the file."""
    for table, values in ((file["demoforge/index"], rows), (file["mask/success"], _successes(rows))):
        start = len(table)
        table.resize((start + len(values),))
        table[start:] = values
    totals = file["data"].attrs
    totals.modify("total", totals["total"] + rows["steps"].sum())


def drop_from_masks(file: Source, names: Sequence[str]) -> None:
    """Take episodes out of the masks that users or other tools have made."""
    masks, gone = file.root().group("mask"), np.array(names, "S")
    for mask in masks.names():
        listed = masks.array(mask)
        if (dropped := np.isin(listed, gone)).any():
            _replace(file["mask"], mask, listed[~dropped])


def _successes(rows: np.ndarray) -> np.ndarray:
    return np.array([name_of(number) for number in rows["number"][rows["success"]].tolist()], "S24")


def _replace(parent: h5py.Group, name: str, values: np.ndarray) -> None:
    """Overwrite a list in place where it can be resized, since HDF5 never reuses the room of a deleted one."""
    if name in parent and (parent[name].maxshape != (None,) or parent[name].dtype != values.dtype):
        del parent[name]
    if name not in parent:
        parent.create_dataset(name, (0,), values.dtype, maxshape=(None,), chunks=(256,))
    parent[name].resize(values.shape)
    parent[name][:] = values
