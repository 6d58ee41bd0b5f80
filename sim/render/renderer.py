"""Draws a scene: `place` its parts once, then `draw` from any number of cameras."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from demoforge.sim.poses import IDENTITY, Pose, invert, to_matrix
from demoforge.sim.render import room
from demoforge.sim.render.camera import OVERVIEW, Camera, look_at
from demoforge.sim.render.canvas import Canvas
from demoforge.sim.render.context import headless_context
from demoforge.sim.render.meshes import COARSE, FINE, Mesh, shapes_mesh
from demoforge.sim.render.shaders import sources
from demoforge.sim.scene import TABLE, Scene
from demoforge.sim.task import Color, Shape, Vector

if TYPE_CHECKING:
    import moderngl

WHITE: Color = (1.0, 1.0, 1.0, 1.0)
TO_SUN = np.array([0.2, 0.25, 1.0]) / np.linalg.norm([0.2, 0.25, 1.0])
"""Nearly overhead, so that a shadow tells what a thing is above."""
SHADOW_REACH = 1.1
"""Shadows are cast within this many metres of the table's centre."""
SHADOW_PIXELS = 1024
UNMOVED = np.array([0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 0, *WHITE], np.float32)
"""A placement as the shaders take it: position, quaternion, scale and tint, four numbers each."""


class Prop(NamedTuple):
    """Something drawn in the scene that is no part of it, such as a guide. It casts no shadow."""

    shapes: tuple[Shape, ...]
    """They stay on the graphics card: change `pose` and `scale` from frame to frame, not these."""
    pose: Pose = IDENTITY
    color: Color = WHITE
    scale: Vector = (1.0, 1.0, 1.0)


class Renderer:
    """`Renderer(scene).image(state)` needs no window. To draw in a window's context, pass that as `gl`."""

    def __init__(
        self, scene: Scene, gl: "moderngl.Context | None" = None, shadows: int = 2, detail: int = FINE
    ) -> None:
        self.scene = scene
        self.shadows = shadows
        """0 for none, 1 for plain shadows and 2 for soft ones. It may be changed between frames."""
        self.detail = detail
        """About how many triangles each mesh file keeps. It may be changed between frames."""
        self.gl, self._owns_context = gl or headless_context(), gl is None
        self._drawn = [index for index, part in enumerate(scene.parts) if part.visual]
        self._placements = np.tile(UNMOVED, (len(scene.parts), 1))
        self._placements[:, 12:] = [part.color or WHITE for part in scene.parts]
        self._solid = [index for index in self._drawn if self._placements[index, 15] == 1]
        self._clear = [index for index in self._drawn if index not in self._solid]
        self._canvas: Canvas | None = None
        self._owned: list[Any] = []
        self._program, self._buffers = functools.cache(self._make_program), functools.cache(self._make_buffers)
        self._array = functools.cache(self._make_array)
        depths = self._own(self.gl.depth_texture((SHADOW_PIXELS, SHADOW_PIXELS)))
        depths.repeat_x = depths.repeat_y = False
        self._shadow_map, self._shadow_target = depths, self._own(self.gl.framebuffer(depth_attachment=depths))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._owned:
            return
        with self.gl:
            for owned in [*self._owned, *filter(None, [self._canvas])]:
                owned.release()
        self._owned = []
        if self._owns_context:
            self.gl.release()

    def image(
        self, state: np.ndarray, size: tuple[int, int] = (640, 480), camera: Camera = OVERVIEW, smooth: bool = True
    ) -> np.ndarray:
        """One (S,) state as (H, W, 3) uint8. `size` is the width and the height."""
        if camera is OVERVIEW:  # It comes closer where the tasks are smaller.
            x, y, z = (part * self.scene.setup.robot.task_scale for part in camera.pose[0])
            camera = camera._replace(pose=((x, y, z), camera.pose[1]))
        with self.gl:
            if not self._canvas or (self._canvas.size, self._canvas.smooth) != (size, smooth):
                before, self._canvas = self._canvas, Canvas(self.gl, size, smooth)
                if before:
                    before.release()
            self.place(self.scene.part_poses(state), self.scene.factors.sizes(state))
            self.draw(self._canvas.target, camera)
            self._canvas.finish()
            return self._canvas.read()

    def place(self, poses: np.ndarray, sizes: np.ndarray | None = None) -> None:
        """Move the parts to these (parts, 7) poses, give the objects these sizes, and work out their shadows."""
        self._placements[-len(self.scene.names) :, 8:11] = 1.0 if sizes is None else sizes[:, None]
        self._placements[:, :3], self._placements[:, 4:8] = poses[:, :3], poses[:, 3:]
        if self.shadows:
            self._shadow_target.use()
            self._shadow_target.clear()
            self.gl.enable_only(self.gl.DEPTH_TEST | self.gl.CULL_FACE)
            for index in self._solid:
                self._put("DEPTH", self.scene.parts[index].visual, self._placements[index], COARSE)

    def draw(self, target: "moderngl.Framebuffer", camera: Camera, props: Sequence[Prop] = ()) -> None:
        """Fill the viewport of a canvas's target, or of the window, with the scene as last placed."""
        gl, parts, (_, _, width, height) = self.gl, self.scene.parts, target.viewport
        target.use()
        target.clear(*room.BACKGROUND, 1.0, viewport=None if (width, height) == target.size else target.viewport)
        gl.enable_only(gl.DEPTH_TEST | gl.CULL_FACE)
        self._shadow_map.use(0)
        matrix = by_columns(camera.matrix(width / height))
        for kind in ("BODY", "TABLE", "FLOOR"):
            self._program(kind, self.shadows)["camera"].write(matrix)
        self._program("BODY", self.shadows)["eye"].value = camera.pose[0]
        # Near things first: a hidden pixel is then never shaded.
        for index in reversed(self._solid):
            self._put("BODY", parts[index].visual, self._placements[index], self.detail)
        for kind, mesh in (("TABLE", room.table_top), ("BODY", room.table_frame), ("FLOOR", room.floor)):
            self._put(kind, mesh, UNMOVED, 0)
        gl.enable(gl.BLEND)
        gl.blend_func = gl.SRC_ALPHA, gl.ONE_MINUS_SRC_ALPHA, gl.ZERO, gl.ONE  # type: ignore[assignment]
        for shapes, (position, rotation), color, scale in props:
            self._put("BODY", shapes, np.array([*position, 0, *rotation, *scale, 0, *color], np.float32), COARSE)
        for index in self._clear:
            self._put("BODY", parts[index].visual, self._placements[index], self.detail)

    def _put(self, kind: str, source: Any, placement: np.ndarray, detail: int) -> None:
        """Draw shapes, or what a function of `room` returns."""
        array = self._array(kind, self.shadows, source, detail)
        array.program["placement"].write(placement)
        array.render()

    def _own(self, resource: Any) -> Any:
        self._owned.append(resource)
        return resource

    def _make_program(self, kind: str, shadows: int) -> Any:
        program = self._own(self.gl.program(*sources(kind, shadows)))
        sun = by_columns(sun_matrix())
        for name, value in {"camera": sun, "sun": sun, "to_sun": TO_SUN.astype(np.float32)}.items():
            if name in program:
                program[name].write(value)
        return program

    def _make_buffers(self, source: Any, detail: int) -> list[Any]:
        mesh: Mesh = source() if callable(source) else shapes_mesh(source, detail)
        return [self._own(self.gl.buffer(np.ascontiguousarray(array))) for array in mesh]

    def _make_array(self, kind: str, shadows: int, source: Any, detail: int) -> Any:
        program, (vertices, faces) = self._program(kind, shadows), self._buffers(source, detail)
        used = [name for name in ("point", "normal", "color") if name in program]
        layout = " ".join("3f" if name in used else "3x4" for name in ("point", "normal", "color"))
        return self._own(self.gl.vertex_array(program, [(vertices, layout, *used)], faces))


def by_columns(matrix: np.ndarray) -> bytes:
    """As OpenGL takes a matrix."""
    return matrix.T.astype(np.float32).tobytes()


def sun_matrix(to_sun: np.ndarray = TO_SUN) -> np.ndarray:
    """From the base frame to the shadow map's clip space. The sun's rays are parallel."""
    position, rotation = invert((TABLE.position, look_at(tuple(to_sun), (0.0, 0.0, 0.0)).pose[1]))
    view = np.eye(4)
    view[:3, :3], view[:3, 3] = to_matrix(rotation), position
    return np.diag([1 / SHADOW_REACH, 1 / SHADOW_REACH, -0.5, 1.0]) @ view
