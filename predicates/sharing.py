"""Signals that compare members: the best value, uneven load, and who lags.

An outdated comparison is of no use to a member, so these act on the newest state that has arrived.
"""

import math

import numpy as np

from synchro import Changes, Control, Predicate, State, predicate
from synchro.predicates.conditions import Array


def _comparable(rows: Changes | State, field: str) -> Array:
    """Where the field holds a reported value other than NaN and None."""
    values = rows[field]
    if values.ndim > 1:
        raise ValueError(f'"{field}" holds an array, and members are compared by one value each')
    known = rows.has(field) & (values == values)
    if values.dtype == object:
        known &= [value is not None for value in values]
    return np.asarray(known)


def best_value(field: str = "best", sense: str = "min", signal: str = "bound") -> Predicate:
    """Sends everyone the best value ever reported, when it improves. Any report is real, so it is observed.

    In a field that takes any value, `(cost, solution)` spreads the solution with its cost.
    """
    if sense not in ("min", "max"):
        raise ValueError(f'sense is "min" or "max", not {sense!r}')
    better, locate, nothing = (min, np.argmin, math.inf) if sense == "min" else (max, np.argmax, -math.inf)

    def watch(changes: Changes) -> Array:
        best = changes.previous
        if len(values := changes[field][_comparable(changes, field)]):
            found = values.item(locate(values))
            if found != nothing:
                best = found if best is None else better(best, found)
        # Only the last state is looked at, so one value serves for all.
        return np.broadcast_to(np.fromiter([best], object), len(changes))

    @predicate(on="observed", watch=watch, latest=True, name="best_value")
    def act(state: State, control: Control) -> None:
        if (best := control.watched) is not None:
            if (earlier := control.inherited(signal)) is not None:
                best = better(earlier, best)
            control.signal(signal, best, retain=True)

    return act


def imbalance(field: str = "load", ratio: float = 2.0, gap: float = 2.0, signal: str = "give") -> Predicate:
    """Tells the most loaded member to give to the least loaded: `{"to": member, "amount": half the gap}`.

    It acts when the one has `ratio` times the other's load, and at least `gap` more. The states are
    consistent, so that work is not counted on both sides, and it waits for its last signal to be handled.
    """
    if not (ratio >= 1 and gap >= 0):
        raise ValueError(f"imbalance needs a ratio of 1 or more and a gap of 0 or more, not {ratio}, {gap}")

    @predicate(latest=True, settle=True, name="imbalance")
    def act(state: State, control: Control) -> None:
        known = _comparable(state, field) & ~state.finished
        if not known.any():
            return
        members, loads = state.members[known], state[field][known]
        giver, taker = int(loads.argmax()), int(loads.argmin())
        most, least = loads.item(giver), loads.item(taker)
        amount = (most - least) // 2 if isinstance(most, int) else (most - least) / 2
        if most >= ratio * least and most - least >= gap and amount > 0:
            control.signal(signal, {"to": members[taker], "amount": amount}, to=members[giver])

    return act


def straggler(field: str, behind: float, signal: str = "straggler") -> Predicate:
    """Names to everyone the members whose progress is more than `behind` below the median, at one moment.

    Of two middle values it takes the higher, so that of two members one is compared with the other.
    """
    if not behind >= 0:
        raise ValueError(f"straggler needs a distance of 0 or more, not {behind!r}")

    @predicate(latest=True, name="straggler")
    def act(state: State, control: Control) -> None:
        known = _comparable(state, field)
        if len(progress := state[field][known]):
            middle = len(progress) // 2
            late = (progress < np.partition(progress, middle)[middle] - behind) & ~state.finished[known]
            if late.any():
                control.signal(signal, list(state.members[known][late]))

    return act
