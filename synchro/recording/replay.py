"""Runs predicates over a recording, through the same core as the run itself."""

from array import array
from collections.abc import Iterable, Iterator
from typing import Any

from synchro.core.confirmations import ASK_EVERY
from synchro.core.errors import SynchroError
from synchro.core.events import NEVER, SECOND, Batch, Command, Confirmed, Depart, Event, Handled, Join, Signal
from synchro.core.predicate import Predicate
from synchro.core.roster import OpenSynchronizer
from synchro.core.synchronizer import Synchronizer
from synchro.recording.format import terms
from synchro.recording.reader import Decision, Recording, Turn
from synchro.system.shelf import Shelf
from synchro.system.sources import Source, as_sources, load


def replay(recording: Recording, predicates: Source | Iterable[Source]) -> Iterator[Decision]:
    """The signals that `predicates` would have sent. The recorded ranks do not react to them."""
    loaded = load(as_sources(predicates))
    with recording.parsing():
        known = [each for each in loaded if terms(each) in recording.header["predicates"]]
        new = [each for each in loaded if each not in known]
        # New predicates need ticks and confirmations that the run never had. With a core of their own, they
        # change nothing for the run's predicates.
        players = [_Player(recording, group, original=group is known) for group in (known, new) if group]
        for turn in recording.turns():
            decisions = [decision for player in players for decision in player.play(turn)]
            yield from sorted(decisions, key=lambda decision: decision.time)


def _core(recording: Recording, predicates: list[Predicate], **terms: Any) -> Synchronizer:
    header, regions = recording.header, recording.header["regions"]
    if recording.names is None:
        return Synchronizer(recording.members, recording.fields, predicates, regions, clocks=header["clocks"], **terms)
    # A region makes its members known from the start, and they must keep their recorded numbers.
    named = {member for each in predicates if isinstance(each.region, tuple) for member in each.region}
    if unknown := named.difference(recording.names):
        raise ValueError(f'the hub had no member "{unknown.pop()}"')
    known = max([len(header["names"]), *(1 + place for place, name in enumerate(recording.names) if name in named)])
    regions = {region: [recording.names[member] for member in members] for region, members in regions.items()}
    return OpenSynchronizer(recording.names[:known], recording.fields, predicates, regions, **terms)


class _Player:
    """Feeds one core."""

    def __init__(self, recording: Recording, predicates: list[Predicate], original: bool) -> None:
        self._sent: list[tuple[Signal, int]] = []
        try:
            self._core = _core(recording, predicates, start=recording.start, emit=self._emit, shelve=Shelf())
        except ValueError as error:  # a region that this run did not have
            raise SynchroError(str(error)) from None
        self._core.given.update(recording.given)
        self._timers = _Timers(predicates, original, recording.start)
        self._acknowledgements = _Acknowledgements(recording)
        unasked = not original and any(each.on == "consistent" for each in predicates)
        self._foresight = _Foresight(recording) if unasked else None

    def play(self, turn: Turn) -> Iterator[Decision]:
        while (tick := self._timers.after(self._core.now)) < turn.now:
            yield from self._handle(Turn(tick, []))
        if self._foresight and (confirmations := self._foresight.before(turn.now)):
            yield from self._handle(Turn(turn.now, confirmations))
        yield from self._handle(turn)

    def _emit(self, command: Command) -> None:
        if isinstance(command, Signal):
            self._sent.append((command, self._core.now - self._core.start))

    def _handle(self, turn: Turn) -> list[Decision]:
        names = None
        if isinstance(self._core, OpenSynchronizer):
            names = self._core.names
            for name in turn.enrolled:
                self._core.enrol(name)
        events = self._acknowledgements.translate(turn.events, turn.now)
        if self._foresight:
            events += self._foresight.after(turn.events)
        self._core.handle(*events, now=turn.now)
        sent, self._sent = self._sent, []
        if sent or turn.signals:
            signals = [signal for signal, _ in sent]
            self._acknowledgements.match(signals, turn.signals)
            self._timers.compare(signals, turn.signals)
        return [Decision.of(*each, names) for each in sent]


class _Timers:
    """The ticks that the recording lacks. It has a turn for each tick of the run's own timers.

    Those end when a predicate with `once` signals. If the replay has not sent that signal, the predicate
    has other parameters than in the run, and needs ticks from there on.
    """

    def __init__(self, predicates: list[Predicate], original: bool, start: int) -> None:
        self._start = start
        timed = {each: round(each.every * SECOND) for each in predicates if each.every}
        self._ending = {each.name: period for each, period in timed.items() if each.once and original}
        self._periods = set() if original else set(timed.values())

    def after(self, now: int) -> int:
        return min((now + period - (now - self._start) % period for period in self._periods), default=NEVER)

    def compare(self, replayed: list[Signal], recorded: list[Signal]) -> None:
        missing = {each.predicate for each in recorded} - {each.predicate for each in replayed}
        self._periods |= {period for name, period in self._ending.items() if name in missing}


class _Foresight:
    """Confirms each member up to its next row, since the run may never have asked it to confirm.

    A stamp from the future of another clock would look like a jump, so those are confirmed as time passes.
    So are a hub's members, which may yet depart.
    """

    def __init__(self, recording: Recording) -> None:
        stamps = [array("q") for _ in range(recording.members)]
        for turn in recording.turns():
            for event in turn.events:
                if isinstance(event, Batch):
                    stamps[event.member].append(_first_stamp(event))
                elif isinstance(event, Depart):
                    stamps[event.member].append(NEVER)
        self._stamps = [iter(each) for each in stamps]
        self._clocks: dict[int, int] = dict(enumerate(recording.header["clocks"]))
        self._offsets = {0: 0}  # what to add to the time for a stamp that a clock has passed
        self._quiet_until: dict[int, int] = {}  # for those that are confirmed as time passes
        self._begun = self._is_hub = recording.is_hub
        self._absent: set[int] = set()
        self._due = -NEVER

    def after(self, events: list[Event]) -> list[Event]:
        members = []
        for event in events:
            if isinstance(event, Batch):
                members.append(event.member)
            elif isinstance(event, Confirmed) and event.answered is not None and self._clocks[event.member]:
                self._offsets[self._clocks[event.member]] = event.time - event.answered
            elif isinstance(event, Join):
                self._clocks[event.member] = clock = event.member + 1 if event.reading else 0
                self._offsets[clock] = event.reading[0] - event.reading[2] if event.reading else 0
                self._absent.discard(event.member)
                members.append(event.member)
            elif isinstance(event, Depart):
                self._absent.add(event.member)
                self._quiet_until.pop(event.member, None)
        if members and not self._begun:  # no sooner, since until then the clocks may be unread
            self._begun = True
            members += range(len(self._stamps))
        confirmations: list[Event] = []
        for member, stamp in {member: next(self._stamps[member], NEVER) for member in members}.items():
            if member in self._absent or (stamp == NEVER and not self._is_hub):  # a rank's last row says that it left
                self._quiet_until.pop(member, None)
            elif self._clocks[member] or self._is_hub:
                self._quiet_until[member] = stamp - 1
            else:
                confirmations.append(Confirmed(member, stamp - 1))
        return confirmations

    def before(self, now: int) -> list[Event]:
        if now < self._due:
            return []
        self._due = now + ASK_EVERY * len(self._quiet_until)
        return [
            Confirmed(member, min(end, now + self._offsets[self._clocks[member]]))
            for member, end in self._quiet_until.items()
        ]


class _Acknowledgements:
    """A replayed signal that the run also sent is handled when that one was; any other, at once."""

    def __init__(self, recording: Recording) -> None:
        self._numbers: dict[int, int] = {}
        self._invented: list[Event] = []
        self._stamps = [recording.start] * recording.members  # a recent time on each member's own clock

    def translate(self, events: list[Event], now: int) -> list[Event]:
        translated, self._invented = self._invented, []
        for event in events:
            if isinstance(event, Batch):
                self._stamps[event.member] = _first_stamp(event)
            elif isinstance(event, Confirmed | Handled):
                self._stamps[event.member] = event.time
            elif isinstance(event, Join):
                self._stamps[event.member] = event.reading[0] if event.reading else now
            if isinstance(event, Handled):
                event = Handled(event.member, event.time, self._numbers.get(event.number, 0))
            translated.append(event)
        return translated

    def match(self, replayed: list[Signal], recorded: list[Signal]) -> None:
        waiting: dict[object, list[int]] = {}
        for signal in reversed(recorded):
            waiting.setdefault((signal.predicate, signal.name, signal.to), []).append(signal.number)
        for signal in replayed:
            if not signal.acknowledge:
                continue
            if numbers := waiting.get((signal.predicate, signal.name, signal.to)):
                self._numbers[numbers.pop()] = signal.number
            else:
                self._invented += [Handled(each, self._stamps[each], signal.number) for each in signal.to]


def _first_stamp(batch: Batch) -> int:
    return int.from_bytes(batch.rows[:8], "little", signed=True)
