"""A 0/1 knapsack instance, in whole numbers."""

from dataclasses import dataclass

MAX_ITEMS = 200_000
# A float holds every total profit exactly, and an int64 every sum or difference of total weights.
MAX_TOTAL_PROFIT = 10**15
MAX_TOTAL_WEIGHT = 10**18


@dataclass(frozen=True)
class Instance:
    """Decimals are scaled to whole numbers, so that 0.1 and 0.2 fit into 0.3."""

    name: str
    profits: tuple[int, ...]
    weights: tuple[int, ...]
    capacity: int
    profit_scale: int = 1
    """The power of ten by which `profits` exceed the true ones."""
