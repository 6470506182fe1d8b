"""Tests a predicate in plain pytest, with no MPI, through the same core as a real run."""

from collections.abc import Iterable, Mapping
from typing import Any

from synchro.core import codec
from synchro.core.events import SECOND, Confirmed, Event, Handled, Leave, Report, Signal, Step
from synchro.core.synchronizer import Synchronizer
from synchro.runtime.plan import Source, as_sources, load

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
        self._unhandled: list[Signal] = []
        self.signals: list[Signal] = []
        """All so far."""

    def report(self, member: int, /, **fields: Any) -> list[Signal]:
        return self._feed(Report(self._active(member), self._tick(), fields))

    def step(self, *reports: Mapping[str, Any]) -> list[Signal]:
        """The members that are left pass a safepoint, each after its report, if reports are given."""
        members = self._members()
        pairs = zip(members, reports, strict=True) if reports else ()
        events: list[Event] = [Report(member, self._tick(), fields) for member, fields in pairs]
        return self._feed(*events, *(Step(member, self._tick()) for member in members))

    def finish(self, member: int) -> list[Signal]:
        return self._feed(Leave(self._active(member), self._tick()))

    def handle(self) -> list[Signal]:
        """The members handle the signals so far, which a predicate with `settle` waits for."""
        signals, self._unhandled = self._unhandled, []
        return self._feed(
            *(Handled(member, self._tick(), each.number) for each in signals for member in each.to)
        )

    def sleep(self, seconds: float) -> list[Signal]:
        """Time passes, and timers fire."""
        end, signals = self._time + round(seconds * SECOND), []
        while self._time < end:
            self._time = max(self._time, min(end, self._core.deadline))
            signals += self._feed()
        return signals

    def _members(self) -> list[int]:
        return [member for member in range(self._core.size) if member not in self._core.finished]

    def _active(self, member: int) -> int:
        if member not in self._members():
            raise ValueError(f"member {member} has finished, or is not one of the {self._core.size}")
        return member

    def _tick(self) -> int:
        self._time += 1
        return self._time

    def _feed(self, *events: Event) -> list[Signal]:
        time = self._tick()
        commands = self._core.handle(
            *events, *(Confirmed(member, time) for member in self._members()), now=time
        )
        signals = [command for command in commands if isinstance(command, Signal)]
        for signal in signals:
            signal.data = codec.decode(signal.encoded)  # as a rank would get it
        self.signals += signals
        self._unhandled += [signal for signal in signals if signal.acknowledge]
        return signals
