"""Why the planner found no way to carry out a skill, in words that tell a task's author what to change."""

import numpy as np

from demoforge.planners.foresight import touched
from demoforge.planners.grasps import graspable
from demoforge.planners.routes import Clearance
from demoforge.planners.situation import Situation
from demoforge.planners.skills import SKILLS, Action


def why_no_way(now: Situation, action: Action) -> str:
    """Words that follow "found no free way to pick up the cube". There are none if the arm fits at the move's end."""
    scene, bodies = now.scene, [now.scene.names.index(name) for name in action.bodies]
    opening, joints = scene.controller.opening, len(now.joints)
    if action.name == "pick" and not graspable(now.body(bodies[0]).shapes, now.half_extents(bodies[0]), opening):
        return f", which is too wide for a gripper that opens {100 * opening:g} cm"
    now = now._replace(random=np.random.default_rng(0))  # Asking why must not change the episode.
    goals = list(SKILLS[action.name].goals(now, *bodies))
    if not goals:
        return ", as there is no place for that"
    if not (reached := [goal for goal in goals if now.joints_for(goal.pose) is not None]):
        limit = f"an arm of {joints} joints cannot turn its gripper" if joints < 6 else "the arm cannot reach"
        return f", as {limit} to any pose for that"
    clearance = Clearance(now, touched(now, action))
    if all(clearance.posture(goal) is None for goal in reached):
        which = f"that its {joints} joints allow" if joints < 6 else "for that"
        return f", as the arm hits something in every pose {which}"
    return ""
