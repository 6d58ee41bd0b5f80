"""The devices that steer in the window, by name. Each is imported when it is opened, so `--help` can list them."""

import pkgutil
from typing import TYPE_CHECKING

from demoforge.sim.errors import unknown

if TYPE_CHECKING:
    from demoforge.devices.bindings import Bindings
    from demoforge.devices.command import Device

DEVICES = {
    "keyboard": "demoforge.devices.keyboard:Keyboard",
    "gamepad": "demoforge.devices.gamepad:open_gamepad",
}
"""What makes each `Device` from the `Bindings`. It raises a `DemoforgeError` if the hardware is not there."""


def open_device(name: str, bindings: "Bindings") -> "Device":
    """The keys and the mouse go on working beside any other device."""
    from demoforge.devices.keyboard import Keyboard, WithKeyboard

    if name not in DEVICES:
        raise unknown("device", name, DEVICES)
    device: Device = pkgutil.resolve_name(DEVICES[name])(bindings)
    return device if isinstance(device, Keyboard) else WithKeyboard(device, bindings)
