"""A travelling salesman instance, with cities numbered from 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

MAX_CITIES = 2_500
# With MAX_CITIES, this keeps every tour length below 2**53, where a float holds it exactly.
MAX_WEIGHT = 10**12


@dataclass(frozen=True, eq=False)
class Instance:
    name: str
    weights: Ints
    """`weights[a, b]` is the cost of going from a to b. The diagonal is zero."""
    fixed: tuple[tuple[int, int], ...] = ()
    """The edges that every tour must use."""
    one_way: bool = False
    """Whether the fixed edges must be travelled in the direction given."""

    @property
    def cities(self) -> int:
        return len(self.weights)

    @cached_property
    def symmetric(self) -> bool:
        """Whether a tour is as good backwards as forwards."""
        return not (self.one_way and self.fixed) and np.array_equal(self.weights, self.weights.T)

    def length(self, tour: Sequence[int]) -> int:
        return int(self.weights[tour, np.roll(tour, -1)].sum())

    def allows(self, tour: Sequence[int]) -> bool:
        """Whether `tour` uses all the fixed edges."""
        after = dict(zip(tour, [*tour[1:], tour[0]], strict=True))
        return all(after[a] == b or (self.symmetric and after[b] == a) for a, b in self.fixed)
