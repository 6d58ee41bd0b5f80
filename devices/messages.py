"""What the web page may say, and how that is checked."""

import math
from typing import Annotated, Literal

import msgspec

from demoforge.devices.hands import Hand, Kind, Reading
from demoforge.sim.poses import Pose, normalize

LARGEST_MESSAGE = 2048
"""In bytes. A true one has under 800."""
HIDDEN = "Come back to the page to carry on"

Metres = Annotated[float, msgspec.Meta(ge=-1000, le=1000)]
Signed = Annotated[float, msgspec.Meta(ge=-1.001, le=1.001)]
Place = tuple[Metres, Metres, Metres, Signed, Signed, Signed, Signed]
Action = Literal["rewind", "discard", "undo", "keep", "assist", "autopilot", "level", "switch", "recentre", "grip"]


class _Hand(msgspec.Struct, forbid_unknown_fields=True):
    pose: Place | None = None
    clutch: bool = False
    trigger: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    stick: tuple[Signed, Signed] = (0.0, 0.0)


class _Message(msgspec.Struct, forbid_unknown_fields=True):
    stamp: int
    kind: Kind
    hands: tuple[_Hand, _Hand]
    head: Place | None = None
    held: frozenset[Action] = frozenset()
    origin: int = 0
    hidden: bool = False


_DECODER = msgspec.json.Decoder(_Message)


def read_message(text: str) -> tuple[int, Reading]:
    """The stamp of the frame that a message answers, and its reading. Anything amiss is a `ValueError`."""
    try:
        said = _DECODER.decode(text)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    left, right = (Hand(_pose(hand.pose), hand.clutch, hand.trigger, hand.stick) for hand in said.hands)
    return said.stamp, Reading(said.kind, _pose(said.head), (left, right), said.held, said.origin, HIDDEN * said.hidden)


def _pose(place: Place | None) -> Pose | None:
    if place is None:
        return None
    if abs(math.hypot(*place[3:]) - 1) > 0.01:
        raise ValueError("A quaternion must have a length of 1")
    return place[:3], normalize(place[3:])
