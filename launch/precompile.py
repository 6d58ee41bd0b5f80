"""Compiling on a second core. Numba compiles one kernel at a time in a process, so another process fills its cache."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def precompiling(task: str) -> Iterator[None]:
    """Run `compile_motion_kernels` in the background. If that fails or is late, this process compiles them itself."""
    from demoforge.episodes.parallel.workers import PipelinedWorker, available_cores

    if available_cores() == 1:
        yield
        return
    with contextlib.closing(PipelinedWorker(compile_motion_kernels)) as worker:
        worker.submit(task)
        yield


def compile_motion_kernels(task: str) -> None:
    """Compile the kernels that a planned episode needs last, after those of predicates, search and collisions."""
    import numpy as np

    from demoforge.planners.motion import solve_ik
    from demoforge.planners.tamp import steering
    from demoforge.sim.loading import make_setup
    from demoforge.sim.poses import IDENTITY
    from demoforge.sim.robots.controller import apply_actions
    from demoforge.sim.scene import get_scene

    scene = get_scene(make_setup(task))
    robot = (scene.chain, scene.controller, scene.layout)
    finished_moves = np.full((1, 1), steering.NO_MOVE)
    no_slots = np.empty(0, np.int64)
    no_states = np.empty((0, scene.layout.size))
    no_actions = np.empty((0, scene.setup.action_dim), np.float32)
    steering.check_moves(*robot, finished_moves, no_slots, no_states)
    solve_ik(scene.chain, 0, IDENTITY, scene.chain.home)
    steering.kinematic_rollout(*robot, 0, finished_moves[0], scene.chain.home, np.zeros(scene.layout.size))
    steering.compute_actions(*robot, finished_moves, no_slots, no_states, no_actions)
    apply_actions(*robot, no_states, no_actions)
