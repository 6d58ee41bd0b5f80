"""Any gamepad that SDL knows, by its standard mapping."""

import math
from typing import NamedTuple

import pygame
from pygame._sdl2 import controller

from demoforge.devices.bindings import Bindings, Settings
from demoforge.devices.command import ZERO, ArmCommand, Command, Device, View
from demoforge.devices.mapping import MOVES, TURNS, axes, steer
from demoforge.devices.names import BUTTONS, STICKS, TRIGGERS, WAYS, control_label
from demoforge.sim.errors import DemoforgeError

AXES = {f"{stick}_{axis}": pair[index] for stick, pair in STICKS.items() for index, axis in enumerate("xy")} | TRIGGERS
FULL = 32767
PRESS, RELEASE = 0.5, 0.3
"""An analogue control counts as down past the first share of its travel, and stays down until below the second."""
CROSS_TALK = 0.15
"""A thumb that pushes a stick along one axis strays by about this share of that on the other."""
LEAVE_SECONDS = 0.7
ORBIT_SPEED = 1.8
"""Radians a second."""
UNPLUGGED = "Plug the gamepad in to carry on"


class Attached(NamedTuple):
    name: str
    guid: str
    mapped: bool
    """Whether SDL knows its layout. Only then can it be used."""


def list_gamepads() -> list[Attached]:
    pygame.joystick.init()
    controller.init()
    sticks = map(pygame.joystick.Joystick, range(pygame.joystick.get_count()))
    return [Attached(s.get_name(), s.get_guid(), controller.is_controller(index)) for index, s in enumerate(sticks)]


def shape(x: float, y: float, settings: Settings) -> tuple[float, float]:
    """A stick's position after the dead zone and the response curve, which keep its direction."""
    travel = math.hypot(x, y)
    if travel <= settings.dead_zone:
        return 0.0, 0.0
    gain = _past_dead_zone(travel, settings) ** settings.curve / travel
    return x * gain * (abs(x) > CROSS_TALK * abs(y)), y * gain * (abs(y) > CROSS_TALK * abs(x))


def _past_dead_zone(travel: float, settings: Settings) -> float:
    return max(min(travel, 1.0) - settings.dead_zone, 0.0) / (1 - settings.dead_zone)


class Gamepad(Device):
    """The first gamepad that is attached, and after it is unplugged the next. SDL's events must be pumped."""

    name = "gamepad"

    def __init__(self, bindings: Bindings) -> None:
        self.settings, self.controls = bindings.settings, bindings.gamepad
        self._actions = {name: action for action, names in self.controls.items() for name in names}
        pygame.joystick.init()
        controller.init()
        self._pad: controller.Controller | None = None
        self._instance, self._fresh = -1, True
        self._tapped: set[int] = set()
        self._ages: dict[str, float] = {}
        """For how long each action that is down has been so."""
        self._connect()

    @property
    def attached(self) -> bool:
        return self._pad is not None and self._pad.attached()

    @property
    def product(self) -> str:
        return self._pad.name if self._pad is not None and self.attached else ""

    def close(self) -> None:
        if self._pad is not None:
            self._pad.quit()
        self._pad = None

    def label(self, action: str) -> str:
        names = self.controls.get(action)
        if action == "switch" and not names:
            return f"{self.label('orbit')} + {self.label('grip')}"
        return ("Hold " if action == "leave" else "") + control_label(names[0]) if names else ""

    def handle(self, event: pygame.Event) -> None:
        if not self.attached and event.type in (pygame.JOYDEVICEADDED, pygame.JOYDEVICEREMOVED):
            self._connect()
        elif event.type == pygame.CONTROLLERBUTTONDOWN and event.instance_id == self._instance:
            self._tapped.add(event.button)

    def rumble(self) -> bool:
        strength = self.settings.rumble
        return self._pad is not None and self.attached and self._pad.rumble(strength, strength / 2, 90)

    def raw(self) -> dict[str, float]:
        """Each stick's two axes and each trigger, as the hardware gives them, from -1 to 1."""
        pad = self._pad if self.attached else None
        return {name: pad.get_axis(code) / FULL if pad else 0.0 for name, code in AXES.items()}

    def levels(self) -> dict[str, float]:
        """How far each control is pushed, from 0 to 1."""
        if self._pad is None or not self.attached:
            return {}
        raw = self.raw()
        levels = {name: float(self._pad.get_button(code) or code in self._tapped) for name, code in BUTTONS.items()}
        levels |= {name: _past_dead_zone(raw[name], self.settings) for name in TRIGGERS}
        for stick in STICKS:
            x, y = shape(raw[f"{stick}_x"], raw[f"{stick}_y"], self.settings)
            levels |= {f"{stick}_{way}": max(value, 0.0) for way, value in zip(WAYS, (-x, x, -y, y), strict=True)}
        return levels

    def poll(self, view: View, seconds: float) -> Command:
        pushed, before, self._tapped = self.levels(), self._ages, set()
        if not pushed:
            self._ages = {}
            return Command(trouble=UNPLUGGED)
        levels: dict[str, float] = {}
        for name, action in self._actions.items():
            if pushed[name] > levels.get(action, 0.0):
                levels[action] = pushed[name]
        self._ages = {
            action: before.get(action, -seconds) + seconds
            for action, level in levels.items()
            if level > (RELEASE if action in before else PRESS)
        }
        held = frozenset(self._ages)
        # What is already down at the first poll, such as the button that started the session, is no new press.
        pressed, self._fresh = frozenset() if self._fresh else held - before.keys() - {"leave"}, False
        if before.get("leave", 0.0) < LEAVE_SECONDS <= self._ages.get("leave", 0.0):
            pressed |= {"leave"}
        arm, orbit = ArmCommand(), ZERO
        if "orbit" in held:
            (right, forward, up), turn, step = axes(levels, MOVES), axes(levels, TURNS)[2], ORBIT_SPEED * seconds
            orbit = ((right - turn) * step, up * step, forward * step)
            if "grip" in pressed and not self.controls["switch"]:
                pressed = pressed - {"grip"} | {"switch"}
        else:
            arm = steer(levels, view.camera, self.settings, "precise" in held)
        return Command((arm._replace(grip="grip" in pressed),), pressed, held, orbit)

    def _connect(self) -> None:
        self.close()
        self._fresh = True
        for index in range(controller.get_count()):
            if controller.is_controller(index):
                self._pad = controller.Controller(index)
                self._instance = self._pad.as_joystick().get_instance_id()
                return


def open_gamepad(bindings: Bindings) -> Gamepad:
    """The gamepad, which must be attached now."""
    if (gamepad := Gamepad(bindings)).attached:
        return gamepad
    if strangers := list_gamepads():
        raise DemoforgeError(
            f'SDL does not know the layout of "{strangers[0].name}". Switch it to its XInput mode, or put a mapping '
            f"for {strangers[0].guid} in the environment variable SDL_GAMECONTROLLERCONFIG."
        )
    raise DemoforgeError("No gamepad is attached. Plug one in or pair it, or use --device keyboard.")
