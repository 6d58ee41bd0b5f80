"""From one operator's head, hands and buttons to commands. SteamVR and the web page both come through here."""

from abc import abstractmethod
from collections.abc import Collection

from demoforge.devices.command import ENGAGED, ArmCommand, Command, Device, View
from demoforge.devices.hands import SIDES, Clutch, Reading
from demoforge.devices.viewpoint import Viewpoint
from demoforge.sim.poses import compose, rotate, scale
from demoforge.sim.setup import Setup

BUTTONS = ("rewind", "discard", "switch", "assist", "keep", "level")
"""The actions that have a button on a pair of controllers."""
LONG = {"discard": "undo", "assist": "autopilot", "switch": "recentre"}
"""What those buttons do instead when they are held for `LONG_SECONDS`."""
LONG_SECONDS = 0.7
LOST = "Bring your {} hand back into view"
PHONE_LOST = "The phone has lost its place. Let its camera see the room"


class Pilot:
    def __init__(self, setup: Setup, motion_scale: float) -> None:
        """`motion_scale` is the tool's metres for each of the hand's. Turns are never scaled."""
        mounts = setup.task.arms
        self.all_arms = sorted(range(len(mounts)), key=lambda arm: -mounts[arm].position[1])
        """From the robots' left to their right."""
        self.viewpoint, self.reading, self._scale = Viewpoint(setup), Reading(), motion_scale
        self._origin: int | None = None
        self._ages: dict[str, float] | None = None
        self._lead, self._lost = 1, set[int]()
        self.give(self.all_arms)

    def give(self, arms: list[int]) -> None:
        """Let this operator work these arms: the left hand has the first, and the right hand the last."""
        self.arms, self._clutches = arms, (Clutch(), Clutch())

    def arm_of(self, side: int) -> int | None:
        """With one arm, it belongs to the hand that last took hold."""
        return None if len(self.arms) == 1 and side != self._lead else self.arms[-side]

    def interrupt(self, trouble: str) -> Command:
        """Nothing that the operator does from now until the next good reading counts."""
        self._ages = None
        for clutch in self._clutches:
            clutch.forget()
        return Command((ArmCommand(),) * len(self.all_arms), trouble=trouble)

    def hear(self, reading: Reading, seconds: float) -> Command:
        """`seconds` have passed since the last reading."""
        self.reading = reading
        if reading.trouble:
            return self.interrupt(reading.trouble)
        if moved := reading.origin != self._origin:
            self._origin = reading.origin
            self.interrupt("")
        pressed = self._pressed(reading, seconds)
        if moved or "recentre" in pressed:
            self.viewpoint.recentre(reading.head)
        if "switch" in pressed and len(self.arms) > 1:
            self.give(self.arms[1:] + self.arms[:1])
        self.viewpoint.move(*reading.hands, reading.head, min(seconds, 0.1))
        self._watch_hands(reading)
        room, arms, held = self.viewpoint.room, [ArmCommand()] * len(self.all_arms), reading.held - {"level"}
        for side, (hand, clutch) in enumerate(zip(reading.hands, self._clutches, strict=True)):
            asked = clutch.follow(hand, seconds)
            if (arm := self.arm_of(side)) is not None and hand.pose:
                shift, twist = scale(rotate(room[1], asked.shift), self._scale), rotate(room[1], asked.twist)
                arms[arm] = asked._replace(
                    shift=shift, twist=twist, grip="grip" in pressed, level="level" in reading.held
                )
                held |= {ENGAGED} if hand.clutch or clutch.squeezed else set()
        tracked = zip(
            ("head", "left_hand", "right_hand"), (reading.head, *(h.pose for h in reading.hands)), strict=True
        )
        poses = {f"{name}_pose": compose(room, pose) for name, pose in tracked if pose}
        trouble = (PHONE_LOST if reading.kind == "phone" else LOST).format(SIDES[min(self._lost)]) if self._lost else ""
        return Command(tuple(arms), pressed - {"switch"}, held, trouble=trouble, poses=poses)

    def _watch_hands(self, reading: Reading) -> None:
        """A hand that vanishes at work pauses the session, until it is back or the other one takes hold afresh."""
        for side, (hand, clutch) in enumerate(zip(reading.hands, self._clutches, strict=True)):
            if hand.pose is None:
                if clutch.hand.pose and clutch.hand.clutch:
                    self._lost.add(side)
                continue
            self._lost.discard(side)
            if hand.clutch and not clutch.hand.clutch:
                self._lost.clear()
                if not (reading.hands[1 - side].pose and reading.hands[1 - side].clutch):
                    self._lead = side

    def _pressed(self, reading: Reading, seconds: float) -> frozenset[str]:
        """A button with two uses acts when it comes up, or once it has been down for long."""
        before = dict.fromkeys(reading.held, LONG_SECONDS) if self._ages is None else self._ages
        self._ages = ages = {action: before.get(action, -seconds) + seconds for action in reading.held}
        twofold = LONG if reading.kind == "controllers" else {}
        pressed = ages.keys() - before.keys() - twofold.keys()
        for action, other in twofold.items():
            if before.get(action, LONG_SECONDS) < LONG_SECONDS:
                pressed |= {action} if action not in ages else {other} if ages[action] >= LONG_SECONDS else set()
        return frozenset(pressed)


class TrackedDevice(Device):
    """One that follows hands through the air. It has viewpoints of its own, and needs no `View`."""

    pilots: list[Pilot]
    """The operators who have an arm now."""

    @abstractmethod
    def poll(self, view: View | None, seconds: float) -> Command: ...

    @abstractmethod
    def vibrate(self, pilot: Pilot, side: int) -> None: ...

    def buzz(self, arms: Collection[int]) -> None:
        """Let the hands that work these arms feel a contact."""
        for pilot in self.pilots:
            for side in range(2):
                if pilot.arm_of(side) in arms:
                    self.vibrate(pilot, side)


def button_label(action: str, names: dict[str, str]) -> str:
    """What to press on controllers whose `BUTTONS` have these names."""
    return next((f"Hold {names[short]}" for short, long in LONG.items() if long == action), names.get(action, ""))


TOUCH = dict(zip(BUTTONS, ("A", "B", "R stick", "X", "Y", "L stick"), strict=True))
"""The names on a Quest's controllers."""
