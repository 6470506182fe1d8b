"""What still runs after a cancel: the nets that `Net.on_cancel` gives, such as a DAG's FINAL node."""

import time
from collections.abc import Iterator

from synchro.flow.case import Case, Firing
from synchro.flow.state import State
from synchro.flow.stepper import Stepper


def rounds(stepper: Stepper) -> Iterator[list[Case]]:
    """Opens their cases, those of the innermost flows first. Each round must have closed before the next."""
    levels = [[stepper.state.cases[0]]]
    while inner := [each for case in levels[-1] for each in _inside(case)]:
        levels.append(inner)
    stepper.freeze()
    for level in reversed(levels):
        opened = []
        for cancelled in level:
            if cancelled.net.on_cancel and (net := cancelled.net.on_cancel(Firing(cancelled))):
                opened.append(case := stepper.open(net))
                case.prefix, case.origin = cancelled.prefix, cancelled.origin
        if opened:
            yield opened


def _inside(case: Case) -> list[Case]:
    return [inner for firing in case.firings.values() if firing.group for inner in firing.group.open.values()]


def unfinished(state: State) -> list[Case]:
    """Those that an earlier engine left open."""
    return [case for case in state.cases.values() if case.number and not (case.opener or case.closed)]


def abandon(state: State, cases: list[Case], stopped: list[tuple[str, str]]) -> None:
    """`stopped` has the activity and the folder of each of their attempts that had to be ended."""
    for case in cases:
        state.commit("close", case.number, None, None)
    state.notes += [["finish", *attempt, "interrupted", None, time.time(), None] for attempt in stopped]
