"""Stamps a worker's reports, and sends them: at once after a pause, in batches during a burst."""

import struct
import sys
import time
from collections.abc import Callable
from itertools import repeat, starmap
from typing import Any, Protocol

import numpy as np

from synchro.core.errors import SynchroError
from synchro.core.events import NEVER, SECOND
from synchro.core.fields import Schema
from synchro.runtime.board import BUSY
from synchro.runtime.delivery import LOCK
from synchro.runtime.frames import GENERATED
from synchro.system.hosts import CLOCK, now

PACE = 1_000_000
"""In a long burst, the nanoseconds between two batches."""
ALLOWANCE = 8
"""How many reports may leave singly, ahead of that pace."""
MAX_BULK = 64 << 10

_BLOCK = 64  # rows packed in one call
_UNSET = object()
_ALIKE = {bool: (np.bool_,), int: (np.int64, np.int32), float: (np.float64, np.float32, np.int64, np.int32)}
_HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)()

# `report` is compiled for the App's fields. It only knows the quick case: scalar fields that were reported
# before, in a type that needs no copy.
#
# In a burst it takes no lock. CPython runs another thread or a signal handler only at a call or a backward
# jump, and from the reading of the clock to the queueing of the row there is neither: the `for` only serves
# to read the clock without a call. So no confirmation can overtake a report that is stamped but not queued.
_TEMPLATE = """
def report({parameters} **other):
    if not other {checks}:
        for stamp in clock:
            if stamp < held_until:
                row[0] = stamp
                {stores}
                queue = waiting
                queue += row
                return
            break
        return self.commit({arguments})
    self.report_any(other, {arguments})
"""
_CHECK = "and (f{0} is UNSET or type(f{0}) is kind{0}{1} or type(f{0}) in alike{0})"
_FITS_64_BITS = " and (0 <= f{0} < 1073741823 or -2**63 <= f{0} < 2**63)"  # the first test is the quicker
_FURTHER = {bool: "", int: _FITS_64_BITS, float: " or type(f{0}) is int and kind{0}" + _FITS_64_BITS}


class Outlet(Protocol):
    """The run that takes the rows."""

    rank: int
    batching: bool
    slot: memoryview
    """Its place on the board."""

    def send_rows(self, rows: bytes, bulk: list[tuple[int, int, bytes]], has_steps: bool) -> int:
        """Returns the bytes that wait for credit."""

    def expect_tail(self) -> None:
        """Rows may now be held back: see that they leave even if no further report comes."""

    def throttle(self) -> None:
        """Waits while too much waits for credit."""


class Reporter:
    """One for each App. All but the quick case of `report` runs under the lock."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._outlet: Outlet | None = None
        self._places = {field.name: place for place, field in enumerate(schema.scalars, 2)}
        self._row: list[Any] = []  # the last stamp, the head, then the latest value of each scalar field
        self._waiting: list[Any] = []  # such rows, end to end
        self._scope: dict[str, Any] = {"self": self, "row": self._row, "waiting": self._waiting, "UNSET": _UNSET}
        self._scope["clock"] = starmap(time.clock_gettime_ns, repeat((CLOCK,)))
        self._block = struct.Struct("<" + schema.row.format[1:] * _BLOCK)
        self._reset()
        self.report = self._compile()

    def _reset(self, rank: int = 0) -> None:
        self._scope["held_until"] = 0
        for place in self._places.values():
            self._scope |= {f"kind{place}": None, f"alike{place}": ()}
        self._row[:] = [0, self._schema.head(rank, 0), *(field.initial for field in self._schema.scalars)]
        self._waiting.clear()
        self._packed: list[bytes] = []
        self._bulk: list[tuple[int, int, bytes]] = []
        self._bulk_size = self._count = self._batches = self._given = self._steps = self._paced = 0
        self._has_steps = False
        self._window = (0, 0, 0)
        self._quiet_from = NEVER
        self.gate = 0
        """Until then, rows are held back for a batch."""

    def _compile(self) -> Callable[..., None]:
        names, places = list(self._places), self._places.values()
        source = _TEMPLATE.format(
            parameters="*, " * bool(names) + "".join(f"f{place}=UNSET, " for place in places),
            checks=" ".join(
                _CHECK.format(place, _FURTHER[field.kind].format(place))
                for place, field in enumerate(self._schema.scalars, 2)
            ),
            stores=f"\n{' ' * 16}".join(f"if f{place} is not UNSET: row[{place}] = f{place}" for place in places),
            arguments="".join(f"f{place}, " for place in places),
        )
        exec(compile(source, GENERATED, "exec"), self._scope)
        report = self._scope["report"]
        # The fields' names go in afterwards, so that they can be any text and are never read as code.
        hidden = (f".{name}" for name in report.__code__.co_varnames[len(names) :])
        report.__code__ = report.__code__.replace(co_varnames=(*names, *hidden))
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

    def commit(self, *scalars: Any) -> None:
        """A report of values that are known to fit, when no batch is open."""
        outlet = self._outlet or self.outlet
        with LOCK:
            self._seal()
            for place, value in enumerate(scalars, 2):
                if value is not _UNSET:
                    self._row[place] = value
            backlog = self._add(outlet, self._row[1])
        if backlog:
            outlet.throttle()

    def report_any(self, other: dict[str, Any], *scalars: Any) -> None:
        """Every other case. Nothing is reported unless all the values fit."""
        schema, outlet = self._schema, self.outlet
        given = {name: value for name, value in zip(self._places, scalars, strict=True) if value is not _UNSET}
        fitted = schema.fit(given | other, f"rank {outlet.rank}")
        with LOCK:
            self._seal()
            for name, value in fitted.items():
                field = schema.fields[name]
                self._given |= 1 << schema.bits[field.name]
                if field.bulky:
                    self._bulk.append((self._count, schema.places[field.name], value))
                    self._bulk_size += len(value)
                else:
                    place = self._places[field.name]
                    self._row[place] = value
                    self._scope |= {f"kind{place}": field.kind, f"alike{place}": _ALIKE[field.kind]}
            self._row[1] = schema.head(outlet.rank, self._given)
            backlog = self._add(outlet, self._row[1])
        if backlog:
            outlet.throttle()

    def mark_step(self) -> int:
        with LOCK:
            self._seal()
            self._steps += 1
            self._has_steps = True
            return self._add(self.outlet, self._schema.head(self.outlet.rank, self._given, self._steps))

    def leave(self) -> None:
        with LOCK:
            self._seal()
            self._add(self.outlet, self._schema.head(self.outlet.rank, self._given, -self._steps - 1))
            self.flush()
            self.close()

    def _seal(self) -> None:
        """Shuts the quick case out, so that no other thread adds a row meanwhile, and packs what it has added."""
        self._scope["held_until"] = 0
        if values := self._waiting:
            width = len(self._row)
            whole = len(values) - len(values) % (width * _BLOCK)
            blocks = range(0, whole, width * _BLOCK)
            self._packed += [self._block.pack(*values[start : start + blocks.step]) for start in blocks]
            self._packed += map(self._schema.row.pack, *[iter(values[whole:])] * width)
            self._count += len(values) // width
            values.clear()

    def _add(self, outlet: Outlet, head: bytes) -> int:
        """Stamps the latest values. Sends them, unless a batch is open, and may open one."""
        outlet.slot[0] = BUSY
        stamp, backlog = now(), 0
        if stamp >= self._quiet_from:
            stamp = self._sit_out(stamp)
        self._packed.append(self._schema.row.pack(stamp, head, *self._row[2:]))
        self._count += 1
        if stamp >= self.gate or self._bulk_size > MAX_BULK:
            backlog = self._send(outlet)
            if outlet.batching:
                self._paced = min(max(self._paced, stamp), stamp + ALLOWANCE * PACE) + PACE
                self.gate = self._paced - ALLOWANCE * PACE
        else:
            outlet.expect_tail()
            self._scope["held_until"] = min(self.gate, self._quiet_from) * _HAS_GIL
        return backlog

    def flush(self) -> None:
        if self._packed and self._outlet:  # the quick case is open only after a row has been held back
            self._seal()
            self._send(self._outlet)

    def _send(self, outlet: Outlet) -> int:
        rows, bulk, has_steps = b"".join(self._packed), self._bulk, self._has_steps
        self._packed, self._bulk, self._bulk_size, self._count, self._has_steps = [], [], 0, 0, False
        outlet.slot[0] = self._batches = self._batches + 1
        return outlet.send_rows(rows, bulk, has_steps)

    def prompt(self) -> None:
        """Lets the next report leave at once: it answers a signal, and someone may be waiting for it."""
        self._scope["held_until"] = self._paced = self.gate = 0

    def keep_quiet(self, start: int, width: int, period: int) -> None:
        self._window = (start, width, period)
        self._scope["held_until"] = self._quiet_from = 0

    def _sit_out(self, stamp: int) -> int:
        """A stamp outside the quiet window."""
        start, width, period = self._window
        while (phase := (stamp - start) % period) < width:
            if width - phase > 300_000:
                time.sleep((width - phase - 150_000) / SECOND)
            stamp = now()
        self._quiet_from = stamp - phase + period
        return stamp
