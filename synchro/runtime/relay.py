"""Passes signals from the hub to the runs on a synchronizer, and tells the hub when they have been handled."""

import os
from collections import deque
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from synchro.core.events import Tell, Upward
from synchro.core.synchronizer import Synchronizer
from synchro.runtime import failure

if TYPE_CHECKING:
    from synchro.runtime.served import Served


class Incoming(NamedTuple):
    name: str
    encoded: bytes
    number: int
    """The number under which to acknowledge it, or 0."""
    news: bool = False
    """About the link itself, and only for `on_signal` functions."""


class Above(Protocol):
    """The link to the hub, as the runtime sees it."""

    fd: int
    patience: float
    incoming: deque[Incoming]

    @property
    def membership(self) -> dict[str, Any]: ...
    @property
    def trouble(self) -> str | None:
        """Why the hub counts as lost, if it does."""

    @property
    def crowded(self) -> bool: ...
    def send(self, command: Upward | Tell) -> None: ...
    def acknowledge(self, number: int) -> None: ...
    def exchange(self, cores: Collection[Synchronizer]) -> float:
        """Sends and receives. Gives the seconds until it must be called again, unless `fd` wakes."""

    def park(self) -> None:
        """No run is going to call `exchange`, until `unpark`."""

    def unpark(self) -> None: ...
    def leave(self, ending: str) -> None: ...


_joined: list[Above] = []


def join(name: str) -> Above | None:
    """The link to the hub that SYNCHRO_HUB names. All the runs of a process are one member."""
    if not _joined and (file := os.environ.get("SYNCHRO_HUB")):
        from synchro.hub.uplink import Uplink

        _joined.append(Uplink(file, name))
    return _joined[0] if _joined else None


def leave(ending: str | None = None) -> None:
    if _joined:
        _joined.pop().leave(ending or failure.ending(failure.cause()))


class Debt:
    """A signal from the hub is handled when the ranks have handled all that it led to."""

    def __init__(self, above: Above, number: int) -> None:
        self._above, self._number = above, number
        self.open = 1

    def pay(self) -> None:
        self.open -= 1
        if not self.open:
            self._above.acknowledge(self._number)


def relay(above: Above, runs: Mapping[int, "Served"]) -> float:
    """Gives the seconds for which the loop may sleep."""
    leisure = above.exchange([run.core for run in runs.values()])
    while above.incoming and 0 in runs and runs[0].started:
        leisure, incoming = 0, above.incoming.popleft()
        debt = Debt(above, incoming.number) if incoming.number else None
        taken = [run.receive(incoming, debt) for run in runs.values() if run.started]
        if not any(taken) and not incoming.news:
            runs[0].pass_on(incoming, debt)
        if debt:
            debt.pay()
    return leisure
