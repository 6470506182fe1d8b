"""The best recent reading of each clock, to show its stamps on the synchronizer's timeline."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from synchro.core.clocks import DRIFT_SHIFT


@dataclass(slots=True)
class Offsets:
    clocks: list[int]
    """Each member's; 0 is the synchronizer's own."""
    readings: dict[int, tuple[int, int, int]] = field(default_factory=dict)
    """For each clock that has been read: what to add to its stamps, the error of that, and when."""

    def enrol(self, names: Iterable[str]) -> None:
        self.clocks += [0 for _ in names]

    def join(self, member: int, reading: Sequence[int] | None) -> None:
        """A member of a hub may come back on another host."""
        self.readings.pop(member + 1, None)
        self.clocks[member] = member + 1 if reading else 0
        if reading:
            self.read(member, *reading)

    def read(self, member: int, stamp: int, asked: int, answered: int) -> None:
        clock, error = self.clocks[member], (answered - asked + 1) // 2
        if clock and (clock not in self.readings or error <= self.error(member, answered)):
            self.readings[clock] = (asked + error - stamp, error, answered)

    def offset(self, member: int) -> int:
        return self.readings.get(self.clocks[member], (0,))[0]

    def error(self, member: int, now: int) -> int:
        _, error, when = self.readings.get(self.clocks[member], (0, 0, now))
        return error + (max(0, now - when) >> DRIFT_SHIFT)
