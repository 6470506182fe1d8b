"""Signals for when enough members meet a condition."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synchro import Changes, Control, Predicate, State, predicate

Array = NDArray[Any]
Test = Callable[[Array], Array]


def when(watch: Callable[[Changes], Array], signal: str, data: Any = None, **terms: Any) -> Predicate:
    """Signals each time that `watch` turns true. `data` may be a function of the state."""

    @predicate(watch=lambda changes: np.asarray(watch(changes), bool), **{"name": "when", **terms})
    def act(state: State, control: Control) -> None:
        if control.watched:
            control.signal(signal, data(state) if callable(data) else data)

    return act


def passes(rows: Changes | State, field: str, test: Test | None) -> Array:
    """Where the field has been reported and passes the test; in an array field, with every element."""
    given = rows.has(field)
    passed = np.zeros(len(given), bool)
    # The test never sees an initial value, which may be None.
    chosen = slice(None) if given.all() else given
    if len(values := rows[field][chosen]):
        verdicts = np.asarray(test(values) if test else values, bool)
        if verdicts.shape[:1] != values.shape[:1]:
            raise ValueError(f'the test of "{field}" must judge each element of an array, as `lambda x: x > 0` does')
        passed[chosen] = verdicts.reshape(len(values), -1).all(axis=1) if verdicts.ndim > 1 else verdicts
    return passed


def _everyone(changes: Changes, field: str, test: Test | None) -> tuple[Array, Array]:
    """For each state: whether all that have reported the field pass, and whether no member has yet to report it."""
    given, passing = changes.has(field), changes.count(passes(changes, field, test))
    if given.all():
        return passing == changes.size, np.ones(len(changes), bool)
    # A member that left without ever reporting the field would hold the others for ever.
    return (passing > 0) & (passing == changes.count(given)), changes.count(given | changes.finished) == changes.size


def all_of(field: str, signal: str, test: Test | None = None, data: Any = None) -> Predicate:
    """The field is true, or passes `test`, on every member at the same moment."""
    return when(lambda changes: np.logical_and(*_everyone(changes, field, test)), signal, data, name="all_of")


def any_of(field: str, signal: str, test: Test | None = None, data: Any = None) -> Predicate:
    """It is true on some member. One report proves that, so observed states do, and miss nothing."""
    return quorum(field, signal, 1, test, data).using(on="observed", name="any_of")


def quorum(field: str, signal: str, needed: float = 0.5, test: Test | None = None, data: Any = None) -> Predicate:
    """It is true on enough members at the same moment: at least an int of them, or more than a fraction."""
    whole = isinstance(needed, Integral)
    if not (needed >= 1 if whole else 0 <= needed < 1):
        raise ValueError(f"a quorum needs a count of 1 or more, or a fraction below 1, not {needed!r}")

    def watch(changes: Changes) -> Array:
        if needed > changes.size and not changes.growing:
            raise ValueError(f"a quorum of {needed} can never be met by {changes.size} members")
        count = changes.count(passes(changes, field, test))
        # Dividing rounds as the fraction itself was rounded; multiplying makes 0.29 of 100 less than 29.
        return count >= needed if whole else count / changes.size > needed

    return when(watch, signal, data, name="quorum")


def converged(field: str = "residual", below: float = 1e-8, signal: str = "stop", steps: int = 1) -> Predicate:
    """The field's magnitude is below the tolerance on every member at the same step, `steps` times running.

    It uses step states, since a state that is consistent in time can mix iterations. The data is the step.
    """
    if not isinstance(steps, Integral) or steps < 1:
        raise ValueError(f"converged needs a whole number of steps, 1 or more, not {steps!r}")
    if not below > 0:
        raise ValueError(f"no magnitude is below {below!r}; give converged a positive tolerance")

    def small(values: Array) -> Array:
        return np.asarray(np.abs(values) < below)

    def watch(changes: Changes) -> Array:
        passed, complete = _everyone(changes, field, small)
        # The length of the streak that ends at each step, counted no further than matters.
        good = passed & complete
        index = np.arange(1, len(good) + 1)
        last_bad = np.maximum.accumulate(np.where(good, -max(0, changes.previous or 0), index))
        # -1 where only members that have never reported the field stand in the way.
        return np.asarray(np.minimum(index - last_bad, steps) - (passed & ~complete))

    @predicate(on="step", watch=watch, name="converged")
    def act(state: State, control: Control) -> None:
        if control.watched == steps:
            control.signal(signal, state.step)
        elif control.watched < 0 and not control.memory:
            silent = control.memory["silent"] = list(state.members[~state.has(field) & ~state.finished])
            control.say(f'converged waits for the members {silent[:8]}, which have never reported "{field}"')

    return act


def terminated(
    idle: str = "idle", sent: str = "sent", received: str = "received", signal: str = "done", data: Any = None
) -> Predicate:
    """Every member is idle or has left, and no message is in flight.

    A member reports its count of `sent` before it sends, and its count of `received` together with
    `idle=False`. Counts that were never reported are taken as 0. A failed program may have taken work with
    it, so there is no termination until it is back.
    """

    def watch(changes: Changes) -> Array:
        in_flight = changes[sent] * changes.has(sent) - changes[received] * changes.has(received)
        resting = changes.count((passes(changes, idle, None) | changes.finished) & ~changes.failed)
        return np.asarray((resting == changes.size) & (changes.count(in_flight) == 0))

    return when(watch, signal, data, name="terminated")
