"""Demonstrations from a person's bare hand: its track, retargeted to the gripper and repaired by physics."""

from demoforge.planners.hands.repair import Repair, Repairer
from demoforge.planners.hands.tracks import Track, make_track, read_track, write_track

__all__ = ["Repair", "Repairer", "Track", "make_track", "read_track", "write_track"]
