"""Keyboard and mouse, gamepads, headsets and phones: hardware in, one command type out."""

import os

import lazy_loader

# Pygame would greet on standard output, where `--json` allows nothing else.
os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
