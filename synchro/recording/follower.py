"""Keeps up with a recording that is being written, at a cost that does not grow with its length."""

import mmap
import socket
import time
from contextlib import suppress

import psutil

from synchro.recording import format
from synchro.recording.reader import Recording, events_of, signal_of
from synchro.recording.tally import Tally
from synchro.storage import StorageError, encode, frame

_HEAD = len(frame(None)[0])
_RECENT = 10
"""Seconds for which a run on another host counts as running after it last wrote."""


class Follower:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.tally = Tally(recording.schema, recording.header)
        self.position = 0
        """The end of the last record that was read."""
        self.statistics: dict[str, object] | None = None
        """Of a run that has ended normally."""
        self.failure: str | None = None
        self.silence = 0.0
        """Seconds since the file last grew."""
        self.status = "running"
        """Or "finished", "failed", "killed", or "silent" where it cannot be told whether the run still lives."""

    def catch_up(self) -> None:
        if self.status in ("finished", "failed"):
            return
        path = self.recording.path
        try:
            self.silence = max(0.0, time.time() - path.stat().st_mtime)
            with self.recording.parsing():
                alive = self._is_alive()  # first, or a run that ended in between would look killed
                self._skip_to_last_tally()
                self._read_on()
        except OSError as error:
            raise StorageError(f"{path}: {error.strerror}") from None
        if self.failure is not None or self.statistics is not None:
            self.status = "finished" if self.failure is None else "failed"
        elif alive is None:
            self.status = "running" if self.silence < _RECENT else "silent"
        else:
            self.status = "running" if alive else "killed"

    def _is_alive(self) -> bool | None:
        """Whether the writer still exists; None if it is on another host."""
        writer = self.recording.header.get("writer")
        if not writer or writer["host"] != socket.gethostname():
            return None
        with suppress(psutil.Error):
            process = psutil.Process(writer["pid"])
            if process.create_time() < self.recording.header["date"] + _RECENT:  # or else it has the number anew
                return bool(process.status() != psutil.STATUS_ZOMBIE)
        # In a container it has another number, so a file that still grows outweighs this.
        return None if self.silence < _RECENT else False

    def _skip_to_last_tally(self) -> None:
        if (marker := self.recording.header.get("marker")) is None:
            return
        opening = encode([format.TALLY, marker, None])[:-1]
        with self.recording.path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            end = len(data)
            while (end := data.rfind(opening, self.position, end)) >= 0:
                if found := next(format.records(self.recording.path, end - _HEAD), None):  # the last may be torn
                    record, _, self.position = found
                    self.tally.load(record[2])
                    return

    def _read_on(self) -> None:
        for record, raw, end in format.records(self.recording.path, self.position):
            self.position = end
            if record[0] == format.EVENTS:
                self.tally.events(record[1], events_of(record, raw))
            elif record[0] == format.SIGNAL:
                self.tally.signal(record[1], signal_of(record, raw))
            elif record[0] == format.NAMES:
                self.tally.enrol(record[1])
            elif record[0] == format.END:
                self.statistics = dict(record[1])
            elif record[0] == format.FAILURE:
                self.failure = str(record[1])
