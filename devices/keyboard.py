"""Keyboard and mouse."""

import math

import pygame

from demoforge.devices.bindings import Bindings
from demoforge.devices.command import ZERO, Command, Device, View
from demoforge.devices.mapping import from_viewer, steer
from demoforge.devices.names import control_label, key_codes
from demoforge.sim.poses import norm, rotate, subtract

FIRST_SHARE, RAMP_SECONDS = 0.2, 0.6
"""A key starts at this share of the top speed, so that a tap moves a few millimetres, and reaches all of it after
this long."""
WHEEL_METRES = 0.012
WHEEL_ZOOM = 0.1
ORBIT_RADIANS = 4.0
"""For a drag as long as the window is high."""
NO_FOCUS = "Click this window to carry on"


class Keyboard(Device):
    name = "keyboard"

    def __init__(self, bindings: Bindings) -> None:
        self.settings, self.controls = bindings.settings, bindings.keyboard
        self._actions = {
            code: action for action, names in self.controls.items() for name in names for code in key_codes(name)
        }
        self._down: set[int] = set()
        self._tapped: set[int] = set()
        """What went down since the last poll. It counts even if it has come up again."""
        self._ages: dict[str, float] = {}
        self._strokes = {action: pygame.Vector3() for action in ("drag", "orbit", "pan", "")}
        """Pixels to the right and down, and notches of the wheel, under the action that was held meanwhile."""
        self._focused = True

    @property
    def down(self) -> set[int]:
        """The codes of what is down, or has been since the last poll."""
        return self._down | self._tapped

    def label(self, action: str) -> str:
        return control_label(names[0]) if (names := self.controls.get(action)) else ""

    def handle(self, event: pygame.Event) -> None:
        if event.type in (pygame.KEYDOWN, pygame.MOUSEBUTTONDOWN):
            code = event.key if event.type == pygame.KEYDOWN else -event.button
            self._tapped |= {code} - self._down
            self._down.add(code)
            self._focused = True
        elif event.type in (pygame.KEYUP, pygame.MOUSEBUTTONUP):
            self._down.discard(event.key if event.type == pygame.KEYUP else -event.button)
        elif event.type == pygame.MOUSEMOTION:
            self._stroke().xy += event.rel
        elif event.type == pygame.MOUSEWHEEL:
            self._stroke().z += event.precise_y
        elif event.type == pygame.WINDOWFOCUSGAINED:
            self._focused = True
        elif event.type == pygame.WINDOWFOCUSLOST:
            self._focused, self._down, self._tapped = False, set(), set()

    def poll(self, view: View, seconds: float) -> Command:
        if self._focused and not self.down and not any(self._strokes.values()):
            return Command()
        held, pressed = self._named(self.down), self._named(self._tapped)
        self._ages = {action: 0.0 if action in pressed else self._ages.get(action, 0.0) + seconds for action in held}
        levels = {
            action: FIRST_SHARE + (1 - FIRST_SHARE) * min(age / RAMP_SECONDS, 1.0) ** 2
            for action, age in self._ages.items()
        }
        drag, orbit, pan, free = self._strokes.values()
        camera, height, precise = view.camera, view.size[1], "precise" in held
        metres_a_pixel = norm(subtract(view.tool, camera.pose[0])) * 2 * math.tan(camera.field / 2) / height
        # The tool stays level and follows the pointer, so a drag into the picture goes further the flatter the view.
        steepness = max(rotate(camera.pose[1], (0.0, 0.0, 1.0))[2], 0.4)
        drag *= self.settings.precision if precise else 1.0
        shift = (drag.x * metres_a_pixel, -drag.y * metres_a_pixel / steepness, drag.z * WHEEL_METRES)
        arm = steer(levels, camera, self.settings, precise)
        command = Command(
            arms=(arm._replace(shift=from_viewer(camera, shift), grip="grip" in pressed),),
            pressed=pressed,
            held=held,
            orbit=(-orbit.x * ORBIT_RADIANS / height, orbit.y * ORBIT_RADIANS / height, free.z * WHEEL_ZOOM),
            pan=rotate(camera.pose[1], (-pan.x * metres_a_pixel, pan.y * metres_a_pixel, 0.0)),
            trouble="" if self._focused else NO_FOCUS,
        )
        self._tapped = set()
        for stroke in self._strokes.values():
            stroke.update(ZERO)
        return command

    def _named(self, codes: set[int]) -> frozenset[str]:
        return frozenset(self._actions[code] for code in codes if code in self._actions)

    def _stroke(self) -> pygame.Vector3:
        held = self._named(self._down)
        return next(stroke for action, stroke in self._strokes.items() if action in held or not action)


class WithKeyboard(Device):
    """Another device, beside which the keys and the mouse go on working."""

    def __init__(self, device: Device, bindings: Bindings) -> None:
        self.device, self.keyboard, self.name = device, Keyboard(bindings), device.name

    @property
    def product(self) -> str:
        return self.device.product

    def close(self) -> None:
        self.device.close()

    def handle(self, event: pygame.Event) -> None:
        self.device.handle(event)
        self.keyboard.handle(event)

    def poll(self, view: View, seconds: float) -> Command:
        return self.device.poll(view, seconds).merged(self.keyboard.poll(view, seconds))

    def rumble(self) -> bool:
        return self.device.rumble()

    def label(self, action: str) -> str:
        return self.device.label(action)
