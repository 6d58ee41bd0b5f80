"""Collision checking, inverse kinematics and motion planning. docs/guides/motion-planning.md is the guide."""

from demoforge.planners.motion.collision.model import Held, SphereModel
from demoforge.planners.motion.collision.obstacles import Obstacles
from demoforge.planners.motion.collision.scans import arm_spheres, scan_shapes
from demoforge.planners.motion.goals import ToolGoal
from demoforge.planners.motion.ik import solve_ik
from demoforge.planners.motion.ompl_planner import Ompl
from demoforge.planners.motion.planners import Anytime, RRTConnect
from demoforge.planners.motion.planning import Motion, get_planner, plan, plan_straight
from demoforge.planners.motion.query import MotionPlanner, Query, path_length
from demoforge.planners.motion.roadmap import Roadmap
from demoforge.planners.motion.rrt import rrt_connect
from demoforge.planners.motion.simplify import shortcut
from demoforge.planners.motion.space import Space
from demoforge.planners.motion.timing import Trajectory, time_path
from demoforge.planners.motion.upright import Upright

__all__ = [
    "Anytime",
    "Held",
    "Motion",
    "MotionPlanner",
    "Obstacles",
    "Ompl",
    "Query",
    "RRTConnect",
    "Roadmap",
    "Space",
    "SphereModel",
    "ToolGoal",
    "Trajectory",
    "Upright",
    "arm_spheres",
    "get_planner",
    "path_length",
    "plan",
    "plan_straight",
    "rrt_connect",
    "scan_shapes",
    "shortcut",
    "solve_ik",
    "time_path",
]
