"""Format version 1: where a file keeps its setup and each episode. docs/datasets.md specifies it."""

import functools
import json
import platform
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from demoforge.episodes import hdf5
from demoforge.episodes.columns import Column, Columns, is_finite
from demoforge.episodes.episode import Episode, Skill
from demoforge.episodes.hdf5 import Damaged, Group, Source
from demoforge.episodes.index import ROW, Summary, write_index
from demoforge.episodes.origin import Header, Origin
from demoforge.sim.errors import DemoforgeError
from demoforge.sim.setup import Setup
from demoforge.sim.tasks import gym_id

FORMAT_VERSION = 1
GYM_TYPE = 2
"""robomimic's `EnvType.GYM_TYPE`."""
GYM_OPTIONS = ("engine", "action_mode", "control_hz", "timestep", "reward")
UNBORN = b"demoforge: new\n"
"""How a file starts until its first change is committed. It tells that file from one that is not ours."""


class Details(msgspec.Struct, frozen=True):
    """The JSON in an episode's `details` attribute."""

    terminated: bool
    failure: str
    skills: tuple[Skill, ...]
    versions: dict[str, str]
    has_last: bool = True


def current_versions() -> dict[str, str]:
    """What exact replay depends on, in this process."""
    packages = {name: _installed(name) for name in ("demoforge", "mujoco", "numpy", "numba")}
    return packages | {"platform": f"{sys.platform}-{platform.machine()}"}


def engine_version(header: Header) -> dict[str, str]:
    """What exact replay of this file's episodes also depends on."""
    return {header.engine: _installed(header.engine)} if isinstance(header, Setup) else {}


@functools.cache
def _installed(package: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "unknown"


def env_args(header: Header) -> dict[str, Any]:
    """The environment in robomimic's terms, and in ours."""
    if isinstance(header, Origin):
        described = {"env_name": header.task, "type": GYM_TYPE, "env_kwargs": {}} | header.env_args
        return described | {"imported": msgspec.to_builtins(header)}
    fields = header.to_dict()
    options = {name: fields[name] for name in GYM_OPTIONS} | {"robot": header.robot.name}
    if header.random_physics:
        options["random_physics"] = header.random_physics.words
    return {"env_name": gym_id(header.task.name), "type": GYM_TYPE, "env_kwargs": options, "setup": fields}


def write_header(file: Source, header: Header) -> None:
    """Make an empty file ours."""
    file.attrs["revision"] = np.uint64(0)  # First, so that it lies in the page that readers watch.
    arguments = json.dumps(env_args(header))
    file.create_group("data").attrs.update(env_args=arguments, total=0, format_version=FORMAT_VERSION)
    file.create_group("demoforge")
    write_index(file, np.empty(0, ROW))


def read_header(root: Group, path: Path) -> Header:
    """The file's setup or origin, once it is known to be ours and of a format that we read."""
    attributes = root.group("data").attrs if "data" in root else {}
    version = attributes.get("format_version")
    if isinstance(version, np.integer) and version > FORMAT_VERSION:
        raise DemoforgeError(
            f"{path} has format version {version}, and this demoforge reads up to {FORMAT_VERSION}. Upgrade demoforge."
        )
    if not isinstance(version, np.integer) or "demoforge" not in root:
        raise not_ours(path, "another tool wrote this HDF5 file", "`demoforge data import` may be able to convert it")
    arguments = json.loads(hdf5.read_text(root.group("data").id, "env_args"))
    if "imported" in arguments:
        return msgspec.convert(arguments["imported"], Origin)
    try:
        return Setup.from_dict(arguments["setup"])
    except KeyError:
        raise Damaged("env_args holds no setup") from None
    except DemoforgeError as error:
        raise DemoforgeError(f"{path}: {error}") from None


def simulated(header: Header, path: Path) -> Setup:
    """The setup, for whatever needs our simulator."""
    if isinstance(header, Origin):
        raise DemoforgeError(
            f"{path} was imported from {header.format}, and this needs demoforge's own simulator, which does not have "
            f"that tool's scene, robot and controller for {header.task}. You can train on the file, filter it and "
            "export it; to run a policy, use the tool that it came from."
        )
    return header


def not_ours(path: Path, why: str, advice: str = "Choose another file") -> DemoforgeError:
    return DemoforgeError(f"{path} is not a demoforge episode file: {why}. {advice}.")


def read_columns(root: Group) -> Columns | None:
    """The arrays that every episode has, or None before the first was added."""
    ours = root.group("demoforge")
    if "columns" not in ours.attrs:
        return None
    return msgspec.json.decode(hdf5.read_text(ours.id, "columns"), type=Columns)


def write_columns(file: Source, columns: Columns) -> None:
    file.root().group("demoforge").attrs["columns"] = msgspec.json.encode(columns).decode()


def write_episode(data: Group, name: str, episode: Episode, columns: Columns, versions: dict[str, str]) -> None:
    group = hdf5.write_group(data.id, name)
    skills = tuple(Skill(int(start), action, words) for start, action, words in episode.skills)
    details = Details(bool(episode.terminated), episode.failure, skills, versions, episode.has_last)
    hdf5.write_attribute(group, "num_samples", np.int64(len(episode)))
    hdf5.write_attribute(group, "success", np.bool_(episode.success))
    hdf5.write_attribute(group, "seed", np.uint64(episode.seed))
    hdf5.write_attribute(group, "source", episode.source)
    if episode.label:
        hdf5.write_attribute(group, "label", episode.label)
    hdf5.write_attribute(group, "details", msgspec.json.encode(details).decode())

    dones = np.zeros(len(episode), np.uint8)
    dones[-1] = 1
    hdf5.write_array(group, "dones", dones)
    hdf5.write_array(group, "rewards", np.asarray(episode.rewards, np.float32))
    hdf5.write_array(group, "actors", np.asarray(episode.actors, np.uint8))
    if episode.actions is not None:
        hdf5.write_array(group, "actions", episode.actions)
    if episode.states is not None:
        hdf5.write_array(group, "states", episode.states[:-1])
        hdf5.write_array(group, "last_state", episode.states[-1])
    obs = hdf5.write_group(group, "obs")
    plain = columns.record.names or ()
    for key in plain:
        hdf5.write_array(obs, key, episode.obs[key][:-1])
    if plain:
        hdf5.write_array(group, "last_obs", np.array(tuple(episode.obs[key][-1] for key in plain), columns.record))
    if len(plain) < len(columns.obs):
        last = hdf5.write_group(group, "last_images")
        for key in [key for key in columns.obs if key not in plain]:
            hdf5.write_images(obs, key, episode.obs[key][:-1])
            hdf5.write_images(last, key, episode.obs[key][-1:])
    if episode.extras:
        extras = hdf5.write_group(group, "extras")
        for key, values in episode.extras.items():
            hdf5.write_array(extras, key, values)


def read_details(group: Group) -> Details:
    return msgspec.json.decode(hdf5.read_text(group.id, "details"), type=Details)


def verify(group: Group, summary: Summary) -> None:
    """Check the parts of an episode that only other tools read."""
    for name, listed in (("num_samples", summary.steps), ("success", summary.success), ("seed", summary.seed)):
        if (given := group.attrs.get(name)) != listed:
            raise Damaged(f"{group.name} has {name} {given}, where the index has {listed}")
    group.exactly("dones", np.dtype(np.uint8), (summary.steps,))


def read_images(group: Group, key: str, column: Column, steps: int, rows: range) -> np.ndarray:
    """Consecutive rows, of the T + 1 that an image observation has."""
    dtype = np.dtype(column.dtype)
    dataset = group.group("obs").shaped(key, dtype, (steps, *column.shape))
    images = np.empty((len(rows), *column.shape), dtype)
    if count := min(rows.stop, steps) - rows.start:
        dataset.read_direct(images, np.s_[rows.start : rows.start + count], np.s_[:count])
    if rows.stop > steps:
        images[-1:] = group.group("last_images").shaped(key, dtype, (1, *column.shape))
    return images


def read_episode(
    group: Group, summary: Summary, columns: Columns, keys: Collection[str], with_states: bool, with_extras: bool
) -> Episode:
    steps, details = summary.steps, read_details(group)
    rewards = group.exactly("rewards", np.dtype(np.float32), (steps,))
    obs, observed = {}, group.group("obs").listed()
    last = group.exactly("last_obs", columns.record, ()) if columns.record.names else np.empty((), columns.record)
    for key in keys:
        if (each := columns.obs[key]).is_image:
            obs[key] = read_images(group, key, each, steps, range(steps + 1))
        else:
            rows = observed.exactly(key, np.dtype(each.dtype), (steps, *each.shape))
            obs[key] = np.concatenate([rows, last[key][None]])
    actions = states = None
    if column := columns.actions:
        actions = group.exactly("actions", np.dtype(column.dtype), (steps, *column.shape))
    if with_states and (column := columns.states):
        rows = group.exactly("states", np.dtype(column.dtype), (steps, *column.shape))
        states = np.concatenate([rows, group.exactly("last_state", np.dtype(column.dtype), column.shape)[None]])
    extras = {}
    if with_extras and "extras" in group:
        further = group.group("extras")
        extras = {key: further.array(key) for key in further.names()}
        if ragged := [key for key, values in extras.items() if values.shape[:1] != (steps,)]:
            raise Damaged(f"{further.name}/{ragged[0]} does not have {steps} rows")
    for key, values in (obs | extras | {"actions": actions, "states": states, "rewards": rewards}).items():
        if values is not None and not is_finite(values):
            raise Damaged(f"{group.name} has NaN or infinity in {key}")
    return Episode(
        obs=obs,
        actions=actions,
        states=states,
        rewards=rewards,
        actors=group.exactly("actors", np.dtype(np.uint8), (steps,)),
        success=summary.success,
        terminated=details.terminated,
        seed=summary.seed,
        source=summary.source,
        skills=details.skills,
        extras=extras,
        failure=details.failure,
        label=summary.label,
        has_last=details.has_last,
    )
