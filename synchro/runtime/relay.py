"""Passes signals from the hub to the runs on a synchronizer, and tells the hub when they have been handled."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from synchro.runtime.served import Served
    from synchro.runtime.uplink import Uplink


class Incoming(NamedTuple):
    name: str
    encoded: bytes
    number: int
    """The number under which to acknowledge it, or 0."""
    news: bool = False
    """About the link itself, and only for `on_signal` functions."""


_joined: list["Uplink"] = []


def join(name: str) -> "Uplink | None":
    """The link to the hub that SYNCHRO_HUB names. All the runs of a process are one member."""
    if not _joined and (file := os.environ.get("SYNCHRO_HUB")):
        from synchro.runtime.uplink import Uplink  # only now, since it loads ZeroMQ

        _joined.append(Uplink(file, name))
    return _joined[0] if _joined else None


def leave(ending: str, hurry: bool) -> None:
    if _joined:
        _joined.pop().leave(ending, hurry)


class Debt:
    """A signal from the hub is handled when the ranks have handled all that it led to."""

    def __init__(self, above: "Uplink", number: int) -> None:
        self._above, self._number = above, number
        self.open = 1

    def pay(self) -> None:
        self.open -= 1
        if not self.open:
            self._above.acknowledge(self._number)


def relay(above: "Uplink", runs: Mapping[int, "Served"]) -> float:
    """Gives the seconds for which the loop may sleep."""
    leisure = above.exchange(runs.values())
    while above.incoming and 0 in runs and runs[0].started:
        leisure, incoming, taken = 0, above.incoming.popleft(), False
        debt = Debt(above, incoming.number) if incoming.number else None
        for run in runs.values():
            if run.started and incoming.name in run.core.takes:
                run.receive(incoming, debt)
                taken = True
        if not taken and not incoming.news:
            runs[0].pass_on(incoming, debt)
        if debt:
            debt.pay()
    return leisure
