"""Kernels of the dynamic programme: a list of partial solutions, grown by one item at a time.

A state is a row (weight, profit, mark), and may be overweight while items can still be taken out. States are
sorted by weight, and their profits rise, since a heavier state with no more profit is dominated. The mark is
a row (item, earlier mark) of the trail, which leads through the items that the state flips; -1 ends it.
"""

from numba import njit

from .items import MARGIN, Ints

WEIGHT, PROFIT, MARK = range(3)
HOPELESS = -(2**62)


@njit(cache=True, nogil=True)
def _reach(room: int, sums: Ints, origin: int, at: int) -> tuple[int, int]:
    """The most profit that fractions of the undecided items add to a state with `room` to spare.

    `sums[i]` is the weight and profit of the first i of them, and a state holds the first `origin`. The item
    to cut is returned too, and tried first as `at` for the next state, which mostly cuts the same one.
    """
    goal = sums[origin, WEIGHT] + room
    if goal < 0:
        return HOPELESS, at
    last = len(sums) - 1
    if goal >= sums[last, WEIGHT]:
        return sums[last, PROFIT] - sums[origin, PROFIT], at
    if not sums[at, WEIGHT] <= goal < sums[at + 1, WEIGHT]:
        at, above = 0, last
        while above - at > 1:
            middle = (at + above) // 2
            if sums[middle, WEIGHT] <= goal:
                at = middle
            else:
                above = middle
    ratio = (sums[at + 1, PROFIT] - sums[at, PROFIT]) / (sums[at + 1, WEIGHT] - sums[at, WEIGHT])
    whole = sums[at, PROFIT] - sums[origin, PROFIT]
    part = (goal - sums[at, WEIGHT]) * ratio
    return whole + int(part + MARGIN * sums[last, PROFIT]), at


@njit(cache=True, nogil=True)
def flip(
    states: Ints,
    grown: Ints,
    trail: Ints,
    marks: int,
    item: int,
    more_weight: int,
    more_profit: int,
    sums: Ints,
    origin: int,
    capacity: int,
    needed: int,
) -> tuple[int, int, int]:
    """Writes to `grown` the states with and without `item` flipped that can still reach `needed`.

    Returns the number of states, the new length of the trail, and the highest bound of a state.
    """
    count = len(states)
    kept = flipped = size = at = 0
    richest = bound = HOPELESS
    while kept < count or flipped < count:
        flips = kept == count
        if not flips and flipped < count:
            lead = states[kept, WEIGHT] - states[flipped, WEIGHT] - more_weight
            flips = lead > 0 or (lead == 0 and states[flipped, PROFIT] + more_profit > states[kept, PROFIT])
        if flips:
            row = flipped
            weight, profit = states[row, WEIGHT] + more_weight, states[row, PROFIT] + more_profit
            flipped += 1
        else:
            row = kept
            weight, profit = states[row, WEIGHT], states[row, PROFIT]
            kept += 1
        if profit <= richest:
            continue
        richest = profit
        gain, at = _reach(capacity - weight, sums, origin, at)
        if profit + gain < needed:
            continue
        bound = profit + gain if profit + gain > bound else bound
        mark = states[row, MARK]
        if flips:
            trail[marks, 0], trail[marks, 1] = item, mark
            mark = marks
            marks += 1
        grown[size, WEIGHT], grown[size, PROFIT], grown[size, MARK] = weight, profit, mark
        size += 1
    return size, marks, bound


@njit(cache=True, nogil=True)
def compact(states: Ints, trail: Ints, renumbered: Ints, kept: Ints) -> int:
    """Copies the part of `trail` that `states` lead to into `kept`, updates their marks, and counts it."""
    for mark in range(len(trail)):
        renumbered[mark] = 0
    for row in range(len(states)):
        mark = states[row, MARK]
        while mark >= 0 and not renumbered[mark]:
            renumbered[mark] = 1
            mark = trail[mark, 1]
    size = 0
    for mark in range(len(trail)):
        if renumbered[mark]:
            earlier = trail[mark, 1]
            kept[size, 0], kept[size, 1] = trail[mark, 0], renumbered[earlier] if earlier >= 0 else -1
            renumbered[mark] = size
            size += 1
    for row in range(len(states)):
        if states[row, MARK] >= 0:
            states[row, MARK] = renumbered[states[row, MARK]]
    return size
