"""What balancing ranks report, and the predicates that pause, prompt and end a phase of their work."""

from typing import Any

from synchro import Control, State, on_signal, predicate
from synchro.balance.policy import Policy

FIELDS: dict[str, Any] = {
    "load": 0.0,  # the work that the rank could spare
    "idle": False,  # it wants work
    "resting": False,  # it is idle, or has paused
    "sent": 0,  # parcels, empty ones included
    "received": 0,
    "phase": 0,
    "pause": 0,  # the last phase that it wanted to end early
}

REPORT_PERIOD = 0.1


def steering(policy: Policy, nested: bool = False) -> list[Policy]:
    """The predicates that a Balancer needs. `policy` signals "give" to a giver, with the taker as data.

    `nested` is for a run inside another, to which a hub's signals go.
    """
    return [policy, _spread_pause, _prompt_silent, _end_phase, *[_ignore_the_hubs_give] * (not nested)]


@on_signal("give")
def _ignore_the_hubs_give(data: object, control: Control) -> None:
    """It is about programs, and the ranks would take it for an order of the policy."""


@predicate(on="observed", latest=True)
def _spread_pause(state: State, control: Control) -> None:
    if phase := int(state["pause"].max()):
        control.signal("balance.pause", phase)


@predicate(on="observed", latest=True, every=REPORT_PERIOD)
def _prompt_silent(state: State, control: Control) -> None:
    """A rank looks at the clock after a count of pieces, which is far too late if they have turned slow."""
    memory = control.memory
    if control.now < memory.get("due", 0.0):
        return
    stamps = state.stamps
    overdue = ~state["resting"] & (state["phase"] > 0) & (stamps < control.now - 2 * REPORT_PERIOD)
    # Once for each report, so that nothing piles up at a rank that is in native code.
    if (fresh := overdue & (stamps != memory.get("prompted", -1.0))).any():
        control.signal("balance.prompt", to=state.members[fresh], repeat=True)
    memory.update(due=control.now + REPORT_PERIOD / 2, prompted=stamps * overdue)


@predicate(on="observed", latest=True)
def _end_phase(state: State, control: Control) -> None:
    """Proposes the end, which the ranks then verify together, since an observed state may mislead.

    Consistent states would need no check, but their confirmations cost more than all the balancing.
    """
    if state["resting"].all() and state["sent"].sum() == state["received"].sum():
        control.signal("balance.done", int(state["phase"].min()))
