"""OpenGL contexts: a window's own, or one with no window at all."""

import sys
from typing import TYPE_CHECKING

from demoforge.sim.errors import DemoforgeError

if TYPE_CHECKING:
    import moderngl

ADVICE = (
    "Install Mesa, which needs no graphics card: `sudo apt install libegl1 libgl1 libgl1-mesa-dri` on Debian or "
    "Ubuntu, `sudo dnf install mesa-libEGL mesa-libGL mesa-dri-drivers` on Fedora."
    if sys.platform == "linux"
    else "Install your graphics card's own driver."
)
MOST_DEVICES = 8


def headless_context() -> "moderngl.Context":
    """On Linux, the first EGL device that works. Graphics cards are listed before Mesa's software renderer."""
    import moderngl

    linux = [{"backend": "egl", "device_index": index} for index in range(MOST_DEVICES)]
    causes = []
    for options in linux if sys.platform == "linux" else [{}]:
        try:
            return moderngl.create_context(330, standalone=True, **options)  # type: ignore[arg-type]
        except Exception as error:  # The library raises nothing narrower.
            causes.append(str(error))
    raise DemoforgeError(f"Drawing needs OpenGL 3.3, which this machine does not offer ({causes[0]}). {ADVICE}")


def window_context() -> "moderngl.Context":
    """The context that a window has made current."""
    import moderngl

    try:
        moderngl.init_context()
    except Exception as error:
        raise DemoforgeError(f"The window has no OpenGL ({error}). {ADVICE}") from None
    return moderngl.get_context()
