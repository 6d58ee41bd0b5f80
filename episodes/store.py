"""The episode file's public face. docs/datasets.md gives the format and what it guarantees."""

from demoforge.episodes.header import FORMAT_VERSION
from demoforge.episodes.index import Summary
from demoforge.episodes.layout import current_versions
from demoforge.episodes.origin import Origin
from demoforge.episodes.reader import EpisodeFile
from demoforge.episodes.shrinking import delete_episodes
from demoforge.episodes.writer import EpisodeWriter, set_labels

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
