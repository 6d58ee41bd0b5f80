"""Collision checking, motion and task planning, and the planner as an actor."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
