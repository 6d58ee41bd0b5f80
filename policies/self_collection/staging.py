"""Scenes arranged for a success detector to learn from. This script stands in for the person who would pose them."""

import contextlib

import numpy as np
import torch

from demoforge.policies.actions import Steps
from demoforge.policies.arena import Arena
from demoforge.policies.self_collection.collector import SLOTS, Unpaid
from demoforge.policies.self_collection.moves import Bearings, Moves, roles, tool_yaw
from demoforge.sim.env import DivergedError
from demoforge.sim.poses import TOOL_DOWN, conjugate, from_yaw, multiply
from demoforge.sim.scene import Scene

TRAVEL, SETTLE = 6, 8
"""The steps in which the arm takes up a new pose, and those in which the object then comes to rest."""
HELD, UNDER_TOOL, SHUT = 0.25, 0.7, 0.2
"""The share of the scenes with the object in the gripper; and of the rest, with it below, and with the gripper shut."""


def stage(scene: Scene, count: int, seeds: range) -> np.ndarray:
    """(`count`, S) states, with the arm and the object over the object's start, over its place, or anywhere."""
    random, layout, moves = np.random.default_rng([seeds[0], *b"staging"]), scene.layout, Moves(scene)
    arena, steps, bearings = Arena(scene.setup, SLOTS, Unpaid()), Steps(scene), Bearings(scene)
    body, place = (scene.names.index(each.name) for each in roles(scene.setup.task) if each)
    pose, half = layout.object_pose + 7 * body, scene.geometry.half_extents
    objects, slots = slice(layout.object_pose, layout.joint_target), np.arange(SLOTS)
    arena.reset(seeds[:SLOTS])

    def drive(aim: np.ndarray, yaw: np.ndarray, grip: np.ndarray, length: int) -> None:
        for _ in range(length):
            obs = arena.observe()
            features, shift = bearings(obs), (aim - obs["target_pos"]) / scene.setup.step_metres
            wanted = np.column_stack([shift, 2 * (yaw - tool_yaw(features)), grip])
            upright = moves.steps(torch.from_numpy(features), torch.from_numpy(wanted).float()).numpy()
            with contextlib.suppress(DivergedError):
                arena.step(steps.to_actions(obs, upright))

    staged = []
    for first in range(0, count, SLOTS):
        starts = np.array([scene.start_state(seed) for seed in seeds[first : first + SLOTS]])
        arena.states[:, objects] = starts[:, objects]
        places = starts[:, layout.object_pose + 7 * place :][:, :3]
        spots = np.array([starts[:, pose : pose + 3], places, random.uniform(moves.lowest, moves.highest, (SLOTS, 3))])
        spots += random.normal(0, np.maximum(half[place], half[body]) / 2, spots.shape)
        aim = spots[slots % 3, slots]
        aim[:, 2] = half[body, 2] + (moves.highest[2] - half[body, 2]) * random.random(SLOTS) ** 1.5
        grip = np.where(random.random(SLOTS) < SHUT, 1.0, -1.0)
        yaw = random.uniform(-1, 1, SLOTS)
        drive(aim, yaw, grip, TRAVEL)

        obs, held = arena.observe(), random.random(SLOTS) < HELD
        below = obs["eef_pos"] + random.normal(0, half[body], (SLOTS, 3))
        where = np.where(random.random((SLOTS, 1)) < UNDER_TOOL, below, spots[random.integers(3, size=SLOTS), slots])
        where[:, 2] = places[:, 2] + half[place, 2] + 1.2 * half[body, 2]
        turned = np.array([from_yaw(angle) for angle in random.uniform(-np.pi, np.pi, SLOTS)])
        arena.states[:, objects] = starts[:, objects]
        arena.states[:, pose : pose + 7] = np.hstack([where, turned])
        for slot in np.flatnonzero(held):
            state, aligned = arena.states[slot], multiply(obs["eef_quat"][slot].tolist(), conjugate(TOOL_DOWN))
            state[pose : pose + 7] = *obs["eef_pos"][slot], *aligned
            state[layout.finger_pos : layout.joint_vel] = min(2 * half[body, 1], scene.controller.opening) / layout.fingers
            state[layout.gripper_target], grip[slot] = 0.0, 1.0
        drive(obs["target_pos"], yaw, grip, SETTLE)
        staged.append(arena.states.copy())
    return np.concatenate(staged)[:count]
