"""Visits the reachable markings of a net breadth first, many at a time."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from synchro.flow.check.markings import Counts, MarkingSet, Numbers, Packing
from synchro.flow.formats.structure import Move, Structure

# The limit counts markings of a small net. A large net reaches it sooner, by memory or by work.
WORDS_PER_MARKING = 6
WORK_PER_MARKING = 1500
_BATCH_CELLS = 1 << 21
_BATCH_WORK = 100_000
_PATH = 300

Flags = NDArray[np.bool_]


@dataclass
class Witness:
    marking: dict[int, int]
    path: list[Move]


@dataclass
class Space:
    complete: bool = False
    markings: int = 1
    """If the space is not complete, there are at least that many."""
    edges: int = 0
    dead: int = 0
    most_tokens: int = 0
    fired: set[int] = field(default_factory=set)
    dead_ends: int = 0
    """The dead markings that are neither a proper end nor a failure."""
    dead_end: Witness | None = None
    crowded_end: bool = False
    """Whether a dead marking holds more than one token."""
    endless: Witness | None = None
    """A marking from which no dead one can be reached."""
    pump: tuple[list[int], list[Move]] | None = None
    """Places that grow without bound, and the moves whose repetition fills them."""


def explore(net: Structure, limit: int, must_end: bool) -> Space:
    """With `must_end`, it also looks for markings from which the net can never stop."""
    weights = (weight for move in net.moves for arcs in (move.takes, move.gives) for weight in arcs.values())
    bits, largest = 1, max(max(net.tokens, default=0), max(weights, default=0))
    while True:
        while largest >> bits:
            bits *= 2
        packing = Packing(len(net.places), bits)
        if bits > 32 or not net.places or len(net.moves) * packing.width > max(limit, 10**6) * WORDS_PER_MARKING:
            return Space()
        search = _Search(net, packing, limit, must_end)
        if search.run():
            return search.space
        largest = 1 << bits


def _columns(rows: Sequence[tuple[int, ...]], count: int) -> NDArray[np.int64]:
    return np.array(rows, np.int64).reshape(-1, count).T


class _Search:
    def __init__(self, net: Structure, packing: Packing, limit: int, must_end: bool) -> None:
        self.net, self.packing, self.limit, self.space = net, packing, limit, Space()
        self.seen = MarkingSet(packing.width)
        self.seen.add(packing.pack(1, [(0, place, count) for place, count in enumerate(net.tokens)]))
        self.parents, self.through = array("i", [-1]), array("i", [-1])
        self.edges: list[NDArray[np.int32]] | None = [] if must_end else None
        self.dead: list[Numbers] = []
        most, tests, gains, changes, resets = packing.most, [], [], [], []
        for number, move in enumerate(net.moves):
            # Every move has a test, if only one that always holds.
            tests += [(number, place, weight, most) for place, weight in move.takes.items() or [(0, 0)]]
            tests += [(number, place, 0, 0) for place in move.unless]
            resets += [(number, place, most) for place in set(move.resets)]
            for place in move.takes.keys() | move.gives.keys():
                change = move.gives.get(place, 0) - (0 if place in move.resets else move.takes.get(place, 0))
                changes.append((number, place, change))
                if change > 0 and place not in move.resets:
                    gains.append((number, place, most - change))
        owners, self.tested, low, high = _columns(tests, 4)
        self.low, self.span = (each.astype(packing.dtype)[:, None] for each in (low, high - low))
        self.starts = np.flatnonzero(np.diff(owners, prepend=-1))
        self.gaining, self.gained, room = _columns(gains, 3)
        self.room = room.astype(packing.dtype)[:, None]
        self.change = packing.pack(len(net.moves), changes)
        self.keep = ~packing.pack(len(net.moves), resets) if resets else None
        self.last = np.array([move.last for move in net.moves], bool)
        self.fired = np.zeros(len(net.moves), bool)
        self.cells = len(tests) + len(gains) + len(net.places)

    def run(self) -> bool:
        """False if a place needs more bits."""
        space, seen, width = self.space, self.seen, self.packing.width
        start, work, inspected = 0, 0, 16
        batch = max(1, _BATCH_CELLS // (self.cells + len(self.net.moves) * width))
        while start < seen.size:
            rows = seen.rows[start : min(seen.size, start + batch)]
            counts = self.packing.unpack(rows)
            bits = self.enabled(counts)
            enabled = np.unpackbits(bits, axis=1, count=len(rows)).view(bool)
            full = np.packbits(counts[self.gained] > self.room, axis=1) & bits[self.gaining]
            if full.any():
                self.find_pump(start + int(np.unpackbits(np.bitwise_or.reduce(full)).argmax()))
                return space.pump is not None
            self.find_dead(start, counts, enabled)
            space.most_tokens = max(space.most_tokens, int(counts.max()))
            self.fired |= bits.any(axis=1)
            made = self.expand(start, len(rows), enabled)
            space.markings = seen.size
            work += _BATCH_WORK + len(rows) * self.cells + made * (20 + 10 * width)
            if seen.size > inspected:
                inspected = 2 * seen.size
                self.find_pump(start + int(counts.sum(axis=0).argmax()))
                space.markings = max(seen.size, 1 << self.independent(enabled[:, enabled.sum(axis=0).argmax()]))
            start += len(rows)
            spent = max(seen.size * width / WORDS_PER_MARKING, work / WORK_PER_MARKING)
            if space.pump or space.markings > self.limit or spent > max(self.limit, 100_000):
                return True
        space.complete, space.fired = True, set(np.flatnonzero(self.fired).tolist())
        if self.edges:
            self.find_endless(np.concatenate(self.edges, axis=1))
        return True

    def enabled(self, counts: Counts) -> NDArray[np.uint8]:
        """One row of packed bits for each move."""
        # Unsigned numbers wrap around, so one comparison tests both ends of a range.
        passed = np.packbits(counts[self.tested] - self.low <= self.span, axis=1)
        bits: NDArray[np.uint8] = np.bitwise_and.reduceat(passed, self.starts)
        if self.last.any():
            bits[self.last] &= ~np.bitwise_or.reduce(bits[~self.last])
        return bits

    def expand(self, start: int, count: int, enabled: Flags) -> int:
        moves, sources = np.divmod(np.flatnonzero(enabled), count)
        sources += start
        rows = self.seen.rows.take(sources, axis=0)
        if self.keep is not None:
            rows &= self.keep.take(moves, axis=0)
        targets, fresh = self.seen.add(rows + self.change.take(moves, axis=0))
        self.parents.frombytes(sources[fresh].astype(np.intc).tobytes())
        self.through.frombytes(moves[fresh].astype(np.intc).tobytes())
        self.space.edges += len(moves)
        if self.edges is not None:
            self.edges.append(np.array([sources, targets], np.int32))
        return len(moves)

    def ancestors(self, marking: int) -> list[int]:
        """From the initial marking to this one."""
        path = [marking]
        while path[-1]:
            path.append(self.parents[path[-1]])
        return path[::-1]

    def moves_to(self, path: list[int]) -> list[Move]:
        return [self.net.moves[self.through[marking]] for marking in path[1:]]

    def witness(self, marking: int) -> Witness:
        counts = self.packing.unpack(self.seen.rows[[marking]])[:, 0].tolist()
        return Witness({place: n for place, n in enumerate(counts) if n}, self.moves_to(self.ancestors(marking)))

    def find_dead(self, start: int, counts: Counts, enabled: Flags) -> None:
        if not len(dead := np.flatnonzero(~enabled.any(axis=0))):
            return
        space, counts = self.space, counts[:, dead]
        self.dead.append(start + dead)
        space.dead += len(dead)
        space.crowded_end |= bool((counts.sum(axis=0) > 1).any())
        stranded = np.delete(counts, list(self.net.ends), axis=0).any(axis=0)
        stuck = dead[stranded & ~counts[list(self.net.failures)].any(axis=0)]
        space.dead_ends += len(stuck)
        if len(stuck) and not space.dead_end:
            space.dead_end = self.witness(start + int(stuck[0]))

    def find_pump(self, marking: int) -> None:
        """Moves that lead to a larger marking can be repeated for ever, unless the surplus can stop them."""
        path = self.ancestors(marking)[-_PATH:]
        counts, moves = self.packing.unpack(self.seen.rows[path]).T, self.moves_to(path)
        totals = counts.sum(axis=1)
        for end in range(1, len(path)):
            smaller = np.flatnonzero(totals[:end] < totals[end])
            for first in smaller[(counts[smaller] <= counts[end]).all(axis=1)][::-1]:
                grown, loop = np.flatnonzero(counts[end] > counts[first]).tolist(), moves[first:end]
                if not any(move.last or {*move.unless, *move.resets}.intersection(grown) for move in loop):
                    self.space.pump = grown, loop
                    return

    def independent(self, enabled: Flags) -> int:
        """With k moves that can fire in any order and that each leave their own trace, there are 2^k markings."""
        needed: set[int] = set()
        given: set[int] = set()
        count = 0
        for move in (self.net.moves[number] for number in np.flatnonzero(enabled)):
            if move.last or move.resets or move.takes.keys() <= move.gives.keys():
                continue
            apart = needed.isdisjoint((*move.takes, *move.gives)) and given.isdisjoint((*move.takes, *move.unless))
            if apart:
                needed.update(move.takes, move.unless)
                given.update(move.gives)
                count += 1
        return min(count, 62)

    def find_endless(self, edges: NDArray[np.int32]) -> None:
        """Goes backwards from the dead markings."""
        sources = edges[0][np.argsort(edges[1])]
        bounds = np.concatenate([[0], np.cumsum(np.bincount(edges[1], minlength=self.seen.size))])
        reached = np.zeros(self.seen.size, bool)
        front = np.concatenate([np.empty(0, np.intp), *self.dead])
        while len(front):
            reached[front] = True
            lengths = bounds[front + 1] - bounds[front]
            before = sources[np.repeat(bounds[front + 1] - np.cumsum(lengths), lengths) + np.arange(lengths.sum())]
            front = np.unique(before[~reached[before]]).astype(np.intp)
        if not reached.all():
            self.space.endless = self.witness(int(reached.argmin()))
