"""The environment behind Gymnasium's single and vector interfaces."""

from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from demoforge.sim.cameras.rig import Rig, channels
from demoforge.sim.env import Env
from demoforge.sim.errors import unknown
from demoforge.sim.observe import Observations
from demoforge.sim.scene import Scene
from demoforge.sim.seeds import episode_seeds
from demoforge.sim.setup import make_setup

if TYPE_CHECKING:
    from demoforge.sim.render import Renderer

REACH = 2.0
"""The bound, in metres, of a `pose` action's position."""


def action_space(scene: Scene) -> spaces.Box:
    low, high = {
        "delta": ([-1.0] * 6, [1.0] * 6),
        "pose": ([-REACH] * 3 + [-1.0] * 4, [REACH] * 3 + [1.0] * 4),
        "joint": (scene.chain.lower.tolist(), scene.chain.upper.tolist()),
    }[scene.setup.action_mode]
    arms = len(scene.chain.mounts)
    return spaces.Box(np.array([*low, -1] * arms, np.float32), np.array([*high, 1] * arms, np.float32))


def observation_space(scene: Scene) -> spaces.Dict:
    state: dict[str, spaces.Space] = {
        key: spaces.Box(-np.inf, np.inf, (size,)) for key, size in scene.observe.sizes.items()
    }
    seen: dict[str, spaces.Space] = {
        key: spaces.Box(low, high, shape, dtype) for key, (shape, dtype, low, high) in channels(scene.setup).items()
    }
    return spaces.Dict(state | seen)


def _draw_seed(random: np.random.Generator) -> int:
    return episode_seeds("training")[random.integers(2**32)]


class _Drawing:
    """Observations with the cameras', and frames for `render`. OpenGL starts at the first use, so forking is safe."""

    def __init__(self, env: Env, mode: str | None) -> None:
        if mode not in (None, "rgb_array"):
            raise unknown("render mode", mode, ["rgb_array"])
        self._env = env
        self._renderer: Renderer | None = None
        self._rig: Rig | None = None
        self._seeds = [0] * env.size

    def reset(self, seeds: dict[int, int]) -> None:
        """Begin an episode in each of these slots. Its seed also decides its look."""
        self._env.reset(list(seeds.values()), np.array(list(seeds)))
        for slot, seed in seeds.items():
            self._seeds[slot] = seed

    def observe(self) -> Observations:
        if self._env.setup.cameras is None:
            return self._env.observe()
        rig = self._rig = self._rig or Rig(self._env.setup)
        return self._env.observe() | rig.observe(self._env.states, self._seeds)

    def frames(self) -> tuple[np.ndarray, ...]:
        from demoforge.sim.render import Renderer

        renderer = self._renderer = self._renderer or Renderer(self._env.scene)
        return tuple(renderer.image(state) for state in self._env.states)

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
        if self._rig:
            self._rig.close()
        self._renderer = self._rig = None


class SingleEnv(gymnasium.Env):
    """Takes `make_setup`'s options. `env` is the batch of one behind it, whose `states` can be saved and restored."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **options: Any) -> None:
        self.env = Env(make_setup(**options))
        self.action_space, self.observation_space = action_space(self.env.scene), observation_space(self.env.scene)
        self.metadata = self.metadata | {"render_fps": self.env.setup.control_hz}
        self.render_mode, self._drawing = render_mode, _Drawing(self.env, render_mode)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Observations, dict]:
        super().reset(seed=seed)
        self._drawing.reset({0: _draw_seed(self.np_random)})
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[Observations, float, bool, bool, dict]:
        rewards, success = self.env.step([action])
        return self._observe(), float(rewards[0]), bool(success[0]), False, {"is_success": bool(success[0])}

    def _observe(self) -> Observations:
        return {key: value[0] for key, value in self._drawing.observe().items()}

    def render(self) -> Any:
        return self._drawing.frames()[0] if self.render_mode else None

    def close(self) -> None:
        self._drawing.close()


class BatchedEnv(VectorEnv):
    """The same episodes as `SyncVectorEnv` over `SingleEnv`, as one batch. It resets on the step after an end."""

    metadata = SingleEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}

    def __init__(
        self, num_envs: int = 1, max_episode_steps: int | None = None, render_mode: str | None = None, **options: Any
    ) -> None:
        self.env, self.num_envs = Env(make_setup(**options), num_envs), num_envs
        self.single_action_space = action_space(self.env.scene)
        self.single_observation_space = observation_space(self.env.scene)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.metadata = self.metadata | {"render_fps": self.env.setup.control_hz}
        self.render_mode, self._drawing = render_mode, _Drawing(self.env, render_mode)
        self._limit = max_episode_steps if max_episode_steps and max_episode_steps > 0 else np.inf
        self._randoms = [seeding.np_random()[0] for _ in range(num_envs)]
        self._steps, self._ended = np.zeros(num_envs, int), np.zeros(num_envs, bool)

    def reset(self, *, seed: int | list[int] | None = None, options: dict | None = None) -> tuple[Observations, dict]:
        if seed is not None:
            seeds = seed if isinstance(seed, list) else range(seed, seed + self.num_envs)
            self._randoms = [seeding.np_random(each)[0] for each in seeds]
        self._restart(np.flatnonzero((options or {}).get("reset_mask", np.ones(self.num_envs))))
        return self._drawing.observe(), {}

    def step(self, actions: np.ndarray) -> tuple[Observations, np.ndarray, np.ndarray, np.ndarray, dict]:
        going = ~self._ended
        rewards, success = np.zeros(self.num_envs), np.zeros(self.num_envs, bool)
        rewards[going], success[going] = self.env.step(np.asarray(actions)[going], going)
        self._steps += 1
        self._restart(np.flatnonzero(self._ended))
        truncated = self._steps >= self._limit
        self._ended = success | truncated
        info = {"is_success": success.copy(), "_is_success": going}
        return self._drawing.observe(), rewards, success, truncated, info

    def _restart(self, slots: np.ndarray) -> None:
        if len(slots):
            self._drawing.reset({slot: _draw_seed(self._randoms[slot]) for slot in slots})
            self._steps[slots], self._ended[slots] = 0, False

    def render(self) -> Any:
        return self._drawing.frames() if self.render_mode else None

    def close_extras(self, **kwargs: Any) -> None:
        self._drawing.close()
