"""The MuJoCo engine: advances a batch of states by one control step."""

import contextlib
import functools
import itertools
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from demoforge.sim.engines.mujoco_linkage import map_followers, write_followers
from demoforge.sim.engines.mujoco_model import build_model, feedforward_gains
from demoforge.sim.engines.mujoco_warnings import muted_warnings
from demoforge.sim.engines.wrench import sum_sensors
from demoforge.sim.poses import clamp
from demoforge.sim.scene import Scene
from demoforge.sim.util.jit import kernel

DIVERGENCE_LIMIT = 1e4
"""A position, velocity or target of this magnitude or more means that the simulation has diverged."""
KEPT_MODELS = 100
"""How many compiled models are kept at least, where episodes differ only in what they draw from pools."""
SERVO = np.dtype(
    [(name, "i8") for name in ("target", "target_step", "activation", "control", "applied_force")]
    + [(name, "f8") for name in ("share", "gain", "limit")]
)
"""Two columns of our state row and three of MuJoCo's; the share of the target that this servo takes, since fingers
divide the opening among them; and its `feedforward_gains`."""


class _Variant(NamedTuple):
    """The scene with one episode's models and randomisation factors."""

    model: mujoco.MjModel
    data_sizes: tuple[int, ...]


class _Group:
    """A batch for the models whose MjData have certain sizes."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.sensors = batch.bind("sensordata") if batch.model.nsensor else None
        self._loaded: list[mujoco.MjModel] = []

    def load(self, models: list[mujoco.MjModel]) -> None:
        """Give the first rows these models."""
        if models != self._loaded[: len(models)]:
            self._loaded = models + models[-1:] * (self.batch.nsim - len(models))
            self.batch.set_models(self._loaded)


class MujocoEngine:
    """Loads the full physics state before every step, so the result depends only on the state row.

    MuJoCo steps models together only if their MjData have the same sizes, which those of a pool do not. So the rows are
    grouped by those sizes, with a batch for each group.
    """

    def __init__(self, scene: Scene, size: int, contact_pairs: list[tuple[str, str]]) -> None:
        self.model = build_model(scene, contact_pairs)
        self.batch = Batch(self.model, size, nthread=1)
        self._substeps = scene.setup.substeps
        self._control_hz = scene.setup.control_hz
        self._wrench_columns = slice(scene.layout.wrench, scene.layout.solver)
        self._arms = len(scene.chain.mounts)
        self._solver_start = scene.layout.solver
        self._column_pairs, self._servos = _map_columns(scene, self.batch)
        self._followers = map_followers(scene, self.batch)
        self._contacts = np.zeros((size, len(contact_pairs)))
        self._all_rows = np.arange(size)
        self._factors = scene.factors
        self._kept = 2 * size if scene.setup.random_physics else max(2 * size, KEPT_MODELS)
        self._variant = functools.lru_cache(self._kept)(functools.partial(_compile_variant, scene, contact_pairs))
        self._groups = {_data_sizes(self.model): _Group(self.batch)}
        (self._only_group,) = self._groups.values()

    def step(self, before: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Advance `states` (N, S) in place. Servo targets are interpolated linearly from `before` to `states`.

        Returns which rows (N,) diverged.
        """
        if not self._factors.random:
            return self._step_group(self._only_group, before, states, slice(len(states)))
        variants = [self._variant(self._factors.key(state)) for state in states]
        members: dict[tuple[int, ...], list[int]] = {}
        for row, variant in enumerate(variants):
            members.setdefault(variant.data_sizes, []).append(row)
        diverged = np.zeros(len(states), bool)
        for rows in members.values():
            group = self._group_for(variants[rows[0]])
            group.load([variants[row].model for row in rows])
            stepped = states[rows]
            diverged[rows] = self._step_group(group, before[rows], stepped, rows)
            states[rows] = stepped
        return diverged

    def contacts(self, count: int) -> np.ndarray:
        """Which of the contact pairs touched at the end of the last step, as (count, pairs)."""
        return self._contacts[:count] > 0

    def _group_for(self, variant: _Variant) -> _Group:
        """The groups are kept in the order of their last use."""
        group = self._groups.pop(variant.data_sizes, None) or _Group(Batch(variant.model, self.batch.nsim, nthread=1))
        self._groups[variant.data_sizes] = group
        if len(self._groups) > self._kept:
            del self._groups[next(iter(self._groups))]
        return group

    def _step_group(self, group: _Group, before: np.ndarray, states: np.ndarray, rows: slice | list[int]) -> np.ndarray:
        count = len(states)
        batch = group.batch
        _write_physics(self._column_pairs, self._servos, self._control_hz, before, states, batch.state)
        if len(self._followers.drives):
            write_followers(self._followers, states, batch.state)
        with muted_warnings, contextlib.suppress(SimulationError):
            batch.step(None if count == batch.nsim else self._all_rows[:count], self._substeps)
        if group.sensors is not None:
            pairs = self._contacts.shape[1]
            self._contacts[rows] = group.sensors[:count, :pairs]
            if group.sensors.shape[1] > pairs:
                states[:, self._wrench_columns] = sum_sensors(group.sensors[:count, pairs:], self._arms)
        return _read_physics(self._column_pairs, self._solver_start, batch.state, batch.status, states)


def _compile_variant(scene: Scene, contact_pairs: list[tuple[str, str]], factors: bytes) -> _Variant:
    model = build_model(scene, contact_pairs, scene.factors.bodies(factors))
    return _Variant(model, _data_sizes(model))


def _data_sizes(model: mujoco.MjModel) -> tuple[int, ...]:
    """Those sizes of MjData that depend on the objects' shapes."""
    return model.narena, model.ngeom, model.nbvh, model.nC


def _map_columns(scene: Scene, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Map the columns of our state row to those of MuJoCo's state vector.

    Returns the (C, 2) pairs of columns (ours, MuJoCo's) that hold the same value, and a `SERVO` for each servo.
    """
    model = batch.model
    layout = scene.layout
    # With each entry set to its own index, the bound fields read back their columns.
    saved = batch.state[0].copy()
    batch.state[0] = np.arange(batch.nstate)
    fields = ("qpos", "qvel", "qacc_warmstart", "act", "ctrl", "mocap_pos", "mocap_quat")
    qpos, qvel, warmstart, act, ctrl, mocap_pos, mocap_quat = (batch.bind(name)[0].astype(int) for name in fields)
    applied = batch.bind("qfrc_applied")[0].astype(int)
    batch.state[0] = saved
    followers = map_followers(scene, batch).columns
    column_pairs = list(enumerate(warmstart[~np.isin(warmstart, followers)], layout.solver))
    servos = []
    feedforward = itertools.cycle(feedforward_gains(scene) + [(0.0, 0.0)] * layout.fingers)
    for arm in range(len(scene.chain.mounts)):
        groups = (
            (scene.arm_joints, layout.joint_pos, layout.joint_vel),
            (scene.finger_joints, layout.finger_pos, layout.finger_vel),
        )
        for joints, positions, velocities in groups:
            for index, joint in enumerate(joints, arm * len(joints)):
                name = f"arm{arm}/{joint.name}"
                model_joint = model.joint(name)
                servo = model.actuator(name).id
                is_finger = joints is scene.finger_joints
                column_pairs += [
                    (positions + index, qpos[model_joint.qposadr[0]]),
                    (velocities + index, qvel[model_joint.dofadr[0]]),
                ]
                target = layout.gripper_target + arm if is_finger else layout.joint_target + index
                force = applied[model_joint.dofadr[0]]
                columns = (target, layout.target_step + index, act[servo], ctrl[servo], force)
                share = 1 / len(joints) if is_finger else 1.0
                servos.append((*columns, share, *next(feedforward)))
    xyzw = [0, 1, 2, 4, 5, 6, 3]
    for index, body in enumerate(scene.setup.task.objects):
        pose = layout.object_pose + 7 * index
        velocity = layout.object_vel + 6 * index
        if body.kind == "movable":
            model_joint = model.joint(model.body(body.name).jntadr[0])
            column_pairs += enumerate(qpos[model_joint.qposadr[0] :][xyzw], pose)
            column_pairs += enumerate(qvel[model_joint.dofadr[0] :][:6], velocity)
        elif body.joint:
            model_joint = model.joint(body.name)
            column_pairs += enumerate(
                (qpos[model_joint.qposadr[0]], qvel[model_joint.dofadr[0]]), scene.geometry.joint[index]
            )
        elif body.kind == "fixed" and body.observed and not body.parent:
            mocap = model.body(body.name).mocapid[0]
            column_pairs += enumerate(np.concatenate([mocap_pos[mocap], mocap_quat[mocap]])[xyzw], pose)
    return np.array(column_pairs), np.array(servos, SERVO)


@kernel
def _write_physics(
    column_pairs: np.ndarray,
    servos: np.ndarray,
    control_hz: float,
    before: np.ndarray,
    states: np.ndarray,
    physics: np.ndarray,
) -> None:
    """Write `states` (N, S) into MuJoCo's state vectors `physics`, with the column maps of `_map_columns`."""
    for row in range(len(states)):
        physics[row, 0] = 0.0  # The simulation time.
        for index in range(len(column_pairs)):
            physics[row, column_pairs[index, 1]] = states[row, column_pairs[index, 0]]
        for servo in servos:
            start = before[row, servo.target]
            end = states[row, servo.target]
            physics[row, servo.activation] = start * servo.share
            physics[row, servo.control] = (end - start) * servo.share * control_hz
            if servo.gain:
                force = servo.gain * states[row, servo.target_step] * control_hz
                physics[row, servo.applied_force] = clamp(force, -servo.limit, servo.limit)


@kernel
def _read_physics(
    column_pairs: np.ndarray, solver: int, physics: np.ndarray, status: np.ndarray, states: np.ndarray
) -> np.ndarray:
    """Copy `physics` back into `states`, and return which rows diverged. Warm-start columns need only be finite."""
    diverged = np.zeros(len(states), np.bool_)
    for row in range(len(states)):
        diverged[row] = status[row] != 0
        for index in range(len(column_pairs)):
            value = physics[row, column_pairs[index, 1]]
            states[row, column_pairs[index, 0]] = value
            if not abs(value) < (DIVERGENCE_LIMIT if column_pairs[index, 0] < solver else np.inf):
                diverged[row] = True
    return diverged
