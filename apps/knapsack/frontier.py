"""A stage of the dynamic programme: the states so far, and the items still undecided."""

import numpy as np

from .items import Ints, Items
from .states import HOPELESS, MARK, PROFIT, WEIGHT, compact, flip

# What a step costs outside the kernel, counted in states.
STEP_OVERHEAD = 1000

Packed = tuple[bytes, Ints, Ints]
"""A bit for each item, set if it is undecided; the states; their trail."""


class Frontier:
    def __init__(self, items: Items, packed: Packed, needed: int, bound: int) -> None:
        undecided, self.states, self._trail = packed
        self._items = items
        self._marks = len(self._trail)
        self._undecided = np.flatnonzero(np.unpackbits(np.frombuffer(undecided, np.uint8)))
        self.needed = needed
        """The profit that a solution must reach to be of interest."""
        self.bound = bound
        """No solution that is still to be found, and of interest, has more profit."""
        self.found: list[int] | None = None
        """The items that the best solution found here flips. Its profit is `needed - 1`."""

    @staticmethod
    def first(items: Items) -> Packed:
        greedy = [items.weights[: items.split].sum(), items.profits[: items.split].sum(), -1]
        undecided = np.packbits(np.ones(len(items.weights), bool)).tobytes()
        return undecided, np.array([greedy], np.int64), np.zeros((0, 2), np.int64)

    @property
    def open(self) -> bool:
        return self.bound >= self.needed

    def pack(self, rows: slice) -> Packed:
        states, trail = self.states[rows].copy(), self._trail[: self._marks]
        kept = np.empty_like(trail)
        size = compact(states, trail, np.empty(len(trail), np.int64), kept)
        undecided = np.zeros(len(self._items.weights), bool)
        undecided[self._undecided] = True
        return np.packbits(undecided).tobytes(), states, kept[:size].copy()

    def advance(self, work: int, urgency: Ints, most_states: int) -> None:
        """Decides the most urgent items until `work` states have been handled, or there are too many."""
        self._complete()
        self._drop_hopeless_items()
        unchecked = 0
        while self.open and len(self._undecided) and work > 0 and len(self.states) <= most_states:
            work -= len(self.states) + len(self._undecided) + STEP_OVERHEAD
            self._decide(int(urgency[self._undecided].argmax()))
            # Completing costs a search for each undecided item, so it waits until as much work is done.
            unchecked += len(self.states) + 100
            if unchecked > 2 * len(self._undecided) or not len(self._undecided):
                unchecked = 0
                if self._complete():
                    self._drop_hopeless_items()
        if not len(self._undecided):
            self.bound = HOPELESS

    def _decide(self, place: int) -> None:
        items, item = self._items, int(self._undecided[place])
        self._undecided = np.delete(self._undecided, place)
        sums = np.zeros((len(self._undecided) + 1, 2), np.int64)
        sums[1:, WEIGHT] = items.weights[self._undecided].cumsum()
        sums[1:, PROFIT] = items.profits[self._undecided].cumsum()
        origin = int(np.searchsorted(self._undecided, items.split))
        if self._marks + len(self.states) > len(self._trail):
            trail = np.empty((2 * (self._marks + len(self.states)), 2), np.int64)
            trail[: self._marks] = self._trail[: self._marks]
            self._trail = trail
        grown = np.empty((2 * len(self.states), 3), np.int64)
        weight, profit = items.changes[item].tolist()
        size, self._marks, bound = flip(
            self.states,
            grown,
            self._trail,
            self._marks,
            item,
            weight,
            profit,
            sums,
            origin,
            items.capacity,
            self.needed,
        )
        self.states, self.bound = grown[:size], min(self.bound, bound)

    def _complete(self) -> bool:
        """Looks for a better solution among the states, each with at most one more item flipped."""
        if not len(self.states):
            return False
        changes = np.vstack([self._items.changes[self._undecided], [0, 0]])
        room = self._items.capacity - changes[:, WEIGHT]
        rows = np.searchsorted(self.states[:, WEIGHT], room, side="right") - 1
        profits = np.where(rows >= 0, self.states[rows, PROFIT] + changes[:, PROFIT], HOPELESS)
        best = int(profits.argmax())
        if profits[best] < self.needed:
            return False
        self.needed = int(profits[best]) + 1
        flipped = self._undecided[best : best + 1].tolist()
        mark = self.states[rows[best], MARK]
        while mark >= 0:
            item, mark = self._trail[mark].tolist()
            flipped.append(item)
        self.found = flipped
        return True

    def _drop_hopeless_items(self) -> None:
        self._undecided = self._undecided[self._items.flip_bounds[self._undecided] >= self.needed]
