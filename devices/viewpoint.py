"""Where in the scene the operator's room is."""

import math

from demoforge.devices.hands import Hand
from demoforge.sim.poses import IDENTITY, Pose, add, clamp, compose, from_rotvec, from_rpy, from_yaw, invert, rotate
from demoforge.sim.setup import Setup

DEAD_ZONE = 0.25
WALK_SPEED = 0.5
"""Metres a second."""
SNAP = math.radians(30)
"""The viewpoint turns in steps, since a smooth turn that the body does not feel is sickening."""


class Viewpoint:
    """It starts across the table from one arm, as the window's camera does, and between the shoulders of two."""

    def __init__(self, setup: Setup) -> None:
        size, alone = setup.robot.task_scale, len(setup.task.arms) == 1
        eyes, heading = ((1.05, 0.0, 0.5), math.pi / 2) if alone else ((-0.12, 0.0, 0.62), -math.pi / 2)
        self._home: Pose = (eyes[0] * size, 0.0, eyes[2] * size), from_rpy(math.pi / 2, 0.0, heading)
        self._work: Pose = (0.48 * size, 0.0, 0.0), IDENTITY[1]
        self._turning = False
        self.recentre(None)

    @property
    def room(self) -> Pose:
        """The room's frame, in the base frame."""
        return compose(self.stand, self._from_room)

    def recentre(self, head: Pose | None) -> None:
        """Put this head, however high it is and whichever way it faces, at the starting place."""
        self.stand = self._home
        """Where the head was put, level and looking along its own -z, in the base frame."""
        self._from_room = invert(_levelled(head)) if head else IDENTITY

    def move(self, left: Hand, right: Hand, head: Pose | None, seconds: float) -> None:
        """The left stick walks where the head looks. The right one rises and sinks, and steps around the work."""
        turn = right.stick[0] if abs(right.stick[0]) > (0.4 if self._turning else 0.7) else 0.0
        if turn and not self._turning:
            around = compose((self._work[0], from_yaw(math.copysign(SNAP, turn))), invert(self._work))
            self.stand = compose(around, self.stand)
        self._turning = bool(turn)
        across, ahead, up = (
            way * (abs(way) > DEAD_ZONE) * WALK_SPEED * seconds for way in (*left.stick, right.stick[1])
        )
        if across or ahead or up:
            facing = compose(self.room, _levelled(head)) if head else self.stand
            x, y, z = add(self.stand[0], rotate(facing[1], (across, up, -ahead)))
            self.stand = (clamp(x, -2.0, 3.0), clamp(y, -2.5, 2.5), clamp(z, 0.1, 2.0)), self.stand[1]


def _levelled(head: Pose) -> Pose:
    """The heading comes from the line between the ears, which stays level when the head looks straight down."""
    x, _, z = rotate(head[1], (1.0, 0.0, 0.0))
    return head[0], from_rotvec((0.0, math.atan2(-z, x), 0.0))
