"""The devices by name."""

from typing import Any

from demoforge.devices.bindings import Bindings
from demoforge.devices.command import Command, Device, View
from demoforge.devices.gamepad import Gamepad, list_gamepads
from demoforge.devices.keyboard import Keyboard
from demoforge.sim.errors import DemoforgeError, unknown

DEVICES = ("keyboard", "gamepad")


class WithKeyboard(Device):
    """Another device, beside which the keys and the mouse go on working."""

    def __init__(self, device: Device, bindings: Bindings) -> None:
        self.device, self.keyboard, self.name = device, Keyboard(bindings), device.name

    def close(self) -> None:
        self.device.close()

    def handle(self, event: Any) -> None:
        self.device.handle(event)
        self.keyboard.handle(event)

    def poll(self, view: View, seconds: float) -> Command:
        return self.device.poll(view, seconds).merged(self.keyboard.poll(view, seconds))

    def rumble(self) -> None:
        self.device.rumble()

    def label(self, action: str) -> str:
        return self.device.label(action)


def open_device(name: str, bindings: Bindings) -> Device:
    if name not in DEVICES:
        raise unknown("device", name, DEVICES)
    return Keyboard(bindings) if name == "keyboard" else WithKeyboard(open_gamepad(bindings), bindings)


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
