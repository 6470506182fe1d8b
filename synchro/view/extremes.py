"""Thins a field's reports to a bounded number of points, and loses no extreme."""

import numpy as np

from synchro.core.rows import Array

_KEPT_A_CELL = 4


def bins_of(times: Array, duration: float, bins: int) -> Array:
    places: Array = (times * (bins / duration)).clip(0, bins - 1).astype(np.intp)
    return places


def least(cells: Array, values: Array, count: int) -> Array:
    """For each of `count` cells that has a value other than NaN, where its least value first occurs."""
    lowest = np.full(count, np.inf)
    np.fmin.at(lowest, cells, values)
    hits = np.flatnonzero(values == lowest[cells])[::-1]
    return last(cells[hits], hits, count)


def last(cells: Array, places: Array, count: int) -> Array:
    """For each cell that occurs, the last of its `places`."""
    chosen = np.full(count, -1)
    chosen[cells] = places
    found: Array = chosen[chosen >= 0]
    return found


class Series:
    """Points of one field, in the order of arrival.

    All are kept up to `limit`. Beyond it time is cut into bins, and each keeps its least, greatest and last
    value and one that is not finite: for each of `lanes` members, or with one lane for all together.
    """

    def __init__(self, duration: float, lanes: int, limit: int) -> None:
        self._duration, self._lanes, self._limit = duration, lanes, limit
        self._bins = max(1, limit // (_KEPT_A_CELL * lanes))
        self.times, self.members, self.values = np.zeros(0), np.zeros(0, np.intp), np.zeros(0)
        self.thinned = False

    def add(self, times: Array, members: Array, values: Array) -> None:
        points = [times, members, values.astype(float)]
        if len(times) > self._limit:  # first by itself, which saves copying it
            points = self._thin(*points)
        points = [np.concatenate(pair) for pair in zip((self.times, self.members, self.values), points, strict=True)]
        self.times, self.members, self.values = self._thin(*points) if len(points[0]) > self._limit else points

    def _thin(self, times: Array, members: Array, values: Array) -> list[Array]:
        self.thinned = True
        cells, count = bins_of(times, self._duration, self._bins), self._bins * self._lanes
        if self._lanes > 1:
            cells += members * self._bins
        odd = np.flatnonzero(~np.isfinite(values))[::-1]
        finite = values.copy()
        finite[odd] = np.nan
        ends = last(cells, np.arange(len(cells)), count)
        kept = [least(cells, finite, count), least(cells, -finite, count), ends, last(cells[odd], odd, count)]
        chosen = np.unique(np.concatenate(kept))
        return [times[chosen], members[chosen], values[chosen]]
