"""Stamps a worker's reports, and sends them: at once after a pause, in batches during a burst."""

import struct
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from synchro.core.errors import SynchroError
from synchro.core.events import NEVER, SECOND
from synchro.core.fields import Schema
from synchro.runtime.delivery import LOCK
from synchro.runtime.frames import GENERATED
from synchro.runtime.hosts import CLOCK, now

PACE = 500_000
"""In a long burst, the nanoseconds between two batches."""
ALLOWANCE = 8
"""How many reports may leave singly, ahead of that pace."""
MAX_BULK = 64 << 10

_UNSET = object()
_IMMUTABLE = {bool: (bool, np.bool_), int: (int, np.integer), float: (float, int, np.floating, np.integer)}

# `report` is compiled for the App's fields, which makes it twice as quick as a loop over keywords.
# It only knows the quick case: scalar fields that were reported before, given in a type that needs no copy.
_TEMPLATE = """
def report({parameters} **other):
    if not other {checks}:
        try:
            acquire()
            {merge}
            stamp = clock(CLOCK)
            if stamp >= self.quiet_from:
                stamp = self.sit_out(stamp)
            append(pack(stamp, self.head, {values}))
            {store}
            if stamp < self.gate:
                return
            backlog = self.send(stamp)
        except unpackable:
            backlog = None
        finally:
            release()
        if backlog is not None:
            return self.outlet.throttle() if backlog else None
    self.report_any(other, {arguments})
"""


class Outlet(Protocol):
    """The run that takes the rows."""

    rank: int
    batching: bool

    def send_rows(self, rows: bytes, bulk: list[tuple[int, int, bytes]], has_steps: bool) -> int:
        """Returns the bytes that wait for credit."""

    def expect_tail(self) -> None:
        """Rows may now be held back: see that they leave even if no further report comes."""

    def throttle(self) -> None:
        """Waits while too much waits for credit."""


class Reporter:
    """One for each App. The lock makes stamping and queueing one act, which no confirmation can overtake."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._outlet: Outlet | None = None
        self._rows: list[bytes] = []
        self._values: list[Any] = [field.initial for field in schema.scalars]
        self._types: list[tuple[type, ...]] = [()] * len(schema.scalars)
        self._places = {field.name: index for index, field in enumerate(schema.scalars)}
        self._reset()
        self.report = self._compile()

    def _reset(self, rank: int = 0) -> None:
        self._rows.clear()
        self._values[:] = [field.initial for field in self._schema.scalars]
        self._types[:] = [()] * len(self._values)
        self._bulk: list[tuple[int, int, bytes]] = []
        self._bulk_size = self._given = self._steps = self._paced = self.gate = 0
        self._has_steps = False
        self._window = (0, 0, 0)
        self.quiet_from = NEVER
        self.head = self._schema.head(rank, 0)

    def _compile(self) -> Callable[..., None]:
        names = [field.name for field in self._schema.scalars]

        def each(text: str, separator: str = " ") -> str:
            return separator.join(text.format(index) for index in range(len(names)))

        source = _TEMPLATE.format(
            parameters="*, " + each("f{0}=UNSET,") if names else "",
            checks=each("and (f{0} is UNSET or isinstance(f{0}, types[{0}]))"),
            merge=each("v{0} = values[{0}] if f{0} is UNSET else f{0}", "; "),
            values=each("v{0},"),
            store=each("values[{0}] = v{0}", "; "),
            arguments=each("f{0},"),
        )
        scope: dict[str, Any] = {"self": self, "types": self._types, "values": self._values, "UNSET": _UNSET}
        scope |= {
            "acquire": LOCK.acquire,
            "release": LOCK.release,
            "clock": time.clock_gettime_ns,
            "CLOCK": CLOCK,
        }
        scope |= {"append": self._rows.append, "pack": self._schema.row.pack}
        scope["unpackable"] = (struct.error, OverflowError)
        exec(compile(source, GENERATED, "exec"), scope)
        report = scope["report"]
        # The fields' names go in afterwards, so that they can be any text and are never read as code.
        code = report.__code__
        report.__code__ = code.replace(co_varnames=(*names, *(f".{each}" for each in code.co_varnames[len(names) :])))
        report.__kwdefaults__ = dict.fromkeys(names, _UNSET)
        report.__doc__ = "Reports this rank's local state. Fields that are not named keep their values."
        return report  # type: ignore[no-any-return]

    @property
    def outlet(self) -> Outlet:
        if self._outlet is None:
            raise SynchroError("report() works on a worker, inside the function given to app.run()")
        return self._outlet

    def open(self, outlet: Outlet) -> None:
        self._reset(outlet.rank)
        self._outlet = outlet

    def close(self) -> None:
        self._outlet = None
        self._reset()

    def report_any(self, other: dict[str, Any], *scalars: Any) -> None:
        """Every case but the quick one. Nothing is reported unless all the values fit."""
        schema, outlet = self._schema, self.outlet
        who = f"rank {outlet.rank}"
        given = {name: value for name, value in zip(self._places, scalars, strict=True) if value is not _UNSET}
        fitted = [
            (field := schema.field(name, f"{who} reported"), field.fit(value, who))
            for name, value in (given | other).items()
        ]
        with LOCK:
            for field, value in fitted:
                self._given |= 1 << schema.bits[field.name]
                if field.bulky:
                    self._bulk.append((len(self._rows), schema.places[field.name], value))
                    self._bulk_size += len(value)
                else:
                    self._values[self._places[field.name]] = value
                    self._types[self._places[field.name]] = _IMMUTABLE[field.kind]
            self.head = schema.head(outlet.rank, self._given)
            backlog = self._add(self.head)
        if backlog:
            outlet.throttle()

    def mark_step(self) -> int:
        with LOCK:
            self._steps += 1
            self._has_steps = True
            return self._add(self._schema.head(self.outlet.rank, self._given, self._steps))

    def leave(self) -> None:
        with LOCK:
            self._add(self._schema.head(self.outlet.rank, self._given, -self._steps - 1))
            self.flush()
            self.close()

    def _add(self, head: bytes) -> int:
        stamp = now()
        if stamp >= self.quiet_from:
            stamp = self.sit_out(stamp)
        self._rows.append(self._schema.row.pack(stamp, head, *self._values))
        return self.send(stamp) if stamp >= self.gate or self._bulk_size > MAX_BULK else 0

    def send(self, stamp: int) -> int:
        """Sends what waits, and decides from when the next report leaves at once."""
        outlet = self.outlet
        backlog = self.flush()
        if outlet.batching:
            self._paced = min(max(self._paced, stamp), stamp + ALLOWANCE * PACE) + PACE
            self.gate = self._paced - ALLOWANCE * PACE
            if self.gate > stamp:
                outlet.expect_tail()
        return backlog

    def flush(self) -> int:
        if not self._rows:
            return 0
        rows, bulk, has_steps = b"".join(self._rows), self._bulk, self._has_steps
        self._rows.clear()
        self._bulk, self._bulk_size, self._has_steps = [], 0, False
        return self.outlet.send_rows(rows, bulk, has_steps)

    def prompt(self) -> None:
        """Lets the next report leave at once: it answers a signal, and someone may be waiting for it."""
        self._paced = self.gate = 0

    def keep_quiet(self, start: int, width: int, period: int) -> None:
        self._window = (start, width, period)
        self.quiet_from = 0

    def sit_out(self, stamp: int) -> int:
        """A stamp outside the quiet window."""
        start, width, period = self._window
        while (phase := (stamp - start) % period) < width:
            if width - phase > 300_000:
                time.sleep((width - phase - 150_000) / SECOND)
            stamp = now()
        self.quiet_from = stamp - phase + period
        return stamp
