"""What a search is after, and the arithmetic that keeps its values exact."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

_EXACT = 2**53
"""Floats hold every integer up to here."""


@dataclass(frozen=True)
class Goal:
    sign: int
    """-1 turns a maximisation into a minimisation."""
    absolute_gap: float
    relative_gap: float
    target: float | None

    def cutoff(self, best: Any) -> Any:
        """The bound from which a node is not worth a visit. Both are minimised."""
        if abs(best) == math.inf or not (self.absolute_gap or self.relative_gap):
            return best
        if math.inf in (self.absolute_gap, self.relative_gap):
            return -math.inf
        if abs(best) >= _EXACT:
            return best - int(max(self.absolute_gap, Fraction(self.relative_gap) * abs(best)))
        return best - max(self.absolute_gap, self.relative_gap * max(1, abs(best)))


def as_float(number: Any, toward: float) -> float:
    """A field holds a float. Rounding must never make a value look better, or a bound tighter, than it is."""
    try:
        rounded = float(number)
    except OverflowError:
        rounded = math.inf if number > 0 else -math.inf
    wrong_side = rounded < number if toward > 0 else rounded > number
    return math.nextafter(rounded, toward) if wrong_side else rounded


def exact(number: Any) -> Any:
    """The same number, in a type that compares exactly: NumPy rounds an integer that meets a float."""
    number = number.item() if hasattr(number, "item") else number
    return int(number) if isinstance(number, float) and _EXACT <= abs(number) < 2**64 else number


def stored(number: Any) -> Any:
    """The same number, as data that the codec carries: a Fraction or Decimal becomes a pair."""
    if isinstance(number := exact(number), int | float):
        return number
    return float(number) if abs(number) == math.inf else number.as_integer_ratio()


def restored(data: Any) -> int | float | Fraction:
    """The inverse of `stored`. Raises ValueError for anything else."""
    match data:
        case int() | float() if data == data:
            return data
        case (int(numerator), int(denominator)) if denominator:
            return Fraction(numerator, denominator)
    raise ValueError(f"{data!r:.40} is not a number")


def plain_bound(bound: Any) -> int | float:
    """An int or float that is no tighter."""
    return bound if isinstance(bound, int | float) else as_float(bound, -math.inf)
