"""Who a hub's members are and how they ended, on disk, so that a restarted hub knows whom to expect."""

import contextlib
import fcntl
from pathlib import Path
from typing import Any, NamedTuple

from synchro.core.errors import HubError
from synchro.storage import Format, StorageError, frame
from synchro.system import hosts
from synchro.system.failure import say

FILE = Format("register", version=1)


class Entry(NamedTuple):
    status: str
    attempt: int
    process: tuple[Any, ...]
    values: dict[str, Any]
    """Its last ones, once it has ended."""


class Register:
    """It is locked while its hub runs."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            path.touch(0o600)
            self._file = path.open("ab", buffering=0)
        except OSError as error:
            raise HubError(f"cannot write {path}: {error.strerror}") from None
        try:
            self._lock()
            self.earlier = {record[0]: Entry(*record[1:]) for record, _ in FILE.records(path)}
            """What an interrupted hub left, if any of its members may still be running."""
        except (StorageError, HubError) as error:
            self._file.close()
            raise HubError(str(error)) from None
        running = [entry for entry in self.earlier.values() if entry.status == "running"]
        if all(hosts.has_ended(hosts.Process(*entry.process)) for entry in running):
            self.earlier = {}
        self._file.truncate(0)  # also of a torn last record
        self._write([FILE.title, *(piece for name, entry in self.earlier.items() for piece in frame([name, *entry]))])

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HubError(f"a hub is already running on {self._path.with_suffix('')}") from None
        except OSError:  # a file system without locks; a second hub then finds the port taken
            pass

    def note(self, name: str, entry: Entry) -> None:
        self._write(frame([name, *entry]))

    def _write(self, pieces: list[bytes]) -> None:
        if self._file.closed:
            return
        try:
            self._file.write(b"".join(pieces))
        except OSError as error:
            say(f"cannot write {self._path} ({error.strerror}), so a restarted hub will not know all its members")
            self._file.close()

    def close(self, over: bool) -> None:
        if over:
            with contextlib.suppress(OSError):
                self._path.unlink()
        self._file.close()
