"""Stamps what a program sends to its hub, so that the hub's consistent states are true."""

import heapq
from collections.abc import Iterable, Iterator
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

    def __bool__(self) -> bool:
        return bool(self._timed or self._untimed)

    def put(self, item: Item, time: int | None = None) -> None:
        if time is None:
            self._untimed.append(item)
        else:
            heapq.heappush(self._timed, (time, next(self._serial), item))

    def release(self, cores: Iterable[Synchronizer], now: int) -> Iterator[tuple[int, Item]]:
        """The items that may leave, with their stamps. The cores are told how far the others need them to get."""
        evaluated = min([now, *(core.evaluated for core in cores)])
        while self._timed and self._timed[0][0] <= evaluated:
            time, _, item = heapq.heappop(self._timed)
            yield time, item
        untimed, self._untimed = self._untimed, []
        for item in untimed:
            yield evaluated, item
        for core in cores if self._timed else ():
            core.demand(self._timed[0][0])
