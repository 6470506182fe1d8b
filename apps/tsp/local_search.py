"""Finds a good tour quickly: 2-opt and Or-3opt moves, restarted by random double-bridge kicks."""

import numpy as np
from numba import njit

from .instance import Instance, Ints

NEIGHBOURS = 8
# Kicks in one run. Several short runs beat a long one, which settles in one valley.
KICKS_PER_CITY = 25
KICKS_IN_ALL = 20_000
LONGEST_KICK = 50


def good_tour(instance: Instance, seed: int, surcharges: Ints | int = 0) -> list[int] | None:
    """A short tour of four cities or more, or None if none was found that has all the fixed edges."""
    n = instance.cities
    weights = np.ascontiguousarray(instance.weights + surcharges, np.int64)
    _favour_fixed_edges(instance, weights)
    near = _neighbours(weights)
    rng = np.random.default_rng(seed)
    # A kick costs more in a long tour.
    allowed = KICKS_IN_ALL * 500 // max(n, 500)
    kicks = min(KICKS_PER_CITY * n, allowed)
    ends = np.zeros(6, np.int64)
    tours = []
    for _ in range(min(1 + n // 12, allowed // kicks)):
        tour = _nearest_neighbour_tour(weights, int(rng.integers(n)))
        sizes = rng.integers(1, min(LONGEST_KICK, (n - 1) // 3) + 1, (kicks, 4))
        sizes[:, 0] = rng.integers(n, size=kicks)
        _iterate(weights, near, instance.symmetric, tour, sizes, np.zeros((4, n), np.int64), ends)
        tours.append(tour.tolist())
    return min(filter(instance.allows, tours), key=instance.length, default=None)


def _favour_fixed_edges(instance: Instance, weights: Ints) -> None:
    reward = 4 * int(np.ptp(weights)) + 1
    for a, b in instance.fixed:
        weights[a, b] -= reward
        if instance.symmetric:
            weights[b, a] -= reward


def _neighbours(weights: Ints) -> Ints:
    apart = weights.astype(np.float64)
    np.fill_diagonal(apart, np.inf)
    count = min(NEIGHBOURS, len(weights) - 1)
    near = np.argpartition(apart, count, axis=1)[:, :count]
    return np.take_along_axis(near, np.take_along_axis(apart, near, axis=1).argsort(axis=1), axis=1)


def _nearest_neighbour_tour(weights: Ints, start: int) -> Ints:
    tour = [start]
    visited = np.zeros(len(weights))
    for _ in range(len(weights) - 1):
        visited[tour[-1]] = np.inf
        tour.append(int((weights[tour[-1]] + visited).argmin()))
    return np.array(tour, np.int64)


@njit(cache=True, nogil=True)
def _reverse(tour: Ints, place: Ints, start: int, count: int, step: int) -> None:
    """Reverses `count` cities, from position `start` in the direction `step`."""
    n = len(tour)
    i, j = start % n, (start + step * (count - 1)) % n
    for _ in range(count // 2):
        tour[i], tour[j] = tour[j], tour[i]
        place[tour[i]], place[tour[j]] = i, j
        i, j = i + step, j - step
        i = 0 if i == n else n - 1 if i < 0 else i
        j = 0 if j == n else n - 1 if j < 0 else j


@njit(cache=True, nogil=True)
def _improve(w: Ints, near: Ints, symmetric: bool, tour: Ints, place: Ints, a: int, step: int, ends: Ints) -> int:
    """Makes the first move that gains by cutting the edge after `a`. Returns the gain; fills `ends`.

    Seen in the direction `step`, the tour is a [b..d] [c..f] e, and the new edge from a goes to c.
    """
    n = len(tour)
    at = place[a]
    # With `wrap`, a position one step past either end becomes a valid index, with no division.
    wrap = n if step > 0 else 0
    back = n - wrap
    b = tour[at + step - wrap]
    for i in range(near.shape[1]):
        c = near[a, i]
        opened = w[a, b] - w[a, c]
        if opened <= 0:
            break
        to_c = (place[c] - at) * step
        to_c += n if to_c < 0 else 0
        e = tour[place[c] + step - wrap]
        gain = opened + w[c, e] - w[b, e]
        if symmetric and gain > 0:
            if 2 * to_c < n:
                _reverse(tour, place, at + step, to_c, step)
            else:
                _reverse(tour, place, place[e], n - to_c, step)
            ends[0], ends[1], ends[2], ends[3], ends[4], ends[5] = a, b, c, e, e, e
            return int(gain)
        d = tour[place[c] - step - back]
        for j in range(near.shape[1]):
            x = near[d, j]
            partial = opened + w[d, c] - w[d, x]
            if partial <= 0:
                break
            to_x = (place[x] - at) * step
            to_x += n if to_x <= 0 else 0
            if to_x <= to_c:
                continue
            # With e = x the two stretches change places. With f = x, [b..d] also turns round.
            y = tour[place[x] - step - back]
            gain = partial + w[y, x] - w[y, b]
            turned = gain <= 0 and symmetric and x != a
            if turned:
                y = tour[place[x] + step - wrap]
                gain = partial + w[x, y] - w[y, b]
                to_x += 1
            if gain > 0:
                if not turned:
                    _reverse(tour, place, at + step, to_c - 1, step)
                _reverse(tour, place, at + step * to_c, to_x - to_c, step)
                _reverse(tour, place, at + step, to_x - 1, step)
                ends[0], ends[1], ends[2], ends[3], ends[4], ends[5] = a, b, c, d, x, y
                return int(gain)
    return 0


@njit(cache=True, nogil=True)
def _iterate(w: Ints, near: Ints, symmetric: bool, best: Ints, kicks: Ints, scratch: Ints, ends: Ints) -> None:
    """Improves `best` in place. A row of `kicks` is a position and the sizes of three stretches after it."""
    n = len(best)
    tour, place, waiting, queued = scratch[0], scratch[1], scratch[2], scratch[3]
    for i in range(n):
        tour[i], place[best[i]], waiting[i], queued[i] = best[i], i, i, 1
    pending, excess = n, 0
    for k in range(len(kicks)):
        while pending:
            pending -= 1
            a = waiting[pending]
            queued[a] = 0
            for step in range(1, -2 if symmetric else 0, -2):
                gain = _improve(w, near, symmetric, tour, place, a, step, ends)
                excess -= gain
                for i in range(6 if gain else 0):
                    if not queued[ends[i]]:
                        waiting[pending], queued[ends[i]] = ends[i], 1
                        pending += 1
        # Ties are kept, which lets the search cross a plateau.
        if excess <= 0:
            for i in range(n):
                best[i] = tour[i]
        else:
            for i in range(n):
                tour[i], place[best[i]] = best[i], i
        # The kick turns three stretches B C D into D C B, which no single move undoes.
        start, total = kicks[k, 0], kicks[k, 1] + kicks[k, 2] + kicks[k, 3]
        # A literal 1 would have Numba compile `_reverse` a second time.
        forward = int(total > 0)
        excess = 0
        for sign in range(-1, 2, 2):
            at = start
            for part in range(4):
                a, b = tour[(at - 1) % n], tour[at % n]
                excess += sign * w[a, b]
                for city in (a, b):
                    if not queued[city]:
                        waiting[pending], queued[city] = city, 1
                        pending += 1
                if part < 3:
                    at += kicks[k, 1 + part if sign < 0 else 3 - part]
            if sign < 0:
                at = start
                for part in range(1, 4):
                    _reverse(tour, place, at, kicks[k, part], forward)
                    at += kicks[k, part]
                _reverse(tour, place, start, total, forward)
