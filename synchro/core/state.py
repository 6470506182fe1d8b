"""What a predicate sees: one global state, or a run of changes to watch."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from synchro.core.events import SECOND
from synchro.core.rows import Array, Rows


class Members(tuple[Any, ...]):
    """A tuple of members that also takes a mask or an array of rows as its index."""

    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, (np.ndarray, list)):
            return Members(np.array(self)[index].tolist())
        return super().__getitem__(index)

    def tolist(self) -> list[Any]:
        return list(self)


class _LocalStates:
    __slots__ = ("_names", "_rows")
    _rows: Rows
    _names: Mapping[str, str]

    def __getitem__(self, field: str) -> Array:
        """A read-only array with one row for each local state."""
        return self._rows[self._names.get(field, field)]

    def has(self, field: str) -> Array:
        """The members that have reported this field; the others still show its initial value."""
        return self._rows.has(self._names.get(field, field))

    @property
    def finished(self) -> Array:
        """The members that have left. They keep their last values."""
        return self._rows.finished

    @property
    def failed(self) -> Array:
        """Those of the finished programs that crashed, or that the hub gave up for dead."""
        return self._rows.failed


class State(_LocalStates):
    """A global state: one local state for each member. It never changes."""

    __slots__ = ("_start", "members")

    def __init__(self, rows: Rows, members: Members, start: int, names: Mapping[str, str]) -> None:
        self._rows = rows
        self._start = start
        self._names = names
        self.members = members
        """Whose the rows are."""

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={self._rows[name]}" for name in self._rows.schema.fields)
        return f"State(members={self.members}, time={self.time:.6f}, {fields})"

    @property
    def rows(self) -> Rows:
        """The packed form, as a recording stores it."""
        return self._rows

    @property
    def reported(self) -> Array:
        """The members that have reported anything."""
        return self._rows.reported

    @property
    def stamps(self) -> Array:
        """When each member's local state began, in seconds since the start of the run."""
        stamps: Array = (self._rows.records["time"] - self._start) / SECOND
        return stamps

    @property
    def time(self) -> float:
        """When the newest of the local states began, in seconds since the start of the run."""
        return float(self.stamps.max())

    @property
    def step(self) -> int:
        """In a step state, the number of the safepoint, from 1."""
        return max(0, int(self._rows.records["mark"].max()))

    def argmin(self, field: str) -> Any:
        """The member with the smallest value."""
        return self._member(field, np.argmin)

    def argmax(self, field: str) -> Any:
        """The member with the largest value."""
        return self._member(field, np.argmax)

    def _member(self, field: str, choose: Callable[[Array], Any]) -> Any:
        values = self[field]
        return self.members[np.unravel_index(choose(values), values.shape)[0]]


class Changes(_LocalStates):
    """A run of consecutive states, for a `watch` to summarise at the speed of NumPy.

    It reads like a state, but its rows are all the local states involved: first one for each member, as it
    was before the run, then the changes in order. `count` turns an array over those rows into one
    over the states of the run.
    """

    def __init__(self, before: Rows, rows: Rows, slots: Array, cuts: Array, growing: bool) -> None:
        self._rows = Rows.join([before, rows])
        self._slots = slots
        self._cuts = cuts
        self._replaced: Array | None = None
        self._names = {}
        self.size = len(before)
        """The number of members."""
        self.growing = growing
        """Whether more may come, as they do at a hub."""
        self.previous: Any = None
        """What this watch gave for the state before the run; None at first."""

    def __len__(self) -> int:
        """The number of states."""
        return len(self._cuts)

    def show_to(self, names: Mapping[str, str], previous: Any) -> None:
        """For the synchronizer, before it calls a watch."""
        self._names, self.previous = names, previous

    def count(self, values: Array) -> Array:
        """For each state, the sum over its members of `values`, which are booleans or integers."""
        values = values.astype(np.int64, casting="safe")
        totals = (values[self.size :] - values.take(self._replacements())).cumsum()
        counts: Array = totals.take(self._cuts) + values[: self.size].sum()
        return counts

    def _replacements(self) -> Array:
        """For each change, the row of the same member that it replaces."""
        if self._replaced is None:
            slots = np.concatenate([np.arange(self.size), self._slots])
            order = slots.astype(np.min_scalar_type(self.size)).argsort(kind="stable")  # a radix sort
            replaced = np.empty_like(order)
            replaced[order[1:]] = order[:-1]
            self._replaced = replaced[self.size :]
        return self._replaced
