"""One of our own scenes on the stage."""

from typing import TYPE_CHECKING

import numpy as np

from demoforge.devices.viewpoint import workspace_of
from demoforge.sim.geometry.meshes import outline
from demoforge.sim.geometry.predicates import HAND_EMPTY
from demoforge.sim.poses import Pose, to_matrix
from demoforge.sim.render.room import get_room
from demoforge.sim.scene import Scene, get_scene, object_part
from demoforge.sim.setup import Setup
from demoforge.teleop.view.cameras import Orbit
from demoforge.teleop.view.guides import Guides
from demoforge.teleop.view.stage import Stage, interpolate

if TYPE_CHECKING:
    from demoforge.teleop.recording.session import Session

PARKED_HEIGHT = -0.1
"""What lies below this is parked out of sight, as a tap's water is."""
MULTI_ARM_DISTANCE = 2.3
"""The orbit camera's distance in metres, with more than one arm."""


class SceneStage(Stage):
    has_wrist_camera = True

    def __init__(self, scene: Scene) -> None:
        task = scene.setup.task
        goals = [description[0].upper() + description[1:] for description in scene.goal_descriptions]
        super().__init__(task.name, task.words or task.name, goals, workspace_of(scene.setup))
        self.scene = scene
        self.guides = [Guides(scene, arm) for arm in range(len(task.arms))]
        self.arm_names = [scene.arm_name(arm) for arm in range(len(task.arms))]
        self.room = get_room(task.setting)
        links = scene.parts[: -len(scene.names)]
        self.pools = [[link] for link in links] + [[object_part(model) for model in pool] for pool in scene.pools]
        self.models = ()
        self._checked_goals: tuple[bytes, list[bool]] = (b"", [])
        self._pose_cache: dict[bytes, np.ndarray] = {}
        self.set_state(scene.start_state(0))

    def set_state(self, state: np.ndarray, previous: np.ndarray | None = None, blend: float = 1.0) -> None:
        states = {row.tobytes(): row for row in (state if previous is None else previous, state)}
        self._pose_cache = {
            key: self._pose_cache[key] if key in self._pose_cache else self.scene.part_poses(row)
            for key, row in states.items()
        }
        endpoints = list(self._pose_cache.values())
        self.poses = interpolate(endpoints[0], endpoints[-1], blend)
        self.sizes = self.scene.factors.sizes(state)
        models = self.scene.factors.models(state)
        if models != self.models:
            self.models = models
            self.parts = self.scene.drawn_parts(models)
        self.props = []
        self.ghosts = []

    def check_goals(self, state: np.ndarray) -> list[bool]:
        """`hand-empty` also holds at the start, so it counts only after all the others."""
        if self._checked_goals[0] != state.tobytes():
            holds = self.scene.evaluate_facts(state[None])[0][0]
            is_hand_empty = np.zeros(len(holds), bool)  # A task's own success function comes after the facts.
            is_hand_empty[: len(self.scene.goal)] = self.scene.goal["predicate"] == HAND_EMPTY
            others_hold = holds[~is_hand_empty].all()
            self._checked_goals = state.tobytes(), list(holds & (~is_hand_empty | others_hold))
        return self._checked_goals[1]

    def tool(self, arm: int) -> Pose:
        return self.guides[arm].tool(self.poses)

    def new_orbit(self) -> Orbit:
        return Orbit() if len(self.guides) == 1 else Orbit(distance=MULTI_ARM_DISTANCE, elevation=0.7)

    def object_points(self) -> np.ndarray:
        count = len(self.scene.names)
        points = []
        for part, pose, size in zip(self.parts[-count:], self.poses[-count:], self.sizes[-count:], strict=True):
            turn = to_matrix(pose[3:]).T
            points += [size * outline(shape) @ turn + pose[:3] for shape in part.collision or part.visual]
        everything = np.concatenate(points)
        return everything[everything[:, 2] > PARKED_HEIGHT]

    def add_guides(self, session: "Session") -> None:
        for guides, target in zip(self.guides, session.targets(), strict=True):
            self.props += guides.drop_line(self.poses, self.sizes, self.models)
            self.ghosts += guides.ghost(self.poses, target)


def stage_of(subject: Setup | Stage) -> Stage:
    return SceneStage(get_scene(subject)) if isinstance(subject, Setup) else subject
