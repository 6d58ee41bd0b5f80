"""Collision checking, inverse kinematics and motion planning. docs/motion-planning.md is the guide."""

from demoforge.planners.motion.ik import solve_ik
from demoforge.planners.motion.model import Held, SphereModel
from demoforge.planners.motion.obstacles import Obstacles
from demoforge.planners.motion.rrt import rrt_connect
from demoforge.planners.motion.simplify import shortcut
from demoforge.planners.motion.space import Space

__all__ = ["Held", "Obstacles", "Space", "SphereModel", "rrt_connect", "shortcut", "solve_ik"]
