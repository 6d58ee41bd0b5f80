"""The episode file's public face. docs/datasets.md gives the format and what it guarantees."""

from demoforge.episodes.index import Summary
from demoforge.episodes.layout import FORMAT_VERSION, current_versions
from demoforge.episodes.origin import Origin
from demoforge.episodes.reader import EpisodeFile
from demoforge.episodes.writer import EpisodeWriter, delete_episodes, set_labels

__all__ = [
    "FORMAT_VERSION",
    "EpisodeFile",
    "EpisodeWriter",
    "Origin",
    "Summary",
    "current_versions",
    "delete_episodes",
    "set_labels",
]
