"""The input and the output of a skill's sampler: the planning context, and goals for the tool."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from demoforge.planners.motion import solve_ik
from demoforge.sim.geometry.attachments import displacement, screw_axis
from demoforge.sim.geometry.predicates import half_height
from demoforge.sim.poses import Pose, compose, flat, invert, rotate, scale
from demoforge.sim.robots.kinematics import tool_pose
from demoforge.sim.scene import Scene
from demoforge.sim.state import finger_sum
from demoforge.sim.task import Body, Vector

AXES = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
UP = AXES[2]


class PlanningContext(NamedTuple):
    """The world at one step, for planning one arm's motion. Objects are indices, and poses are in the base frame."""

    scene: Scene
    state: np.ndarray
    poses: list[Pose]
    """The pose of each object."""
    arm: int
    tool: Pose
    target: Pose
    """The controller's target pose for the tool."""
    joints: np.ndarray
    """The arm's joints at that target."""
    held: tuple[int | None, ...]
    """The object in each arm's gripper."""
    rng: np.random.Generator
    failed_grasps: Sequence[tuple[int, Pose]] = ()
    """The grasps that have missed or lost an object in this episode: the object, and the tool's pose in its frame."""
    leaving: bool = False
    """Whether the last skill released a grasp on a surface, which may leave the open fingers very near the object."""

    def body(self, index: int) -> Body:
        return self.scene.factors.bodies(self.scene.factors.key(self.state))[index]

    def half_extents(self, body: int) -> list[float]:
        scene = self.scene
        extents = scene.half_extents(self.state) if scene.factors.random else scene.geometry.half_extents
        return list(extents[body].tolist())

    def half_height(self, body: int, pose: Pose | None = None) -> float:
        return half_height(self.half_extents(body), pose or self.poses[body])

    def grasp_pose(self, body: int) -> Pose:
        """The body's pose in the tool frame."""
        return compose(invert(self.tool), self.poses[body])

    def joint(self, body: int) -> float:
        return float(self.state[self.scene.geometry.joint[body]])

    def joint_motion(self, body: int, position: float) -> Pose:
        """The base-frame transform that moving a body's joint to `position` applies to it and its attachments."""
        moved = compose(self.poses[body], displacement(screw_axis(self.body(body)), position - self.joint(body)))
        return compose(moved, invert(self.poses[body]))

    def joints_for(self, pose: Pose) -> np.ndarray | None:
        """Inverse kinematics for a tool pose, seeded with the present joints, or else with the home configuration."""
        joints = cached_ik(self.scene, self.arm, pose, self.joints)
        return cached_ik(self.scene, self.arm, pose, self.scene.chain.home) if joints is None else joints

    @property
    def gap(self) -> float:
        """The distance between the fingers, in metres."""
        return float(finger_sum(self.scene.layout, self.state, self.scene.layout.finger_pos, self.arm))

    @property
    def is_tilted(self) -> bool:
        """Whether the tool's target is more than about 18 degrees from pointing straight down."""
        return rotate(self.target[1], UP)[2] > -0.95

    @property
    def base(self) -> Vector:
        return self.scene.setup.task.arms[self.arm].position

    def toward_base(self, point: Vector) -> Vector:
        """The horizontal unit vector from a point toward the arm's base."""
        x = self.base[0] - point[0]
        y = self.base[1] - point[1]
        return scale((x, y, 0.0), 1 / max(math.hypot(x, y), 1e-9))


class ToolMove(NamedTuple):
    """A goal pose for the tool in the base frame, and how to approach it."""

    pose: Pose
    axis: Vector = UP
    """The approach axis: a unit vector from the goal outward."""
    approach_length: float = 0.0
    """The length of the straight final approach, in metres."""
    clearance: float = math.inf
    """The clearance on each side of a carried object during the approach, in metres, if the fit is tight."""
    opening: float | None = None
    """The gap between empty fingers during the move, in metres. None is fully open."""
    via: Sequence[Pose] = ()
    """The waypoints of a prescribed path, if no other path will do."""
    follow: Callable[[PlanningContext], Pose | None] | None = None
    """Recomputes the goal pose at each step, and returns None when the move is finished."""
    brushes: int | None = None
    """An object that the hand passes more closely than its spheres allow. The final approach is not checked for it."""


def with_held(held: tuple[int | None, ...], arm: int, body: int | None) -> tuple[int | None, ...]:
    """`PlanningContext.held` with `body` in this arm's gripper."""
    return tuple(body if index == arm else each for index, each in enumerate(held))


def cached_ik(scene: Scene, arm: int, pose: Pose, start: np.ndarray) -> np.ndarray | None:
    """`solve_ik` with an LRU cache, since routing queries each pose many times."""
    joints = _cached_ik(scene, arm, flat(pose).tobytes(), start.tobytes())
    return None if joints is None else joints.copy()


@functools.lru_cache(maxsize=4096)
def _cached_ik(scene: Scene, arm: int, pose: bytes, start: bytes) -> np.ndarray | None:
    numbers = np.frombuffer(pose).tolist()
    return solve_ik(scene.chain, arm, (numbers[:3], numbers[3:]), np.frombuffer(start))


@functools.lru_cache(maxsize=32)
def working_radius(scene: Scene) -> float:
    """The arm's preferred reach: the tool's horizontal distance from the base in the home configuration, in metres."""
    return math.dist(tool_pose(scene.chain, 0, scene.chain.home)[0][:2], scene.chain.mounts[0, :2])
