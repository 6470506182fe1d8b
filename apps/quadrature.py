"""Adaptive quadrature: intervals are halved where the integrand is hard, and the pool spreads them."""

import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from synchro import App, balance

Integrand = Callable[[float], float]

_RULE = list(zip(*(part.tolist() for part in np.polynomial.legendre.leggauss(10)), strict=True))
_FIRST_PIECES = 16
_ROUNDING = 20 * sys.float_info.epsilon
_SLOWEST = 0.99
"""The ratio between the errors at two levels beyond which convergence is not told from divergence."""


@dataclass(frozen=True)
class Integral:
    value: float
    error: float
    """An estimate of the distance from the true value, made to err on the large side."""
    intervals: int


class QuadratureError(ArithmeticError):
    """The integrand is not finite, or the tolerance cannot be met."""


class _Interval(NamedTuple):
    start: float
    end: float
    left: float
    right: float
    change: float
    """How far the rule on the halves is from the rule on the whole."""
    error: float
    final: bool
    """Halving it would gain nothing, because of rounding."""


def integrate(
    function: Integrand,
    start: float,
    end: float,
    *,
    absolute: float = 1e-12,
    relative: float = 1e-9,
    points: Iterable[float] = (),
    max_intervals: int = 200_000,
    app: App | None = None,
) -> Integral:
    """Collective. Every rank gets the integral, the same to the last bit on any number of ranks.

    absolute, relative  the estimated error must be within one of them
    points              jumps, singularities and narrow peaks; the function is never called at one
    app                 the running App, when its workers call this
    """
    if not math.isfinite(end - start):
        raise ValueError(f"the limits must be finite, not {start} and {end}; substitute x = t / (1 - t)")
    if not (absolute >= 0 and relative >= 0 and absolute + relative > 0):
        raise ValueError("the tolerances must be 0 or more, and one of them above 0")
    low, high = sorted((float(start), float(end)))
    stops = sorted({low, high, *(float(point) for point in points if low < point < high)})
    pieces = [piece for pair in pairwise(stops) for piece in pairwise(_edges(*pair))]
    intervals = balance.map(lambda piece: _first(function, *piece), pieces, app=app)

    def refine(task: tuple[_Interval, float, int], add: Callable[[Any], None]) -> list[_Interval]:
        """Nothing here depends on other intervals, so the result does not depend on the schedule."""
        interval, threshold, budget = task
        halves = _halves(function, interval)
        hard = [each for each in halves if each.error > threshold and not each.final]
        if budget <= len(hard):
            return halves
        for each in hard:
            add((each, threshold, (budget - 1) // len(hard)))
        return [each for each in halves if each not in hard]

    while True:
        verdict, tasks = None, None
        if intervals is not None:
            verdict, tasks = _judge(intervals, absolute, relative, max_intervals)
        if isinstance(verdict := _from_first(verdict, app), str):
            raise QuadratureError(verdict)
        if isinstance(verdict, Integral):
            return Integral(verdict.value if start <= end else -verdict.value, verdict.error, verdict.intervals)
        parts = balance.pool(refine, tasks, app=app)
        if intervals is not None and tasks is not None and parts is not None:
            halved = {task[0] for task in tasks}
            intervals = [each for each in intervals if each not in halved]
            intervals += [each for part in parts for each in part]


def _judge(
    intervals: list[_Interval], absolute: float, relative: float, limit: int
) -> tuple[Integral | str | None, list[tuple[_Interval, float, int]]]:
    """The integral, or why there is none, or else the tasks of another round."""
    value = math.fsum(half for each in intervals for half in (each.left, each.right))  # exact in any order
    error = math.fsum(each.error for each in intervals)
    tolerance = max(absolute, relative * abs(value))
    if error <= tolerance:
        return Integral(value, error, len(intervals)), []
    room = tolerance - math.fsum(each.error for each in intervals if each.final)
    threshold = room / (2 * len(intervals))
    hard = [each for each in intervals if each.error > threshold and not each.final]
    if room > 0 and hard and (budget := (limit - len(intervals)) // len(hard)) > 0:
        return None, [(each, threshold, budget) for each in hard]
    worst = max(intervals, key=lambda each: (each.error, each.start))
    obstacle = f"within {limit:,} intervals" if room > 0 else "in floating point"
    return (
        f"the integral does not converge {obstacle}: it stands at {value:.12g} with an error of {error:.2g}, "
        f"and is worst near x = {worst.start:.9g}. It may diverge there; if not, loosen the tolerance"
    ), []


def _from_first(value: Any, app: App | None) -> Any:
    messenger = App({}, name="quadrature")
    return messenger.run(lambda comm: comm.bcast(value), inside=app) if app else messenger.share(value)


def _edges(start: float, end: float) -> list[float]:
    return [start, end] if _narrow(start, end) else np.linspace(start, end, _FIRST_PIECES + 1).tolist()


def _narrow(start: float, end: float) -> bool:
    """Whether rounding would soon move the rule's points onto the ends."""
    return end - start < max(1e-290, 2**14 * math.ulp(max(abs(start), abs(end))))


def _rule(function: Integrand, start: float, end: float) -> tuple[float, float]:
    """Gauss-Legendre sums of the function and of its magnitude."""
    radius = (end - start) / 2
    total = magnitude = 0.0
    for offset, weight in _RULE:
        x = start + radius * (1 + offset)
        if not math.isfinite(y := float(function(x))):
            raise QuadratureError(f"the integrand is {y} at x = {x!r}")
        total += weight * radius * y
        magnitude += weight * radius * abs(y)
    if not math.isfinite(magnitude):
        raise QuadratureError(f"the integral overflows near x = {start!r}")
    return total, magnitude


def _first(function: Integrand, start: float, end: float) -> _Interval:
    """One level says nothing of the rate of convergence, so its error is unknown until it is halved."""
    interval = _measure(function, start, end, _rule(function, start, end)[0], 0.0)
    return interval if _narrow(start, end) else interval._replace(error=math.inf, final=False)


def _halves(function: Integrand, interval: _Interval) -> list[_Interval]:
    start, end, left, right, change, *_ = interval
    middle = start + (end - start) / 2
    return [_measure(function, start, middle, left, change), _measure(function, middle, end, right, change)]


def _measure(function: Integrand, start: float, end: float, whole: float, earlier: float) -> _Interval:
    """`whole` is the rule on this interval, and `earlier` the change of its parent."""
    middle = start + (end - start) / 2
    (left, left_size), (right, right_size) = _rule(function, start, middle), _rule(function, middle, end)
    change, rounding = abs(left + right - whole), _ROUNDING * (left_size + right_size)
    # Near a singularity the changes shrink slowly, and the error is the rest of their geometric series.
    ratio = min(_SLOWEST, change / earlier) if earlier else _SLOWEST
    error = change * max(1, 2 * ratio / (1 - ratio)) if change > rounding else 0.0
    # Two rules can agree by chance, so one small change is not believed alone.
    error = max(error, earlier / 2)
    final = error <= rounding or _narrow(start, end)
    return _Interval(start, end, left, right, change, error + rounding, final)
