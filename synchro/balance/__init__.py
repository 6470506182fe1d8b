"""Spreads uneven work over the workers. Work moves from rank to rank, and each task runs exactly once."""

from synchro.balance.across.tasks import serve
from synchro.balance.balancer import Balancer, Work
from synchro.balance.failures import TaskError
from synchro.balance.phases import FIELDS, steering
from synchro.balance.policy import feed_idle
from synchro.balance.tasks import map, pool

__all__ = ["FIELDS", "Balancer", "TaskError", "Work", "feed_idle", "map", "pool", "serve", "steering"]
