"""Kernels for the Held-Karp bound: the cheapest 1-tree under penalties, and the ascent that raises it.

A 1-tree is a spanning tree of the vertices from 1 up, plus two edges at vertex 0. Every tour is one, and a
penalty on a vertex changes all tours alike, so any penalties give a bound. Costs, penalties and bounds are
integers. Floats only choose the next penalties, so rounding can weaken a bound but never falsify it.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from .instance import Ints
from .metrics import Floats

States = NDArray[np.int8]
EXCLUDED, FREE, REQUIRED = 0, 1, 2

INFEASIBLE = 2**62
# Taken off the cost of a required edge, so that every tree prefers it to any free one.
PRIORITY = 2**61

# The rows of a tree. ORDER lists parents before children. EDGE leads from a vertex to its PARENT;
# vertex 0 and the tree's root, vertex 1, have no parent, and hold the two edges of vertex 0 there.
EDGE, PARENT, ORDER, DEGREE = range(4)
TREE_ROWS = 4


@njit(cache=True, nogil=True)
def link(edges: Ints, state: States, first: Ints, arcs: Ints) -> None:
    """Lists the edges at each vertex v in `arcs[first[v]:first[v + 1]]`, as (other end, cost, edge)."""
    for v in range(len(first)):
        first[v] = 0
    for e in range(len(state)):
        if state[e] != EXCLUDED:
            first[edges[e, 0]] += 1
            first[edges[e, 1]] += 1
    for v in range(1, len(first)):
        first[v] += first[v - 1]
    for e in range(len(state)):
        if state[e] != EXCLUDED:
            cost = edges[e, 2] - (PRIORITY if state[e] == REQUIRED else 0)
            for side in range(2):
                v = edges[e, side]
                first[v] -= 1
                arcs[first[v], 0], arcs[first[v], 1], arcs[first[v], 2] = edges[e, 1 - side], cost, e


@njit(cache=True, nogil=True)
def _span(edges: Ints, first: Ints, arcs: Ints, penalty: Ints, tree: Ints, key: Ints, fringe: Ints) -> int:
    """Fills `tree` by Prim's method and returns its bound."""
    n = len(penalty)
    for v in range(n):
        key[v], tree[DEGREE, v] = INFEASIBLE, 0
    key[0] = -INFEASIBLE
    # Few edges survive elimination, so the fringe is short, and scanning it beats a heap.
    size, v = 0, 1
    for joined in range(1, n):
        key[v], tree[ORDER, joined] = -INFEASIBLE, v
        own = penalty[v]
        for arc in range(first[v], first[v + 1]):
            other = arcs[arc, 0]
            cost = arcs[arc, 1] + own + penalty[other]
            if cost < key[other]:
                if key[other] == INFEASIBLE:
                    fringe[size] = other
                    size += 1
                key[other], tree[EDGE, other], tree[PARENT, other] = cost, arcs[arc, 2], v
        if size == 0:
            if joined < n - 1:
                return INFEASIBLE
            break
        nearest, least = 0, INFEASIBLE
        for i in range(size):
            if key[fringe[i]] < least:
                nearest, least = i, key[fringe[i]]
        size -= 1
        v, fringe[nearest] = fringe[nearest], fringe[size]
    least = second = INFEASIBLE
    for arc in range(first[0], first[1]):
        cost = arcs[arc, 1] + penalty[arcs[arc, 0]]
        if cost < least:
            second, tree[EDGE, 1] = least, tree[EDGE, 0]
            least, tree[EDGE, 0] = cost, arcs[arc, 2]
        elif cost < second:
            second, tree[EDGE, 1] = cost, arcs[arc, 2]
    if second == INFEASIBLE:
        return INFEASIBLE
    bound = 0
    for v in range(n):
        e = tree[EDGE, v]
        a, b = edges[e, 0], edges[e, 1]
        tree[DEGREE, a] += 1
        tree[DEGREE, b] += 1
        bound += edges[e, 2] + penalty[a] + penalty[b] - 2 * penalty[v]
    return bound


@njit(cache=True, nogil=True)
def ascend(
    edges: Ints,
    first: Ints,
    arcs: Ints,
    penalty: Ints,
    tree: Ints,
    usage: Floats,
    scratch: Ints,
    direction: Floats,
    cutoff: int,
    target: int,
    reach: int,
    limit: int,
    rounds: int,
    patience: int,
    pace: float,
    blend: float,
) -> tuple[int, float]:
    """Raises the bound by the volume algorithm, until it exceeds `cutoff` or the tree is a tour.

    Leaves the best penalties, each within `limit`, and their tree in place. Adds to `usage` for the edges
    of each tree, most for the latest. Steps aim `pace` of the way to `target`, or of `reach` if that is
    less, and shorten after `patience` rounds with no gain. A tree changes their direction by at most `blend`.
    Returns the bound and the pace reached.
    """
    n = len(penalty)
    trial, key, fringe, latest = scratch[0], scratch[1], scratch[2], scratch[3:]
    for v in range(n):
        trial[v] = penalty[v]
    best, stalled, weight = -INFEASIBLE, 0, 1.0
    for done in range(rounds):
        bound = _span(edges, first, arcs, trial, latest, key, fringe)
        if bound == INFEASIBLE:
            return bound, pace
        defects, agreement, norm = 0, 0.0, 0.0
        weight *= 1.0 + 3.0 / (done + 1)
        for v in range(n):
            excess = latest[DEGREE, v] - 2
            defects += excess * excess
            agreement += excess * direction[v]
            norm += direction[v] * direction[v]
            usage[latest[EDGE, v]] += weight
        # The mix of old direction and new subgradient that is shortest follows a ridge instead of
        # crossing it. Whole clusters of cities need that to move their penalties together.
        share = (norm - agreement) / (norm - 2 * agreement + defects + 1e-9)
        share = 1.0 if done == 0 else blend if share > blend else blend / 10 if share < blend / 10 else share
        norm = 0.0
        for v in range(n):
            direction[v] += share * (latest[DEGREE, v] - 2 - direction[v])
            norm += direction[v] * direction[v]
        if bound > best or defects == 0:
            best, stalled = bound, 0
            for v in range(n):
                penalty[v] = trial[v]
                for row in range(TREE_ROWS):
                    tree[row, v] = latest[row, v]
            if best > cutoff or defects == 0:
                break
            if agreement > 0 and pace < 2:
                pace *= 1.2
        else:
            stalled += 1
            if stalled == patience:
                pace, stalled = pace * 0.7, 0
        step = pace * (target - best if target - best < reach else reach) / (norm + 1e-3)
        for v in range(n):
            moved = penalty[v] + step * direction[v]
            trial[v] = limit if moved > limit else -limit if moved < -limit else int(moved)
    return best, pace
