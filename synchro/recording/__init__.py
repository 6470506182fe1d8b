"""Recordings: what a synchronizer received and decided, to read as arrays or to replay."""

from synchro.recording.reader import Decision, Recording, Reports, read, read_all
from synchro.recording.replay import replay

__all__ = ["Decision", "Recording", "Reports", "read", "read_all", "replay"]
