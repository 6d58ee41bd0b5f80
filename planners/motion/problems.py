"""The JSON file of motion-planning problems."""

import functools
import json
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta

from demoforge.planners.motion.collision.model import Held, SphereModel
from demoforge.planners.motion.collision.obstacles import Obstacles
from demoforge.planners.motion.collision.scans import arm_spheres, scan_shapes
from demoforge.planners.motion.goals import ToolGoal
from demoforge.planners.motion.planning import Motion, plan, plan_straight
from demoforge.planners.motion.query import MotionPlanner
from demoforge.planners.motion.space import Space
from demoforge.planners.motion.upright import Upright
from demoforge.sim.errors import DemoforgeError
from demoforge.sim.importers.files import resolve_relative
from demoforge.sim.poses import IDENTITY, Pose, conjugate, flat, normalize, rotate, scale
from demoforge.sim.robots import Robot
from demoforge.sim.robots.kinematics import links_to_tool, tool_pose
from demoforge.sim.task import Data, Mount, Shape

MAX_CHARACTERS = 100_000_000
MAX_SHAPES = 10_000
MAX_HELD_SHAPES = 16
MAX_GOALS = 1000
MAX_ARMS = 4
MAX_SCANS = 16
UP = (0.0, 0.0, 1.0)
Number = Annotated[float, Meta(ge=-100, le=100)]
Size = Annotated[float, Meta(ge=1e-5, le=100)]
Joints = tuple[Number, ...]


class Placed(Data, frozen=True, kw_only=True):
    position: tuple[Number, Number, Number]
    quat_xyzw: tuple[Number, Number, Number, Number] = IDENTITY[1]
    name: Any = None

    def __post_init__(self) -> None:
        if abs(sum(part * part for part in self.quat_xyzw) - 1) > 0.05:
            raise ValueError("`quat_xyzw` must have length 1")

    @property
    def pose(self) -> Pose:
        return self.position, normalize(self.quat_xyzw)


class Box(Placed, frozen=True):
    half_extents: tuple[Size, Size, Size]


class Cylinder(Placed, frozen=True):
    radius: Size
    length: Size


class Sphere(Placed, frozen=True):
    radius: Size


class Scan(Placed, frozen=True, kw_only=True):
    """A point cloud or a mesh. `read_problems` resolves `file` against the folder of the problem file."""

    file: str
    position: tuple[Number, Number, Number] = IDENTITY[0]
    voxel: Annotated[float, Meta(ge=0.001, le=1)] = 0.01
    scale: Size = 1.0
    arm_at: Joints | None = None
    """The arm's joint positions, if the scan shows the arm. It is then filtered out."""


class Shapes(Data, frozen=True, kw_only=True):
    boxes: tuple[Box, ...] = ()
    cylinders: tuple[Cylinder, ...] = ()
    spheres: tuple[Sphere, ...] = ()

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return (
            *(Shape("box", scale(box.half_extents, 2.0), *box.pose) for box in self.boxes),
            *(
                Shape("cylinder", (2 * cylinder.radius, 2 * cylinder.radius, cylinder.length), *cylinder.pose)
                for cylinder in self.cylinders
            ),
            *(Shape("sphere", (2 * sphere.radius,) * 3, *sphere.pose) for sphere in self.spheres),
        )


class Problem(Shapes, frozen=True):
    """One query. The inherited shapes are the obstacles, in the base frame."""

    start: Joints
    goal: Joints | None = None
    goals: Annotated[tuple[Joints, ...], Meta(max_length=MAX_GOALS)] = ()
    goal_pose: Placed | tuple[Placed | None, ...] | None = None
    """The tool's pose, or one for each arm."""
    straight: bool = False
    upright: Annotated[float, Meta(ge=0.001, le=3.14)] | None = None
    """The radians by which each tool may tilt from its orientation at the start."""
    opening: Annotated[float, Meta(ge=0)] | None = None
    scans: Annotated[tuple[Scan, ...], Meta(max_length=MAX_SCANS)] = ()
    held: Shapes = Shapes()
    """What the first arm holds, in its tool frame."""
    scene: Any = None
    index: Any = None

    def __post_init__(self) -> None:
        if not (self.joint_goals or self.goal_pose):
            raise ValueError("A problem needs `goal`, `goals` or `goal_pose`")
        if self.straight and (self.joint_goals or not self.goal_pose):
            raise ValueError("`straight` needs `goal_pose`, and no other goal")
        if len(self.boxes + self.cylinders + self.spheres) > MAX_SHAPES or len(self.held.shapes) > MAX_HELD_SHAPES:
            raise ValueError(f"A problem may have {MAX_SHAPES:,} obstacles and {MAX_HELD_SHAPES} held shapes at most")

    @property
    def joint_goals(self) -> list[Joints]:
        return [*self.goals] if self.goal is None else [self.goal, *self.goals]

    @property
    def tool_poses(self) -> list[Pose | None]:
        places = (self.goal_pose,) if isinstance(self.goal_pose, Placed) else self.goal_pose or ()
        return [place.pose if place else None for place in places]

    def solve(self, model: SphereModel, planner: MotionPlanner, seed: int, timeout: float) -> Motion:
        space = make_space(model, self.shapes, self.held.shapes, self.opening, self.scans)
        if self.upright:
            arms = enumerate(np.reshape(self.start, (len(model.tools), -1)))
            up_axes = {arm: rotate(conjugate(tool_pose(model.chain, arm, joints)[1]), UP) for arm, joints in arms}
            space = space.on_meshes(*(Upright(self.upright, up, UP, arm) for arm, up in up_axes.items()))
        tool_goals = [ToolGoal(*self.tool_poses)] if self.goal_pose else []
        if self.straight:
            return plan_straight(space, self.start, tool_goals[0])
        return plan(space, self.start, [*self.joint_goals, *tool_goals], planner, seed=seed, timeout=timeout)


class ProblemFile(Data, frozen=True):
    problems: tuple[Problem, ...]
    joints: tuple[str, ...] | None = None
    """The names of one arm's joints, in the order of a configuration."""
    arms: Annotated[tuple[Mount, ...], Meta(min_length=1, max_length=MAX_ARMS)] = (Mount(),)
    source: str = ""
    licence: str = ""
    conventions: str = ""


def read_problems(path: Path, robot: Robot) -> ProblemFile:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_CHARACTERS + 1)
    if len(text) > MAX_CHARACTERS:
        raise DemoforgeError(f"{path} has more than {MAX_CHARACTERS:,} characters. Split it into several files.")
    try:
        content = msgspec.convert(json.loads(text), ProblemFile)
    except (json.JSONDecodeError, RecursionError) as error:
        raise DemoforgeError(f"{path} is not JSON in UTF-8: {error}.") from None
    except (msgspec.ValidationError, ValueError) as error:
        raise DemoforgeError(f"{path}: {error}. docs/guides/motion-planning.md describes the format.") from None
    names = tuple(link.joint.name for link in links_to_tool(robot) if link.joint)
    if content.joints not in (None, names):
        raise DemoforgeError(f"{path}: `joints` must be the {robot.name}'s, in this order: {', '.join(names)}.")
    dof = len(names) * len(content.arms)
    for index, problem in enumerate(content.problems):
        where = f"{path}: `$.problems[{index}]`"
        if any(len(joints) != dof for joints in (problem.start, *problem.joint_goals)):
            raise DemoforgeError(f"{where} needs {dof} numbers in its start and in each goal.")
        if problem.goal_pose and (len(problem.tool_poses) > len(content.arms) or not any(problem.tool_poses)):
            raise DemoforgeError(f"{where} needs from 1 to {len(content.arms)} poses in `goal_pose`, as `arms` has.")
        if (problem.opening or 0.0) > robot.opening:
            raise DemoforgeError(f"{where} has an `opening` above the {robot.name}'s {robot.opening} m.")
        if any(scan.arm_at is not None and len(scan.arm_at) != dof for scan in problem.scans):
            raise DemoforgeError(f"{where} needs {dof} numbers in a scan's `arm_at`.")
        for scan in problem.scans:
            msgspec.structs.force_setattr(scan, "file", str(resolve_relative(path, scan.file)))
            # `make_space` hashes its scans, and a name may be any JSON value, such as a list.
            msgspec.structs.force_setattr(scan, "name", None)
            if not Path(scan.file).is_file():
                raise DemoforgeError(f"{where} names the scan {scan.file}, which does not exist.")
    return content


@functools.lru_cache(maxsize=1)
def make_space(
    model: SphereModel,
    shapes: tuple[Shape, ...],
    held: tuple[Shape, ...],
    opening: float | None,
    scans: tuple[Scan, ...] = (),
) -> Space:
    """Cached, so that consecutive problems with the same scene share a space, and therefore a roadmap."""
    for scan in scans:
        arm = None if scan.arm_at is None else arm_spheres(make_space(model, (), held, opening), scan.arm_at)
        shapes += scan_shapes(scan.file, scan.voxel, scan.pose, scan.scale, arm)
    obstacles = Obstacles(shapes + held, [0] * len(shapes) + [1] * len(held))
    gap = model.robot.opening if opening is None else opening
    return model.space(obstacles, np.array([flat(IDENTITY)] * 2), gap, held=Held(1, IDENTITY) if held else None)
