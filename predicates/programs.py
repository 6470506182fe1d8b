"""Between programs and their hub: what a program says of itself, and what the hub says when one fails."""

from collections.abc import Callable
from typing import Any

from synchro import Control, Predicate, State, predicate
from synchro.predicates.conditions import Array
from synchro.storage import encode


def summary(**fields: Callable[[Array], Any]) -> Predicate:
    """Reports each field to the hub, reduced over the ranks that have reported it: `summary(residual=max)`.

    It reports only what has changed, from the newest consistent state.
    """
    if not fields or not all(map(callable, fields.values())):
        raise TypeError("summary needs a function for each field, as in summary(residual=max)")

    @predicate(latest=True, name="summary")
    def act(state: State, control: Control) -> None:
        changed = {}
        for field, reduce in fields.items():
            if len(values := state[field][state.has(field)]):
                encoded = encode(value := reduce(values))
                if control.memory.get(field) != encoded:
                    control.memory[field], changed[field] = encoded, value
        if changed:
            control.report(**changed)

    return act


def member_failed(signal: str = "stop") -> Predicate:
    """At a hub: tells everyone the names of the programs that have failed, whenever there is a further one."""

    @predicate(on="observed", watch=lambda changes: changes.count(changes.failed), name="member_failed")
    def act(state: State, control: Control) -> None:
        if control.watched > control.memory.get("failed", 0):
            control.signal(signal, list(state.members[state.failed]))
        control.memory["failed"] = control.watched

    return act
