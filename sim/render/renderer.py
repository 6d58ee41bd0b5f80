"""Draws a scene: `place` its parts once, then `draw` from any number of cameras."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from demoforge.sim.poses import IDENTITY, Pose, invert, to_matrix
from demoforge.sim.render.camera import OVERVIEW, Camera, look_at
from demoforge.sim.render.canvas import Canvas
from demoforge.sim.render.context import headless_context
from demoforge.sim.render.forks import claim_driver, driver_is_inherited
from demoforge.sim.render.meshes import COARSE, FINE, Batch, batches
from demoforge.sim.render.patterns import texture_pixels
from demoforge.sim.render.plain_room import BACKGROUND
from demoforge.sim.render.room import Finish, Room, get_room
from demoforge.sim.render.shaders import sources
from demoforge.sim.scene import TABLE, Part, Scene
from demoforge.sim.task import WHITE, Color, Shape, Vector

if TYPE_CHECKING:
    import moderngl

TO_SUN = np.array([0.2, 0.25, 1.0]) / np.linalg.norm([0.2, 0.25, 1.0])
"""The direction toward the light: nearly overhead, so that a shadow shows what an object is above."""
SHADOW_RADIUS = 1.1
"""Shadows are cast within this many metres of the table's centre."""
SHADOW_MAP_SIZE = 1024
IMAGE_UNIT = 1
"""The texture unit of colour textures. The shadow map has unit 0."""
ATTRIBUTES = {"point": 3, "normal": 3, "color": 3, "uv": 2}
"""The shaders' inputs, and how many of a vertex's numbers each takes."""
IDENTITY_PLACEMENT = np.array([0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 0, *WHITE], np.float32)
"""The identity placement. A placement is a shader uniform: position, quaternion, scale and tint, four floats each."""
POSITION, ROTATION, SCALE, TINT = slice(0, 3), slice(4, 8), slice(8, 11), slice(12, 16)
ROTATION_START, SCALE_START = ROTATION.start, SCALE.start
"""For kernels, which cannot read a global slice."""


class Prop(NamedTuple):
    """A visual-only overlay in the scene, such as a guide. It casts no shadow."""

    shapes: tuple[Shape, ...]
    """Cached on the GPU: animate `pose` and `scale`, not the shapes."""
    pose: Pose = IDENTITY
    color: Color = WHITE
    scale: Vector = (1.0, 1.0, 1.0)


class PartRenderer:
    """Draws rigid parts in a room. Call `set_parts` first. To draw in a window's context, pass that as `gl`."""

    def __init__(self, room: Room, gl: "moderngl.Context | None" = None, shadows: int = 2, detail: int = FINE) -> None:
        self.shadows = shadows
        """0 for none, 1 for hard shadows and 2 for soft ones. It may be changed between frames."""
        self.detail = detail
        """The approximate triangle budget per mesh file. It may be changed between frames."""
        self._gl = gl or headless_context()
        self._owns_context = gl is None
        self.room = room
        self._parts: Sequence[Part] = ()
        self._set_finishes(self.room.finishes)
        self._sun = {"sun": column_major(sun_matrix()), "to_sun": TO_SUN.astype(np.float32).tobytes()}
        self._view: dict[str, Any] = {}
        """The uniforms of the camera that is drawing."""
        self._prepared: set[Any] = set()
        """The programs that have the current `_sun` and `_view`."""
        self._canvas: Canvas | None = None
        self._resources: list[Any] = []
        self._program = functools.cache(self._make_program)
        self._batches = functools.cache(batches)
        self._texture = functools.cache(self._make_texture)
        self._buffers = functools.cache(self._make_buffers)
        self._vertex_array = functools.cache(self._make_vertex_array)
        self._shadow_map = self._track(self.gl.depth_texture((SHADOW_MAP_SIZE, SHADOW_MAP_SIZE)))
        self._shadow_map.repeat_x = False
        self._shadow_map.repeat_y = False
        self._shadow_target = self._track(self.gl.framebuffer(depth_attachment=self._shadow_map))

    @property
    def gl(self) -> "moderngl.Context":
        claim_driver()
        return self._gl

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._resources or driver_is_inherited():
            return
        with self.gl:
            for resource in self._resources:
                resource.release()
            if self._canvas:
                self._canvas.release()
        self._resources = []
        if self._owns_context:
            self.gl.release()

    def set_parts(self, parts: Sequence[Part]) -> None:
        """What to draw from the next `place` on. A part's shapes are loaded when they are first drawn."""
        if parts is self._parts:
            return
        self._parts = parts
        self._placements = np.tile(IDENTITY_PLACEMENT, (len(parts), 1))
        self.colors = np.array([part.color or WHITE for part in parts], np.float32)
        """Each part's own RGBA."""
        self._placements[:, TINT] = self.colors
        self._visible = [index for index, part in enumerate(self._parts) if part.visual]
        self._opaque = [index for index in self._visible if self.colors[index, 3] == 1]
        self._transparent = [index for index in self._visible if index not in self._opaque]

    def place(self, poses: np.ndarray, sizes: np.ndarray | None = None) -> None:
        """Set the parts' (parts, 7) poses and the last parts' size factors, and render the shadow map."""
        self._placements[:, SCALE] = 1.0
        if sizes is not None:
            self._placements[len(self._parts) - len(sizes) :, SCALE] = sizes[:, None]
        self._placements[:, POSITION] = poses[:, :3]
        self._placements[:, ROTATION] = poses[:, 3:]
        if self.shadows:
            self._shadow_target.use()
            self._shadow_target.clear()
            self.gl.enable_only(self.gl.DEPTH_TEST | self.gl.CULL_FACE)
            for index in self._opaque:
                self._draw_shapes("DEPTH", self._parts[index].visual, self._placements[index], COARSE)

    def draw(self, target: "moderngl.Framebuffer", camera: Camera, props: Sequence[Prop] = ()) -> None:
        """Render the scene as last placed into the viewport of `target`, a canvas's framebuffer or the window's."""
        _, _, width, height = target.viewport
        self._begin(target, camera.matrix(width / height), camera)
        self._clear(target)
        # Front to back, so that the depth test rejects hidden pixels before they are shaded.
        self._draw_parts(self._opaque[::-1])
        self._draw_room()
        self._draw_translucent(props)

    def _begin(self, target: "moderngl.Framebuffer", matrix: np.ndarray, camera: Camera) -> None:
        """Make ready to draw opaque things with this view-projection matrix."""
        gl = self.gl
        target.use()
        gl.enable_only(gl.DEPTH_TEST | gl.CULL_FACE)
        self._shadow_map.use(0)
        self._view = {"camera": column_major(matrix), "eye": np.array(camera.pose[0], np.float32)}
        self._prepared = set()

    def _clear(self, target: "moderngl.Framebuffer") -> None:
        target.clear(*BACKGROUND, 1.0, viewport=None if target.viewport[2:] == target.size else target.viewport)

    def _draw_parts(self, indices: Sequence[int]) -> None:
        for index in indices:
            self._draw_shapes("BODY", self._parts[index].visual, self._placements[index], self.detail)

    def _draw_room(self) -> None:
        for kind, batch, surface, _ in self.room.fixtures:
            placement, texture, tiling = self._finishes[surface]
            if texture:
                self._texture(texture).use(IMAGE_UNIT)
                self._program(kind, self.shadows)["tiling"].write(tiling)
            self._prepare(kind, batch, placement).render()

    def _draw_translucent(self, props: Sequence[Prop] = ()) -> None:
        gl = self.gl
        gl.enable(gl.BLEND)
        gl.blend_func = gl.SRC_ALPHA, gl.ONE_MINUS_SRC_ALPHA, gl.ZERO, gl.ONE  # type: ignore[assignment]
        for shapes, (position, rotation), color, scale in props:
            placement = np.array([*position, 0, *rotation, *scale, 0, *color], np.float32)
            self._draw_shapes("BODY", shapes, placement, COARSE)
        self._draw_parts(self._transparent)

    def _set_finishes(self, finishes: dict[str, Finish]) -> None:
        """Keep each of the room's surfaces' placement, texture and tiling, as the shaders take them."""
        self._finishes = {
            surface: (
                np.array([*IDENTITY_PLACEMENT[: TINT.start], *finish.tint, 1], np.float32),
                finish.texture,
                np.array(finish.tiling, np.float32),
            )
            for surface, finish in finishes.items()
        }

    def _draw_shapes(self, kind: str, shapes: tuple[Shape, ...], placement: np.ndarray, detail: int) -> None:
        """Draw with the program `kind`. `BODY` gives way to `TEXTURED` for shapes that have a texture."""
        for batch in self._batches(shapes, detail):
            if batch.texture and kind == "BODY":
                self._texture(batch.texture).use(IMAGE_UNIT)
                self._draw_batch("TEXTURED", batch, placement)
            else:
                self._draw_batch(kind, batch, placement)

    def _draw_batch(self, kind: str, batch: Batch, placement: np.ndarray) -> None:
        self._prepare(kind, batch, placement).render()

    def _prepare(self, kind: str, batch: Batch, placement: np.ndarray) -> Any:
        """Write the placement, and the view and the sun if the program lacks them. Returns the vertex array."""
        array = self._vertex_array(kind, self.shadows, batch)
        program = array.program
        if program not in self._prepared:
            self._prepared.add(program)
            view = {"camera": self._sun["sun"]} if kind == "DEPTH" else self._view
            for name, value in (self._sun | view).items():
                uniform = program.get(name, None)
                if uniform is not None:
                    uniform.write(value)
        program["placement"].write(placement)
        return array

    def _track(self, resource: Any) -> Any:
        """Register an OpenGL resource for `close` to release."""
        self._resources.append(resource)
        return resource

    def _make_program(self, kind: str, shadows: int) -> Any:
        program = self._track(self.gl.program(*sources(kind, shadows)))
        if "image" in program:
            program["image"].value = IMAGE_UNIT
        return program

    def _make_texture(self, key: str) -> Any:
        pixels = texture_pixels(key)[::-1]
        opaque = np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])
        texture = self._track(self.gl.texture(pixels.shape[1::-1], 4, opaque.tobytes()))
        texture.build_mipmaps()
        # Blending two levels as well would take software OpenGL twice as long.
        texture.filter = self.gl.LINEAR_MIPMAP_NEAREST, self.gl.LINEAR
        return texture

    def _make_buffers(self, batch: Batch) -> list[Any]:
        return [self._track(self.gl.buffer(np.ascontiguousarray(array))) for array in batch.mesh]

    def _make_vertex_array(self, kind: str, shadows: int, batch: Batch) -> Any:
        program = self._program(kind, shadows)
        vertices, faces = self._buffers(batch)
        present = list(ATTRIBUTES)[: 4 if batch.mesh.vertices.shape[1] > 9 else 3]
        used = [name for name in present if name in program]
        layout = " ".join(f"{ATTRIBUTES[name]}{'f' if name in used else 'x4'}" for name in present)
        return self._track(self.gl.vertex_array(program, [(vertices, layout, *used)], faces))


class Renderer(PartRenderer):
    """Draws one of our own scenes. `Renderer(scene).image(state)` needs no window."""

    def __init__(
        self,
        scene: Scene,
        gl: "moderngl.Context | None" = None,
        shadows: int = 2,
        detail: int = FINE,
        plain: bool = False,
    ) -> None:
        """`plain` draws the table with no textures and no room around it."""
        super().__init__(get_room("plain" if plain else scene.setup.task.setting), gl, shadows, detail)
        self.scene = scene
        self._plain = plain
        self._models: Sequence[int] | None = None
        self.select_models([0] * len(scene.names))

    def image(
        self, state: np.ndarray, size: tuple[int, int] = (640, 480), camera: Camera = OVERVIEW, smooth: bool = True
    ) -> np.ndarray:
        """Render one (S,) state as (H, W, 3) uint8. `size` is (width, height)."""
        if camera is OVERVIEW:  # The default camera moves closer for robots whose tasks are scaled down.
            x, y, z = (part * self.scene.setup.robot.task_scale for part in camera.pose[0])
            camera = camera._replace(pose=((x, y, z), camera.pose[1]))
        with self.gl:
            if not self._canvas or (self._canvas.size, self._canvas.smooth) != (size, smooth):
                previous = self._canvas
                self._canvas = Canvas(self.gl, size, smooth)
                if previous:
                    previous.release()
            self.select_models(self.scene.factors.models(state))
            self.place(self.scene.part_poses(state), self.scene.factors.sizes(state))
            self.draw(self._canvas.target, camera)
            self._canvas.finish()
            return self._canvas.read()

    def select_models(self, models: Sequence[int]) -> None:
        """Draw each object as the model of this index in its pool."""
        if models != self._models:
            self._models = list(models)
            self.set_parts(self.scene.drawn_parts(models, self._plain))


def column_major(matrix: np.ndarray) -> bytes:
    """A matrix as column-major float32 bytes, for a uniform."""
    return matrix.T.astype(np.float32).tobytes()


def sun_matrix(to_sun: np.ndarray = TO_SUN) -> np.ndarray:
    """The light's orthographic view-projection matrix, from the base frame to the shadow map's clip space."""
    position, rotation = invert((TABLE.position, look_at(tuple(to_sun), (0.0, 0.0, 0.0)).pose[1]))
    view = np.eye(4)
    view[:3, :3] = to_matrix(rotation)
    view[:3, 3] = position
    return np.diag([1 / SHADOW_RADIUS, 1 / SHADOW_RADIUS, -0.5, 1.0]) @ view
