"""Fast, validated access to HDF5, through h5py's low-level API.

Reading never follows a reference to another file, and never allocates more than the file's size can account for.
"""

import atexit
import contextlib
import functools
import io
import math
import os
import struct
import weakref
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import h5py
import numpy as np
from h5py import h5, h5a, h5d, h5g, h5l, h5o, h5p, h5s, h5t, h5z

from demoforge.episodes.files.journal import read_at
from demoforge.sim.errors import DemoforgeError
from demoforge.sim.util.shell import quoted

TEXT = h5py.string_dtype()
ALLOWED_FILTERS = (h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32, h5z.FILTER_LZF)
"""The filters built into h5py. Any other would make HDF5 load a plugin."""
MAX_COMPRESSION_RATIO = 1100
"""Deflate cannot do better than 1,032 to 1."""
ALWAYS_ALLOWED_BYTES = 2**20
"""A dataset may declare this many bytes however few it stores."""
MAX_DATASET_BYTES = 2**33
"""No dataset may declare more bytes than this."""
COMPACT_BYTES = 60_000
"""Arrays up to this size use the compact layout, inside their object headers: checksummed, and a third faster."""
ARRAY_CHUNK_BYTES = 2**20
"""Larger arrays are split into chunks of about this size, since HDF5 checksums only chunked data."""
IMAGE_CHUNK_BYTES = 2**14
"""Images are compressed one by one, so that a window reads only its own. Smaller ones are grouped up to this size."""
CACHE_BYTES = 2**18
"""HDF5's metadata cache. It counts bytes on disk, and object headers take far more in memory."""
LISTING_CACHE_BYTES = 2**26
"""The same while a group is listed. HDF5 visits names in hash order, so it would read a block of names for each one."""
COMPACT_LAYOUT = struct.Struct("<BBH")
"""The bytes before a compact dataset's values: the layout message's version (3), its class (0), and their size."""


class CorruptFileError(Exception):
    """Part of a file is not as the format says. `reporting_corruption` turns this into an error that names the file."""


class CutOffError(OSError):
    """Some of a dataset's values lay beyond the end of a truncated file."""


CONTENT_ERRORS = (CorruptFileError, OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError)
"""h5py maps HDF5's errors to all of these types."""


def error_message(error: Exception) -> str:
    """The message of one of `CONTENT_ERRORS`. An operating system error is not about content, and is raised again."""
    if isinstance(error, OSError) and error.errno:
        raise error
    return str(error.args[0] if isinstance(error, KeyError) else error).rstrip(".")


@contextlib.contextmanager
def reporting_corruption(path: Path, errors: tuple[type[Exception], ...] = CONTENT_ERRORS) -> Iterator[None]:
    """Turn errors caused by a file's content into a `DemoforgeError` that names the file."""
    try:
        yield
    except errors as error:
        raise damage_error(path, error_message(error)) from error


def damage_error(path: Path, problem: str) -> DemoforgeError:
    return DemoforgeError(
        f"{path} is damaged: {problem}. `demoforge data repair {quoted(path)}` copies every episode that is "
        "whole to a new file."
    )


class HDF5File(h5py.File):
    """HDF5 on a file object. The 1.8 format has checksums, and no flag that a kill would leave set."""

    def __init__(self, file: io.RawIOBase, mode: str) -> None:
        super().__init__(file, mode, libver=("v108", "v108"))
        _OPEN_FILES[id(self)] = self
        self.stream = file
        self.size = file.seek(0, os.SEEK_END)
        self.may_be_truncated = False
        """Whether to check that each dataset ends within `size`. HDF5 checks that of the whole file as it opens."""
        self.headers: dict[tuple[np.dtype, tuple[int, ...]], bytes] = {}
        """The validated object headers of compact datasets, by dtype and shape. See `Group.read_expected`."""
        self.resize_cache(CACHE_BYTES)

    def resize_cache(self, size: int) -> None:
        cache = self.id.get_mdc_config()
        cache.set_initial_size = True
        cache.initial_size = cache.min_size = cache.max_size = size
        self.id.set_mdc_config(cache)

    def root(self) -> "Group":
        return Group(h5g.open(self.id, b"/"), "", self)


_OPEN_FILES: weakref.WeakValueDictionary[int, HDF5File] = weakref.WeakValueDictionary()


@atexit.register
def _close_open_files() -> None:
    """HDF5's own exit handler would call their file objects after Python has ended, and crash."""
    for file in list(_OPEN_FILES.values()):
        with contextlib.suppress(*CONTENT_ERRORS):
            file.close()


@functools.lru_cache(maxsize=256)
def hdf5_type(dtype: np.dtype) -> h5t.TypeID:
    return h5t.py_create(dtype, logical=True)


@functools.lru_cache(maxsize=4096)
def dataspace(shape: tuple[int, ...]) -> h5s.SpaceID:
    return h5s.create_simple(shape) if shape else h5s.create(h5s.SCALAR)


def _properties_without_timestamps(kind: h5p.PropClassID) -> h5p.PropOCID:
    properties = h5p.create(kind)
    properties.set_obj_track_times(False)
    return properties


_GROUP_PROPERTIES = _properties_without_timestamps(h5p.GROUP_CREATE)
_COMPACT_PROPERTIES = _properties_without_timestamps(h5p.DATASET_CREATE)
_COMPACT_PROPERTIES.set_layout(h5d.COMPACT)


def write_group(parent: h5g.GroupID, name: str) -> h5g.GroupID:
    return h5g.create(parent, name.encode(), gcpl=_GROUP_PROPERTIES)


def write_array(parent: h5g.GroupID, name: str, array: np.ndarray) -> None:
    kind = hdf5_type(array.dtype)
    layout = (
        _COMPACT_PROPERTIES if array.nbytes <= COMPACT_BYTES else _properties_without_timestamps(h5p.DATASET_CREATE)
    )
    if layout is not _COMPACT_PROPERTIES and array.shape:
        chunk_count = math.ceil(array.nbytes / ARRAY_CHUNK_BYTES)
        layout.set_chunk((math.ceil(len(array) / chunk_count), *array.shape[1:]))
        layout.set_fletcher32()
    dataset = h5d.create(parent, name.encode(), kind, dataspace(array.shape), layout)
    dataset.write(h5s.ALL, h5s.ALL, np.asarray(array, order="C"), kind)


def write_arrays(parent: h5g.GroupID, arrays: Mapping[str, np.ndarray]) -> list[int]:
    """Write the arrays, and return the CRC-32 of each compact one, for `Group.checksums`."""
    for name, array in arrays.items():
        write_array(parent, name, array)
    return [zlib.crc32(array.tobytes()) for array in arrays.values() if array.nbytes <= COMPACT_BYTES]


def write_images(parent: h5g.GroupID, name: str, images: np.ndarray) -> None:
    """Write (T, ...) images with gzip, which every HDF5 library reads, and which has its own checksum."""
    images_per_chunk = min(max(IMAGE_CHUNK_BYTES // images[0].nbytes, 1), len(images))
    chunk = (images_per_chunk, *images.shape[1:])
    h5py.Group(parent).create_dataset(
        name, data=images, chunks=chunk, compression="gzip", compression_opts=2, shuffle=images.itemsize > 1
    )


def write_attribute(owner: h5g.GroupID, name: str, value: str | np.generic) -> None:
    array = np.array(value, TEXT if isinstance(value, str) else None)
    kind = hdf5_type(array.dtype)
    h5a.create(owner, name.encode(), kind, dataspace(())).write(array, None if isinstance(value, str) else kind)


def read_text(owner: h5g.GroupID, name: str) -> str:
    text: str = _read_attribute(owner, name, TEXT, None).item().decode()
    return text


def read_number(owner: h5g.GroupID, name: str, kind: type[np.integer]) -> int:
    """Read a scalar attribute as an integer, whichever type it was stored with, bool included."""
    return int(_read_attribute(owner, name, np.dtype(kind), hdf5_type(np.dtype(kind))))


def _read_attribute(owner: h5g.GroupID, name: str, dtype: np.dtype, kind: h5t.TypeID | None) -> np.ndarray:
    attribute = h5a.open(owner, name.encode())
    value = np.empty((), dtype)
    if attribute.shape != ():
        raise CorruptFileError(f"the attribute {name} is not one value")
    attribute.read(value, kind)
    return value


def read_numbers(dataset: h5py.Dataset) -> np.ndarray:
    """All of a dataset that `Group.dataset` has opened."""
    return _read_numbers(dataset.id, dataset.dtype, dataset.shape)


def _read_numbers(dataset: h5d.DatasetID, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    if dtype.hasobject:
        raise CorruptFileError(f"{h5py.Dataset(dataset).name} does not hold plain numbers")
    values = np.zeros(shape, dtype)
    dataset.read(h5s.ALL, h5s.ALL, values, h5t.py_create(dtype))
    return values


def _storage_end(dataset: h5d.DatasetID) -> int:
    """The file offset at which a dataset's values end, or 0 if they are in its object header."""
    properties = dataset.get_create_plist()
    if properties.get_layout() != h5d.CHUNKED:
        offset = dataset.get_offset()
        return 0 if offset is None else int(offset + dataset.get_storage_size())
    chunks: list[h5d.StoreInfo] = []
    dataset.chunk_iter(chunks.append)
    ends = [0]
    for chunk in chunks:
        size = chunk.size
        if dataset.rank == 1 and not properties.get_nfilters():  # The last chunk of a list is mostly unused.
            size = min(size, (dataset.shape[0] - chunk.chunk_offset[0]) * dataset.get_type().get_size())
        ends.append(chunk.byte_offset + size)
    return max(ends)


class Group:
    """A group whose members are only ever reached through hard links."""

    def __init__(self, identifier: h5g.GroupID, name: str, file: HDF5File) -> None:
        self.id = identifier
        self.name = name
        self.file = file
        self.links = identifier.links
        self.checksums: Collection[int] = ()
        """The CRC-32 of the values that its datasets were written with, where that is known."""
        self._addresses: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return bool(self.links.exists(name.encode()))

    @property
    def attrs(self) -> h5py.AttributeManager:
        return h5py.Group(self.id).attrs

    def names(self) -> list[str]:
        found: list[bytes] = []
        self.file.resize_cache(LISTING_CACHE_BYTES)
        try:
            self.links.iterate(found.append)
        finally:
            self.file.resize_cache(CACHE_BYTES)
        return [name.decode() for name in found]

    def prefetch(self) -> "Group":
        """Look up all member addresses at once, which is faster if most members will be read. Returns this group."""

        def remember(name: bytes, link: h5l.LinkInfo) -> None:
            if link.type == h5l.TYPE_HARD:
                self._addresses[name.decode()] = link.u

        self.links.iterate(remember, info=True, order=h5.ITER_NATIVE)
        return self

    def address(self, name: str) -> int:
        """The file offset of a member's object header. Raises if the member is missing or is not a hard link."""
        if name in self._addresses:
            return self._addresses[name]
        try:
            link = None if "/" in name else self.links.get_info(name.encode())
        except (KeyError, RuntimeError):
            if name in self:
                raise
            raise CorruptFileError(f"{self.name}/{name} is missing") from None
        if link is None or link.type != h5l.TYPE_HARD:
            raise CorruptFileError(f"{self.name}/{name} is a link to somewhere else, which is never followed")
        address: int = link.u
        return address

    def group(self, name: str) -> "Group":
        self.address(name)
        return Group(h5g.open(self.id, name.encode()), f"{self.name}/{name}", self.file)

    def has_dataset(self, name: str) -> bool:
        """Whether a member is a dataset, and not a group or a link."""
        if name not in self._addresses and self.links.get_info(name.encode()).type != h5l.TYPE_HARD:
            return False
        return isinstance(h5o.open(self.id, name.encode()), h5d.DatasetID)

    def dataset(self, name: str) -> h5py.Dataset:
        return h5py.Dataset(self._open(name)[0])

    def _open(self, name: str) -> tuple[h5d.DatasetID, np.dtype, tuple[int, ...]]:
        """Open a dataset, after checking that its values are in this file and that its declared size is plausible."""
        self.address(name)
        dataset = h5d.open(self.id, name.encode())
        properties = dataset.get_create_plist()
        dtype = dataset.dtype
        shape = dataset.shape
        layout = properties.get_layout()
        if layout == h5d.VIRTUAL or properties.get_external_count():
            raise CorruptFileError(f"{self.name}/{name} keeps its values in another file, which is never followed")
        if self.file.may_be_truncated and _storage_end(dataset) > self.file.size:
            raise CutOffError(f"{self.name}/{name} is cut off")
        filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
        if not set(filters) <= set(ALLOWED_FILTERS):
            raise CorruptFileError(f"{self.name}/{name} has an unknown compression")
        chunk = properties.get_chunk() if layout == h5d.CHUNKED else ()
        declared = max(math.prod(shape or ()), math.prod(chunk)) * dtype.itemsize
        stored = min(dataset.get_storage_size(), self.file.size)
        if declared > max(ALWAYS_ALLOWED_BYTES, stored * (MAX_COMPRESSION_RATIO if filters else 1)):
            raise CorruptFileError(f"{self.name}/{name} claims {declared:,} bytes but holds {stored:,}")
        if declared > MAX_DATASET_BYTES:
            raise CorruptFileError(
                f"{self.name}/{name} claims {declared:,} bytes, and one array may have {MAX_DATASET_BYTES:,}"
            )
        return dataset, dtype, shape

    def texts(self, name: str) -> list[str]:
        dataset = self.dataset(name)
        return list(dataset.asstr()[...]) if dataset.size else []

    def array(self, name: str) -> np.ndarray:
        return _read_numbers(*self._open(name))

    def open_expected(self, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> h5py.Dataset:
        """Open a dataset that must have this dtype and shape."""
        dataset = self.dataset(name)
        if dataset.shape != shape or dataset.dtype != dtype:
            raise CorruptFileError(
                f"{self.name}/{name} is {dataset.dtype} {list(dataset.shape)}, not {dtype} {list(shape)}"
            )
        return dataset

    def read_expected(self, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        """Read a dataset that must have this dtype and shape.

        Opening a dataset through HDF5 takes ten times as long as reading its bytes. A compact dataset is an object
        header followed by its values, so once HDF5 has validated a header, any dataset with an identical one is read
        directly. Values whose CRC-32 is not in `checksums` go through HDF5, whose checksum tells an edit from damage.
        """
        address = self.address(name)
        size = math.prod(shape) * dtype.itemsize
        headers = self.file.headers
        header = headers.get((dtype, shape))
        if header:
            content = read_at(self.file.stream, address, len(header) + size)
            values = bytearray(content[len(header) :])
            if content.startswith(header) and len(values) == size and zlib.crc32(values) in self.checksums:
                return np.ndarray(shape, dtype, values)
        dataset = self.open_expected(name, dtype, shape)
        array: np.ndarray = dataset[...]
        if self.checksums and size <= COMPACT_BYTES and dataset.id.get_create_plist().get_layout() == h5d.COMPACT:
            content = read_at(self.file.stream, address, size + 2048)
            marker = COMPACT_LAYOUT.pack(3, 0, size)
            start = content.find(marker + array.tobytes())
            if start > 0:
                headers[dtype, shape] = content[: start + len(marker)]
        return array
