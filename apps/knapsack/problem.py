"""The 0/1 knapsack problem as a search tree, whose nodes are stages of a dynamic programme."""

import hashlib
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from synchro.search import Problem

from .frontier import Frontier, Packed
from .instance import Instance
from .items import Items

Selection = list[int]
Stage = tuple[int, int, Packed]
"""A bound in the units of `Items`; how many halves were set aside on the way here; the frontier."""
Node = Selection | Stage

# States handled in one visit.
WORK = 8_000_000
GUESS_WORK = 1_000_000
GUESS_STEPS = 200
# A longer list of states is split in two. The limit falls with depth, so the halves that wait have a
# bounded size in all.
MOST_STATES = 2**20
FEWEST_STATES = 2**8
SPLITS_PER_HALVING = 4


class Knapsack(Problem[Node]):
    sense = "max"
    strategy = "depth"

    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self._frontier: Frontier

    @cached_property
    def _items(self) -> Items:
        return Items(self.instance)

    def fingerprint(self) -> str:
        instance = self.instance
        data = (instance.profits, instance.weights, instance.capacity, instance.profit_scale)
        return f"knapsack:{hashlib.sha256(repr(data).encode()).hexdigest()}"

    def describe(self, node: Node) -> list[int]:
        """A solution as the positions of its items in the file, from 1."""
        if not isinstance(node, list):
            raise ValueError("this node is not a selection")
        return [position + 1 for position in node]

    def guess(self, worker: int) -> Node:
        """The best solution that differs from the greedy one only in items near the cut."""
        items = self._items
        nearness = -np.abs(2 * (np.arange(len(items.weights)) - items.split) + 1)
        frontier = Frontier(items, Frontier.first(items), needed=0, bound=int(items.profits.sum()))
        frontier.advance(GUESS_WORK + GUESS_STEPS * len(nearness), nearness, MOST_STATES)
        return items.selection(frontier.found or [])

    def root(self) -> Node:
        return self._items.ceiling(), 0, Frontier.first(self._items)

    def value(self, node: Node) -> float | None:
        return self._profit(node) if isinstance(node, list) else None

    def bound(self, node: Node) -> float:
        if isinstance(node, list):
            return self._profit(node)
        known, splits, packed = node
        frontier = self._frontier = Frontier(self._items, packed, self._needed(), known)
        # Heavy items go first: once only light ones are left, few states can still fill the knapsack well.
        frontier.advance(WORK, self._items.weights, _most_states(splits))
        return self._unscaled(self._items.total(max(frontier.bound, frontier.needed - 1)))

    def branch(self, node: Node) -> Iterator[Node]:
        if isinstance(node, list):
            return
        frontier, splits = self._frontier, node[1]
        if frontier.found is not None:
            yield self._items.selection(frontier.found)
        if not frontier.open:
            return
        count = len(frontier.states)
        if count <= _most_states(splits):
            yield frontier.bound, splits, frontier.pack(slice(None))
            return
        # Only states of similar weight dominate each other, so halving by weight loses the least.
        for rows in (slice(count // 2), slice(count // 2, None)):
            yield frontier.bound, splits + 1, frontier.pack(rows)

    def _needed(self) -> int:
        if math.isinf(self.best):
            return 0
        best = round(self.best * self.instance.profit_scale)
        return self._items.needed(best if self._unscaled(best) <= self.best else best - 1)

    def _profit(self, selection: Selection) -> float:
        return self._unscaled(sum(self.instance.profits[position] for position in selection))

    def _unscaled(self, profit: int) -> float:
        scale = self.instance.profit_scale
        return profit if scale == 1 else profit / scale


def _most_states(splits: int) -> int:
    return max(MOST_STATES >> splits // SPLITS_PER_HALVING, FEWEST_STATES)
