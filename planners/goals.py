"""From a task's goal and the facts that hold in the simulation to a plan of skills."""

import functools
from importlib import resources

import numpy as np

from demoforge.planners.symbolic import ground
from demoforge.sim.scene import Scene
from demoforge.sim.task import Fact


class TaskPlanner:
    """Grounds the task once, and remembers the plan for each set of facts that it has met."""

    def __init__(self, scene: Scene) -> None:
        task = scene.setup.task
        containers = {fact.bodies[1] for fact in task.goal if fact.predicate == "inside"}
        types = {
            body.name: "container" if body.name in containers and body.kind == "fixed" else body.kind
            for body in task.objects
        }
        movable, markers = ([name for name in types if types[name] == kind] for kind in ("movable", "marker"))
        supports = [name for name in types if types[name] in ("movable", "fixed")]
        facts = [Fact("hand-empty"), *(Fact("tool-at", (name,)) for name in markers)]
        for name in movable:
            facts += [Fact("holding", (name,)), Fact("lifted", (name,))]
            facts += [Fact("on", (name, below)) for below in supports if below != name]
            facts += [Fact("inside", (name, other)) for other in types if types[other] == "container"]
        objects = " ".join(f"{name} - {'thing' if kind == 'fixed' else kind}" for name, kind in types.items())
        problem = f"""(define (problem goal) (:domain manipulation) (:objects {objects})
            (:init {" ".join(f"(supports {name})" for name in supports)})
            (:goal (and {" ".join(map(_written, task.goal))})))"""
        domain = resources.files("demoforge.planners").joinpath("manipulation.pddl").read_text("utf-8")
        self._task = ground(domain, problem, any_state=True)
        self._scene, self._facts, self._table = scene, facts, scene.encode(facts)
        self._plans: dict[bytes, list[str] | None] = {}

    def plan(self, state: np.ndarray) -> tuple[list[str] | None, str | None]:
        """The plan from one (S,) state, such as `["(pick cube_a)", ...]` or None, and the name of what is held."""
        truth = self._scene.judge(state[None], self._table)[0][0]
        true = [fact for fact, holds in zip(self._facts, truth.tolist(), strict=True) if holds]
        if (key := truth.tobytes()) not in self._plans:
            self._plans[key] = self._task.solve(map(_written, true))
        return self._plans[key], next((fact.bodies[0] for fact in true if fact.predicate == "holding"), None)


def _written(fact: Fact) -> str:
    return f"({' '.join((fact.predicate, *fact.bodies))})"


get_task_planner = functools.lru_cache(maxsize=32)(TaskPlanner)
