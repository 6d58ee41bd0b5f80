"""`reach`: the simplest task, with nothing to touch."""

from demoforge.sim.task import Region, Task, marker, tool_at


def task() -> Task:
    """Move the gripper to the green ball."""
    goal = marker("goal", Region(x=(0.35, 0.65), y=(-0.25, 0.25), z=(0.03, 0.35)), "the green ball")
    return Task(objects=(goal,), goal=(tool_at(goal),))
