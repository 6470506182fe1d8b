"""One kind of state for one region: its table of local states, and the calls of its predicates."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from synchro.core.control import Attachment
from synchro.core.fields import MEMBER, Schema
from synchro.core.rows import Array, Rows
from synchro.core.state import Changes, Members, State


class View:
    """`members` maps the index of each to what predicates call it. If `open`, more may be added."""

    def __init__(self, kind: str, members: Mapping[int, object], open: bool, schema: Schema, start: int) -> None:
        self.kind = kind
        self.open = open
        self.members = Members(members.values())
        self.attachments: list[Attachment] = []
        self._watched = False
        self.seen = 0
        self.missed = 0
        self._start = start
        self._slots = np.zeros(max(members, default=0) + 1, np.intp)
        self._slots[list(members)] = range(len(members))
        self._slot_of: Sequence[int] = self._slots.tolist()
        self._lay_out(Rows.initial(schema, list(members), start))
        self._newest = self._snapshot()

    def _lay_out(self, rows: Rows) -> None:
        self._bytes = bytearray(rows.records)
        self._table = Rows(rows.schema, np.frombuffer(self._bytes, rows.schema.dtype), rows.bulk)

    def attach(self, attachment: Attachment) -> None:
        self.attachments.append(attachment)
        self._watched |= bool(attachment.predicate.watch)

    def add(self, member: int, label: object) -> None:
        """An open view has all members, so their slots are their indices."""
        row = Rows.initial(self._table.schema, [member], self._start)
        self.members = Members((*self.members, label))
        self._slots = np.arange(member + 1)
        self._slot_of = range(member + 1)
        self._lay_out(Rows.join([self._table, row]))
        self._newest = Rows.join([self._newest, row])

    def advance(self, rows: Rows, cuts: Sequence[int] | Array) -> None:
        """Applies `rows`, and offers the predicates the state after each of `cuts`."""
        count, done = len(rows.records), 0
        if count == 1 == len(cuts) and not self._watched:  # a lone report, for which someone may be waiting
            self.seen += 1
            self._apply(rows, 0, 1)
            self._newest = self._snapshot()
            for attachment in self.attachments:
                self.offer(attachment)
            return
        self.seen += len(cuts)
        if self.kind == "consistent":
            self.missed += count - len(cuts)
        if len(cuts):
            choices, stops = self._choose(rows, cuts)
            for cut in stops:
                self._apply(rows, done, cut + 1)
                done = cut + 1
                self._newest = self._snapshot()
                for attachment, chosen in choices:
                    if chosen is not None:
                        if cut not in chosen:
                            continue
                        attachment.control.watched = chosen[cut]
                    self.offer(attachment)
        if done < count:
            self._apply(rows, done, count)

    def offer(self, attachment: Attachment, timer: bool = False, current: bool = False) -> None:
        """Calls the predicate on the newest state, unless it is settling.

        `current` says that no newer state is waiting, so that this one still holds.
        """
        if attachment.retired or not self.members:
            return
        if attachment.unhandled or (attachment.handled and self._predates(attachment.handled, current)):
            attachment.skipped = attachment.skipped or not timer
            return
        if attachment.handled:
            attachment.handled, attachment.skipped = {}, False
        attachment.rows = None if timer or self.kind != "consistent" else self._newest
        attachment.call(State(self._newest, self.members, self._start, attachment.predicate.fields), timer)

    def _predates(self, handled: dict[int, int], current: bool) -> bool:
        times = self._newest.records["time"]
        if self.kind == "step":
            return any(times[self._slots[member]] < time for member, time in handled.items() if member in self.members)
        return not current and bool(times.max() < max(handled.values()))

    def _choose(
        self, rows: Rows, cuts: Sequence[int] | Array
    ) -> tuple[list[tuple[Attachment, dict[int, Any] | None]], Sequence[int]]:
        """For each predicate the cuts that it wants, or None for all; and the cuts at which to stop."""
        choices: list[tuple[Attachment, dict[int, Any] | None]] = []
        changes, everywhere = None, False
        for attachment in self.attachments:
            if attachment.retired:
                continue
            chosen: dict[int, Any] | None = None
            if attachment.predicate.watch:
                if changes is None:
                    places = np.arange(len(cuts)) if isinstance(cuts, range) else np.asarray(cuts)
                    slots = self._slots.take(rows.records["member"])
                    changes = Changes(self._table, rows, slots, places, self.open)
                chosen = _watch(attachment, changes, places)
            elif attachment.predicate.latest:
                chosen = {int(cuts[-1]): None}
            else:
                everywhere = True
            choices.append((attachment, chosen))
        if everywhere:
            return choices, cuts.tolist() if isinstance(cuts, np.ndarray) else cuts
        return choices, sorted({int(cuts[-1])}.union(*(chosen or () for _, chosen in choices)))

    def _apply(self, rows: Rows, start: int, stop: int) -> None:
        table = self._table
        if stop - start == 1:  # as bytes, since NumPy's overhead would be most of a predicate's call
            row = rows.records[start:stop].tobytes()
            slots = self._slot_of[MEMBER.unpack_from(row)[0]]
            self._bytes[slots * len(row) : (slots + 1) * len(row)] = row
        else:
            slots = self._slots.take(rows.records["member"][start:stop])
            table.records.put(slots, rows.records[start:stop])
        if table.bulk is not None and rows.bulk is not None:
            table.bulk[slots] = rows.bulk[start:stop]

    def _snapshot(self) -> Rows:
        table = self._table
        records = np.frombuffer(bytes(self._bytes), table.schema.dtype)  # over bytes, so read-only
        return Rows(table.schema, records, None if table.bulk is None else table.bulk.copy())


def _watch(attachment: Attachment, changes: Changes, cuts: Array) -> dict[int, Any]:
    """The cuts at which the watched value changes, each with the new value."""
    predicate = attachment.predicate
    assert predicate.watch
    changes.show_to(predicate.fields, attachment.control.watched)
    try:
        values = np.asarray(predicate.watch(changes))
        if values.shape != cuts.shape:
            raise ValueError(f"a watch gives one value for each of {len(cuts)} states, not shape {values.shape}")
    except Exception as error:
        error.add_note(f"in the watch of the predicate {predicate.name}")
        raise
    if predicate.latest:
        values, cuts = values[-1:], cuts[-1:]
    differs = np.empty(len(values), bool)
    differs[0] = not attachment.watching or _differ(values[0], attachment.control.watched)
    differs[1:] = _differ(values[1:], values[:-1])
    attachment.watching = True
    return dict(zip(cuts[differs].tolist(), values[differs].tolist(), strict=True))


def _differ(new: Any, old: Any) -> Any:
    """A NaN that stays NaN has not changed."""
    return (new != old) & ((new == new) | (old == old))
