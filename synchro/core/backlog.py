"""Rows that wait for other members, in bounded memory."""

import heapq
from collections.abc import Callable, Iterator
from itertools import count, pairwise

import numpy as np

from synchro.core.rows import Array, Rows

Shelve = Callable[[Rows], Callable[[], Rows]]
"""Puts rows away, and returns the function that fetches them, once."""

MEMORY_LIMIT = 8 << 20
BLOCKS = 64
"""What is shelved at once comes back in up to that many parts. It may span a long time, if some members lag."""


def keep_in_memory(rows: Rows) -> Callable[[], Rows]:
    return lambda: rows


class Backlog:
    """Takes rows in any order, and gives them back sorted by `key`."""

    def __init__(self, key: Callable[[Rows], Array], shelve: Shelve) -> None:
        self._key = key
        self._shelve = shelve
        self._parts: list[Rows] = []
        self._size = self._bulkiest = 0
        self._shelf: list[tuple[int, int, int, Callable[[], Rows]]] = []  # first key, serial, size
        self._serial = count()

    def __bool__(self) -> bool:
        return bool(self._parts or self._shelf)

    def add(self, rows: Rows, bulk_size: int = 0) -> None:
        self._parts.append(rows)
        self._size += rows.records.nbytes + bulk_size + 400  # the last term is for the objects around a part
        if bulk_size > self._bulkiest:
            self._bulkiest = bulk_size

    def trim(self) -> None:
        """Shelves what waits in memory, if that is much."""
        if self._size > MEMORY_LIMIT:
            size, (rows, keys) = self._size, self._sorted()
            # A member's next row may have the key of its last, and only rows kept together keep their order.
            members = rows.records["member"]
            last = np.full(members.max() + 1, keys.item(0))
            np.maximum.at(last, members, keys)
            stays = keys == last.take(members)
            self._parts.append(rows.take(np.flatnonzero(stays)))
            goes = np.flatnonzero(~stays)
            self._put_away(rows.take(goes), keys.take(goes), size, len(last))

    def _put_away(self, rows: Rows, keys: Array, size: int, members: int) -> None:
        # Rows share a bulky value until the next is reported, but each block has a copy of its own.
        copies = members * self._bulkiest + sum(getattr(field.initial, "nbytes", 0) for field in rows.schema.bulky)
        blocks = min(BLOCKS, 1 + size // (copies + 1))
        starts = np.unique(keys.searchsorted(keys[:: len(keys) // blocks + 1])).tolist()
        for start, stop in pairwise([*starts, len(keys)]):
            fetch = self._shelve(rows.slice(start, stop))
            heapq.heappush(self._shelf, (keys.item(start), next(self._serial), size // blocks + copies, fetch))

    def runs(self, horizon: int) -> Iterator[tuple[Rows, Array, int]]:
        """Yields sorted rows, their keys, and the key up to which none is missing.

        The caller adds back the rows that it does not use, before it asks for the next run.
        """
        shelf = self._shelf
        while True:
            room = max(MEMORY_LIMIT // 4, self._size // 2)  # enough to pay for sorting what is left over again
            while room >= 0 and shelf and shelf[0][0] <= horizon:
                *_, size, fetch = heapq.heappop(shelf)
                self._parts.append(fetch())
                room -= size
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
