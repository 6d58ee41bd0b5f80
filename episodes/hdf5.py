"""Quick and guarded access to HDF5, through h5py's low-level API.

Reading never leaves the file, and never takes memory that the file's own size does not justify.
"""

import contextlib
import functools
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5p, h5s, h5t, h5z

from demoforge.sim.errors import DemoforgeError

TEXT = h5py.string_dtype()
FILTERS = (h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32, h5z.FILTER_LZF)
"""Those built into h5py. Any other would make HDF5 load a plugin."""
BEST_COMPRESSION = 1100
"""Deflate cannot do better than 1,032 to 1."""
SMALL = 2**20
"""Bytes that any dataset may claim."""


class Damaged(Exception):
    """Part of a file is not as the format says. `blaming` adds which file."""


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Word whatever goes wrong with a file's content. h5py maps HDF5's errors to all of these types."""
    try:
        yield
    except (Damaged, OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        cause = str(error.args[0] if isinstance(error, KeyError) else error).rstrip(".")
        raise DemoforgeError(f"{path} is damaged: {cause}. Restore it from a copy.") from error


def open_file(source: io.RawIOBase, mode: str) -> h5py.File:
    """HDF5 on a file object. The 1.8 format has checksums, and no flag that a kill would leave set."""
    file = h5py.File(source, mode, libver=("v108", "v108"))
    cache = file.id.get_mdc_config()  # It counts bytes as on disk; in memory, objects take some 20 times more.
    cache.set_initial_size = True
    cache.initial_size = cache.min_size = cache.max_size = 2**18
    file.id.set_mdc_config(cache)
    return file


@functools.lru_cache(maxsize=256)
def type_of(dtype: np.dtype) -> h5t.TypeID:
    return h5t.py_create(dtype, logical=True)


@functools.lru_cache(maxsize=4096)
def space_of(shape: tuple[int, ...]) -> h5s.SpaceID:
    return h5s.create_simple(shape) if shape else h5s.create(h5s.SCALAR)


def _timeless(kind: h5p.PropClassID) -> h5p.PropOCID:
    properties = h5p.create(kind)
    properties.set_obj_track_times(False)
    return properties


_DATASET, _GROUP = _timeless(h5p.DATASET_CREATE), _timeless(h5p.GROUP_CREATE)
_GROUP.set_attr_phase_change(16, 12)


def write_group(parent: h5g.GroupID, name: str) -> h5g.GroupID:
    return h5g.create(parent, name.encode(), gcpl=_GROUP)


def write_array(parent: h5g.GroupID, name: str, array: np.ndarray) -> None:
    kind = type_of(array.dtype)
    dataset = h5d.create(parent, name.encode(), kind, space_of(array.shape), dcpl=_DATASET)
    dataset.write(h5s.ALL, h5s.ALL, np.asarray(array, order="C"), kind)


def write_attribute(owner: h5g.GroupID, name: str, value: str | np.generic) -> None:
    array = np.array(value, TEXT if isinstance(value, str) else None)
    kind = type_of(array.dtype)
    h5a.create(owner, name.encode(), kind, space_of(())).write(array, None if isinstance(value, str) else kind)


def read_text(owner: h5g.GroupID, name: str) -> str:
    attribute = h5a.open(owner, name.encode())
    if attribute.shape != ():
        raise Damaged(f"the attribute {name} is not one text")
    value = np.empty((), TEXT)
    attribute.read(value)
    text: str = value.item().decode()
    return text


class Group:
    """A group whose members are only ever reached through hard links."""

    def __init__(self, identifier: h5g.GroupID, name: str, file_size: int) -> None:
        self.id, self.name, self.file_size = identifier, name, file_size
        self.links = identifier.links

    @staticmethod
    def root(file: h5py.File) -> "Group":
        return Group(h5g.open(file.id, b"/"), "", file.id.get_filesize())

    def __contains__(self, name: str) -> bool:
        return bool(self.links.exists(name.encode()))

    def names(self) -> list[str]:
        found: list[bytes] = []
        self.links.iterate(found.append)
        return [name.decode() for name in found]

    def _member(self, name: str) -> bytes:
        encoded = name.encode()
        try:
            hard = "/" not in name and self.links.get_info(encoded).type == h5l.TYPE_HARD
        except (KeyError, RuntimeError):
            if name in self:
                raise
            raise Damaged(f"{self.name}/{name} is missing") from None
        if not hard:
            raise Damaged(f"{self.name}/{name} is a link to somewhere else, which is never followed")
        return encoded

    def group(self, name: str) -> "Group":
        return Group(h5g.open(self.id, self._member(name)), f"{self.name}/{name}", self.file_size)

    def dataset(self, name: str) -> h5d.DatasetID:
        """A dataset whose values are in this file, and no more of them than the file can hold."""
        dataset = h5d.open(self.id, self._member(name))
        properties = dataset.get_create_plist()
        if properties.get_layout() == h5d.VIRTUAL or properties.get_external_count():
            raise Damaged(f"{self.name}/{name} keeps its values in another file, which is never followed")
        filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
        if not set(filters) <= set(FILTERS) or dataset.dtype.hasobject:
            raise Damaged(f"{self.name}/{name} has an unknown compression or type")
        chunk = properties.get_chunk() if properties.get_layout() == h5d.CHUNKED else ()
        claimed = max(math.prod(dataset.shape), math.prod(chunk)) * dataset.dtype.itemsize
        stored = min(dataset.get_storage_size(), self.file_size)
        if claimed > max(SMALL, stored * (BEST_COMPRESSION if filters else 1)):
            raise Damaged(f"{self.name}/{name} claims {claimed:,} bytes but holds {stored:,}")
        return dataset

    def array(self, name: str, dtype: Any = None, shape: tuple[int, ...] | None = None) -> np.ndarray:
        """A dataset's values, which must have `shape` if that is given."""
        dataset = self.dataset(name)
        if shape is not None and dataset.shape != shape:
            raise Damaged(f"{self.name}/{name} has the shape {dataset.shape}, not {shape}")
        values = np.zeros(dataset.shape, dataset.dtype if dtype is None else dtype)
        dataset.read(h5s.ALL, h5s.ALL, values, type_of(values.dtype))
        return values
