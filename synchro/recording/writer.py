"""Writes one run's recording, on the synchronizer."""

import contextlib
import os
import socket
import time
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import IO, Any

from synchro.core.events import SECOND, Batch, Confirmed, Depart, Event, Handled, Join, Signal
from synchro.core.predicate import Predicate
from synchro.core.roster import OpenSynchronizer
from synchro.core.rows import Rows
from synchro.core.synchronizer import Synchronizer
from synchro.recording import format
from synchro.recording.about import about
from synchro.recording.previews import preview
from synchro.recording.tally import Tally
from synchro.storage import frame
from synchro.system.failure import say

TALLY_EVERY = 2 << 20
"""Bytes, unless the tallies would then be over a fiftieth of the file."""
FIRST_STATES = 3
"""So many states are kept for each kind of signal, whatever their size. The others share an allowance:"""
STATE_BYTES, STATE_BYTES_A_SECOND = 4 << 20, 100_000


class Recorder:
    def __init__(
        self,
        folder: str,
        name: str,
        core: Synchronizer,
        clocks: Sequence[int],
        predicates: Sequence[Predicate],
    ) -> None:
        self._file: IO[bytes] | None = _create(Path(folder))
        self._file.write(format.FILE.title)
        self._marker = os.urandom(16)  # by which a reader finds the last tally, whatever the reports hold
        self._names = core.names if isinstance(core, OpenSynchronizer) else None
        header = {
            "name": name,
            "fields": core.schema.initial(),
            "regions": core.regions,
            "clocks": list(clocks),
            "names": self._names,
            "start": core.start,
            "date": time.time(),
            "predicates": [format.terms(each) for each in predicates if not each.takes],
            "about": [about(each, core.schema.fields) for each in predicates],
            "writer": {"host": socket.gethostname(), "pid": os.getpid()},
            "marker": self._marker,
        }
        self._tally = Tally(core.schema, header)
        self._written, self._tally_due, self._states_written = 0, TALLY_EVERY, 0
        self._given, self._given_written = core.given, 0
        self._previewed: dict[int, tuple[Any, str]] = {}
        self._write([format.HEADER, header])
        self.flush()

    def events(self, now: int, events: Sequence[Event]) -> None:
        self._enrol()
        entries: list[list[Any]] = []
        raw = []
        for event in events:
            if isinstance(event, Batch):
                bulk = [[row, place, len(data)] for row, place, data in event.bulk]
                entries.append([format.BATCH, event.member, len(event.rows), bulk, event.has_steps])
                raw += [event.rows, *(data for _, _, data in event.bulk)]
            elif isinstance(event, Confirmed):
                entries.append([format.CONFIRMED, event.member, event.time, event.asked, event.answered])
            elif isinstance(event, Handled):
                entries.append([format.HANDLED, event.member, event.time, event.number])
            elif isinstance(event, Join):
                entries.append([format.JOIN, event.member, event.reading and list(event.reading)])
            elif isinstance(event, Depart):
                entries.append([format.DEPART, event.member, event.failed])
        self._write([format.EVENTS, now, entries], raw)
        self._tally.events(now, events)
        self._tally_if_due()

    def signal(self, now: int, signal: Signal) -> None:
        self._enrol()
        record = [format.SIGNAL, now, signal.number, signal.name, list(signal.to), signal.predicate]
        self._write(record, [signal.encoded])
        count = self._tally.signal(now, signal).count
        allowance = STATE_BYTES + STATE_BYTES_A_SECOND * (now - self._tally.start) // SECOND
        if signal.state and (count <= FIRST_STATES or self._states_written < allowance):
            self._states_written += self._write_state(signal.state.rows)
        self._tally_if_due()

    def _enrol(self) -> None:
        if self._names and (new := self._names[len(self._tally.names) :]):
            self._write([format.NAMES, new])
            self._tally.enrol(new)

    def _write_state(self, rows: Rows) -> int:
        # Most members' arrays are those of the last state. Holding them keeps their ids from being reused.
        values, known = [] if rows.bulk is None else list(rows.bulk.flat), self._previewed
        self._previewed = {id(value): known.get(id(value)) or (value, preview(value)) for value in values}
        previews = [self._previewed[id(value)][1] for value in values]
        return self._write([format.STATE, previews], [rows.records.tobytes()])

    def _tally_if_due(self) -> None:
        if self._written >= self._tally_due:
            size = self._write([format.TALLY, self._marker, self._tally.dump()])
            self._tally_due = self._written + max(TALLY_EVERY, 50 * size)

    def end(self, statistics: dict[str, Any]) -> None:
        self.flush()
        self._write([format.END, statistics])
        self.close()

    def close(self, failure: str = "") -> None:
        if failure:
            self._write([format.FAILURE, failure])
        self.flush()
        if file := self._file:
            self._file = None
            with contextlib.suppress(OSError):
                file.close()

    def flush(self) -> None:
        if len(self._given) > self._given_written:
            self._given_written = len(self._given)
            self._write([format.GIVEN, self._given])
        try:
            if self._file:
                self._file.flush()
        except OSError as error:
            self._give_up(error)

    def _write(self, record: list[Any], raw: list[bytes] | None = None) -> int:
        pieces = frame(record, raw or [])
        try:
            if self._file:
                self._file.writelines(pieces)
        except OSError as error:
            self._give_up(error)
        self._written += (size := sum(map(len, pieces)))
        return size

    def _give_up(self, error: OSError) -> None:
        """A full disk ends the recording, not the run."""
        assert self._file
        file, self._file = self._file, None
        say(f"the recording {file.name} ends here ({error.strerror}); the run goes on")
        with contextlib.suppress(OSError):
            file.close()


def _create(folder: Path) -> IO[bytes]:
    """The next free file, so that no earlier recording is overwritten."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in count(1 + len(list(folder.glob(f"run-*{format.SUFFIX}")))):
        with contextlib.suppress(FileExistsError):
            return (folder / f"run-{number:05}{format.SUFFIX}").open("xb")
    raise AssertionError
