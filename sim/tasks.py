"""The bundled tasks. To add one, write its function and list it in `TASKS`."""

import inspect
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from demoforge.sim.errors import unknown
from demoforge.sim.furniture import pot, socket
from demoforge.sim.task import (
    ANY_YAW,
    GREEN,
    RED,
    YELLOW,
    Gauge,
    Mount,
    Region,
    Task,
    box,
    hand_empty,
    holding,
    inserted,
    inside,
    lifted,
    marker,
    on,
    open_bin,
    spot,
    tool_at,
    upright,
)

FILE_ENDINGS = (".toml", ".py")
TABLE_CENTER = Region(x=(0.4, 0.6), y=(-0.15, 0.15), yaw=ANY_YAW)
LEFT, RIGHT = range(2)
TWO_ARMS = (Mount((0.0, 0.35, 0.0)), Mount((0.0, -0.35, 0.0)))


def reach() -> Task:
    """Move the gripper to the green ball."""
    goal = marker("goal", Region(x=(0.35, 0.65), y=(-0.25, 0.25), z=(0.03, 0.35)), "the green ball")
    return Task(objects=(goal,), goal=(tool_at(goal),))


def lift() -> Task:
    """Pick up the red cube."""
    cube = box("cube", 0.04, TABLE_CENTER, RED, "the red cube")
    return Task(objects=(cube,), goal=(holding(cube), lifted(cube)))


def pick_place() -> Task:
    """Carry the red cube past the wall and put it in the bin."""
    cube = box("cube", 0.04, Region(x=(0.4, 0.6), y=(-0.28, -0.15), yaw=ANY_YAW), RED, "the red cube")
    wall = box("wall", (0.3, 0.02, 0.12), spot(0.5, 0.0), words="the wall", kind="fixed")
    tray = open_bin("bin", (0.16, 0.16, 0.05), Region(x=(0.45, 0.55), y=(0.18, 0.24)), words="the bin")
    return Task(objects=(cube, wall, tray), goal=(inside(cube, tray), hand_empty()))


def stack() -> Task:
    """Put the red cube on the green one."""
    cube_a = box("cube_a", 0.04, TABLE_CENTER, RED, "the red cube")
    cube_b = box("cube_b", 0.04, TABLE_CENTER, GREEN, "the green cube")
    return Task(objects=(cube_a, cube_b), goal=(on(cube_a, cube_b), hand_empty()))


def peg_insert() -> Task:
    """Push the square peg all the way into its hole, which is 2 mm wider."""
    peg = box("peg", (0.03, 0.03, 0.09), Region(x=(0.4, 0.6), y=(-0.2, -0.06), yaw=ANY_YAW), RED, "the peg")
    hole = socket("socket", 0.032, Region(x=(0.4, 0.6), y=(0.06, 0.2), yaw=ANY_YAW))
    return Task(objects=(peg, hole), goal=(inserted(peg, hole),))


def handover() -> Task:
    """Pass the baton from the right arm to the left in the air, and put it in the bin."""
    start = Region(x=(0.38, 0.48), y=(-0.62, -0.56), yaw=(-0.4, 0.4))
    baton = box("baton", (0.03, 0.24, 0.03), start, YELLOW, "the baton")
    baton = replace(baton, density=400.0, grips=((0.0, -0.09, 0.0), (0.0, 0.09, 0.0)))
    tray = open_bin("bin", (0.2, 0.34, 0.04), Region(x=(0.4, 0.48), y=(0.57, 0.62)), words="the bin")
    passed = Gauge("passed", "baton", (holding(baton, RIGHT), holding(baton, LEFT), lifted(baton)), seconds=0.1)
    return Task((baton, tray), (passed.full, inside(baton, tray), hand_empty()), arms=TWO_ARMS, gauges=(passed,))


def two_arm_lift() -> Task:
    """Lift the pot by both handles, and keep it level."""
    load = pot("pot", Region(x=(0.42, 0.52), y=(-0.05, 0.05), yaw=(-0.4, 0.4)))
    return Task((load,), (holding(load, LEFT), holding(load, RIGHT), lifted(load), upright(load)), arms=TWO_ARMS)


TASKS: dict[str, Callable[[], Task]] = {
    task.__name__: task for task in (reach, lift, pick_place, stack, peg_insert, handover, two_arm_lift)
}


def get_task(name: str) -> Task:
    """A bundled task, or the one in a Python or TOML file."""
    if name.lower().endswith(FILE_ENDINGS):
        from demoforge.sim.custom.task_file import load_task

        return load_task(Path(name).expanduser())
    if name not in TASKS:
        raise unknown("task", name, [*TASKS, "FILE.toml", "FILE.py"])
    return replace(TASKS[name](), name=name, words=inspect.getdoc(TASKS[name]) or "")


def gym_id(name: str) -> str:
    """Such as `demoforge/PickPlace-v0` for `pick_place`."""
    return f"demoforge/{name.title().replace('_', '')}-v0"
