"""Why a search takes stock or ends: the requests that signals make, the status, and the node limit."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from synchro.search.explorer import HALTS
from synchro.search.goal import Goal

if TYPE_CHECKING:
    from synchro import App

LEAVING = ("terminated", "interrupted")
"""Across programs, these end only the one that they reach."""
STOPPING = ("target", "time_limit", "node_limit", "stopped")


class Requests:
    """On one worker: "checkpoint", or a status to end with. `act(request)` has the ranks take stock."""

    def __init__(self, app: "App", act: Callable[[str], None]) -> None:
        self.pending: list[str] = []
        self._app = app
        self._act = act
        self._timer_from = math.inf
        self._taken = 0.0
        app.on("checkpoint")(self._on_checkpoint)
        for name, status in HALTS.items():
            app.on(name)(partial(self._on_halt, status))

    def add(self, request: str) -> None:
        self.pending.append(request)
        self._act(request)

    def take(self) -> list[str]:
        """As the ranks begin to take stock."""
        with self._app.shielded():
            requests, self.pending = self.pending, []
            self._timer_from, self._taken = math.inf, perf_counter()
        return requests

    def resume(self) -> None:
        """A timer that is quicker than the disk must still leave half of the time to the search."""
        self._timer_from = 2 * perf_counter() - self._taken

    def _on_halt(self, status: str, data: object) -> None:
        self.add("time_limit" if str(data) == "time_limit" else status)

    def _on_checkpoint(self, data: object) -> None:
        if str(data) != "timer" or perf_counter() >= self._timer_from:
            self.add("checkpoint")


def foremost(requests: Collection[str | None], statuses: Sequence[str] = LEAVING + STOPPING) -> str | None:
    return next((status for status in statuses if status in requests), None)


def status(goal: Goal, value: Any, bound: Any, unfinished: bool, reason: str | None) -> str | None:
    """How the search ends, or None if it goes on."""
    if bound >= value:
        return "infeasible" if value == math.inf else "unbounded" if value == -math.inf else "optimal"
    if bound >= goal.cutoff(value):
        return "gap"
    return reason if unfinished else "exhausted"


def quota(room: float, sizes: Sequence[int], rank: int) -> float:
    """A rank's part of the nodes that may still be visited. The last few go to ranks that have work."""
    if room == math.inf:
        return room
    ranks = [each for each, size in enumerate(sizes) if size or room >= 100 * len(sizes)]
    return room // len(ranks) + (ranks.index(rank) < room % len(ranks)) if rank in ranks else 0
