"""The timers of firings. The journal has the time of day, so that a timer runs on while no engine does."""

import heapq
import time
from collections.abc import Iterator
from itertools import count
from math import inf

from synchro.flow.case import Firing
from synchro.flow.state import State


class Timers:
    def __init__(self, state: State) -> None:
        self._commit = state.commit
        self._heap: list[tuple[float, int, Firing]] = []
        self._armed: dict[Firing, int] = {}
        self._numbers = count()

    def arm(self, firing: Firing, seconds: float | None) -> None:
        if seconds is None or firing.deadline == inf:
            return
        if firing.deadline is None:
            self._commit("timer", firing.case.number, firing.name, time.time() + seconds)
        else:  # a job that ended in time while no engine ran must be collected first
            seconds = max(firing.deadline - time.time(), 2 if firing.attempt else 0)
        self._armed[firing] = number = next(self._numbers)
        heapq.heappush(self._heap, (time.monotonic() + seconds, number, firing))

    def disarm(self, firing: Firing) -> None:
        self._armed.pop(firing, None)

    def due(self) -> float:
        """The monotonic time of the next one."""
        heap = self._heap
        while heap and self._armed.get(heap[0][2]) != heap[0][1]:
            heapq.heappop(heap)
        return heap[0][0] if heap else inf

    def run_out(self) -> Iterator[Firing]:
        while self._heap and self.due() <= time.monotonic():
            del self._armed[firing := self._heap[0][2]]
            self._commit("timer", firing.case.number, firing.name, inf)
            yield firing
