"""Bounds on when, by the synchronizer's clock, another clock showed a given time."""

from bisect import bisect_right
from typing import Any, NamedTuple

from synchro.core.events import MILLISECOND, NEVER
from synchro.core.rows import Array

DRIFT_SHIFT = 12
"""Two clocks are taken to differ in rate by at most 2**-12, which is 244 parts in a million."""

QUIET_PERIOD = 10 * MILLISECOND


class _Piece(NamedTuple):
    """The clock showed `anchor` between `early` and `late`, and drifts by at most 2**-shift.

    `floor` is the lower bound at which the previous piece ended, if this one would step back below it.
    """

    anchor: int
    early: int
    late: int
    shift: int
    floor: int | None = None

    def extend(self, stamp: Any) -> tuple[Any, Any]:
        anchor, early, late, shift, _ = self
        elapsed = stamp - anchor
        drift = abs(elapsed) >> shift
        return elapsed - drift + (early - 1), elapsed + drift + (late + 1)

    def interval(self, stamp: int) -> tuple[int, int]:
        early, late = self.extend(stamp)
        return (early, late) if self.floor is None else (max(early, self.floor), max(late, self.floor))


class ClockBounds:
    """Maps the stamps of one clock to intervals that certainly hold the true time.

    The map is made of pieces, one for each reading of the clock. A new piece starts after everything that
    has been mapped, and its lower bound never steps back. The lower bound is therefore one increasing
    function of the stamp, and members that share the clock keep their exact order.
    """

    def __init__(self) -> None:
        self.readings = 0
        self._starts: list[int] = []
        self._pieces: list[_Piece] = []
        self._mapped = -NEVER

    def add(self, stamp: int, asked: int, answered: int) -> bool:
        """Takes a reading. False if it contradicts earlier ones; the bound on drift then grows."""
        self.readings += 1
        if not self._pieces:
            self._begin(stamp, _Piece(stamp, asked, answered, DRIFT_SHIFT))
            return True
        last = self._pieces[-1]
        start = max(stamp, self._mapped + 1)
        early, late = _Piece(stamp, asked, answered, last.shift).extend(start)
        was_early, was_late = last.extend(start)
        if early > was_late or was_early > late:
            self._restart(stamp, asked, answered)
            return False
        early, late = max(early, was_early), min(late, was_late)
        floor, _ = last.interval(start - 1)
        self._begin(start, _Piece(start, early, late, last.shift, floor if floor >= early else None))
        return True

    def cap(self, stamp: int, latest: int) -> bool:
        """Like `add`, for a stamp known only to precede `latest`. If it agrees, nothing changes."""
        last = self._pieces[-1]
        if stamp <= self._mapped or last.extend(stamp)[0] <= latest:
            return True
        self._restart(stamp, min(last.extend(self._mapped)[0], latest), latest)
        return False

    def _restart(self, stamp: int, early: int, late: int) -> None:
        """Trusts the new reading alone, for every stamp that has not been mapped yet."""
        last = self._pieces[-1]
        floor, _ = last.interval(self._mapped)
        self._begin(self._mapped + 1, _Piece(stamp, early, late, max(1, last.shift - 2), floor))

    def _begin(self, start: int, piece: _Piece) -> None:
        self._starts.append(start)
        self._pieces.append(piece)
        self._mapped = start

    def interval(self, stamp: int) -> tuple[int, int]:
        if stamp > self._mapped:
            self._mapped = stamp
        return self._pieces[self._piece(stamp)].interval(stamp)

    def map(self, stamps: Array, errors: Array) -> None:
        """Replaces increasing `stamps` by their lower bounds, and fills in the widths of their intervals."""
        last = stamps.item(-1)
        if len(stamps) == 1:  # several times quicker without NumPy
            earliest, latest = self.interval(last)
            stamps[0], errors[0] = earliest, latest - earliest
            return
        self._mapped = max(self._mapped, last)
        final = self._piece(last)
        done = 0
        while done < len(stamps):
            index = self._piece(stamps.item(done))
            end = len(stamps)
            if index < final:
                end = done + int(stamps[done:].searchsorted(self._starts[index + 1]))
            piece = self._pieces[index]
            early, late = piece.extend(stamps[done:end])
            if piece.floor is not None:
                early, late = early.clip(piece.floor), late.clip(piece.floor)
            stamps[done:end] = early
            errors[done:end] = late - early
            done = end

    def forget_before(self, stamp: int) -> None:
        piece = self._piece(stamp)
        del self._starts[:piece], self._pieces[:piece]

    def outlook(self, duration: int) -> tuple[int, int]:
        """What to add to a stamp for the true time, and its error `duration` after the last reading."""
        piece = self._pieces[-1]
        stamp = piece.anchor + duration
        early, late = piece.extend(stamp)
        return (early + late) // 2 - stamp, (late - early + 1) // 2

    def _piece(self, stamp: int) -> int:
        return max(0, bisect_right(self._starts, stamp) - 1)


def quiet_period(width: int) -> int:
    """How often a window of that width recurs. Powers of two make the windows of all clocks coincide."""
    return QUIET_PERIOD << (64 * width // QUIET_PERIOD).bit_length()
