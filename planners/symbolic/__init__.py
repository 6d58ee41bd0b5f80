"""Task planning on PDDL: `ground` a problem once, then `solve` it from any number of states."""

from demoforge.planners.symbolic.search import SearchTimeout
from demoforge.planners.symbolic.syntax import PddlError
from demoforge.planners.symbolic.task import GroundTask, ground

__all__ = ["GroundTask", "PddlError", "SearchTimeout", "ground"]
