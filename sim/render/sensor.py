"""A renderer for camera observations: colour, depth and segmentation, optimised for small images."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from demoforge.sim.poses import conjugate, read_quaternion, read_vector, rotate
from demoforge.sim.render.camera import Camera
from demoforge.sim.render.canvas import Canvas
from demoforge.sim.render.meshes import COARSE, Batch
from demoforge.sim.render.renderer import (
    IDENTITY_PLACEMENT,
    ROTATION_START,
    SCALE_START,
    SHADOW_MAP_SIZE,
    TINT,
    Renderer,
    column_major,
    sun_matrix,
)
from demoforge.sim.render.room import Finish
from demoforge.sim.robots.links import branches
from demoforge.sim.scene import Scene
from demoforge.sim.util.jit import kernel

if TYPE_CHECKING:
    import moderngl

DEPTH_DETAIL = 10_000
"""The approximate triangle budget per mesh file, for depth and segmentation."""
BACKGROUND_LABEL = 0
TABLE_LABEL = 1
CULL_MARGIN = 0.02
"""The culling margin in pixels. It exceeds the distance by which OpenGL's subpixel rounding moves a vertex."""


@dataclass
class _Backdrop:
    """What a fixed camera sees of the things that never move, in colour and depth."""

    canvas: Canvas
    camera: Camera | None = None
    """The camera that drew it, or None if it is out of date."""


class Sensor(Renderer):
    """Within `with sensor.gl`, call `select_models`, `set_appearance` and `place`, then render for each camera."""

    def __init__(
        self, scene: Scene, size: tuple[int, int], shadows: bool, gl: "moderngl.Context | None", plain: bool
    ) -> None:
        super().__init__(scene, gl, shadows=2 if shadows else 0, detail=COARSE, plain=plain)
        self.size = size
        self._shadow_view = (sun_matrix(), SHADOW_MAP_SIZE, SHADOW_MAP_SIZE)
        """The view-projection matrix, width and height of the shadow map."""
        self._camera_view = self._shadow_view
        """The same for the image that is being rendered."""
        # 2x2 supersampling, which in software rendering is much faster than multisampling.
        self._supersampled = self._track(Canvas(self.gl, (2 * size[0], 2 * size[1]), smooth=False))
        self._backdrops: dict[str, _Backdrop] = {}
        bases = {link.name for link in branches(scene.links, [scene.links[0].name], fixed_only=True)}
        links = scene.links * len(scene.chain.mounts)
        self._bases = [index for index, link in enumerate(links) if link.name in bases and link.visual]
        """The parts that are bolted to the table."""
        self._samples = np.empty((2 * size[1], 2 * size[0], 4), np.uint8)
        depth_and_label = self._track(self.gl.renderbuffer(size, 2, dtype="f4"))
        depth_buffer = self._track(self.gl.depth_renderbuffer(size))
        self._geometry_target = self._track(self.gl.framebuffer(depth_and_label, depth_buffer))

    def set_appearance(self, colors: np.ndarray, finishes: dict[str, Finish], to_sun: np.ndarray) -> None:
        """Set the objects' (objects, 3) colours, the room's finishes, and the direction toward the light."""
        self._placements[-len(colors) :, TINT][:, :3] = colors
        self._set_finishes(finishes)
        self._shadow_view = (sun_matrix(to_sun), SHADOW_MAP_SIZE, SHADOW_MAP_SIZE)
        self._sun = {"sun": column_major(self._shadow_view[0]), "to_sun": to_sun.astype(np.float32).tobytes()}
        self._prepared = set()
        for backdrop in self._backdrops.values():
            backdrop.camera = None

    def render_color(self, camera: Camera, light: np.ndarray, image: np.ndarray, fixed_name: str = "") -> None:
        """Fill `image`, (H, W, 3) uint8 with its top row first. `light` multiplies red, green and blue.

        `fixed_name` names a camera that stays put during an episode, so that its view of the room can be kept.
        """
        target = self._supersampled.target
        self._camera_view = (_view_matrix(camera, self.size), 2 * self.size[0], 2 * self.size[1])
        if fixed_name and not self.shadows and not self._plain:
            self._begin(target, self._camera_view[0], camera)
            self._draw_backdrop(fixed_name, camera)
            self._draw_parts([index for index in reversed(self._opaque) if index not in self._bases])
            self._draw_translucent()
        else:
            self.draw(target, camera)
        self._supersampled.target.read_into(self._samples, components=4)
        _downsample(self._samples, light, image)

    def render_geometry(self, camera: Camera, labels: list[int]) -> np.ndarray:
        """(H, W, 2), sampled at the pixels' centres: depth along the optical axis in metres, and the part's label."""
        self._geometry_target.use()
        self._geometry_target.clear()
        self.gl.enable_only(self.gl.DEPTH_TEST | self.gl.CULL_FACE)
        program = self._program("GEOMETRY", self.shadows)
        width, height = self.size
        self._camera_view = (_view_matrix(camera, self.size), width, height)
        self._view = {"camera": column_major(self._camera_view[0])}
        self._prepared = set()
        for index in reversed(self._visible):
            program["label"].value = labels[index]
            self._draw_shapes("GEOMETRY", self._parts[index].visual, self._placements[index], DEPTH_DETAIL)
        for fixture in self.room.fixtures:
            program["label"].value = TABLE_LABEL if fixture.is_table else BACKGROUND_LABEL
            self._prepare("GEOMETRY", fixture.batch, IDENTITY_PLACEMENT).render()
        pixels = np.frombuffer(self._geometry_target.read(components=2, dtype="f4"), np.float32)
        return pixels.reshape(height, width, 2)[::-1]

    def _draw_backdrop(self, name: str, camera: Camera) -> None:
        """Draw the room and the arms' bases or, if they are as this camera last saw them, copy them."""
        target = self._supersampled.target
        if name not in self._backdrops:
            self._backdrops[name] = _Backdrop(self._track(Canvas(self.gl, self._supersampled.size, smooth=False)))
        backdrop = self._backdrops[name]
        if backdrop.camera == camera:
            self.gl.copy_framebuffer(target, backdrop.canvas.target)
            return
        self._clear(target)
        self._draw_parts(self._bases)
        self._draw_room()
        self.gl.copy_framebuffer(backdrop.canvas.target, target)
        backdrop.camera = camera

    def _draw_batch(self, kind: str, batch: Batch, placement: np.ndarray) -> None:
        """Cull first: most of an arm's triangles cover no pixel of a small image, and software OpenGL is slow at it."""
        vertices, faces = batch.mesh
        kept = _cull_faces(vertices, faces, placement, *(self._shadow_view if kind == "DEPTH" else self._camera_view))
        if len(kept):
            array = self._prepare(kind, batch, placement)
            array.index_buffer.write(kept)
            array.render(vertices=kept.size)


@functools.lru_cache(maxsize=64)
def _view_matrix(camera: Camera, size: tuple[int, int]) -> np.ndarray:
    return camera.matrix(size[0] / size[1])


@kernel
def _cull_faces(
    vertices: np.ndarray, faces: np.ndarray, placement: np.ndarray, matrix: np.ndarray, width: int, height: int
) -> np.ndarray:
    """Back-face, frustum and small-triangle culling: the (K, 3) faces that may cover a pixel's centre.

    Drawing only these gives the same image as drawing all. `matrix` is the (4, 4) view-projection matrix.
    """
    mvp = np.empty((4, 4))  # The model-view-projection matrix.
    inverse_rotation = conjugate(read_quaternion(placement, ROTATION_START))
    for row in range(4):
        rotated = rotate(inverse_rotation, read_vector(matrix[row], 0))
        mvp[row, 3] = matrix[row, 3]
        for axis in range(3):
            mvp[row, axis] = rotated[axis] * placement[SCALE_START + axis]
            mvp[row, 3] += matrix[row, axis] * placement[axis]
    pixel_x = np.empty(len(vertices), np.float32)
    pixel_y = np.empty(len(vertices), np.float32)
    behind = 0
    for index in range(len(vertices)):
        x, y, z = vertices[index, 0], vertices[index, 1], vertices[index, 2]
        depth = mvp[3, 0] * x + mvp[3, 1] * y + mvp[3, 2] * z + mvp[3, 3]
        behind += depth < 1e-3
        half = 0.5 / depth
        pixel_x[index] = ((mvp[0, 0] * x + mvp[0, 1] * y + mvp[0, 2] * z + mvp[0, 3]) * half + 0.5) * width - 0.5
        pixel_y[index] = ((mvp[1, 0] * x + mvp[1, 1] * y + mvp[1, 2] * z + mvp[1, 3]) * half + 0.5) * height - 0.5
    if behind == len(vertices):
        return faces[:0]
    if behind:  # A mesh that crosses the camera plane is left for OpenGL to clip.
        return faces
    kept = np.empty_like(faces)
    count = 0
    for index in range(len(faces)):
        a, b, c = faces[index, 0], faces[index, 1], faces[index, 2]
        left, right = min(pixel_x[a], pixel_x[b], pixel_x[c]), max(pixel_x[a], pixel_x[b], pixel_x[c])
        bottom, top = min(pixel_y[a], pixel_y[b], pixel_y[c]), max(pixel_y[a], pixel_y[b], pixel_y[c])
        area = (pixel_x[b] - pixel_x[a]) * (pixel_y[c] - pixel_y[a]) - (pixel_x[c] - pixel_x[a]) * (
            pixel_y[b] - pixel_y[a]
        )
        # Branch-free for speed: every face is written, and the count advances only if it is kept.
        kept[count, 0], kept[count, 1], kept[count, 2] = a, b, c
        count += (
            (area > -CULL_MARGIN * (right - left + top - bottom))
            & (np.ceil(max(left - CULL_MARGIN, 0)) <= min(right + CULL_MARGIN, width - 1))
            & (np.ceil(max(bottom - CULL_MARGIN, 0)) <= min(top + CULL_MARGIN, height - 1))
        )
    return kept[:count]


@kernel
def _downsample(samples: np.ndarray, light: np.ndarray, image: np.ndarray) -> None:
    """Average each 2x2 block of `samples` (bottom row first) into `image` (top row first), scaled by `light`."""
    for row in range(len(image)):
        upper = samples[len(samples) - 1 - 2 * row]
        lower = samples[len(samples) - 2 - 2 * row]
        for column in range(image.shape[1]):
            left, right = 2 * column, 2 * column + 1
            for channel in range(3):
                total = (
                    float(upper[left, channel]) + upper[right, channel] + lower[left, channel] + lower[right, channel]
                )
                image[row, column, channel] = min(total / 4 * light[channel] + 0.5, 255.0)
