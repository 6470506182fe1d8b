"""Tests a predicate in plain pytest, with no MPI, through the same core as a real run."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from synchro.core import codec
from synchro.core.events import SECOND, Confirmed, Event, Handled, Leave, Notice, Report, Signal, Step, Upward
from synchro.core.synchronizer import Synchronizer
from synchro.system.sources import Source, as_sources, load

__all__ = ["Signal", "Trial"]


class Trial:
    """A program whose members do what the test says, one after another. Each call returns the new signals.

    >>> trial = Trial(2, {"busy": True}, [all_idle])
    >>> trial.report(0, busy=False)
    []
    >>> trial.report(1, busy=False)
    [Signal(name='stop', data=None, to=(0, 1))]
    """

    def __init__(
        self,
        members: int,
        state: Mapping[str, Any],
        predicates: Source | Iterable[Source],
        regions: Mapping[str, Iterable[int]] | None = None,
    ) -> None:
        self._core = Synchronizer(members, state, load(as_sources(predicates)), regions)
        self._time = 0
        self._members = list(range(members))
        self._held: list[Event] | None = None
        self._unhandled: list[Signal] = []
        self.signals: list[Signal] = []
        """All so far."""
        self.upward: list[Mapping[str, Any]] = []
        """What the predicates have reported to the hub."""
        self.said: list[str] = []
        """What would have gone to standard error."""

    def report(self, member: int, /, **fields: Any) -> list[Signal]:
        """The member reports these fields."""
        return self._feed(self._report(self._active(member), fields))

    def step(self, *reports: Mapping[str, Any]) -> list[Signal]:
        """The members that are left pass a safepoint, each after its report, if reports are given."""
        members = self._members
        if reports and len(reports) != len(members):
            raise ValueError(f"step() takes one report for each of the members {members}, not {len(reports)}")
        pairs = zip(members, reports, strict=False)
        events: list[Event] = [self._report(member, fields) for member, fields in pairs]
        return self._feed(*events, *(Step(member, self._tick()) for member in members))

    def finish(self, member: int) -> list[Signal]:
        """The member leaves, as a rank does when its `main` returns."""
        self._members.remove(self._active(member))
        return self._feed(Leave(member, self._tick()))

    def signal(self, name: str, data: Any = None) -> list[Signal]:
        """The hub sends a signal, which goes to the `on_signal` functions or else to all members."""
        encoded = codec.encode(data)
        if not self._core.receive(name, encoded):
            self._core.send(Signal(name, data, self._core.resolve(None), encoded=encoded))
        return self._feed()

    def handle(self) -> list[Signal]:
        """The members handle the signals so far, which a predicate with `settle` waits for."""
        signals, self._unhandled = self._unhandled, []
        return self._feed(*(Handled(member, self._tick(), each.number) for each in signals for member in each.to))

    def sleep(self, seconds: float) -> list[Signal]:
        """Time passes, and timers fire, except inside `together`."""
        end, signals = self._time + round(seconds * SECOND), []
        while self._time < end:
            self._time = max(self._time, min(end, self._core.deadline)) if self._held is None else end
            signals += self._feed()
        return signals

    @contextmanager
    def together(self) -> Iterator[list[Signal]]:
        """What happens in the block reaches the synchronizer as one batch, whose signals fill the list."""
        if self._held is not None:
            raise ValueError("together() blocks do not nest")
        events: list[Event] = []
        signals: list[Signal] = []
        self._held = events
        try:
            yield signals
        finally:
            self._held = None
        signals += self._feed(*events)

    def _active(self, member: int) -> int:
        if member not in self._members:
            raise ValueError(f"member {member} has finished, or is not one of the {self._core.size}")
        return member

    def _report(self, member: int, fields: Mapping[str, Any]) -> Report:
        # Copied as a real report is, since the test may change an array before the batch leaves.
        return Report(member, self._tick(), deepcopy(dict(fields)))

    def _tick(self) -> int:
        self._time += 1
        return self._time

    def _feed(self, *events: Event) -> list[Signal]:
        if self._held is not None:
            self._held += events
            return []
        time = self._tick()
        confirmations = (Confirmed(member, time) for member in self._members)
        commands = self._core.handle(*events, *confirmations, now=time)
        self.upward += [command.values for command in commands if isinstance(command, Upward)]
        self.said += [command.text for command in commands if isinstance(command, Notice)]
        signals = [command for command in commands if isinstance(command, Signal)]
        for signal in signals:
            signal.data = codec.decode(signal.encoded)  # as a rank would get it
        self.signals += signals
        self._unhandled += [signal for signal in signals if signal.acknowledge]
        return signals
