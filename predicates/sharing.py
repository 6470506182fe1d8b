"""Signals that compare members: the best value, uneven load, and who lags."""

import numpy as np

from synchro import Changes, Control, Predicate, State, predicate
from synchro.predicates.conditions import Array


def best_value(field: str = "best", sense: str = "min", signal: str = "bound") -> Predicate:
    """Sends everyone each value that beats all earlier ones. Any reported value is real, so it is observed."""
    if sense not in ("min", "max"):
        raise ValueError(f'sense is "min" or "max", not {sense!r}')
    better = np.fmin if sense == "min" else np.fmax

    def watch(changes: Changes) -> Array:
        values = changes[field]
        real = values[changes.has(field) & (values == values)]
        best = better.reduce(real).item() if len(real) else None
        if best is None or (changes.previous is not None and better(best, changes.previous) != best):
            best = changes.previous
        return np.full(len(changes), best)

    @predicate(on="observed", watch=watch, latest=True, name="best_value")
    def act(state: State, control: Control) -> None:
        if control.watched is not None:
            control.signal(signal, control.watched, retain=True)

    return act


def imbalance(field: str = "load", ratio: float = 2.0, gap: float = 2.0, signal: str = "give") -> Predicate:
    """Tells the most loaded member to give to the least loaded: `{"to": member, "amount": half the difference}`.

    It acts when the one has `ratio` times the other's load, and at least `gap` more. The states are
    consistent, so that work is not counted on both sides, and it waits for its last signal to be handled.
    """

    @predicate(latest=True, settle=True, name="imbalance")
    def act(state: State, control: Control) -> None:
        known = state.has(field) & ~state.finished
        if not known.any():
            return
        members, loads = state.members[known], state[field][known]
        most, least = loads.max().item(), loads.min().item()
        if most >= ratio * least and most - least >= gap and most > least:
            amount = (most - least) // 2 if isinstance(most, int) else (most - least) / 2
            control.signal(
                signal, {"to": members[loads.argmin()], "amount": amount}, to=members[loads.argmax()]
            )

    return act


def straggler(field: str, behind: float, signal: str = "straggler") -> Predicate:
    """Names to everyone the members whose progress is more than `behind` below the median, at one moment."""

    @predicate(latest=True, name="straggler")
    def act(state: State, control: Control) -> None:
        known, progress = state.has(field), state[field]
        if known.any():
            late = known & ~state.finished & (progress < np.median(progress[known]) - behind)
            if late.any():
                control.signal(signal, list(state.members[late]))

    return act
