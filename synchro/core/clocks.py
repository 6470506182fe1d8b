"""Bounds on when, by the synchronizer's clock, another clock showed a given time."""

from bisect import bisect_right
from typing import Any

from synchro.core.events import MILLISECOND
from synchro.core.rows import Array

DRIFT_SHIFT = 12
"""Two clocks are taken to differ in rate by at most 2**-12, which is 244 parts in a million."""

QUIET_PERIOD = 10 * MILLISECOND


class ClockBounds:
    """Maps the stamps of one clock to intervals that certainly hold the true time.

    The map is made of pieces, one for each reading of the clock. A new piece starts after everything that
    has been mapped, and its lower bound never steps back. The lower bound is therefore one increasing
    function of the stamp, and members that share the clock keep their exact order.
    """

    def __init__(self) -> None:
        self.readings = 0
        self._starts: list[int] = []
        self._pieces: list[tuple[int, int, int, int]] = []
        self._mapped = -(2**62)

    def add(self, stamp: int, asked: int, answered: int) -> bool:
        """Takes a reading. False if it contradicts earlier ones, and so the bound on drift, which then grows."""
        self.readings += 1
        start = max(stamp, self._mapped + 1)
        shift = self._pieces[-1][3] if self._pieces else DRIFT_SHIFT
        early, late = _extend((stamp, asked, answered, shift), start)
        agrees = True
        if self._pieces:
            was_early, was_late = _extend(self._pieces[-1], start)
            agrees = early <= was_late and was_early <= late
            early = max(early, was_early)
            late = min(late, was_late) if agrees else max(late, early)
        self._starts.append(start)
        self._pieces.append((start, early, late, shift if agrees else max(1, shift - 2)))
        self._mapped = start
        return agrees

    def interval(self, stamp: int) -> tuple[int, int]:
        self._mapped = max(self._mapped, stamp)
        return _extend(self._pieces[self._piece(stamp)], stamp)

    def map(self, stamps: Array, errors: Array) -> None:
        """Replaces increasing `stamps` by their lower bounds, and fills in the widths of their intervals."""
        last = stamps.item(-1)
        self._mapped = max(self._mapped, last)
        final = self._piece(last)
        done = 0
        while done < len(stamps):
            piece = self._piece(stamps.item(done))
            end = (
                len(stamps)
                if piece == final
                else done + int(stamps[done:].searchsorted(self._starts[piece + 1]))
            )
            early, late = _extend(self._pieces[piece], stamps[done:end])
            stamps[done:end] = early
            errors[done:end] = late - early
            done = end

    def forget_before(self, stamp: int) -> None:
        piece = self._piece(stamp)
        del self._starts[:piece], self._pieces[:piece]

    def outlook(self, duration: int) -> tuple[int, int]:
        """What to add to a stamp for the true time, and the error of that `duration` after the last reading."""
        start = self._starts[-1]
        early, late = _extend(self._pieces[-1], start + duration)
        return (early + late) // 2 - start - duration, (late - early + 1) // 2

    def _piece(self, stamp: int) -> int:
        return max(0, bisect_right(self._starts, stamp) - 1)


def _extend(piece: tuple[int, int, int, int], stamp: Any) -> tuple[Any, Any]:
    start, early, late, shift = piece
    elapsed = stamp - start
    drift = (abs(elapsed) >> shift) + 1
    return elapsed - drift + early, elapsed + drift + late


def quiet_period(width: int) -> int:
    """How often a window of that width recurs. Powers of two make the windows of all clocks coincide."""
    return QUIET_PERIOD << (64 * width // QUIET_PERIOD).bit_length()
