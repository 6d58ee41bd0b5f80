from .actor import Actor as Actor
from .episode import Episode as Episode
from .loop import rollout as rollout
from .store import EpisodeFile as EpisodeFile
from .store import EpisodeWriter as EpisodeWriter
