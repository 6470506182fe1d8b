"""Signals that something is wrong: a NaN, a broken invariant, a member that has gone quiet."""

from collections.abc import Callable, Sequence

import numpy as np

from synchro import Changes, Control, Predicate, State, predicate
from synchro.predicates.conditions import Array, passes, when


def diverged(field: str = "residual", above: float = np.inf, signal: str = "diverged") -> Predicate:
    """A member reported NaN, infinity, or a magnitude of `above` or more. The data lists those that did.

    One report proves it, so observed states do, and they miss no report.
    """
    if not above > 0:
        raise ValueError(f"every magnitude is {above!r} or more; give diverged a positive limit")

    def wild(rows: Changes | State) -> Array:
        return np.asarray(rows.has(field) & ~passes(rows, field, lambda values: np.abs(values) < above))

    return when(
        lambda changes: changes.count(wild(changes)) > 0,
        signal,
        lambda state: list(state.members[wild(state)]),
        on="observed",
        name="diverged",
    )


def invariant(holds: Callable[[State], object], fields: str | Sequence[str], signal: str = "broken") -> Predicate:
    """`holds(state)` was false in a state that really existed, in which all had reported `fields`."""
    needed = [fields] if isinstance(fields, str) else list(fields)

    @predicate(name="invariant")
    def act(state: State, control: Control) -> None:
        memory = control.memory
        if not memory.get("complete"):
            memory["complete"] = all(state.has(field).all() for field in needed)
        if memory["complete"] and not holds(state):
            control.signal(signal)

    return act


def stalled(seconds: float, signal: str = "stalled") -> Predicate:
    """Names to everyone the members that have reported nothing for so long, once for each stall.

    It uses observed states and a timer, because a stalled member holds up all other states.
    """
    if not 0 < seconds < np.inf:
        raise ValueError(f"stalled needs a positive number of seconds, not {seconds!r}")
    period = max(0.001, seconds / 10)

    @predicate(on="observed", latest=True, every=period, name="stalled")
    def act(state: State, control: Control) -> None:
        memory, stamps = control.memory, state.stamps
        # While the synchronizer itself was held up, reports could not reach it, so that time does not count.
        elapsed = min(control.now - memory.get("now", 0.0), 2 * period)
        # At a hub there may be more members than at the last call.
        was, quiet, named = (
            np.pad(each, (0, len(stamps) - len(each))) for each in memory.get("rows", np.zeros((3, 0)))
        )
        quiet = np.where(stamps == was, quiet + elapsed, 0.0)
        stuck = (quiet >= seconds) & ~state.finished
        if (stuck > named).any():
            control.signal(signal, list(state.members[stuck]), repeat=True)
        memory.update(now=control.now, rows=(stamps, quiet, stuck))

    return act
