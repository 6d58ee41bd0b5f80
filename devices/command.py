"""What every device gives, whatever it is made of."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from demoforge.sim.poses import Pose, add, from_rotvec, multiply, to_rotvec
from demoforge.sim.render.camera import Camera
from demoforge.sim.task import Vector

ZERO: Vector = (0.0, 0.0, 0.0)
ENGAGED = "engaged"
"""Among what is `held` while a tracked hand has hold of an arm, even if it keeps still."""


def chain_turns(first: Vector, second: Vector) -> Vector:
    """One rotation vector after another."""
    return to_rotvec(multiply(from_rotvec(second), from_rotvec(first))) if any(first) else second


class ArmCommand(NamedTuple):
    """What the operator asks of one arm, in the base frame."""

    velocity: Vector = ZERO
    """Metres a second, until the next command: what keys and sticks give."""
    spin: Vector = ZERO
    """Radians a second, as a rotation vector."""
    shift: Vector = ZERO
    """Metres since the last command: what a hand that drags the tool gives. The arm catches up at its own speed."""
    grip: bool = False
    """Whether to close an open gripper, or open a closed one."""
    twist: Vector = ZERO
    """Radians since the last command, as a rotation vector: the turn that goes with `shift`."""
    close: bool | None = None
    """Whether the gripper is to be closed from now on: what a trigger gives. None leaves it as it is."""
    level: bool = False
    """Whether to swing the tool to point straight down."""

    def merged(self, later: "ArmCommand") -> "ArmCommand":
        return ArmCommand(
            add(self.velocity, later.velocity),
            add(self.spin, later.spin),
            add(self.shift, later.shift),
            self.grip or later.grip,
            chain_turns(self.twist, later.twist),
            self.close if later.close is None else later.close,
            self.level or later.level,
        )


class Command(NamedTuple):
    arms: tuple[ArmCommand, ...] = (ArmCommand(),)
    """One for each arm, or a single one for whichever arm the `switch` action has chosen."""
    pressed: frozenset[str] = frozenset()
    """The actions, such as `keep`, whose controls went down since the last command. `bindings.toml` lists them."""
    held: frozenset[str] = frozenset()
    orbit: Vector = ZERO
    """Radians by which the camera goes to the right and up, and the logarithm of how much closer it comes."""
    pan: Vector = ZERO
    """Metres by which the camera slides."""
    trouble: str = ""
    """Why the device cannot be trusted now, if it cannot. The arm then holds still and recording pauses."""
    poses: Mapping[str, Pose] = {}
    """The operator's head and hands in the base frame, where those are tracked. They are recorded by these names."""

    @property
    def steers(self) -> bool:
        """Whether it asks anything of an arm."""
        return "level" in self.held or ENGAGED in self.held or any(arm != ArmCommand() for arm in self.arms)

    def merged(self, other: "Command") -> "Command":
        """What two devices that work the same arms ask for together."""
        arms = tuple(a.merged(b) for a, b in zip(self.arms, other.arms, strict=True))
        buttons = self.pressed | other.pressed, self.held | other.held
        camera = add(self.orbit, other.orbit), add(self.pan, other.pan)
        return Command(arms, *buttons, *camera, self.trouble or other.trouble, {**self.poses, **other.poses})


class View(NamedTuple):
    """What the operator sees, which decides what "left" and "away" mean."""

    camera: Camera
    size: tuple[int, int]
    """The picture's width and height in pixels."""
    tool: Vector
    """Where the steered tool is."""


class Device(ABC):
    name: str
    """It becomes the `source` of the episodes."""

    @property
    def product(self) -> str:
        """What the hardware calls itself, if anything."""
        return ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:  # noqa: B027
        """Let go of the hardware."""

    def handle(self, event: Any) -> None:  # noqa: B027
        """Take note of one of the window's pygame events."""

    @abstractmethod
    def poll(self, view: View, seconds: float) -> Command:
        """What the operator asks for now, `seconds` after the last call. It never waits."""

    def rumble(self) -> bool:
        """Let the operator feel a contact, and tell whether the device can."""
        return False

    def label(self, action: str) -> str:
        """What the control for an action is called, or nothing if there is none."""
        return ""
