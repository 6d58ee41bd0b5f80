"""The bundled robots: what a URDF leaves unsaid about an arm."""

import math
from pathlib import Path

from demoforge.sim.errors import DemoforgeError, unknown
from demoforge.sim.grippers import FINGERS, TOOL, Flange
from demoforge.sim.links import Link
from demoforge.sim.task import Data


class Robot(Data, frozen=True):
    """A serial arm with a parallel gripper."""

    name: str
    urdf: str
    """A `package://` address, or nothing where `links` are given."""
    tool: str
    """The link between the fingertips: z points out of the gripper, and the fingers slide along y."""
    fingers: tuple[str, ...]
    """The finger joints. They move together, from closed at their lower limit to open at their upper."""
    home: tuple[float, ...]
    """The arm's joints at the start. The controller also pulls a redundant elbow toward this posture."""
    stiffness: tuple[float, ...]
    """Each arm joint's servo gain, in N m per radian. Keep stiffness * lag * timestep under twice the inertia that
    the joint moves with its neighbours free: MuJoCo integrates a saturated servo explicitly, and it would chatter."""
    armature: tuple[float, ...]
    """The inertia of each arm joint's motor as the joint feels it, in kg m^2."""
    acceleration: tuple[float, ...]
    """What the controller may ask of each arm joint, in radians a second squared: about what its torque can give."""
    lag: float = 0.05
    """Seconds by which a joint trails its moving target: damping over stiffness."""
    grip_stiffness: float = 1500.0
    """Each finger's servo gain, in N per metre."""
    grip_force: float = 20.0
    """The most that each finger presses, in N."""
    opening: float = 0.08
    """The gap between the open fingers, in metres."""
    links: tuple[Link, ...] = ()
    """A user's model, meshes included. `arm.robot_links` gives any robot's."""
    flange: Flange | None = None
    """Where to add the box gripper."""
    speed: tuple[float, ...] = ()
    effort: tuple[float, ...] = ()
    """Each arm joint's limits, in place of the model's."""
    touching: tuple[tuple[str, str], ...] = ()
    """Pairs of links whose hulls overlap by design, and which never collide."""
    pace: float = 1.0
    """The share of the usual tool speed that a full action asks for. A weak arm needs less, to stop in time."""
    task_scale: float = 1.0
    task_shift: float = 0.0
    """The bundled tasks, objects included, are scaled about the base and then moved this many metres along x."""


PANDA = Robot(
    name="panda",
    urdf="package://example-robot-data/robots/panda_description/urdf/panda.urdf",
    tool="panda_hand_tcp",
    fingers=("panda_finger_joint1", "panda_finger_joint2"),
    home=(0.0, -0.1, 0.0, -2.3, 0.0, 2.2, 0.7854),
    stiffness=(2000.0, 3000.0, 1800.0, 2200.0, 500.0, 500.0, 400.0),
    armature=(0.6, 0.6, 0.46, 0.46, 0.2, 0.2, 0.2),
    acceleration=(28.0, 28.0, 28.0, 32.0, 45.0, 45.0, 50.0),
)

# `demoforge robots add` drafted the numbers of the rest.
UR5 = Robot(
    name="ur5",
    urdf="package://example-robot-data/robots/ur_description/urdf/ur5_robot.urdf",
    tool=TOOL,
    fingers=FINGERS,
    flange=Flange("tool0", rpy=(0.0, 0.0, -math.pi / 2)),
    home=(-0.22, -1.557, 1.714, -1.728, -1.571, -0.22),
    stiffness=(4710.0, 6370.0, 4570.0, 1190.0, 1240.0, 743.0),
    armature=(1.5, 1.5, 1.5, 0.28, 0.28, 0.28),
    acceleration=(32.1, 19.8, 42.8, 40.0, 42.7, 50.0),
)
XARM7 = Robot(
    name="xarm7",
    urdf="package://example-robot-data/robots/xarm_description/urdf/xarm7.urdf",
    tool=TOOL,
    fingers=FINGERS,
    flange=Flange("link_eef"),
    home=(0.0, 0.106, 0.0, 1.21, 0.0, 1.104, 0.0),
    stiffness=(1340.0, 1880.0, 796.0, 1070.0, 763.0, 532.0, 502.0),
    armature=(0.5, 0.5, 0.3, 0.3, 0.3, 0.2, 0.2),
    acceleration=(17.9, 5.81, 22.1, 14.3, 50.0, 50.0, 50.0),
    pace=0.68,
)
SO101 = Robot(
    name="so101",
    urdf="package://example-robot-data/robots/so_arm_description/urdf/so101.urdf",
    tool=TOOL,
    fingers=FINGERS,
    flange=Flange(
        "gripper_link",
        rpy=(math.pi, 0.0, 0.0),
        replaces=("gripper_link", "gripper_frame_link", "moving_jaw_so101_v1_link"),
    ),
    home=(0.0, -0.055, -0.025, 1.651, 0.048),
    stiffness=(75.9, 79.5, 84.9, 76.7, 75.1),
    armature=(0.03,) * 5,
    acceleration=(40.0,) * 5,
    # About what its STS3215 servos give. The URDF's limits are placeholders.
    speed=(4.7,) * 5,
    effort=(2.9,) * 5,
    grip_force=2.5,
    opening=0.04,
    task_scale=0.5,
    task_shift=-0.025,
)

ROBOTS = {robot.name: robot for robot in (PANDA, UR5, XARM7, SO101)}


def get_robot(name: str) -> Robot:
    """A bundled robot, or the one in a TOML file."""
    if name.lower().endswith(".toml"):
        from demoforge.sim.custom.robot_file import load_robot

        return load_robot(Path(name).expanduser())
    if name.lower().endswith((".urdf", ".xml", ".mjcf")):
        raise DemoforgeError(f"A robot is given by its TOML file. Draft one with `demoforge robots add {name}`.")
    if name not in ROBOTS:
        raise unknown("robot", name, [*ROBOTS, "FILE.toml"])
    return ROBOTS[name]
