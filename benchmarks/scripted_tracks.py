"""Scripted hand tracks, which stand in for people. The hand takes one object and puts it where the goal wants it.

    python benchmarks/scripted_tracks.py stack -n 50 -o tracks

Its errors are meant to be like a person's and a headset's. They are assumed, and were not measured on either. Unlike a
person, it never looks at the result and corrects itself.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from demoforge.planners.hands import make_track, write_track
from demoforge.sim import episode_seeds, make_setup
from demoforge.sim.scene import get_scene

RATE = 60
# Standard deviations, on each axis.
AIM = 0.004  # metres, at the grasp and again at the release
BIAS, DRIFT, JITTER = 0.005, 0.004, 0.0015  # the tracker's metres: in a track, over half a second, and for each joint
YAW, TILT = math.radians(10), math.radians(6)  # of the grip, at the grasp and again at the release
LEAN = math.radians(25), math.radians(10)  # the mean and spread of how far from straight down the hand points
TIMING = 0.08  # seconds by which the fingers are early or late
SIZE, PACE = 0.06, 0.15  # shares of the hand's size and of its speed
LOSSES, LOSS_SECONDS = 0.4, 0.12  # how often in a second the tracking is lost, and for how long

THUMB = [(15, -25, -105), (4, -30, -62), (0, -20, -27), (0, -5, 0)]
INDEX = [(28, 0, -118), (4, 38, -70), (1, 34, -36), (0, 20, -15), (0, 5, 0)]
OTHER = np.array([(28, 2, -118), (4, 40, -72), (2, 52, -40), (2, 48, -24), (2, 38, -14)])
PINCHING = np.vstack([(35, -10, -135), THUMB, INDEX, *(OTHER + (x, 0, -x / 5) for x in (19, 37, 53))]) / 1000
"""The joints in a frame at the pinch, with y from the thumb to the index finger and z along the fingers."""
OPENING = np.outer([0, 0, -0.25, -0.6, -1, 0, 0, 0.5, 0.8, 1, *[0, 0, 0.3, 0.5, 0.6] * 3], (0, 0.035, 0))
"""What opening the hand adds to them."""


def ease(share):
    """A minimum-jerk move from 0 to 1."""
    share = np.clip(share, 0, 1)
    return share**3 * (10 - 15 * share + 6 * share**2)


def square_with(pose):
    """The turn about z, within an eighth of a turn, at which the fingers meet a box's faces."""
    return (2 * math.atan2(pose[5], pose[6]) + math.pi / 4) % (math.pi / 2) - math.pi / 4


def intention(scene, state):
    """Where the hand means to pinch and to let go (or to stop), each as x, y, z and yaw, and how high it carries."""
    poses, half = state[scene.layout.object_pose : scene.layout.object_vel].reshape(-1, 7), scene.geometry.half_extents
    fact = scene.setup.task.goal[0]
    if fact.predicate not in ("holding", "on", "inside", "inserted") or scene.geometry.joint.max() >= 0:
        raise SystemExit("The script knows lift, stack, pick_place and peg_insert.")
    body, other = (scene.names.index(fact.bodies[end]) for end in (0, -1))
    grasp = np.r_[poses[body, :2], max(poses[body, 2], 2 * half[body, 2] - 0.02), square_with(poses[body])]
    ends = {"holding": 0.15, "on": 2 * half[other, 2], "inside": 0.015, "inserted": 0.0}
    place = np.r_[poses[other, :2], grasp[2] + ends[fact.predicate], square_with(poses[other])]
    return grasp, place, np.delete(2 * half[:, 2], body).max(initial=0) + grasp[2] + 0.04, fact.predicate != "holding"


def scripted_track(scene, seed):
    state, random = scene.start_state(seed), np.random.default_rng([seed, *b"hand"])
    (grasp, place, height, lets_go), pace, lean = intention(scene, state), random.normal(1, PACE), random.normal(*LEAN)
    # A pose here is x, y, z, yaw, lean and roll.
    errors = random.normal(0, [AIM, AIM, AIM, YAW, TILT, TILT], (2, 6))
    grasp, place = np.c_[[grasp, place], [lean, lean], [0, 0]] + errors
    first = np.r_[random.normal((0.4, -0.05, 0.2), 0.02), 0, lean, 0]
    up, over, away = (np.r_[pose[:2], max(height, pose[2]), pose[3:]] for pose in (grasp, place, place))
    away[2] = place[2] + 0.1
    # Each move's end, its seconds, and the seconds by which the next begins after it. Most overlap.
    moves = [(up + (0, 0, 0.02, 0, 0, 0), 0.7, -0.25), (grasp, 0.55, 0.25), (up, 0.45, -0.15), (over, 0.75, -0.15)]
    moves += [(place, 0.55, 0.25), (away if lets_go else place, 0.45, 0.1)]
    lengths, pauses = (np.array([move[column] for move in moves]) / max(pace, 0.5) for column in (1, 2))
    ends = np.cumsum(lengths + pauses) - pauses
    seconds = np.arange(0, ends[-1] + pauses[-1], 1 / RATE)
    ways = np.diff([first, *(move[0] for move in moves)], axis=0)
    poses = first + ease((seconds[:, None] - ends) / lengths + 1) @ ways
    closing, opening = (ease((seconds - ends[move] - random.normal(0, TIMING)) / 0.25 + 0.4) for move in (1, 4))
    shapes = random.normal(1, SIZE) * (PINCHING + (1 - closing + lets_go * opening)[:, None, None] * OPENING)
    frames = Rotation.from_euler("ZYX", poses[:, 3:] * (1, -1, 1) + (0, 0, math.pi)).as_matrix()
    drift = gaussian_filter1d(random.normal(size=(len(seconds) + 4 * RATE, 3)), RATE / 2, axis=0)[2 * RATE : -2 * RATE]
    offsets = poses[:, :3] + random.normal(0, BIAS, 3) + DRIFT * drift * math.sqrt(RATE * math.sqrt(math.pi))
    joints = shapes @ frames.transpose(0, 2, 1) + offsets[:, None] + random.normal(0, JITTER, shapes.shape)
    lost = np.convolve(random.random(len(seconds)) < LOSSES / RATE, np.ones(round(LOSS_SECONDS * RATE)), "same") > 0
    return make_track(scene, state, seconds[~lost], joints[~lost])


def write_tracks(folder, setup, seeds):
    for number, seed in enumerate(seeds):
        write_track(folder / f"scripted_{number:05}.json", scripted_track(get_scene(setup), seed))
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task")
    parser.add_argument("-n", type=int, default=50)
    parser.add_argument("-o", type=Path, required=True, help="the folder")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    write_tracks(options.o, make_setup(options.task), episode_seeds("demos", options.seed)[: options.n])
