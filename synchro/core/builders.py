"""Turns the rows of a region's members into its observed, step or strongly consistent states.

A builder hands its view rows in order, with the `cuts`: the rows after which the table is a state.
"""

from collections.abc import Callable, Sequence

import numpy as np

from synchro.core.backlog import Backlog, Shelve
from synchro.core.events import NEVER
from synchro.core.rows import Array, Rows

Release = Callable[[Rows, Sequence[int] | Array], None]


class Observed:
    """Every row makes a state, in the order of arrival."""

    def __init__(self, release: Release) -> None:
        self._release = release
        self._parts: list[Rows] = []

    def add(self, member: int, rows: Rows, bulk_size: int) -> None:
        self._parts.append(rows)

    def advance(self) -> None:
        if self._parts:
            rows, self._parts = Rows.join(self._parts), []
            self._release(rows, range(len(rows.records)))


class Steps:
    """The rows that all members marked at the same safepoint make a state."""

    def __init__(self, members: Sequence[int], release: Release, shelve: Shelve) -> None:
        self._release = release
        self._backlog = Backlog(lambda rows: np.abs(rows.records["mark"]), shelve)
        self._reached = dict.fromkeys(members, 0)
        self._behind = set(members)
        self._released = 0
        self._furthest = 0

    def add(self, member: int, rows: Rows, bulk_size: int) -> None:
        self._backlog.add(rows, bulk_size)
        mark = rows.records["mark"].item(-1)
        self._reached[member] = mark if mark > 0 else NEVER
        self._furthest = max(self._furthest, mark, -mark - 1)
        self._behind.discard(member)

    def advance(self) -> None:
        if not self._behind:
            horizon = min(self._furthest, *self._reached.values())
            for rows, steps, known in self._backlog.runs(horizon) if horizon > self._released else ():
                count = int(steps.searchsorted(known, "right"))
                if count < len(rows):
                    self._backlog.add(rows.slice(count))
                if count:
                    self._release(rows.slice(0, count), np.flatnonzero(np.diff(steps[:count], append=NEVER)))
            self._released = horizon
            self._behind = {member for member, step in self._reached.items() if step == horizon}
        self._backlog.trim()


class Consistent:
    """Rows in the order of time make a state wherever no uncertainty spans the gap between two of them.

    It works in rounds. A round waits until every member has confirmed past the rows that were waiting when
    it began, and then sorts once. The cost of a row thus does not grow with the number of members.
    """

    def __init__(self, members: Sequence[int], clocks: Sequence[int], release: Release, shelve: Shelve) -> None:
        self._release = release
        self._backlog = Backlog(lambda rows: rows.records["time"], shelve)
        self.confirmed = dict.fromkeys(members, -NEVER)
        self._clocks = np.array(clocks) if len({clocks[member] for member in members}) > 1 else None
        self.latest = -NEVER
        """The latest that any row so far can have begun."""
        self.wanted = -NEVER
        """A time up to which confirmations are needed, even if no row waits for them."""
        self._swept = -NEVER
        self._overlap = 0
        self.target = -NEVER
        """The time up to which the present round needs confirmations."""
        self.awaited: set[int] = set()
        """The members that the present round waits for."""
        self.rounds = 0
        self.hurry = False
        """Set to release what can be released, once, though the round is not over. That costs a sort."""

    @property
    def waiting(self) -> bool:
        return bool(self._backlog)

    @property
    def evaluated(self) -> int:
        """No state that is still to come begins at or before this time."""
        return self._swept if self._backlog else min(self.confirmed.values(), default=NEVER)

    def expect(self, member: int, time: int, clock: int) -> None:
        """A member is new, or back, and has no rows up to `time`."""
        self.confirmed[member] = time
        self._swept = min(self._swept, time)
        if clock or self._clocks is not None:
            known = np.zeros(0, int) if self._clocks is None else self._clocks
            self._clocks = np.pad(known, (0, max(self.confirmed) + 1 - len(known)))
            self._clocks[member] = clock or self._clocks[member]  # rows from its earlier clock may still wait

    def add(self, member: int, rows: Rows, bulk_size: int) -> None:
        self._backlog.add(rows, bulk_size)
        records = rows.records
        time = records["time"].item(-1)
        self.latest = max(self.latest, time if self._clocks is None else time + records["error"].item(-1))
        self.confirm(member, time)

    def confirm(self, member: int, time: int) -> None:
        if time > self.confirmed[member]:
            self.confirmed[member] = time
            if time >= self.target:
                self.awaited.discard(member)

    def advance(self) -> None:
        if (self._backlog or self.wanted > self._swept) and (self.hurry or not self.awaited):
            horizon = min(self.confirmed.values())
            if horizon > self._swept:
                self._sweep(horizon)
            if not self._backlog and self.wanted <= horizon:
                self.awaited.clear()
            elif not self.awaited:
                self.target = target = max(self.latest, self.wanted, horizon + 1)
                self.awaited = {member for member, time in self.confirmed.items() if time < target}
                self.rounds += 1
        self.hurry = False
        self._backlog.trim()

    def _sweep(self, horizon: int) -> None:
        self._swept = horizon
        for rows, times, known in self._backlog.runs(horizon):
            if len(times) == 1 and self._clocks is None:  # a lone report, for which someone may be waiting
                if times.item() <= known:
                    self._release(rows, range(1))
                else:
                    self._backlog.add(rows)
                continue
            ends = times if self._clocks is None else np.maximum.accumulate(times + rows.records["error"])
            count = int(ends.searchsorted(known, "right"))
            if count < len(rows):
                self._backlog.add(rows.slice(count))
                self.latest = max(self.latest, ends.item(-1))
            if count:
                self._release(rows.slice(0, count), self._cuts(rows, times, count))

    def _cuts(self, rows: Rows, times: Array, count: int) -> Array:
        """Those of the first `count` rows after which the table certainly held."""
        certain = np.ones(len(times), bool)
        np.less(times[:-1], times[1:], out=certain[:-1])  # equal stamps have no known order
        if self._clocks is not None:
            reach = self._reach(rows, times, count, self._clocks)
            certain[:count] &= reach <= np.arange(count)
            self._overlap = max(0, reach.item(-1) - count)
        return certain[:count].nonzero()[0]

    def _reach(self, rows: Rows, times: Array, count: int, clocks: Array) -> Array:
        """For each row, the last row of another clock that may have come before it or an earlier one."""
        clock = clocks.take(rows.records["member"])
        last = times.searchsorted(times[:count] + rows.records["error"][:count], "right") - 1
        # Stamps of one clock are in exact order, so step back over the run of that clock's rows.
        before_run = np.maximum.accumulate(np.where(np.diff(clock, prepend=-1), np.arange(len(clock)), 0)) - 1
        reach = np.where(clock.take(last) == clock[:count], before_run.take(last), last)
        reach[0] = max(reach[0], self._overlap)
        return np.maximum.accumulate(reach)
