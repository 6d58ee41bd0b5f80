"""Takes the scraping out of an insertion.

A person's peg is pushed askew by the rim, and gets in by force or by luck. Retraced, that path aims at the rim.
"""

import math

from demoforge.planners.multiply.paths import evenly
from demoforge.planners.multiply.segments import LEAD_IN, Errand, Segment
from demoforge.sim.poses import Pose, clamp, from_rotvec, from_yaw, multiply, norm, rotate, scale, turn_between
from demoforge.sim.task import Quaternion

SQUARE = 0.15
"""Radians within which a peg is taken to be meant square to its socket."""
UPSIDE_DOWN = (1.0, 0.0, 0.0, 0.0)


def centred(demo: list[Errand]) -> list[Errand]:
    """Each insertion is eased onto its socket's axis before the rim, and stays on it. All else is as recorded."""
    return [tuple(_centred(each) if each.action.name == "insert" else each for each in errand) for errand in demo]


def _centred(segment: Segment) -> Segment:
    upright = _upright(segment.path[-1][1])

    def eased(index: int, pose: Pose) -> Pose:
        (x, y, z), share = pose[0], clamp(1 - (segment.to_go(index) - segment.fit) / LEAD_IN, 0.0, 1.0)
        turn = from_rotvec(scale(turn_between(pose[1], upright), share))
        return ((1 - share) * x, (1 - share) * y, z), multiply(turn, pose[1])

    return segment._replace(path=evenly([eased(index, pose) for index, pose in enumerate(segment.path)]))


def _upright(rotation: Quaternion) -> Quaternion:
    x, y, _ = rotate(rotation, (1.0, 0.0, 0.0))
    yaw = math.atan2(y, x)
    askew = math.remainder(yaw, math.pi / 2)
    level = from_yaw(yaw - askew if abs(askew) < SQUARE else yaw)
    return min(level, multiply(level, UPSIDE_DOWN), key=lambda each: norm(turn_between(rotation, each)))
