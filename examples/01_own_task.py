"""A task of your own, with your own meshes. Its path goes wherever a task's name does:

    demoforge generate examples/01_own_task.py -n 20 -o spool.hdf5
    demoforge teleop examples/01_own_task.py -o spool.hdf5

`tidy.toml` shows the other way to write a task.
"""

import tempfile
from pathlib import Path

import trimesh

from demoforge.sim import Task, mesh_body
from demoforge.sim.task import ANY_YAW, BLUE, YELLOW, Region, hand_empty, inside

# Outlines in millimetres, as radius and height. Both shapes are concave.
SPOOL = [(0, 0), (22, 0), (22, 8), (12, 14), (12, 36), (22, 42), (22, 50), (0, 50)]
BOWL = [(0, 0), (70, 0), (100, 55), (93, 55), (66, 8), (0, 8)]


def task() -> Task:
    """Put the spool in the bowl."""
    left, right = Region(x=(0.45, 0.55), y=(0.14, 0.2)), Region(x=(0.4, 0.6), y=(-0.2, -0.08), yaw=ANY_YAW)
    # Files of your own would lie beside this one, as in Path(__file__).parent / "bowl.stl".
    with tempfile.TemporaryDirectory() as folder:
        for name, outline in (("spool", SPOOL), ("bowl", BOWL)):
            trimesh.creation.revolve(outline, sections=32).export(Path(folder, f"{name}.stl"))
        spool = mesh_body("spool", Path(folder, "spool.stl"), right, YELLOW, "the spool", scale=0.001)
        bowl = mesh_body("bowl", Path(folder, "bowl.stl"), left, BLUE, "the bowl", kind="fixed", scale=0.001)
    return Task(objects=(spool, bowl), goal=(inside(spool, bowl), hand_empty()))
