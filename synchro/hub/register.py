"""What a restarted hub needs, on disk: who its members are, how they ended, and its retained signals."""

import contextlib
import fcntl
from pathlib import Path
from typing import Any, NamedTuple

from synchro.core.errors import HubError
from synchro.core.roster import check_member
from synchro.storage import Format, StorageError, decode, frame
from synchro.system import hosts
from synchro.system.exits import ENDINGS
from synchro.system.failure import say

FILE = Format("register", version=1)
SLACK = 1 << 20
"""Bytes by which outdated records may outweigh the others, before the file is written afresh."""


class Entry(NamedTuple):
    status: str
    attempt: int
    process: tuple[Any, ...]
    values: dict[str, Any]
    """Its last ones, once it has ended."""


class Retained(NamedTuple):
    name: str
    to: tuple[str, ...] | None
    encoded: bytes


def _checked(path: Path, record: Any) -> Any:
    """A record's checksum may be right and its content wrong."""
    with contextlib.suppress(TypeError, ValueError):
        match record:
            case [None, str(), None | tuple() as names, bytes(encoded)]:
                decode(encoded)
                for name in names or ():
                    check_member(name)
                return record
            case [name, "running", int(), (str(), int(), int()), {}] | [name, str(), int(), (), {}]:
                check_member(name)
                if record[3] or record[1] in ENDINGS:
                    return record
    raise StorageError(f"{path} is damaged: it has the record {record!r:.80}")


class Register:
    """It is locked while its hub runs."""

    def __init__(self, path: Path, afresh: bool) -> None:
        self._path = path
        self._latest: dict[object, bytes] = {}
        self._size = self._outdated = 0
        try:
            path.touch(0o600)
            self._file = path.open("ab", buffering=0)
        except OSError as error:
            raise HubError(f"cannot write {path}: {error.strerror}") from None
        try:
            self._lock()
            records = [] if afresh else [_checked(path, record) for record, _ in FILE.records(path)]
        except (StorageError, HubError) as error:
            self._file.close()
            raise HubError(str(error)) from None
        self.earlier = {name: Entry(*rest) for name, *rest in records if name is not None}
        """What an interrupted hub left, if any of its members may still be running; likewise `retained`."""
        signals = [Retained(*rest) for name, *rest in records if name is None]
        last = {signal[:2]: signal for signal in signals}
        self.retained = [signal for signal in signals if last[signal[:2]] is signal]
        running = [entry for entry in self.earlier.values() if entry.status == "running"]
        if all(hosts.has_ended(hosts.Process(*entry.process)) for entry in running):
            self.earlier, self.retained = {}, []
        self._write(FILE.title, afresh=True)  # also for a torn last record
        for name, entry in self.earlier.items():
            self.note(name, entry)
        for signal in self.retained:
            self.retain(signal)

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise HubError(f"a hub is already running on {self._path.with_suffix('')}") from None
        except OSError:  # a file system without locks; a second hub then finds the port taken
            pass

    def note(self, name: str, entry: Entry) -> None:
        self._put(name, [name, *entry])

    def retain(self, signal: Retained) -> None:
        self._put(signal[:2], [None, *signal])

    def _put(self, key: object, record: list[Any]) -> None:
        self._outdated += len(self._latest.pop(key, b""))
        self._latest[key] = data = b"".join(frame(record))
        self._size += len(data)
        if 2 * self._outdated > self._size + SLACK:
            self._size, self._outdated = self._size - self._outdated, 0
            self._write(b"".join([FILE.title, *self._latest.values()]), afresh=True)
        else:
            self._write(data)

    def _write(self, data: bytes, afresh: bool = False) -> None:
        if self._file.closed:
            return
        try:
            if afresh:
                self._file.truncate(0)
            self._file.write(data)
        except OSError as error:
            say(f"cannot write {self._path} ({error.strerror}), so a restarted hub will not know all its members")
            self._file.close()

    def close(self, over: bool) -> None:
        if over:
            with contextlib.suppress(OSError):
                self._path.unlink()
        self._file.close()
