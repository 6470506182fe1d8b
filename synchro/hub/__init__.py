"""The workflow-level synchronizer and its link: the only door to ZeroMQ."""

from synchro.hub.guest import send_signal
from synchro.hub.hub import Hub
from synchro.hub.member import Member

__all__ = ["Hub", "Member", "send_signal"]
