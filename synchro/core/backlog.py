"""Rows that wait for other members, in bounded memory."""

import heapq
from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from synchro.core.rows import Array, Rows

Shelve = Callable[[Rows], Callable[[], Rows]]
"""Puts rows away, and returns the function that fetches them, once."""

MEMORY_LIMIT = 8 << 20


def keep_in_memory(rows: Rows) -> Callable[[], Rows]:
    return lambda: rows


class Backlog:
    """Takes rows in any order, and gives them back sorted by `key`."""

    def __init__(self, key: Callable[[Rows], Array], shelve: Shelve) -> None:
        self._key = key
        self._shelve = shelve
        self._parts: list[Rows] = []
        self._size = 0
        self._shelf: list[tuple[int, int, Callable[[], Rows]]] = []
        self._serial = count()

    def __bool__(self) -> bool:
        return bool(self._parts or self._shelf)

    def add(self, rows: Rows, bulk_size: int = 0) -> None:
        self._parts.append(rows)
        self._size += rows.records.nbytes + bulk_size + 400  # the last term is for the objects around a part

    def trim(self) -> None:
        """Shelves what waits in memory, if that is much."""
        if self._size > MEMORY_LIMIT:
            rows, keys = self._sorted()
            # A member's next row may have the key of its last, and only rows kept together keep their order.
            members = rows.records["member"]
            last = np.full(members.max() + 1, keys.item(0))
            np.maximum.at(last, members, keys)
            stays = keys == last.take(members)
            self._parts.append(rows.take(np.flatnonzero(stays)))
            if len(goes := np.flatnonzero(~stays)):
                fetch = self._shelve(rows.take(goes))
                heapq.heappush(self._shelf, (keys.item(goes.item(0)), next(self._serial), fetch))

    def runs(self, horizon: int) -> Iterator[tuple[Rows, Array, int]]:
        """Yields sorted rows, their keys, and the key up to which none is missing.

        The caller adds back the rows that it does not use, before it asks for the next run.
        """
        shelf = self._shelf
        while True:
            if shelf and shelf[0][0] <= horizon:
                self._parts.insert(0, heapq.heappop(shelf)[2]())
            known = min(horizon, shelf[0][0] - 1) if shelf else horizon
            if self._parts:
                yield *self._sorted(), known
            if known == horizon:
                return

    def _sorted(self) -> tuple[Rows, Array]:
        rows = Rows.join(self._parts)
        if len(self._parts) > 1:
            rows = rows.take(self._key(rows).argsort(kind="stable"))
        self._parts, self._size = [], 0
        return rows, self._key(rows)
