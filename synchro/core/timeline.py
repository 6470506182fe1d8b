"""Keeps the members' clocks on one timeline: when to read them, and where their quiet windows lie."""

import heapq
from collections.abc import Callable, Sequence

import numpy as np

from synchro.core.clocks import ClockBounds, quiet_period
from synchro.core.errors import listed
from synchro.core.events import MILLISECOND, NEVER, SECOND, Command, Notice, Quiet
from synchro.core.rows import Rows

FIRST_READINGS = 8
BUSY_REFRESH = 50 * MILLISECOND
IDLE_REFRESH = SECOND
LEEWAY = 10 * MILLISECOND
"""How long after the `now` that comes with it a row may have been stamped, before its clock is blamed."""


class _Clock:
    def __init__(self) -> None:
        self.bounds = ClockBounds()
        self.stamps: dict[int, int] = {}  # for each member still at work, the latest stamp heard from it
        self.turn = 0
        self.offset = 0  # the quiet window that the members were last given
        self.half_width = 0


class Timeline:
    """`clocks` numbers each member's clock; 0 is the synchronizer's own, which needs no mapping."""

    def __init__(
        self,
        clocks: Sequence[int],
        precise: bool,
        quiet: bool,
        ask: Callable[[Sequence[int]], object],
        emit: Callable[[Command], None],
        describe: Callable[[list[int]], str] = listed,
        idle_refresh: int = IDLE_REFRESH,
    ) -> None:
        self._describe = describe
        self._idle_refresh = idle_refresh
        self.precise = precise
        self._quiet = quiet
        self._ask = ask
        self._emit = emit
        numbered = {number: _Clock() for number in sorted(set(clocks) - {0})}
        self._clocks = list(numbered.values())
        self.foreign = {member: numbered[number] for member, number in enumerate(clocks) if number}
        for member, clock in self.foreign.items():
            clock.stamps[member] = -NEVER
        self._unread = len(self._clocks)
        self._busy_until = -NEVER
        self._due = [(-NEVER, index) for index in range(len(self._clocks))]
        self.deadline = self._due[0][0] if self._due else NEVER

    @property
    def ready(self) -> bool:
        """Whether every clock has been read well enough for reports to begin."""
        return not self._unread

    def errors(self) -> list[int]:
        """The present error of each clock that has been read."""
        return [clock.bounds.outlook(0)[1] for clock in self._clocks if clock.bounds.readings]

    def map(self, member: int, rows: Rows, now: int) -> Rows:
        """The rows of a member with a foreign clock, on the shared timeline."""
        clock = self.foreign[member]
        records = np.frombuffer(bytearray(rows.records), rows.records.dtype)
        times = records["time"]
        clock.stamps[member] = stamp = times.item(-1)
        self._cap(member, stamp, now)
        clock.bounds.map(times, records["error"])
        if self.precise:
            if now >= self._busy_until:
                self._spread(now)
            self._busy_until = now + IDLE_REFRESH
        return Rows(rows.schema, records, rows.bulk)

    def _cap(self, member: int, stamp: int, now: int) -> None:
        """A stamp placed far in the future would drag all later ones along, since their order must hold."""
        if not self.foreign[member].bounds.cap(stamp, now + LEEWAY):
            self._blame(member)

    def interval(self, member: int, stamp: int, now: int) -> tuple[int, int]:
        if (clock := self.foreign.get(member)) is None:
            return stamp, stamp
        if member in clock.stamps:
            clock.stamps[member] = stamp
        self._cap(member, stamp, now)
        return clock.bounds.interval(stamp)

    def leave(self, member: int) -> None:
        if member in self.foreign:
            del self.foreign[member].stamps[member]

    def add(self, member: int, stamp: int, asked: int, answered: int) -> None:
        """A member comes with a clock of its own, and a first reading of it."""
        self.foreign[member] = clock = _Clock()
        clock.stamps[member] = stamp
        self._clocks.append(clock)
        self._unread += 1
        self.read(member, stamp, asked, answered)
        self._spread(answered)

    def remove(self, member: int) -> None:
        """Forgets a member that came by `add`."""
        if clock := self.foreign.pop(member, None):
            self._clocks.remove(clock)
            self._unread -= clock.bounds.readings < FIRST_READINGS
            self._spread(self.deadline)

    def read(self, member: int, stamp: int, asked: int, answered: int) -> None:
        """Takes the round trip of one question to a member with a foreign clock."""
        clock = self.foreign[member]
        agrees = clock.bounds.add(stamp, asked, answered)
        if not agrees:
            self._blame(member)
        readings = clock.bounds.readings
        if readings < FIRST_READINGS:
            self._ask([member])
            return
        self._unread -= readings == FIRST_READINGS
        if readings % 32 == 0 and clock.stamps:
            clock.bounds.forget_before(min(clock.stamps.values()))
        if self._quiet and agrees:  # a lone reading may be a very slow one
            self._place_window(clock)

    def _blame(self, member: int) -> None:
        self._emit(
            Notice(
                f"the clock of {self._describe([member])} jumped, or drifts faster than was assumed; the consistent "
                "states around this time may not have existed, and the assumption is now wider"
            )
        )
        self._ask([member])

    def tick(self, now: int) -> None:
        refresh = BUSY_REFRESH if now < self._busy_until else self._idle_refresh
        while self._due[0][0] <= now:
            due, index = self._due[0]
            clock = self._clocks[index]
            if clock.stamps:
                # In turn, so that one member stuck in native code does not leave its clock unread.
                self._ask([list(clock.stamps)[clock.turn % len(clock.stamps)]])
                clock.turn += 1
            if due + refresh <= now:
                due = now + refresh * index // len(self._clocks)
            heapq.heapreplace(self._due, (due + refresh, index))
        self.deadline = self._due[0][0]

    def _spread(self, now: int) -> None:
        """Reads the clocks soon, one after another: answers that queue up make poor readings."""
        count = len(self._clocks)
        self._due = [(now + BUSY_REFRESH * index // count, index) for index in range(count)]
        self.deadline = now if count else NEVER

    def _place_window(self, clock: _Clock) -> None:
        """Keeps the clock's stamps clear of the instants at which all members' states are certain."""
        offset, error = clock.bounds.outlook(BUSY_REFRESH)
        if abs(offset - clock.offset) + error < clock.half_width <= 3 * error:
            return
        clock.offset, clock.half_width = offset, error * 3 // 2
        width = 2 * clock.half_width
        period = quiet_period(width)
        self._emit(Quiet(tuple(clock.stamps), (-offset - clock.half_width) % period, width, period))
