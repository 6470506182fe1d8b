"""The present of a run, in a size that does not grow with it. A recording holds a copy every few megabytes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from synchro.core.events import Batch, Confirmed, Depart, Event, Handled, Join, Signal
from synchro.core.fields import Schema
from synchro.core.rows import FAILED, Array, Rows
from synchro.recording.offsets import Offsets
from synchro.recording.previews import preview, preview_data

MAX_KINDS = 200
OTHERS = ("(others)", "(others)")
"""Stands for all kinds of signal past the first MAX_KINDS."""
_MAX_AWAITED = 1024

Kind = tuple[str, str]
"""A predicate, and the name of a signal that it sends."""


@dataclass(slots=True)
class Member:
    row: bytes
    """Its latest."""
    reports: int = 0
    steps: int = 0
    heard: int | None = None
    """When its latest row arrived."""
    bulk: dict[int, bytes | str] = field(default_factory=dict)
    """The latest value of each array and object field, as it arrived or as a preview."""
    joins: int = 0
    """How often it has come to a hub."""


@dataclass(slots=True)
class Firing:
    """All signals of one kind. `time`, `to` and `data` are of the latest."""

    count: int = 0
    time: int = 0
    to: tuple[int, ...] = ()
    data: bytes | str = ""
    handled: int = 0
    total_delay: int = 0
    worst_delay: int = 0

    @property
    def preview(self) -> str:
        return self.data if isinstance(self.data, str) else preview_data(self.data)


class Tally:
    def __init__(self, schema: Schema, header: dict[str, Any]) -> None:
        self.schema = schema
        self.start = self.now = int(header["start"])
        self.members = [Member(self._initial(member)) for member in range(len(header["clocks"]))]
        self.names: list[str] = list(header.get("names") or ())
        """Of a hub's members."""
        self.firings: dict[Kind, Firing] = {}
        self.offsets = Offsets(list(header["clocks"]))
        self._awaited: dict[int, tuple[Kind, int, int]] = {}  # by number: when it left, and how many are to answer

    def _initial(self, member: int) -> bytes:
        return Rows.initial(self.schema, [member], self.start).records.tobytes()

    def enrol(self, names: Sequence[str]) -> None:
        self.members += [Member(self._initial(len(self.names) + place)) for place in range(len(names))]
        self.names += names
        self.offsets.enrol(names)

    def events(self, now: int, events: Iterable[Event]) -> None:
        self.now = now
        for event in events:
            member = self.members[event.member]
            if isinstance(event, Batch):
                self._take(member, event)
            elif isinstance(event, Confirmed):
                if event.asked is not None and event.answered is not None:
                    self.offsets.read(event.member, event.time, event.asked, event.answered)
            elif isinstance(event, Handled):
                self._note_delay(event.number, event.time + self.offsets.offset(event.member))
            elif isinstance(event, Join):
                self.offsets.join(event.member, event.reading)
                member.row, member.bulk, member.heard = self._initial(event.member), {}, now
                member.joins += 1
            elif isinstance(event, Depart):
                row = np.frombuffer(bytearray(member.row), self.schema.dtype)
                row["mark"] = FAILED if event.failed else -1
                member.row, member.heard = row.tobytes(), now

    def _take(self, member: Member, batch: Batch) -> None:
        rows, size, steps = batch.rows, self.schema.row.size, member.steps
        if batch.has_steps:
            member.steps = int(np.frombuffer(rows, self.schema.dtype)["mark"].max())
        member.reports += len(rows) // size - (member.steps - steps) - self.schema.ends_by_leaving(rows)
        member.row, member.heard = bytes(rows[-size:]), self.now
        for _, place, data in batch.bulk:
            member.bulk[place] = data

    def kind(self, predicate: str, name: str) -> Kind:
        return (predicate, name) if (predicate, name) in self.firings or len(self.firings) < MAX_KINDS else OTHERS

    def signal(self, now: int, signal: Signal) -> Firing:
        kind = self.kind(signal.predicate, signal.name)
        firing = self.firings.get(kind) or self.firings.setdefault(kind, Firing())
        firing.count += 1
        firing.time, firing.to, firing.data = now, signal.to, signal.encoded
        self._awaited[signal.number] = (kind, now, len(signal.to))
        if len(self._awaited) > _MAX_AWAITED:
            del self._awaited[next(iter(self._awaited))]
        return firing

    def _note_delay(self, number: int, time: int) -> None:
        if number in self._awaited:
            kind, sent, owed = self._awaited[number]
            firing, delay = self.firings[kind], max(0, time - sent)
            firing.handled += 1
            firing.total_delay += delay
            firing.worst_delay = max(firing.worst_delay, delay)
            self._awaited[number] = (kind, sent, owed - 1)
            if owed == 1:
                del self._awaited[number]

    def latest(self) -> Rows:
        """One row for each member, with previews in place of arrays and objects."""
        records: Array = np.frombuffer(b"".join(member.row for member in self.members), self.schema.dtype)
        bulk = np.empty((len(records), len(self.schema.bulky)), object)
        for place, bulky in enumerate(self.schema.bulky):
            initial = preview(bulky.initial)
            bulk[:, place] = [self._previews(member).get(place, initial) for member in self.members]
        return Rows(self.schema, records, bulk)

    def _previews(self, member: Member) -> dict[int, bytes | str]:
        for place, data in member.bulk.items():
            if not isinstance(data, str):
                member.bulk[place] = preview(self.schema.bulky[place].load(data))
        return member.bulk

    def dump(self) -> dict[str, Any]:
        return {
            "now": self.now,
            "members": [_values(replace(each, bulk=self._previews(each))) for each in self.members],
            "firings": {kind: _values(replace(each, data=each.preview)) for kind, each in self.firings.items()},
            "names": self.names,
            "offsets": _values(self.offsets),
            "awaited": self._awaited,
        }

    def load(self, dumped: dict[str, Any]) -> None:
        self.now, self.names, self._awaited = dumped["now"], dumped["names"], dumped["awaited"]
        self.offsets = Offsets(*dumped["offsets"])
        self.members = [Member(*each) for each in dumped["members"]]
        self.firings = {kind: Firing(*each) for kind, each in dumped["firings"].items()}


def _values(record: Any) -> list[Any]:
    return [getattr(record, name) for name in record.__slots__]
