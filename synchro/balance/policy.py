"""The default judge of imbalance."""

from collections.abc import Callable

import numpy as np

from synchro import Control, State, predicate

Policy = Callable[[State, Control], object]


@predicate(on="observed", latest=True)
def feed_idle(state: State, control: Control) -> None:
    """Tells the most loaded workers to give to those that are out of work.

    A stale state costs only a refusal, so observed states do. Every order is answered, with work or
    without, and the answer raises the giver's `sent` and the taker's `received`. Until then neither gets
    another.
    """
    idle = state["idle"]
    if not idle.any():
        return
    if "received" not in control.memory:  # a predicate that calls this one shares its memory
        control.memory.update(sent=np.full(len(idle), -1), received=np.full(len(idle), -1))
    sent, received, load = state["sent"], state["received"], state["load"]
    takers = np.flatnonzero(idle & (received > control.memory["received"]))
    givers = np.flatnonzero((load > 0) & ~idle & (sent > control.memory["sent"]))
    for taker, giver in zip(takers.tolist(), givers[np.argsort(-load[givers])].tolist(), strict=False):
        control.memory["received"][taker], control.memory["sent"][giver] = received[taker], sent[giver]
        control.signal("give", state.members[taker], to=state.members[giver], repeat=True)
