"""Recordings: what a synchronizer received and decided, to read as arrays or to replay."""

from synchro.recording.reader import Recording, read, read_all
from synchro.recording.replay import replay

__all__ = ["Recording", "read", "read_all", "replay"]
