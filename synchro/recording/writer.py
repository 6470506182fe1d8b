"""Writes one run's recording, on the synchronizer."""

import contextlib
import time
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import IO, Any

from synchro.core.events import Batch, Confirmed, Event, Handled, Signal
from synchro.core.predicate import Predicate
from synchro.core.synchronizer import Synchronizer
from synchro.recording import format
from synchro.runtime.failure import say
from synchro.storage import frame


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
        header = {
            "name": name,
            "fields": core.schema.initial(),
            "regions": core.regions,
            "clocks": list(clocks),
            "start": core.start,
            "date": time.time(),
            "predicates": [format.terms(each) for each in predicates],
        }
        self._given, self._given_written = core.given, 0
        self._write([format.HEADER, header])
        self.flush()

    def events(self, now: int, events: Sequence[Event]) -> None:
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
        self._write([format.EVENTS, now, entries], raw)

    def signal(self, now: int, signal: Signal) -> None:
        record = [format.SIGNAL, now, signal.number, signal.name, list(signal.to), signal.predicate]
        self._write(record, [signal.encoded])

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

    def _write(self, record: list[Any], raw: list[bytes] | None = None) -> None:
        try:
            if self._file:
                self._file.writelines(frame(record, raw or []))
        except OSError as error:
            self._give_up(error)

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
