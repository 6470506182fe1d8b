"""What each member was doing over time, gathered from chunks of rows into arrays of a fixed size."""

import numpy as np

from synchro.core.rows import Array
from synchro.view.extremes import bins_of


def previous(members: Array, values: Array, carried: Array) -> Array:
    """For each value, the one before it of the same member. `carried` holds each member's last, and is updated."""
    order = members.astype(np.min_scalar_type(len(carried))).argsort(kind="stable")  # a radix sort
    grouped = members[order]
    firsts = order[np.flatnonzero(np.diff(grouped, prepend=-1))]
    before = np.empty_like(values)
    before[order[1:]] = values[order[:-1]]
    before[firsts] = carried[members[firsts]]
    carried[members] = values
    return before


class Spans:
    """Stretches of members' time. Past `limit`, the longest are kept."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.kept = np.zeros((0, 4))
        """Rows of member, start, end and a number."""

    def add(self, members: Array, starts: Array, ends: Array, numbers: Array) -> None:
        if self._limit:
            self.kept = np.concatenate([self.kept, np.column_stack([members, starts, ends, numbers])])
            if len(self.kept) > self._limit:
                self.kept = self.kept[np.argpartition(self.kept[:, 1] - self.kept[:, 2], self._limit)[: self._limit]]


class Activity:
    """For each member and bin of time: how many reports it made, and for what share it rested."""

    def __init__(self, members: int, duration: float, bins: int) -> None:
        self._duration, self.bins = duration, bins
        self._reports = np.zeros((members, bins))
        self._last = np.zeros((members, bins))
        self._slopes = np.zeros((members, bins + 1))

    def count(self, members: Array, times: Array) -> None:
        cells = members * self.bins + bins_of(times, self._duration, self.bins)
        np.add.at(self._reports.ravel(), cells, 1.0)
        self._last.ravel()[cells] = times

    def reports(self) -> Array:
        """Each counts for the time since the one before it. Whole counts would show an even pace as stripes."""
        edges, spread = np.linspace(0, self._duration, self.bins + 1), np.zeros_like(self._reports)
        for member, (counts, last) in enumerate(zip(self._reports, self._last, strict=True)):
            known = counts > 0
            spread[member] = np.diff(np.interp(edges, np.append(0, last[known]), np.append(0, counts[known].cumsum())))
        return spread

    def change(self, members: Array, times: Array, changes: Array) -> None:
        """They began (1) or ceased (-1) to rest."""
        bins = bins_of(times, self._duration, self.bins)
        into = (times * (self.bins / self._duration) - bins).clip(0, 1)
        np.add.at(self._slopes, (members, bins), changes * (1 - into))
        np.add.at(self._slopes, (members, bins + 1), changes * into)

    def resting(self) -> Array:
        shares: Array = self._slopes.cumsum(axis=1)[:, :-1].clip(0, 1)
        return shares


class Bounds:
    """A search's global bound at the end of each bin of time. Values here are minimised."""

    def __init__(self, members: int, duration: float, bins: int) -> None:
        self._duration, self._bins = duration, bins
        self._last = np.full((members, bins), np.nan)
        self._in_flight = np.zeros(bins)
        self._owed = np.zeros(members, np.int64)

    def add(self, members: Array, times: Array, bounds: Array, owed: Array) -> None:
        """`owed` is the parcels that the member has sent, less those that it has received."""
        bins = bins_of(times, self._duration, self._bins)
        self._last[members, bins] = bounds
        self._in_flight += np.bincount(bins, owed - previous(members, owed, self._owed), self._bins)

    def proved(self) -> tuple[Array, Array]:
        """Times, and the bound that held from each. A bin that ends with nodes in flight proves nothing new."""
        latest = np.maximum.accumulate(np.where(np.isnan(self._last), 0, np.arange(self._bins)), axis=1)
        held = np.take_along_axis(self._last, latest, axis=1).min(axis=0)
        valid = ~np.isnan(held) & (self._in_flight.cumsum() == 0)
        ends = np.arange(1, self._bins + 1) * (self._duration / self._bins)
        return ends, np.maximum.accumulate(np.where(valid, held, -np.inf))
