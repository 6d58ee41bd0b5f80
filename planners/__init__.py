"""Collision checking, motion and task planning, and the planner as an actor."""
