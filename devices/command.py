"""What every device gives, whatever it is made of."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

from demoforge.sim.poses import add
from demoforge.sim.render.camera import Camera
from demoforge.sim.task import Vector

ZERO: Vector = (0.0, 0.0, 0.0)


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


class Command(NamedTuple):
    arms: tuple[ArmCommand, ...] = (ArmCommand(),)
    pressed: frozenset[str] = frozenset()
    """The actions, such as `keep`, whose controls went down since the last command. `bindings.toml` lists them."""
    held: frozenset[str] = frozenset()
    orbit: Vector = ZERO
    """Radians by which the camera goes to the right and up, and the logarithm of how much closer it comes."""
    pan: Vector = ZERO
    """Metres by which the camera slides."""
    trouble: str = ""
    """Why the device cannot be trusted now, if it cannot. The arm then holds still and recording pauses."""

    @property
    def steers(self) -> bool:
        """Whether it asks anything of an arm."""
        return "level" in self.held or any(arm != ArmCommand() for arm in self.arms)

    def merged(self, other: "Command") -> "Command":
        """What two devices that work the same arms ask for together."""
        arms = [
            ArmCommand(add(a.velocity, b.velocity), add(a.spin, b.spin), add(a.shift, b.shift), a.grip or b.grip)
            for a, b in zip(self.arms, other.arms, strict=True)
        ]
        buttons = self.pressed | other.pressed, self.held | other.held
        camera = add(self.orbit, other.orbit), add(self.pan, other.pan)
        return Command(tuple(arms), *buttons, *camera, self.trouble or other.trouble)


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

    def rumble(self) -> None:  # noqa: B027
        """Let the operator feel a contact."""

    def label(self, action: str) -> str:
        """What the control for an action is called, or nothing if there is none."""
        return ""
