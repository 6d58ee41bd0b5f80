"""The MimicGen transform: maps a segment to the objects' present poses, once for each of their symmetries."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from demoforge.planners.motion import solve_ik
from demoforge.planners.multiply.paths import METRES_PER_RADIAN, SPACING, pose_distance
from demoforge.planners.multiply.segments import MIN_UP_COSINE, Segment, body_symmetries, push_frame
from demoforge.planners.tamp.context import PlanningContext, ToolMove, with_held
from demoforge.planners.tamp.lookahead import contact_bodies
from demoforge.planners.tamp.routes import CONTACT_DISTANCE, CollisionChecker
from demoforge.sim.poses import IDENTITY, Pose, add, compose, invert, multiply, norm, rotate, rotvec_between, scale
from demoforge.sim.robots.kinematics import solve_local_ik, tool_pose
from demoforge.sim.task import Quaternion, Vector

GRIPPER_TURNS = (IDENTITY[1], (0.0, 0.0, 1.0, 0.0))
"""The gripper's symmetries: a half turn about the tool's own axis swaps the fingers."""
GRASP_MATCH_ANGLE = 0.3
"""A grasp whose rotation error is within this many radians of the best match counts as the source's grasp."""
MAX_DETOUR = 0.005
"""The extra travel, in metres, that is accepted in order to follow more of a segment."""
IK_TOLERANCE = 0.01
"""The `pose_distance` by which an arm of fewer than six joints may miss a pose, since it lacks some orientations."""
CHECK_STRIDE = 10
"""The stride at which a path's poses are checked for collisions."""


class TransformedSegment(NamedTuple):
    """A segment that is transformed into the present layout."""

    segment: Segment
    frame: Pose
    """The anchor's pose, rotated by one of its symmetries."""
    symmetry: Pose
    """A symmetry of what moves along the path: the held object, or the gripper."""
    latest_entry: int

    def tool(self, context: PlanningContext, index: int) -> Pose:
        """The tool's pose at an index of the path, given the present pose of the held object in the gripper."""
        pose = compose(compose(self.frame, self.segment.path[index]), self.symmetry)
        held = context.held[context.arm]
        return pose if self.segment.grasp is None or held is None else compose(pose, invert(context.grasp_pose(held)))

    def cost(self, context: PlanningContext) -> float:
        """The distance to the entry, in metres. It is deterministic, so that similar layouts get similar demos."""
        return pose_distance(context.target, self.tool(context, self.latest_entry), METRES_PER_RADIAN)

    def entry(self, context: PlanningContext) -> int:
        """The earliest index at which the path can be joined without a detour."""
        indices = range(self.latest_entry, -1, -CHECK_STRIDE)
        lengths = {
            index: math.dist(context.target[0], self.tool(context, index)[0]) - index * SPACING for index in indices
        }
        return min(index for index, length in lengths.items() if length <= lengths[indices[0]] + MAX_DETOUR)

    def feasible_joints(self, context: PlanningContext, entry: int) -> np.ndarray | None:
        """The arm's joints at the path's end, or None if the path is unreachable or in collision.

        The table and the segment's own objects are ignored: the source demo shows how close to those the arm may come.
        """
        scene = context.scene
        segment = self.segment
        last = len(segment.path) - 1
        tools = [self.tool(context, index) for index in (*range(entry, last, CHECK_STRIDE), last)]
        joints = [context.joints]
        is_free_motion = segment.is_approach and not segment.is_articulation
        if is_free_motion and joints_for(context, tools[0], context.joints) is None:
            joints = [scene.chain.home]  # The wrist may have to turn the long way round, which the router can plan.
        for tool in tools:
            solution = joints_for(context, tool, joints[-1], any_tilt=not segment.is_approach)
            if solution is None:
                return None
            joints.append(solution)
        ignored = [*map(scene.names.index, segment.action.bodies + segment.departs_from), len(scene.names)]
        ignored += contact_bodies(context, segment.action)
        held = context.held[context.arm]
        goal = ToolMove(tools[-1], opening=segment.opening)
        carried = held is not None and scene.geometry.movable[held] and not segment.together
        checker = CollisionChecker(context, [body for body in ignored if not (carried and body == held)])
        path = checker.full_configurations(np.array(joints[1:]))
        free = checker.space(goal, at_ends=True).valid(path)
        if carried:
            contact_pose = tools[-1 if segment.is_approach else 0]
            airborne = [math.dist(tool[0], contact_pose[0]) > CONTACT_DISTANCE for tool in tools]
            if any(airborne):
                free[airborne] = checker.space(goal).valid(path[airborne])
        return joints[-1] if free.all() else None

    def is_feasible(self, context: PlanningContext, entry: int, later_segments: Sequence[Segment]) -> bool:
        """Whether this segment is feasible and, with the grasp that it ends in, the subtask's later approaches too."""
        joints = self.feasible_joints(context, entry)
        if joints is None:
            return False
        if context.held[context.arm] is not None or not later_segments:
            return True
        tool = self.tool(context, -1)
        held = with_held(context.held, context.arm, self.segment.anchor)
        grasped = context._replace(tool=tool, target=tool, joints=joints, held=held)
        return all(
            any(
                option.feasible_joints(grasped, option.latest_entry) is not None
                for option in transform_segment(grasped, segment)
            )
            for segment in later_segments
            if segment.grasp is not None and segment.arm == context.arm
        )


def joints_for(context: PlanningContext, pose: Pose, start: np.ndarray, any_tilt: bool = False) -> np.ndarray | None:
    """Inverse kinematics for the context's arm. With under six joints it is approximate, most so with `any_tilt`."""
    chain = context.scene.chain
    if len(start) >= 6:
        return solve_ik(chain, context.arm, pose, start)
    joints = solve_local_ik(chain, context.arm, start, pose)
    reached = tool_pose(chain, context.arm, joints)
    error = math.dist(reached[0], pose[0]) if any_tilt else pose_distance(reached, pose)
    return joints if error < IK_TOLERANCE else None


def reachable_pose(context: PlanningContext, pose: Pose) -> Pose:
    """The pose as the arm would take it, which differs where it has under six joints."""
    joints = joints_for(context, pose, context.joints) if len(context.joints) < 6 else None
    return pose if joints is None else tool_pose(context.scene.chain, context.arm, joints)


def transform_segment(context: PlanningContext, segment: Segment) -> Iterator[TransformedSegment]:
    """The segment under each symmetry that keeps it the right way up and matches the source's grasp."""
    anchor = IDENTITY if segment.anchor is None else context.poses[segment.anchor]
    held = context.held[context.arm]
    entry = segment.latest_entry()
    turns: Sequence[Quaternion] = GRIPPER_TURNS
    if segment.grasp is not None and held is not None:
        turns = _matching_turns(context, held, segment.grasp, same_end=segment.action.name == "offer")
    if segment.opening is not None:
        ratio = _size_ratio(context, segment.anchor, segment.anchor_size)
        if ratio > 1:
            segment = segment._replace(opening=min(segment.opening * ratio, context.scene.controller.opening))
    symmetries = body_symmetries(context.scene, segment.anchor)
    if segment.pushes_to is not None:
        anchor = push_frame(anchor[0], context.poses[segment.pushes_to][0])
        symmetries = [IDENTITY[1]]
    for symmetry in symmetries:
        rotation = multiply(anchor[1], symmetry)
        if rotate(rotation, segment.up)[2] > MIN_UP_COSINE:
            frame = add(anchor[0], _size_offset(context, segment, rotation)), rotation
            yield from (TransformedSegment(segment, frame, (IDENTITY[0], turn), entry) for turn in turns)


def _matching_turns(context: PlanningContext, held: int, source_grasp: Pose, same_end: bool) -> list[Quaternion]:
    """The held object's symmetries under which its grasp is the source's. `same_end` compares the grasp points too."""
    grasp = context.grasp_pose(held)
    errors = {}
    for symmetry in body_symmetries(context.scene, held):
        turned = compose(source_grasp, (IDENTITY[0], symmetry))
        errors[symmetry] = min(norm(rotvec_between(grasp[1], multiply(turn, turned[1]))) for turn in GRIPPER_TURNS)
        if same_end:
            errors[symmetry] += math.dist(invert(grasp)[0], invert(turned)[0]) / METRES_PER_RADIAN
    return [symmetry for symmetry, error in errors.items() if error < min(errors.values()) + GRASP_MATCH_ANGLE]


def _size_ratio(context: PlanningContext, body: int | None, source_size: float) -> float:
    """The body's present size divided by its size in the source demo."""
    return 1.0 if body is None else float(context.scene.factors.sizes(context.state)[body]) / source_size


def _size_offset(context: PlanningContext, segment: Segment, rotation: Quaternion) -> Vector:
    """The translation that keeps the grasp point, or the placed object's contact surface, under a change of sizes."""
    ratio = _size_ratio(context, segment.anchor, segment.anchor_size)
    held = context.held[context.arm]
    if segment.grasp is None or held is None:
        return scale(rotate(rotation, segment.path[-1 if segment.is_approach else 0][0]), ratio - 1)
    body_pose = compose((IDENTITY[0], rotation), segment.path[-1])
    rise = context.half_height(held, body_pose) * (1 - 1 / _size_ratio(context, held, segment.held_size))
    support = 0.0 if segment.anchor is None else context.half_height(segment.anchor) * (1 - 1 / ratio)
    name = segment.action.name
    return 0.0, 0.0, (-rise if name == "hold-under" else rise) + (support if name == "place-on" else -support)
