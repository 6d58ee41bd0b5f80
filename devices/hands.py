"""A tracked hand, and the clutch that turns its motion into an arm's.

Poses here are in the room's frame, as OpenVR and WebXR both give them: y is up, -z is ahead and x is to the right.
"""

import math
from typing import Literal, NamedTuple

from demoforge.devices.command import ZERO, ArmCommand
from demoforge.sim.poses import Pose, add, from_rotvec, multiply, norm, normalize, scale, subtract, turn_between
from demoforge.sim.task import Vector

Kind = Literal["controllers", "hands", "phone"]
SIDES = ("left", "right")
SQUEEZE, UNSQUEEZE = 0.6, 0.3
"""The trigger closes the gripper past the first share of its travel, and opens it below the second."""
LEAP_METRES, LEAP_RADIANS = 0.15, 0.8
"""No hand goes this far between two readings. It is the tracker that has jumped, and the arm stays."""
CALM_HERTZ, TREND_HERTZ = 1.5, 2.0
HERTZ_A_METRE, HERTZ_A_RADIAN = 40.0, 6.0
"""The filter's cutoff rises from `CALM_HERTZ` by this much for each metre or radian a second."""


class Hand(NamedTuple):
    pose: Pose | None = None
    """None while it is not tracked."""
    clutch: bool = False
    trigger: float = 0.0
    """From 0 to 1."""
    stick: tuple[float, float] = (0.0, 0.0)
    """To the right and ahead, from -1 to 1."""
    joints: tuple[Vector, ...] = ()
    """Where a bare hand's 25 joints are, in WebXR's order."""


class Reading(NamedTuple):
    """One operator at one moment."""

    kind: Kind = "controllers"
    head: Pose | None = None
    hands: tuple[Hand, Hand] = (Hand(), Hand())
    """Left and right. A phone is a right hand."""
    held: frozenset[str] = frozenset()
    """The actions whose buttons are down."""
    origin: int = 0
    """It changes whenever the tracker moves the room's origin."""
    trouble: str = ""


class Smoother:
    """The one-euro filter (Casiez et al., 2012): it takes the jitter from a slow hand, and hardly delays a fast one."""

    def __init__(self, hertz_a_unit: float) -> None:
        self._hertz_a_unit, self._trend = hertz_a_unit, ZERO

    def step(self, moved: Vector, gap: Vector, seconds: float) -> Vector:
        """How far to go along `gap`, from the filtered to the raw value, when the raw value has just `moved`."""
        change = subtract(scale(moved, 1 / seconds), self._trend)
        self._trend = add(self._trend, scale(change, _share(TREND_HERTZ, seconds)))
        return scale(gap, _share(CALM_HERTZ + self._hertz_a_unit * norm(self._trend), seconds))


def _share(hertz: float, seconds: float) -> float:
    return 1 - math.exp(-2 * math.pi * hertz * seconds)


class Clutch:
    """While it is held, the tool moves as the hand does, each from wherever it is. So nothing ever jumps."""

    def __init__(self) -> None:
        self.hand = Hand()
        """As last seen."""
        self.squeezed = False
        self._has_closed = False
        self._smooth: Pose | None = None

    def forget(self) -> None:
        """Whatever the hand and the trigger do until they are next seen has no effect."""
        self.hand = Hand()

    def follow(self, hand: Hand, seconds: float) -> ArmCommand:
        """The hand's filtered motion since the last call, in the room's frame, and what its trigger did."""
        before, self.hand = self.hand, hand
        was_squeezed, self.squeezed = self.squeezed, hand.trigger > (UNSQUEEZE if self.squeezed else SQUEEZE)
        if hand.pose is None or before.pose is None:
            self._smooth = None
            return ArmCommand()
        close = None
        if self.squeezed != was_squeezed and (self.squeezed or self._has_closed):
            close = self._has_closed = self.squeezed
        moved, turned = subtract(hand.pose[0], before.pose[0]), turn_between(before.pose[1], hand.pose[1])
        if not (hand.clutch and before.clutch) or norm(moved) > LEAP_METRES or norm(turned) > LEAP_RADIANS:
            self._smooth = None
            return ArmCommand(close=close)
        if self._smooth is None:
            self._smooth, self._filters = before.pose, (Smoother(HERTZ_A_METRE), Smoother(HERTZ_A_RADIAN))
        (position, rotation), seconds = self._smooth, max(seconds, 1e-3)
        shift = self._filters[0].step(moved, subtract(hand.pose[0], position), seconds)
        twist = self._filters[1].step(turned, turn_between(rotation, hand.pose[1]), seconds)
        self._smooth = add(position, shift), normalize(multiply(from_rotvec(twist), rotation))
        return ArmCommand(shift=shift, twist=twist, close=close)
