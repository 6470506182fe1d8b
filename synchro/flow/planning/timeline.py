"""What is still free on one resource, as a step function of time."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict

_BLOCK = 8

_Notes = dict[float, tuple[float, float, float]]
"""For stretches that were searched in vain: start -> end, longest gap, and the memory sought."""


class Timeline:
    """Step `i` lasts from `times[i]` to `times[i + 1]`. Full steps are merged, so a search crosses them at once."""

    __slots__ = ("_blocks", "_cores", "_leaps", "_memory", "_times")

    def __init__(self, cores: int, memory: float, opens: float = 0) -> None:
        self._times = [0, opens, math.inf]
        self._cores = [0, cores]
        self._memory = [0, memory]
        # Gaps only shrink, so notes stay true, and keep a long plan from being searched gap by gap for each task.
        # Searches for much the same room share their notes, and others do not overwrite them.
        self._blocks: dict[object, _Notes] = defaultdict(dict)
        self._leaps: dict[object, _Notes] = defaultdict(dict)

    def earliest(self, start: float, seconds: float, cores: int, memory: float, limit: float = math.inf) -> float:
        """The first time from `start` with room for that long, or any time from `limit` if there is none before."""
        times, free, room = self._times, self._cores, self._memory
        blocks = self._blocks[shape := (cores, math.frexp(memory)[1]) if memory else cores]
        step = bisect_right(times, start) - 1
        origin, longest, gaps = start, 0.0, 0
        while True:
            if free[step] >= cores and room[step] >= memory:
                if times[step + 1] >= start + seconds:
                    return start
                step += 1
                continue
            if times[step] - start > longest:
                longest = times[step] - start
            step, gaps = step + 1, gaps + 1
            start = times[step]
            if start >= limit:
                return start
            if gaps >= _BLOCK or start in blocks:
                if gaps >= _BLOCK or origin in blocks:
                    blocks[origin] = start, longest, memory
                start = self._skip(start, seconds, memory, shape) if seconds else start
                step = bisect_right(times, start) - 1
                origin, longest, gaps = start, 0.0, 0

    def _skip(self, start: float, seconds: float, memory: float, shape: object) -> float:
        """Crosses the blocks that are known to lack room. The next task of about that length does so in one leap."""
        blocks, leaps = self._blocks[shape], self._leaps[shape, 4 * math.log2(seconds) // 1]
        crossed = []
        while True:
            for notes in (leaps, blocks):
                if (known := notes.get(start)) and known[1] < seconds and known[2] <= memory:
                    crossed.append((start, known[1]))
                    start = known[0]
                    break
            else:
                break
        longest = 0.0
        for origin, gap in reversed(crossed) if len(crossed) > 2 else ():
            longest = max(longest, gap)
            leaps[origin] = start, longest, memory
        return start

    def book(self, start: float, end: float, cores: int, memory: float) -> None:
        times, free, room = self._times, self._cores, self._memory
        first = bisect_right(times, start) - 1
        if times[first] < start:
            first += 1
            self._split(first, start)
        # What takes no time gets a step of no length, so that nothing is later laid across it.
        after = bisect_left(times, end, first + 1)
        if times[after] > end:
            self._split(after, end)
        for step in range(after - 1, first - 1, -1):
            free[step] -= cores
            room[step] -= memory
            if not free[step] and not free[step + 1]:
                del times[step + 1], free[step + 1], room[step + 1]
        if not free[first] and not free[first - 1]:
            del times[first], free[first], room[first]

    def _split(self, step: int, time: float) -> None:
        self._times.insert(step, time)
        self._cores.insert(step, self._cores[step - 1])
        self._memory.insert(step, self._memory[step - 1])
