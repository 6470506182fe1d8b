"""The items that need a decision, sorted by profit per weight, and the bounds that hold for all of them."""

from bisect import bisect_left
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .instance import Instance

Ints = NDArray[np.int64]

# Times the total profit, more than the error from rounding ratios and from sorting the items by them.
MARGIN = 2.0**-48


class Items:
    """The greedy solution takes the first `split` items. Others are told by the items they flip from it."""

    def __init__(self, instance: Instance) -> None:
        profits, weights = np.array(instance.profits, np.int64), np.array(instance.weights, np.int64)
        capacity = min(instance.capacity, int(weights.sum()))
        self.weightless = np.flatnonzero((profits > 0) & (weights == 0))
        self.base = int(profits[self.weightless].sum())
        useful = np.flatnonzero((profits > 0) & (weights > 0) & (weights <= capacity))
        self.positions = useful[np.argsort(-profits[useful] / weights[useful], kind="stable")]
        profits, weights = profits[self.positions], weights[self.positions]
        # Dividing out common factors tightens every bound: even weights cannot fill an odd capacity.
        self.unit = int(np.gcd.reduce(profits)) or 1
        grain = int(np.gcd.reduce(weights)) or 1
        self.profits, self.weights, self.capacity = profits // self.unit, weights // grain, capacity // grain
        self.split = int(np.searchsorted(self.weights.cumsum(), self.capacity, side="right"))
        signs = np.where(np.arange(len(weights)) < self.split, -1, 1)
        self.changes = np.column_stack([signs * self.weights, signs * self.profits])
        """What flipping each item adds to weight and profit."""

    @cached_property
    def flip_bounds(self) -> NDArray[np.float64]:
        """For each item, a bound on the solutions that flip it (Dembo and Hammer)."""
        split = self.split
        price = self.profits[split] / self.weights[split] if split < len(self.weights) else 0.0
        greedy, room = self.profits[:split].sum(), self.capacity - self.weights[:split].sum()
        more_weight, more_profit = self.changes.T
        rest = price * (room - more_weight)
        bounds: NDArray[np.float64] = greedy + more_profit + rest + MARGIN * (self.profits.sum() + abs(rest))
        return bounds

    def selection(self, flipped: list[int]) -> list[int]:
        """The positions in the instance of the items that a solution takes."""
        taken = np.arange(len(self.positions)) < self.split
        taken[flipped] ^= True
        return sorted([*self.weightless.tolist(), *self.positions[taken].tolist()])

    def total(self, profit: int) -> int:
        """A sum of `profits` as the profit of a solution of the instance."""
        return self.base + profit * self.unit

    def needed(self, best: int) -> int:
        """The least sum of `profits` whose total beats `best`."""
        return (best - self.base) // self.unit + 1

    def ceiling(self) -> int:
        """A bound on the sum of `profits`: a solution has at most `split` items, or more than that.

        Where profit follows weight closely, the number of items decides the profit, and this bound
        is tight while the fractional knapsack is not.
        """
        if self.split == len(self.weights):
            return int(self.profits.sum())
        largest = int(self.profits.max())
        few = self._counted_bound(self.split, range(largest + 1))
        if np.sort(self.weights)[: self.split + 1].sum() > self.capacity:
            return few
        return max(few, self._counted_bound(self.split + 1, range(-min(largest * (self.split + 1), 2**60), 1)))

    def _counted_bound(self, count: int, fees: range) -> int:
        """The bound with a fee on each item taken and `count` fees refunded, for the best of `fees`."""
        # A higher fee takes fewer items. The bound is least where the fill has `count` of them.
        turn = bisect_left(fees, True, key=lambda fee: self._fill(fee)[0] <= count)
        return min(self._dual_bound(count, fee) for fee in fees[max(turn - 1, 0) : turn + 1])

    def _fill(self, fee: int) -> tuple[float, int | None]:
        """How many items the fractional knapsack takes under a fee, and the one that it cuts."""
        net = self.profits - float(fee)
        order = np.argsort(-net / self.weights)[: np.count_nonzero(net > 0)]
        loads = self.weights[order].cumsum()
        whole = int(np.searchsorted(loads, self.capacity, side="right"))
        if whole == len(order):
            return whole, None
        cut = int(order[whole])
        return whole + 1 - (loads[whole] - self.capacity) / self.weights[cut], cut

    def _dual_bound(self, count: int, fee: int) -> int:
        # Any price of weight gives a bound, so floats may choose it as long as integers evaluate it.
        cut = self._fill(fee)[1]
        price, per = (0, 1) if cut is None else (max(int(self.profits[cut]) - fee, 0), int(self.weights[cut]))
        pairs = zip(self.profits.tolist(), self.weights.tolist(), strict=True)
        surplus: int = sum(max((profit - fee) * per - price * weight, 0) for profit, weight in pairs)
        return fee * count + (price * self.capacity + surplus) // per
