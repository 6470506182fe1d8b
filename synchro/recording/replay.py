"""Runs predicates over a recording, through the same core as the run itself."""

from collections.abc import Iterable, Iterator

from synchro.core.events import Command, Event, Handled, Signal
from synchro.core.synchronizer import Synchronizer
from synchro.recording.reader import Decision, Recording, Turn
from synchro.runtime.plan import Source, as_sources, load
from synchro.runtime.shelf import Shelf


def replay(recording: Recording, predicates: Source | Iterable[Source]) -> Iterator[Decision]:
    """The signals that `predicates` would have sent. The recorded ranks do not react to them."""
    header, loaded = recording.header, load(as_sources(predicates))
    sent: list[Decision] = []
    signals: list[Signal] = []

    def emit(command: Command) -> None:
        if isinstance(command, Signal):
            signals.append(command)
            sent.append(Decision.of(command, core.now - core.start))

    core = Synchronizer(
        recording.members,
        recording.fields,
        loaded,
        header["regions"],
        clocks=header["clocks"],
        start=header["start"],
        emit=emit,
        shelve=Shelf(),
    )
    # The recording has a turn for each tick of the original timers. Other timers need turns of their own.
    new_timers = {each.every for each in loaded} - {each["every"] for each in header["predicates"]} - {None}
    acknowledgements = _Acknowledgements()
    for turn in recording.turns():
        while new_timers and (due := max(core.deadline, core.now + 1)) < turn.now:
            core.handle(now=due)
        core.handle(*acknowledgements.translate(turn.events), now=turn.now)
        acknowledgements.match(signals, turn, core)
        signals.clear()
        yield from sent
        sent.clear()


class _Acknowledgements:
    """A replayed signal that the run also sent is handled when that one was; any other, at once."""

    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}
        self._invented: list[Event] = []

    def translate(self, events: list[Event]) -> list[Event]:
        translated, self._invented = self._invented, []
        for event in events:
            if isinstance(event, Handled):
                event = Handled(event.member, event.time, self._numbers.get(event.number, 0))
            translated.append(event)
        return translated

    def match(self, signals: list[Signal], turn: Turn, core: Synchronizer) -> None:
        recorded: dict[object, list[int]] = {}
        for signal in reversed(turn.signals):
            recorded.setdefault((signal.predicate, signal.name, signal.to), []).append(signal.number)
        for signal in signals:
            if not signal.acknowledge:
                continue
            if numbers := recorded.get((signal.predicate, signal.name, signal.to)):
                self._numbers[numbers.pop()] = signal.number
            else:
                self._invented += [Handled(member, core.start, signal.number) for member in signal.to]
