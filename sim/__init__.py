"""Poses, robots, scenes, tasks, control and the physics engines."""
