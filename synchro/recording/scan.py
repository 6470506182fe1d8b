"""One quick pass over a recording, in bounded memory: its rows in large chunks, and its signals."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from synchro.core.events import Handled, Signal
from synchro.core.rows import Array, Rows
from synchro.recording import format
from synchro.recording.follower import Follower
from synchro.recording.format import BATCH, CONFIRMED, EVENTS, HANDLED
from synchro.recording.offsets import Offsets
from synchro.recording.reader import Recording, signal_of

CHUNK = 4 << 20


@dataclass
class Chunk:
    """Rows in the order of arrival, so each member's are in the order of time. They have no bulky values."""

    rows: Rows
    times: Array
    """On the synchronizer's clock."""
    arrays: dict[str, tuple[Array, Array]]
    """For each array field: the rows that reported it, and their values."""


@dataclass
class Sent:
    signal: Signal
    time: int
    end: int
    """The byte at which its record ends, for `state_after`."""


@dataclass
class Presence:
    """A member of a hub came or went."""

    member: int
    time: int
    state: str


def scan(follower: Follower) -> Iterator[Chunk | Sent | Handled | Presence]:
    """As far as `follower` has read. Every time is on the synchronizer's clock."""
    recording, limit = follower.recording, follower.position
    offsets = Offsets(list(recording.header["clocks"]))
    gathered = _Gathered(recording)
    # This loop may run ten million times, so it makes no objects that it can do without.
    plain, size = not (any(offsets.clocks) or recording.is_hub or recording.schema.bulky), 0
    with recording.parsing():
        for record, raw, end in format.records(recording.path):
            if end > limit:
                break
            if record[0] == EVENTS:
                at = 0
                for entry in record[2]:
                    if entry[0] == BATCH:
                        if not plain:
                            at = gathered.add(entry, raw, at, offsets.offset(entry[1]))
                    elif entry[0] == HANDLED:
                        yield Handled(entry[1], entry[2] + offsets.offset(entry[1]), entry[3])
                    elif entry[0] == CONFIRMED and entry[4] is not None:
                        offsets.read(*entry[1:])
                    elif entry[0] == format.JOIN:
                        offsets.join(*entry[1:])
                        yield Presence(entry[1], record[1], "running")
                    elif entry[0] == format.DEPART:
                        yield Presence(entry[1], record[1], "failed" if entry[2] else "finished")
                if plain and raw:
                    gathered.pieces.append(raw)
                if (size := size + len(raw)) > CHUNK:
                    yield gathered.chunk()
                    gathered, size = _Gathered(recording), 0
            elif record[0] == format.SIGNAL:
                yield Sent(signal_of(record, raw), record[1], end)
            elif record[0] == format.NAMES:
                offsets.enrol(record[1])
        if size:
            yield gathered.chunk()


class _Gathered:
    def __init__(self, recording: Recording) -> None:
        self.pieces: list[bytes] = []
        self._schema = recording.schema
        self._row_size = self._schema.row.size
        self._count = 0
        self._offsets: list[int] = []
        self._values: defaultdict[int, list[bytes]] = defaultdict(list)
        self._places: defaultdict[int, list[int]] = defaultdict(list)

    def add(self, entry: list[Any], raw: bytes, at: int, offset: int) -> int:
        """Takes the batch that starts at `at`, and says where it ends."""
        size: int = entry[2]
        self.pieces.append(raw[at : (at := at + size)])
        self._offsets.append(offset)
        for row, place, length in entry[3]:
            self._places[place].append(self._count + row)
            self._values[place].append(raw[at : (at := at + length)])
        self._count += size // self._row_size
        return at

    def chunk(self) -> Chunk:
        records = np.frombuffer(b"".join(self.pieces), self._schema.dtype)
        times = records["time"]
        if any(self._offsets):
            times = times + np.repeat(self._offsets, [len(piece) // self._row_size for piece in self.pieces])
        arrays = {}
        for place, rows in self._places.items():
            if (field := self._schema.bulky[place]).kind is np.ndarray:
                values = np.frombuffer(b"".join(self._values[place]), field.initial.dtype)
                arrays[field.name] = (np.array(rows), values.reshape(len(rows), -1))
        return Chunk(Rows(self._schema, records, None), times, arrays)


def state_after(recording: Recording, end: int) -> Rows | None:
    """What the predicate saw, if it was kept, with previews in place of arrays and objects."""
    with recording.parsing():
        record, raw, _ = next(format.records(recording.path, end), ([None], b"", 0))
        if record[0] != format.STATE:
            return None
        records = np.frombuffer(raw, recording.schema.dtype)
        bulk = np.array(record[1], object).reshape(len(records), len(recording.schema.bulky))
        return Rows(recording.schema, records, bulk)
