"""Runs of local states, as arrays."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from synchro.core.events import NEVER, Batch, Leave, Report, Step
from synchro.core.fields import Schema

Array = NDArray[Any]
FAILED = -NEVER
"""The mark of a member that left without saying so."""


class Rows:
    """Packed rows, and beside them an object array with one column for each bulky field."""

    __slots__ = ("bulk", "records", "schema")

    def __init__(self, schema: Schema, records: Array, bulk: Array | None) -> None:
        self.schema = schema
        self.records = records
        self.bulk = bulk

    @classmethod
    def initial(cls, schema: Schema, members: Sequence[int], time: int) -> "Rows":
        values = [field.initial for field in schema.scalars]
        packed = bytearray().join(schema.row.pack(time, schema.head(member, 0), *values) for member in members)
        bulk = None
        if schema.bulky:
            bulk = np.empty((len(members), len(schema.bulky)), object)
            bulk[:] = _objects([field.initial for field in schema.bulky])
        return cls(schema, np.frombuffer(packed, schema.dtype), bulk)

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        first = parts[0]
        if len(parts) == 1:
            return first
        # Joining the bytes is many times quicker than concatenating structured arrays.
        packed = b"".join([part.records for part in parts])  # type: ignore[misc]
        bulk = None if first.bulk is None else np.concatenate([part.bulk for part in parts])
        return cls(first.schema, np.frombuffer(packed, first.schema.dtype), bulk)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, name: str) -> Array:
        """One field of every row."""
        schema = self.schema
        if name in schema.columns:
            return self.records[schema.columns[name]]
        field = schema.field(name, "a predicate asked for")
        assert self.bulk is not None
        values = self.bulk[:, schema.places[name]]
        column = values.copy() if field.kind is object else np.array(values.tolist())
        column.flags.writeable = False
        return column

    def has(self, name: str) -> Array:
        """Where the field holds a reported value, not its initial one."""
        self.schema.field(name, "a predicate asked for")
        byte, bit = divmod(self.schema.bits[name], 8)
        given: Array = self.records["given"][:, byte] & (1 << bit) != 0
        return given

    @property
    def reported(self) -> Array:
        """Where the member has reported any field."""
        return np.asarray(self.records["given"].any(axis=1))

    @property
    def finished(self) -> Array:
        """Where the member has left."""
        finished: Array = self.records["mark"] < 0
        return finished

    @property
    def failed(self) -> Array:
        failed: Array = self.records["mark"] == FAILED
        return failed

    def take(self, indices: Array) -> "Rows":
        bulk = None if self.bulk is None else self.bulk.take(indices, axis=0)
        return Rows(self.schema, self.records.take(indices), bulk)

    def slice(self, start: int, stop: int | None = None) -> "Rows":
        return Rows(self.schema, self.records[start:stop], None if self.bulk is None else self.bulk[start:stop])


def _objects(values: Sequence[Any]) -> Array:
    return np.fromiter(values, object, len(values))


class Unpacker:
    """Turns one member's events into rows, in which every field holds its latest value."""

    def __init__(self, schema: Schema, member: int) -> None:
        self._schema = schema
        self._member = member
        self._bulk = [field.initial for field in schema.bulky]
        self._scalars = {field.name: field.initial for field in schema.scalars}
        self._given = 0
        self._head = schema.head(member, 0)
        self._steps = 0

    def rows(self, batch: Batch) -> Rows:
        schema = self._schema
        records = np.frombuffer(batch.rows, schema.dtype)
        if not schema.bulky:
            return Rows(schema, records, None)
        values = [[latest] for latest in self._bulk]
        starts: list[list[int]] = [[] for _ in values]
        for row, place, data in batch.bulk:
            values[place].append(schema.bulky[place].load(data))
            starts[place].append(row)
        bulk = np.empty((len(records), len(values)), object)
        for place, column in enumerate(values):
            bulk[:, place] = _objects(column)[np.searchsorted(starts[place], np.arange(len(records)), "right")]
        self._bulk = [column[-1] for column in values]
        return Rows(schema, records, bulk)

    def batch(self, event: Report | Step | Leave) -> Batch:
        """The batch of one row that a spelt-out event stands for."""
        if isinstance(event, Report):
            return self.pack([(event.time, event.values)], f"member {self._member}")
        self._steps += 1
        mark = self._steps if isinstance(event, Step) else -self._steps
        head = self._schema.head(self._member, self._given, mark)
        return Batch(self._member, self._schema.row.pack(event.time, head, *self._scalars.values()), (), mark > 0)

    def pack(self, reports: Iterable[tuple[int, Mapping[str, Any]]], who: str) -> Batch:
        """The batch of some reports, each a time and values, which are checked against the fields."""
        schema, scalars = self._schema, self._scalars
        rows: list[bytes] = []
        bulk = []
        for time, values in reports:
            given = self._given
            for name, value in schema.fit(values, who).items():
                given |= 1 << schema.bits[name]
                if name in scalars:
                    scalars[name] = value
                else:
                    bulk.append((len(rows), schema.places[name], value))
            if given != self._given:
                self._given, self._head = given, schema.head(self._member, given)
            rows.append(schema.row.pack(time, self._head, *scalars.values()))
        return Batch(self._member, b"".join(rows), bulk)
