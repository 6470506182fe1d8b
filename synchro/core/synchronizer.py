"""The synchronizer: events in, commands out."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from synchro.core import codec
from synchro.core.backlog import Shelve, keep_in_memory
from synchro.core.builders import Consistent, Observed, Steps
from synchro.core.confirmations import ASK_EVERY, Confirmations
from synchro.core.control import Attachment, Targets, resolve
from synchro.core.errors import listed
from synchro.core.events import NEVER, SECOND, Batch, Command, Confirmed, Event, Handled, Signal
from synchro.core.fields import Schema
from synchro.core.predicate import Function, as_predicate
from synchro.core.rows import Rows, Unpacker
from synchro.core.timeline import IDLE_REFRESH, Timeline
from synchro.core.view import View

Builder = Observed | Steps | Consistent


def named_regions(regions: Mapping[str, Iterable[int]] | None, size: int) -> dict[str, tuple[int, ...]]:
    named = {}
    for name, members in (regions or {}).items():
        try:
            named[name] = resolve(members, size, {})
        except (TypeError, ValueError) as error:
            raise type(error)(f'in the region "{name}": {error}') from None
    return named


class Synchronizer:
    """Builds global states from the members' events, and calls predicates on them.

    members  how many there are
    clocks   for each member, the number of its clock; 0 is the synchronizer's own, and the default
    start    the time at which the run starts
    emit     takes each command at once, in place of the list that `handle` returns
    shelve   where rows go that must wait long
    precise  keep clock errors small even if no predicate needs it
    """

    ask_every = ASK_EVERY
    idle_refresh = IDLE_REFRESH
    owner = "this App"

    def __init__(
        self,
        members: int,
        fields: Mapping[str, Any],
        predicates: Iterable[Function] = (),
        regions: Mapping[str, Iterable[int]] | None = None,
        *,
        clocks: Sequence[int] | None = None,
        start: int = 0,
        emit: Callable[[Command], None] | None = None,
        shelve: Shelve = keep_in_memory,
        precise: bool = False,
    ) -> None:
        self.size = 0
        self.schema = Schema(fields, self.owner)
        self.regions = named_regions(regions, members)
        self.start = self.now = start
        self.finished: set[int] = set()
        self.given: dict[str, Any] = {}
        """What predicates have read from outside the run."""
        self._commands: list[Command] = []
        self.emit = emit or self._commands.append
        self._reports = self._signals = 0
        self._unpackers: list[Unpacker] = []
        self._confirmations = Confirmations(self.emit, self.describe, self.ask_every)
        self._builders: dict[View, Builder] = {}
        self._for_reports: list[list[Observed | Consistent]] = []
        self._for_steps: list[list[Steps]] = []
        self._for_confirmations: list[list[Consistent]] = []
        for _ in range(members):
            self._add_member()
        clocks = clocks or [0] * members
        attachments = [Attachment(as_predicate(each), self) for each in predicates]
        self.takes: dict[str, list[Attachment]] = {}
        """The `on_signal` functions, by the name of their signal."""
        for each in attachments:
            if name := each.predicate.takes:
                self.takes.setdefault(each.predicate.signals.get(name, name), []).append(each)
        attached = [self._attach(each, clocks, shelve) for each in attachments if not each.predicate.takes]
        self._consistent = [each for each in self._builders.values() if isinstance(each, Consistent)]
        self._timed = [pair for pair in attached if pair[0].predicate.every]
        self._settling = [pair for pair in attached if pair[0].predicate.settle]
        self._timers_due = min((attachment.due for attachment, _ in self._timed), default=NEVER)
        kinds = {view.kind for view in self._builders}
        self.wants_steps = "step" in kinds
        self.wants_confirmations = "consistent" in kinds
        quiet = self.wants_confirmations and len(set(clocks)) > 1
        ask = self._confirmations.ask
        self._timeline = Timeline(clocks, precise or quiet, quiet, ask, self.emit, self.describe, self.idle_refresh)
        self.deadline = min(self._timeline.deadline, self._timers_due)
        """When `handle` must be called next, even with no event."""

    def _add_member(self) -> None:
        self._unpackers.append(Unpacker(self.schema, self.size))
        for route in (self._for_reports, self._for_steps, self._for_confirmations):
            route.append([])
        self.size += 1

    def _attach(self, attachment: Attachment, clocks: Sequence[int], shelve: Shelve) -> tuple[Attachment, View]:
        kind, members = attachment.predicate.on, attachment.members
        labels = {member: self.label(member) for member in members}
        same = (kind, tuple(labels.values()), attachment.open)
        view = next((each for each in self._builders if (each.kind, each.members, each.open) == same), None)
        if view is None:
            view = View(kind, labels, attachment.open, self.schema, self.start)
            builder: Builder
            if kind == "observed":
                builder = Observed(view.advance)
            elif kind == "step":
                builder = Steps(members, view.advance, shelve)
            else:
                builder = Consistent(members, clocks, view.advance, shelve)
                self._confirmations.follow(builder, view)
            self._builders[view] = builder
            for member in members:
                self._route(member, builder)
        view.attach(attachment)
        return attachment, view

    def _route(self, member: int, builder: Builder) -> None:
        if isinstance(builder, Steps):
            self._for_steps[member].append(builder)
        else:
            self._for_reports[member].append(builder)
        if isinstance(builder, Consistent):
            self._for_confirmations[member].append(builder)

    def resolve(self, to: Targets) -> tuple[int, ...]:
        return resolve(to, self.size, self.regions)

    def label(self, member: int) -> object:
        """What predicates call a member."""
        return member

    def describe(self, members: Iterable[int]) -> str:
        """What messages call some members."""
        return listed(members)

    def is_open(self, region: object) -> bool:
        """Whether members may be added to this region."""
        return False

    @property
    def ready(self) -> bool:
        """Whether the members may begin. Until then the synchronizer is reading their clocks."""
        return self._timeline.ready

    @property
    def evaluated(self) -> int:
        """The time up to which the predicates have seen every consistent state."""
        time = NEVER
        for builder in self._consistent:
            time = min(time, builder.evaluated)
        return time

    def demand(self, time: int) -> None:
        """Has `evaluated` reach `time`, even if no member reports."""
        for builder in self._consistent:
            if time > builder.wanted:
                builder.wanted, self.deadline = time, self.now

    def receive(self, name: str, encoded: bytes) -> bool:
        """Gives a signal from above to the `on_signal` functions. False if there is none for it."""
        for attachment in self.takes.get(name, ()):
            attachment.call(codec.decode(encoded), afresh=True)
        return name in self.takes

    def statistics(self) -> dict[str, Any]:
        """Counts so far. A state is missed when the clocks cannot show that it existed."""
        counts: dict[str, Any] = {"reports": self._reports, "signals": self._signals}
        counts["seen"] = dict.fromkeys(("consistent", "observed", "step"), 0)
        for view in self._builders:
            counts["seen"][view.kind] += view.seen
        counts["missed"] = sum(view.missed for view in self._builders)
        counts["clock_error"] = max(self._timeline.errors(), default=0) / SECOND
        return counts

    def handle(self, *events: Event, now: int | None = None) -> list[Command]:
        """Takes the events that have arrived by `now`, and calls the predicates on the states they complete."""
        if now is None:
            now = self.now
        self.now = now
        answered: list[int] = []
        acknowledgements: list[Handled] = []
        for event in events:
            if isinstance(event, Batch):
                self._take(event)
            elif isinstance(event, Confirmed):
                self._confirm(event)
                answered.append(event.member)
            elif isinstance(event, Handled):
                acknowledgements.append(event)
            else:
                self._spelt_out(event)
        confirmations = self._confirmations
        if now >= confirmations.deadline:
            confirmations.hurry(now)
        for builder in self._builders.values():
            builder.advance()
        if self._settling:
            self._settle(acknowledgements)
        if self.wants_confirmations:
            confirmations.after(now, answered)
        if now >= self._timeline.deadline:
            self._timeline.tick(now)
        if now >= self._timers_due:
            self._call_timers()
        self.deadline = min(confirmations.deadline, self._timeline.deadline, self._timers_due)
        commands = self._commands.copy()
        self._commands.clear()
        return commands

    def send(self, signal: Signal, attachment: Attachment | None = None) -> None:
        """Numbers a signal and sends it."""
        self._signals += 1
        signal.number = self._signals
        if attachment and signal.acknowledge:
            attachment.unhandled |= {(member, signal.number) for member in signal.to if member not in self.finished}
        self.emit(signal)

    def _spelt_out(self, event: Any) -> None:
        self._take(self._unpackers[event.member].batch(event))

    def _rows(self, batch: Batch) -> Rows:
        """On the shared timeline."""
        rows = self._unpackers[batch.member].rows(batch)
        return self._timeline.map(batch.member, rows, self.now) if batch.member in self._timeline.foreign else rows

    def _take(self, batch: Batch) -> None:
        member = batch.member
        rows = reports = self._rows(batch)
        leaves = self.schema.ends_by_leaving(batch.rows)
        bulk_size = sum(len(data) for _, _, data in batch.bulk) if batch.bulk else 0
        if batch.has_steps:
            reports = rows.take(np.flatnonzero(rows.records["mark"] <= 0))
        if batch.has_steps or leaves:
            for steps in self._for_steps[member]:
                steps.add(member, rows.take(rows.records["mark"].nonzero()[0]), bulk_size)
        if count := len(reports.records):
            self._reports += count - leaves
            for builder in self._for_reports[member]:
                builder.add(member, reports, bulk_size)
        if count > 1:
            self._confirmations.bursting.add(member)
        else:
            self._confirmations.bursting.discard(member)
        if leaves:
            self._leave(member)

    def _leave(self, member: int) -> None:
        self.finished.add(member)
        self._timeline.leave(member)
        for builder in self._for_confirmations[member]:
            builder.confirm(member, NEVER)
        for attachment, _ in self._settling:
            if owed := {pair for pair in attachment.unhandled if pair[0] == member}:
                attachment.unhandled -= owed
                attachment.handled[member] = -NEVER

    def _confirm(self, event: Confirmed) -> None:
        member = event.member
        if event.asked is not None:
            self._confirmations.answered(member)
            if member in self._timeline.foreign and event.answered is not None:
                self._timeline.read(member, event.time, event.asked, event.answered)
        earliest = event.time
        if member in self._timeline.foreign:
            earliest, _ = self._timeline.interval(member, earliest, self.now)
        for builder in self._for_confirmations[member]:
            builder.confirm(member, earliest)

    def _settle(self, acknowledgements: list[Handled]) -> None:
        for attachment, view in self._settling:
            for event in acknowledgements:
                if (event.member, event.number) in attachment.unhandled:
                    attachment.unhandled.remove((event.member, event.number))
                    earliest, latest = self._timeline.interval(event.member, event.time, self.now)
                    # An observed state needs no comparison of times: the acknowledgement came in order.
                    times = {"observed": -NEVER, "step": earliest, "consistent": latest}
                    attachment.handled[event.member] = times[view.kind]
            if attachment.skipped:
                view.offer(attachment, current=self._is_current(view))

    def _is_current(self, view: View) -> bool:
        builder = self._builders[view]
        return not (isinstance(builder, Consistent) and builder.waiting)

    def _call_timers(self) -> None:
        for attachment, view in self._timed:
            if self.now >= attachment.due:
                attachment.due += attachment.period * (1 + (self.now - attachment.due) // attachment.period)
                view.offer(attachment, timer=True, current=self._is_current(view))
        self._timers_due = min((each.due for each, _ in self._timed if not each.retired), default=NEVER)
