"""Reads a recording: as the events that it holds, or as NumPy arrays."""

import io
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from synchro.core import codec
from synchro.core.events import NEVER, SECOND, Batch, Confirmed, Depart, Event, Handled, Join, Signal
from synchro.core.fields import Schema
from synchro.core.rows import Array, Rows, Unpacker
from synchro.core.timeline import Timeline
from synchro.recording import format
from synchro.storage import StorageError
from synchro.system.failure import say

_SPELT_OUT: dict[int, Callable[..., Event]] = {
    format.CONFIRMED: Confirmed,
    format.HANDLED: Handled,
    format.JOIN: Join,
    format.DEPART: Depart,
}


@dataclass(frozen=True)
class Decision:
    """A signal, and the predicate that sent it; none for an OS signal, or one sent by hand."""

    name: str
    data: Any
    to: tuple[int | str, ...]
    """Ranks, or the names of a hub's members."""
    predicate: str
    time: float
    """Seconds since the start of the run."""

    @classmethod
    def of(cls, signal: Signal, elapsed: int, names: Sequence[str] | None) -> "Decision":
        to = signal.to if names is None else tuple(names[member] for member in signal.to)
        return cls(signal.name, codec.decode(signal.encoded), to, signal.predicate, elapsed / SECOND)


@dataclass
class Turn:
    """What the synchronizer took in at one time, and the signals that it then sent."""

    now: int
    events: list[Event]
    signals: list[Signal] = field(default_factory=list)
    enrolled: list[str] = field(default_factory=list)
    """The names that a hub has learnt since the last turn's events."""


class Reports:
    """One row for each report, in the order of time. Every field holds the member's latest value."""

    def __init__(self, rows: Rows, start: int) -> None:
        self._rows = rows
        self.member: Array = rows.records["member"]
        self.time: Array = (rows.records["time"] - start) / SECOND
        """The earliest that the report can have been made, in seconds since the start of the run."""
        self.error: Array = rows.records["error"] / SECOND
        """How much later it can have been."""

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, name: str) -> Array:
        return self._rows[name]

    def has(self, name: str) -> Array:
        return self._rows.has(name)


class Empty(StorageError):
    """A kill or a full disk came before the first record."""


class Recording:
    """One run of one App."""

    def __init__(self, path: Path) -> None:
        self.path = path
        first = next(format.FILE.records(path), None)
        if first is None:
            raise Empty(f"{path} ends before its first record")
        with self.parsing():
            self.header: dict[str, Any] = first[0][1]
            self.name: str = self.header["name"]
            self.fields: dict[str, Any] = self.header["fields"]
            self.is_hub = self.header.get("names") is not None
            self.start = int(self.header["start"])
            self.date = datetime.fromtimestamp(0, UTC) + timedelta(seconds=self.header["date"])
            self.schema = Schema(self.fields)
            lists = self.header["clocks"], self.header["predicates"], self.header["names"] if self.is_hub else []
            if not all(isinstance(each, list) for each in lists):
                raise TypeError("its clocks, predicates or names are not a list")
            if not {int}.issuperset(map(type, self.header["clocks"])):
                raise TypeError("its clocks are not numbers")

    @contextmanager
    def parsing(self) -> Iterator[None]:
        """A record's checksum may be right and its content wrong. Whatever trips over that becomes a StorageError."""
        try:
            yield
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error) as error:
            if isinstance(error, StorageError) or hasattr(error, "__notes__"):  # the core notes a predicate's errors
                raise
            raise StorageError(f"{self.path} holds a record that synchro did not write ({error!r})") from None

    def turns(self) -> Iterator[Turn]:
        turn, enrolled = Turn(self.start, []), list[str]()
        with self.parsing():
            for record, raw, _ in format.records(self.path):
                if record[0] == format.EVENTS:
                    if type(record[1]) is not int or abs(record[1]) >= NEVER:
                        raise ValueError("a time that never comes")
                    if turn.events or turn.signals or turn.enrolled or turn.now != self.start:
                        yield turn
                    turn, enrolled = Turn(record[1], events_of(record, raw), enrolled=enrolled), []
                elif record[0] == format.NAMES:
                    enrolled += record[1]
                elif record[0] == format.SIGNAL:
                    turn.signals.append(signal_of(record, raw))
        yield turn

    @cached_property
    def names(self) -> list[str] | None:
        """Of a hub's members, in the order of their numbers."""
        if not self.is_hub:
            return None
        with self.parsing():
            later = (record[1] for record, _, _ in format.records(self.path) if record[0] == format.NAMES)
            return [*self.header["names"], *chain.from_iterable(later)]

    @property
    def members(self) -> int:
        return len(self.names or self.header["clocks"])

    @cached_property
    def _last(self) -> dict[int, Any]:
        """The content of the last record of each kind."""
        with self.parsing():
            return {record[0]: record[1] for record, _, _ in format.records(self.path)}

    @property
    def given(self) -> dict[str, Any]:
        """What the predicates read from outside the run, with `control.given`."""
        with self.parsing():
            return dict(self._last.get(format.GIVEN, {}))

    @property
    def complete(self) -> bool:
        """Whether it reaches the end of a run that did not fail."""
        return format.END in self._last

    @property
    def failure(self) -> str | None:
        """The traceback that ended the run, if the synchronizer heard of one."""
        return str(self._last[format.FAILURE]) if format.FAILURE in self._last else None

    @cached_property
    def signals(self) -> list[Decision]:
        """What the synchronizer sent, in order."""
        with self.parsing():
            sent = [(each, turn.now - self.start) for turn in self.turns() for each in turn.signals]
            return [Decision.of(*each, self.names) for each in sent]

    @cached_property
    def reports(self) -> Reports:
        with self.parsing():
            rows = Rows.join(list(self._rows()))
        chosen = np.flatnonzero(rows.records["mark"] == 0)
        return Reports(rows.take(chosen[rows.records["time"][chosen].argsort(kind="stable")]), self.start)

    def _rows(self) -> Iterator[Rows]:
        """On the synchronizer's clock."""
        unpackers = [Unpacker(self.schema, member) for member in range(len(self.header["clocks"]))]
        timeline = Timeline(self.header["clocks"], False, False, lambda members: None, lambda command: None)
        yield Rows.initial(self.schema, [0], self.start).slice(0, 0)
        for turn in self.turns():
            unpackers += [Unpacker(self.schema, len(unpackers) + place) for place in range(len(turn.enrolled))]
            for event in turn.events:
                foreign = event.member in timeline.foreign
                if isinstance(event, Batch):
                    rows = unpackers[event.member].rows(event)
                    yield timeline.map(event.member, rows, turn.now) if foreign else rows
                elif isinstance(event, Confirmed) and foreign:
                    if event.asked is not None and event.answered is not None:
                        timeline.read(event.member, event.time, event.asked, event.answered)
                elif isinstance(event, Join):
                    unpackers[event.member] = Unpacker(self.schema, event.member)
                    timeline.remove(event.member)
                    if event.reading:
                        timeline.add(event.member, *event.reading)


def signal_of(record: list[Any], raw: bytes) -> Signal:
    match record:
        case [_, int(), int(number), str(name), list(to), str(predicate)] if {int}.issuperset(map(type, to)):
            return Signal(name, None, tuple(to), number, raw, predicate=predicate)
    raise ValueError("not a signal")


def events_of(record: list[Any], raw: bytes) -> list[Event]:
    read = io.BytesIO(raw).read
    return [_event(entry, read) for entry in record[2]]


def _event(entry: list[Any], read: Any) -> Event:
    kind, member, *rest = entry
    if kind == format.BATCH:
        size, bulk, has_steps = rest
        return Batch(member, read(size), [(row, place, read(length)) for row, place, length in bulk], has_steps)
    return _SPELT_OUT[kind](member, *rest)


def files_in(folder: Path) -> list[Path]:
    """Oldest first. A folder that has none stands for the folders in it, as those of several programs."""
    pattern = f"run-*{format.SUFFIX}"
    files = list(folder.glob(pattern)) or folder.glob(f"*/{pattern}")
    return sorted(files, key=lambda file: (file.parent, len(file.name), file.name))


def read_all(path: str | os.PathLike[str]) -> list[Recording]:
    """The runs in a folder given to --record, oldest first; or the one in a file."""
    path = Path(path)
    if not path.is_dir():
        return [Recording(path)]
    runs = []
    for file in files_in(path):
        try:
            runs.append(Recording(file))
        except Empty as error:
            say(f"{error}, and is left out")
    if not runs:
        raise StorageError(f"{path} holds no recording")
    return runs


def read(path: str | os.PathLike[str]) -> Recording:
    """The run in a file, or the only one in a folder."""
    first, *others = read_all(path)
    if others:
        raise StorageError(f"{path} holds {len(others) + 1} runs; name one file, such as {first.path}")
    return first
