"""A rank's open nodes, in the order of a strategy.

Bounds here are always to be minimised. A handler may call `split` between any two lines of `pop` and `push`,
so each of those changes the containers only by single calls, and `split` changes them in place.
"""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from heapq import heappop, heappush
from itertools import chain, count
from operator import itemgetter
from typing import Any

import psutil

Entry = tuple[Any, Any]
"""The bound of a node's parent, and the node."""
Key = Callable[[Any, Any], Any]
"""From a node and its parent's bound; the smallest goes first."""

MAX_SHARE = 256


class Stack:
    """Depth first."""

    def __init__(self) -> None:
        self._stack: deque[Entry] = deque()
        self.pop: Callable[[], Entry] = self._stack.pop

    def __len__(self) -> int:
        return len(self._stack)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._stack)

    def push(self, bound: Any, children: Iterable[Any]) -> None:
        stack, waiting = self._stack, [*children]
        while waiting:
            stack.append((bound, waiting.pop()))

    def add(self, entries: Iterable[Entry]) -> None:
        self._stack += entries

    def clear(self) -> None:
        self._stack.clear()

    def split(self, spare: int, most: int = MAX_SHARE) -> list[Entry]:
        """Every second one of the oldest, which stand for the largest subtrees."""
        oldest = [self._stack.popleft() for _ in range(min(spare, 2 * most))]
        self._stack.extendleft(oldest[1::2][::-1])
        return oldest[::2]

    def bound(self) -> Any:
        return min(map(itemgetter(0), self), default=math.inf)

    def check_memory(self) -> None:
        """A stack is as small as a frontier can be."""


class Heap(Stack):
    """Any other order. Once memory is short, the nodes that do not fit are searched depth first."""

    def __init__(self, key: Key | None, memory_limit: float, newest_first: bool = True) -> None:
        super().__init__()
        self._key = key
        self._heap: list[tuple[Any, int, Entry]] = []
        self._direction = -1 if newest_first else 1
        self._serial = count(0, self._direction)
        self._capacity = math.inf
        self._sifting = False
        """Keys such as Fractions compare in Python, so a handler can run in the middle of a heap call."""
        self._process = psutil.Process()
        self._ceiling = self._process.memory_info().rss + memory_limit
        self.pop = self._pop

    def __len__(self) -> int:
        return len(self._heap) + len(self._stack)

    def __iter__(self) -> Iterator[Entry]:
        return chain(self._stack, map(itemgetter(2), self._heap))

    def _pop(self) -> Entry:
        if self._stack:
            try:
                return self._stack.pop()
            except IndexError:  # it has just been given away
                pass
        self._sifting = True
        try:
            return heappop(self._heap)[2]
        finally:
            self._sifting = False

    def push(self, bound: Any, children: Iterable[Any]) -> None:
        heap, key = self._heap, self._key
        if self._stack or len(heap) >= self._capacity:
            super().push(bound, children)
            return
        # Among equal keys the first child goes first, whichever way the serial numbers run.
        for child in [*children][:: self._direction]:
            item = (key(child, bound) if key else bound, next(self._serial), (bound, child))
            self._sifting = True
            heappush(heap, item)
            self._sifting = False

    def add(self, entries: Iterable[Entry]) -> None:
        for bound, node in entries:
            self.push(bound, [node])

    def clear(self) -> None:
        super().clear()
        self._heap.clear()

    def split(self, spare: int, most: int = MAX_SHARE) -> list[Entry]:
        """Every second one of the best, so that both ranks go on with good nodes."""
        if self._sifting or not self._heap:
            return super().split(min(spare, len(self._stack)), most)
        best = [heappop(self._heap) for _ in range(min(spare, len(self._heap), 2 * most))]
        for item in best[1::2]:
            heappush(self._heap, item)
        return [item[2] for item in best[::2]]

    def bound(self) -> Any:
        if self._key or not self._heap:
            return super().bound()
        return min(self._heap[0][0], min(map(itemgetter(0), self._stack), default=math.inf))

    def check_memory(self) -> None:
        if self._capacity == math.inf and self._process.memory_info().rss > self._ceiling:
            self._capacity = len(self._heap)


def default_memory_limit() -> float:
    """Half of one core's share of the memory: of the host, or of the Slurm job."""
    environment = os.environ
    shares = [psutil.virtual_memory().available / (os.cpu_count() or 1)]
    if per_core := int(environment.get("SLURM_MEM_PER_CPU", 0)):
        shares.append(per_core << 20)
    if per_node := int(environment.get("SLURM_MEM_PER_NODE", 0)):
        shares.append((per_node << 20) / int(environment.get("SLURM_CPUS_ON_NODE", 1)))
    return float(min(shares) / 2)


def frontier_for(strategy: str | Key, sign: int, memory_limit: float | None) -> Stack:
    if strategy == "depth":
        return Stack()
    limit = default_memory_limit() if memory_limit is None else memory_limit
    if strategy == "best":
        return Heap(None, limit)
    if strategy == "breadth":
        return Heap(lambda node, bound: 0, limit, newest_first=False)
    if callable(strategy):
        return Heap(lambda node, bound: strategy(node, sign * bound), limit)
    raise ValueError(f'strategy is "depth", "best", "breadth" or a function of (node, bound), not {strategy!r}')
