"""What the renderer draws on."""

from typing import TYPE_CHECKING

import numpy as np

from demoforge.sim.errors import DemoforgeError

if TYPE_CHECKING:
    import moderngl


class Canvas:
    """An off-screen picture. `texture` holds the result, bottom row first, for a window or a headset to show."""

    def __init__(self, gl: "moderngl.Context", size: tuple[int, int], smooth: bool = True) -> None:
        """`smooth` multisamples the edges, which in software takes several times as long."""
        largest = gl.info["GL_MAX_RENDERBUFFER_SIZE"]
        if not 1 <= min(size) <= max(size) <= largest:
            raise DemoforgeError(f"A picture must be from 1 to {largest} pixels a side, not {size[0]} by {size[1]}.")
        self.gl, self.size, self.smooth = gl, size, smooth
        samples = min(4, gl.max_samples) if smooth else 0
        self.texture = gl.texture(size, 4)
        depth = gl.depth_renderbuffer(size, samples=samples)
        color = gl.renderbuffer(size, samples=samples) if samples else self.texture
        self.target = gl.framebuffer(color, depth)
        self.result = gl.framebuffer(self.texture) if samples else self.target
        self._owned = (self.target, self.result, color, depth, self.texture)

    def finish(self) -> None:
        """Bring what was drawn on `target` into `texture`."""
        if self.result is not self.target:
            self.gl.copy_framebuffer(self.result, self.target)

    def read(self) -> np.ndarray:
        """The picture as (H, W, 3) uint8, top row first."""
        width, height = self.size
        return np.frombuffer(self.result.read(components=3), np.uint8).reshape(height, width, 3)[::-1].copy()

    def release(self) -> None:
        for owned in self._owned:
            owned.release()
