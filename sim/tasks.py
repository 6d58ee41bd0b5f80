"""The bundled tasks. To add one, write its function and list it in `TASKS`."""

import inspect
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from demoforge.sim.errors import DemoforgeError, unknown
from demoforge.sim.furniture import bookcase, chest, coffee_maker, cupboard, post, pot, sink_unit, socket, stained_mug
from demoforge.sim.task import (
    ANY_YAW,
    BLUE,
    GREEN,
    RED,
    YELLOW,
    Body,
    Color,
    Fact,
    Gauge,
    Interval,
    Mount,
    Region,
    Task,
    at,
    box,
    closed,
    hand_empty,
    holding,
    inserted,
    inside,
    lifted,
    marker,
    negation,
    on,
    open_bin,
    opened,
    spot,
    tool_at,
    under,
    upright,
)
from demoforge.sim.towers import COLORS, read_goal, words_of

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


def push() -> Task:
    """Push the puck, which is too wide to grasp, onto the green spot."""
    start, end = Region(x=(0.45, 0.55), y=(-0.12, -0.02)), Region(x=(0.38, 0.62), y=(0.12, 0.22))
    puck = Body("puck", (post(0, 0, (-0.015, 0.015), 0.1),), start, RED, words="the puck", friction=0.3)
    goal = Body("goal", (post(0, 0, (-0.0005, 0.0005), 0.14),), end, (*GREEN[:3], 0.55), "marker", "the green spot")
    return Task(objects=(puck, goal), goal=(at(puck, goal),))


def peg_insert() -> Task:
    """Push the square peg all the way into its hole, which is 2 mm wider."""
    peg = box("peg", (0.03, 0.03, 0.09), Region(x=(0.4, 0.6), y=(-0.2, -0.06), yaw=ANY_YAW), RED, "the peg")
    hole = socket("socket", 0.032, Region(x=(0.4, 0.6), y=(0.06, 0.2), yaw=ANY_YAW))
    return Task(objects=(peg, hole), goal=(inserted(peg, hole),))


def drawer() -> Task:
    """Open the drawer, put the red cube in it, and close it."""
    cabinet, tray, handle = chest(Region(x=(0.68, 0.72), y=(0.08, 0.16), yaw=(-0.1, 0.35)))
    cube = box("cube", 0.04, Region(x=(0.38, 0.52), y=(-0.3, -0.18), yaw=ANY_YAW), RED, "the red cube")
    return Task(objects=(cabinet, tray, handle, cube), goal=(inside(cube, tray), closed(tray), hand_empty()))


def door() -> Task:
    """Pull the cupboard's door wide open, and let go."""
    shell, leaf, handle = cupboard(Region(x=(0.72, 0.78), y=(-0.15, -0.03), yaw=(-0.2, 0.2)))
    return Task(objects=(shell, leaf, handle), goal=(opened(leaf), hand_empty()))


def shelf() -> Task:
    """Fetch the red carton from behind the others on the shelf, and put it in the bin."""
    board = (0.2, 0.2)

    def carton(name: str, height: float, x: Interval, y: Interval, color: Color) -> Body:
        return box(
            f"{name}_carton", (0.04, 0.04, height), Region(x, y, board, (-0.3, 0.3)), color, f"the {name} carton"
        )

    wanted = carton("red", 0.08, (0.735, 0.75), (-0.08, 0.08), RED)
    left = carton("green", 0.13, (0.655, 0.67), (0.046, 0.1), GREEN)
    right = carton("yellow", 0.13, (0.655, 0.67), (-0.1, -0.046), YELLOW)
    tray = open_bin("bin", (0.18, 0.18, 0.06), Region(x=(0.4, 0.48), y=(-0.44, -0.38)), BLUE, "the bin")
    objects = (bookcase("shelf", spot(0.73, 0.0), board[0]), wanted, left, right, tray)
    return Task(objects, goal=(inside(wanted, tray), hand_empty()))


def blocks(goal: str = "(on a b) (on b c)") -> Task:
    """Build the towers that the goal describes, from the blocks a to h."""
    names, facts = read_goal(goal)
    start = Region(x=(0.36, 0.64), y=(-0.26, 0.26), yaw=ANY_YAW)
    cubes = tuple(box(name, 0.04, start, COLORS[name][1], f"the {COLORS[name][0]} block") for name in names)
    return Task(objects=cubes, goal=facts, words=words_of(facts))


def kitchen() -> Task:
    """Rinse the mug under the tap, stand it in the coffee maker, and leave the tap closed."""
    clean = Fact("rinsed", ("mug",))
    mug, dregs = stained_mug(Region(x=(0.38, 0.46), y=(0.02, 0.12), yaw=(-1.2, 1.2)), clean)
    sink, spout, tap, handle, water = sink_unit(Region(x=(0.6, 0.64), y=(-0.24, -0.2), yaw=(-0.3, 0.0)))
    machine = coffee_maker("coffee_maker", Region(x=(0.58, 0.64), y=(0.26, 0.32), yaw=(0.2, 0.6)))
    rinsed = Gauge("rinsed", "mug", (negation(closed(tap)), under(mug, spout), upright(mug)), seconds=1.0)
    goal = (clean, inside(mug, machine), upright(mug), closed(tap), hand_empty())
    return Task((mug, dregs, sink, spout, tap, handle, water, machine), goal, gauges=(rinsed,))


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
    task.__name__: task
    for task in (reach, lift, pick_place, stack, push, peg_insert, drawer, door, shelf, blocks, kitchen)
    + (handover, two_arm_lift)
}
STEP_LIMITS = {"drawer": 600, "door": 300, "shelf": 800, "blocks": 1500, "kitchen": 800, "handover": 500}
"""Gymnasium's default for the tasks that need more than 200 steps."""


def get_task(name: str, goal: str | None = None) -> Task:
    """A bundled task, or the one in a Python or TOML file. Only `blocks` takes a goal."""
    if goal is not None and name != "blocks":
        raise DemoforgeError(f"Only the task blocks takes a goal, and {name} has its own. Leave the goal out.")
    if name.lower().endswith(FILE_ENDINGS):
        from demoforge.sim.custom.task_file import load_task

        return load_task(Path(name).expanduser())
    if name not in TASKS:
        raise unknown("task", name, [*TASKS, "FILE.toml", "FILE.py"])
    task = TASKS[name]() if goal is None else blocks(goal)
    return replace(task, name=name, words=task.words or inspect.getdoc(TASKS[name]) or "")


def gym_id(name: str) -> str:
    """Such as `demoforge/PickPlace-v0` for `pick_place`."""
    return f"demoforge/{name.title().replace('_', '')}-v0"
