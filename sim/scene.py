"""What a setup defines without a physics engine: bodies, start states, observations and goal evaluation."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from demoforge.sim.engines.randomization import Factors
from demoforge.sim.errors import DemoforgeError, unknown_name_error
from demoforge.sim.geometry.attachments import attach, make_attachments
from demoforge.sim.geometry.objects import make_geometry
from demoforge.sim.geometry.predicates import FACT, GAUGE_FULL, PREDICATES, evaluate_facts
from demoforge.sim.interface import EnvSpec, ObsSpace
from demoforge.sim.observe import Observer
from demoforge.sim.poses import Pose
from demoforge.sim.robots.arm import robot_links
from demoforge.sim.robots.controller import MODES, Controller, with_ratings
from demoforge.sim.robots.kinematics import links_to_tool, make_chain
from demoforge.sim.robots.links import link_poses
from demoforge.sim.setup import Setup
from demoforge.sim.starts import MAX_DRAWS, StartSampler
from demoforge.sim.state import make_layout, object_pose
from demoforge.sim.task import Body, Color, Fact, Shape
from demoforge.sim.tasks.validation import validate

TABLE = Shape("box", (1.3, 1.6, 0.05), (0.35, 0.0, -0.025))
"""The table's top is the plane z = 0."""
FLOOR_HEIGHT = -0.75
HIDDEN_HEIGHT = -10.0
"""The height, in metres, to which a hidden marker is moved."""
START_JITTER = 0.1
"""Each joint starts uniformly within this many radians of the home posture."""
MAX_POSITION = 2.0
"""The bound, in metres, of a `pose` action's position."""


class Part(NamedTuple):
    """A rigid body to render: one link of an arm, or an object."""

    name: str
    visual: tuple[Shape, ...]
    collision: tuple[Shape, ...]
    color: Color | None
    """None where the shapes have their own colours."""


def object_part(body: Body, plain: bool = False) -> Part:
    visual, color = body.drawn(plain)
    return Part(body.name, visual, () if body.kind == "marker" else body.shapes, color)


class Scene:
    """Methods take states as (N, S) arrays unless they say otherwise. Get one from `get_scene`."""

    def __init__(self, setup: Setup) -> None:
        task = setup.task
        robot = setup.robot
        validate(task)
        self.setup = setup
        self.links = robot_links(robot)
        self.chain = make_chain(robot, task.arms)
        self.names = [body.name for body in task.objects]
        self.layout = make_layout(
            arms=len(task.arms),
            joints=len(robot.home),
            fingers=len(robot.fingers),
            objects=len(task.objects),
            movable=sum(body.kind == "movable" for body in task.objects),
            jointed=sum(body.joint is not None for body in task.objects),
            gauges=len(task.gauges),
            rated=robot.rated,
            wrench="wrench" in setup.sense,
        )
        self.factors = Factors(task, setup.random_physics, self.layout.size)
        self.layout = self.layout._replace(size=self.factors.columns.stop)
        self.geometry = make_geometry(task, self.layout, self.factors, robot)
        self.attachments = make_attachments(task, self.geometry)
        joints = {link.joint.name: link.joint for link in self.links if link.joint}
        self.finger_joints = [joints[name] for name in robot.fingers]
        self.arm_joints = [link.joint for link in links_to_tool(robot) if link.joint]
        period = 1 / setup.control_hz
        controller = Controller(
            mode=MODES.index(setup.action_mode),
            period=period,
            step_metres=setup.step_metres,
            step_radians=setup.step_radians,
            lag=robot.lag,
            opening=robot.opening,
            gripper_step=sum(joint.speed for joint in self.finger_joints) * period,
            absolute_gripper=setup.gripper_action == "absolute",
        )
        self.controller = with_ratings(controller, robot, self.chain)
        self.observe = Observer(task, self.chain, self.layout, self.factors)
        self._gauges = [(gauge.name, (gauge.body,)) for gauge in task.gauges]
        self._gauge_rates = [(self.encode(gauge.rises_while), period / gauge.seconds) for gauge in task.gauges]
        self._indicators = [index for index, body in enumerate(task.objects) if body.shown_if]
        self._shown_if = self.encode([body.shown_if for body in task.objects if body.shown_if])
        self._starts = StartSampler(task, self.factors)
        self.goal = self.encode(task.goal)

    def __reduce__(self) -> tuple[Callable[[Setup], "Scene"], tuple[Setup]]:
        return get_scene, (self.setup,)

    @functools.cached_property
    def spec(self) -> EnvSpec:
        setup = self.setup
        low, high = {
            "delta": ([-1.0] * 6, [1.0] * 6),
            "pose": ([-MAX_POSITION] * 3 + [-1.0] * 4, [MAX_POSITION] * 3 + [1.0] * 4),
            "joint": (self.chain.lower.tolist(), self.chain.upper.tolist()),
        }[setup.action_mode]
        gripper_low, gripper_high = (0.0, setup.robot.opening) if self.controller.absolute_gripper else (-1.0, 1.0)
        arms = len(setup.task.arms)
        return EnvSpec(
            name=setup.task.name,
            observations={key: ObsSpace((size,)) for key, size in self.observe.sizes.items()},
            action_low=(*low, gripper_low) * arms,
            action_high=(*high, gripper_high) * arms,
            grippers=tuple(range(len(low), setup.action_dim, len(low) + 1)),
            control_hz=setup.control_hz,
            setup=setup,
        )

    def encode(self, facts: Sequence[Fact]) -> np.ndarray:
        """Encode facts as the (F,) table that `evaluate_facts` takes."""
        return np.array([tuple(self._encode_fact(fact)) for fact in facts], FACT)

    def _encode_fact(self, fact: Fact) -> list[int]:
        """The indices of the predicate, its two bodies and the arm, then whether the fact is negated."""
        key = (fact.predicate, fact.bodies)
        if key in self._gauges:
            return [GAUGE_FULL, 0, self._gauges.index(key), -1, fact.negated]
        if fact.predicate not in PREDICATES:
            raise unknown_name_error("predicate", fact.predicate, PREDICATES)
        arity = PREDICATES[fact.predicate].count("{")
        if len(fact.bodies) != arity:
            raise DemoforgeError(f'"{fact.predicate}" takes {arity} objects, not {len(fact.bodies)}.')
        for name in fact.bodies:
            if name not in self.names:
                raise unknown_name_error("object", name, self.names)
        if len(set(fact.bodies)) < arity:
            raise DemoforgeError(f'"{fact.predicate}" takes two different objects, not {fact.bodies[0]} twice.')
        if fact.arm is not None and not 0 <= fact.arm < len(self.chain.mounts):
            raise DemoforgeError(f'"{fact.predicate}" speaks of arm {fact.arm}, which the task does not have.')
        bodies = [self.names.index(name) for name in fact.bodies] + [0, 0]
        if fact.predicate in ("open", "closed") and self.geometry.joint[bodies[0]] < 0:
            raise DemoforgeError(f"{fact.bodies[0]} has no joint, so it cannot be {fact.predicate}.")
        arm = -1 if fact.arm is None else fact.arm
        return [list(PREDICATES).index(fact.predicate), *bodies[:2], arm, fact.negated]

    def advance(self, states: np.ndarray) -> None:
        """After a physics step, update the poses of attached bodies and raise the gauges."""
        if len(self.attachments.bodies):
            attach(self.attachments, self.layout, states)
        for column, (facts, increment) in enumerate(self._gauge_rates, self.layout.gauges):
            level = states[:, column] + increment * self.evaluate_facts(states, facts)[0].all(axis=1)
            states[:, column] = np.where(level > 1 - 1e-6, 1.0, level)

    def evaluate_facts(self, states: np.ndarray, facts: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Evaluate encoded facts, by default the goal: their truth (N, F), and the progress (N,) in [0, 1].

        The task's own success function is the goal's last fact.
        """
        table = self.goal if facts is None else facts
        truth, progress = evaluate_facts(self.chain, self.geometry, self.layout, table, states)
        success = self.setup.task.success
        if success is None or facts is not None:
            return truth, progress
        holds = success.values(self.observe(states)) != 0
        return np.column_stack([truth, holds]), (progress * len(table) + holds) / (len(table) + 1)

    def display_name(self, name: str) -> str:
        """An object's display name."""
        return self.setup.task.objects[self.names.index(name)].display_name

    @property
    def goal_descriptions(self) -> list[str]:
        """Each fact of the goal, in natural language."""
        task = self.setup.task
        own = [task.success.words.rstrip(".") or "the task's own test passes"] if task.success else []
        return [*map(self.describe_fact, task.goal), *own]

    def describe_fact(self, fact: Fact) -> str:
        words = PREDICATES.get(fact.predicate, "{0} is " + fact.predicate.replace("_", " "))
        if fact.arm is not None and len(self.chain.mounts) > 1:
            words = words.replace("the gripper", f"{self.arm_name(fact.arm)}'s gripper")
        if fact.negated:
            words = words.replace(" is ", " is not ").replace(" rests ", " does not rest ")
            words = words.replace(" hangs ", " does not hang ").replace(" touches ", " does not touch ")
            words = words.replace(" has let go and ", " has not let go or ")
        return words.format(*map(self.display_name, fact.bodies))

    def arm_name(self, arm: int) -> str:
        """An arm's display name. Left and right are from the robots' point of view, facing along x."""
        sides = self.chain.mounts[:, 1]
        if len(sides) != 2 or sides[0] == sides[1]:
            return f"arm {arm}"
        return "the left arm" if sides[arm] == sides.max() else "the right arm"

    def start_state(self, seed: int) -> np.ndarray:
        """Sample the (S,) initial state of the episode with this seed. One that meets the goal is drawn again.

        If every draw meets it, the first is returned: a task file with such a goal is refused as it is read.
        """
        rng = np.random.default_rng(seed)
        first = self._draw_state(seed, rng)
        redrawn = (self._draw_state(seed, rng) for _ in range(MAX_DRAWS))
        return next((state for state in itertools.chain([first], redrawn) if not self.meets_goal(state)), first)

    def meets_goal(self, state: np.ndarray) -> bool:
        """False where that cannot be known, so that a stored task can be drawn without its success function."""
        success = self.setup.task.success
        return (success is None or success.is_loaded) and bool(self.evaluate_facts(state[None])[0].all())

    def half_extents(self, state: np.ndarray) -> np.ndarray:
        """(objects, 3) of the bounding boxes, for the models and sizes in one (S,) state."""
        solids = self.geometry.solids
        models = solids.objects["first_model"] + self.factors.models(state)
        extents: np.ndarray = solids.models["half_extents"][models] * self.factors.sizes(state)[:, None]
        return extents

    def _draw_state(self, seed: int, rng: np.random.Generator) -> np.ndarray:
        layout = self.layout
        chain = self.chain
        state = np.zeros(layout.size)
        joints = chain.home + rng.uniform(-START_JITTER, START_JITTER, (len(chain.mounts), layout.joints))
        joints = np.minimum(np.maximum(joints, chain.lower), chain.upper).ravel()
        state[layout.joint_pos : layout.finger_pos] = joints
        state[layout.joint_target : layout.gripper_target] = joints
        state[layout.finger_pos : layout.joint_vel] = self.controller.opening / layout.fingers
        state[layout.gripper_target : layout.held_steps] = self.controller.opening
        if self.factors.random:
            state[self.factors.columns] = self.factors.draw(seed)
        state[layout.object_pose : layout.object_vel] = self._starts.sample(state, rng).ravel()
        for body, column in zip(self.setup.task.objects, self.geometry.joint, strict=True):
            if body.joint and any(body.joint.start):
                state[column] = body.joint.travel * rng.uniform(*body.joint.start)
        if len(self.attachments.bodies):
            attach(self.attachments, layout, state[None])
        return state

    @functools.cached_property
    def parts(self) -> list[Part]:
        """Each arm's links, then the objects as their first models. The table and the room are not among them."""
        return self.drawn_parts([0] * len(self.names))

    def drawn_parts(self, models: Sequence[int], plain: bool = False) -> list[Part]:
        """`parts`, with each object as the model of this index in its pool. `plain` leaves out `Body.detailed`."""
        arms = range(len(self.chain.mounts))
        links = [
            Part(f"arm{arm}/{link.name}", link.visual, link.collision, None) for arm in arms for link in self.links
        ]
        return links + [object_part(pool[model], plain) for pool, model in zip(self.pools, models, strict=True)]

    @functools.cached_property
    def pools(self) -> list[tuple[Body, ...]]:
        """Each object's models."""
        return [body.models for body in self.setup.task.objects]

    def part_poses(self, state: np.ndarray) -> np.ndarray:
        """The (parts, 7) base-frame poses of `parts` in one (S,) state."""
        layout = self.layout
        arms = len(self.chain.mounts)
        joints = state[layout.joint_pos : layout.finger_pos].reshape(arms, -1).tolist()
        fingers = state[layout.finger_pos : layout.joint_vel].reshape(arms, -1).tolist()
        joint_names = [joint.name for joint in self.arm_joints + self.finger_joints]
        poses: list[Pose] = []
        for arm, mount in enumerate(self.chain.mounts.tolist()):
            base = (tuple(mount[:3]), tuple(mount[3:]))
            positions = dict(zip(joint_names, joints[arm] + fingers[arm], strict=True))
            poses += link_poses(self.links, positions, base).values()
        poses += [object_pose(layout, state, body) for body in range(len(self.names))]
        pose_array = np.array([position + rotation for position, rotation in poses])
        if self._indicators:
            hidden = ~self.evaluate_facts(np.array([state]), self._shown_if)[0][0]
            pose_array[-len(self.names) :][np.array(self._indicators)[hidden], 2] = HIDDEN_HEIGHT
        return pose_array


@functools.lru_cache(maxsize=32)
def get_scene(setup: Setup) -> Scene:
    """The setup's `Scene`, which is built once and then shared."""
    return Scene(setup)


def as_spec(task: EnvSpec | Setup) -> EnvSpec:
    return get_scene(task).spec if isinstance(task, Setup) else task
