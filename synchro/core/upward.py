"""Stamps what a program sends to its hub, so that the hub's consistent states are true."""

import heapq
from collections.abc import Collection
from itertools import count
from typing import Generic, TypeVar

from synchro.core.synchronizer import Synchronizer

Item = TypeVar("Item")


class Outbox(Generic[Item]):
    """An item with a time waits until the program's states have been evaluated that far.

    Nothing that is said later can then be about an earlier time. An item without one never waits.
    """

    def __init__(self) -> None:
        self._timed: list[tuple[int, int, Item]] = []
        self._untimed: list[Item] = []
        self._serial = count()
        self.waiting = False

    def put(self, item: Item, time: int | None = None) -> None:
        self.waiting = True
        if time is None:
            self._untimed.append(item)
        else:
            heapq.heappush(self._timed, (time, next(self._serial), item))

    def release(self, cores: Collection[Synchronizer], now: int) -> list[tuple[int, Item]]:
        """The items that may leave, with their stamps. The cores are told how far the others need them to get."""
        evaluated, timed, released = now, self._timed, []
        for core in cores:
            if core.wants_confirmations:
                evaluated = min(evaluated, core.evaluated)
        while timed and timed[0][0] <= evaluated:
            time, _, item = heapq.heappop(timed)
            released.append((time, item))
        for item in self._untimed:
            released.append((evaluated, item))
        self._untimed = []
        for core in cores if timed else ():
            core.demand(timed[0][0])
        self.waiting = bool(timed)
        return released
