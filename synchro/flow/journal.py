"""The journal of a run: append-only, with one writer.

A frame is a header, which describes the flow and has no raw part; or a batch of the engine's records, with the notes
for readers as its raw part. A batch is all or nothing, so every prefix of frames is a state from which to resume.
"""

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from synchro.flow.net import FlowError
from synchro.storage import Format, StorageError, decode, encode, frame

FILE = Format("journal", version=1)
NAME, SNAPSHOT = "journal", "status.json"
HEARTBEAT = 10
SILENCE = 60
"""Seconds without a snapshot after which an engine on another host counts as dead."""
_HEADER: dict[str, Any] = {"name": object, "time": float, "slots": int | float, "arguments": list}
_HEADER |= dict.fromkeys(["file", "file from run", "folder from file"], str | None)
_HEADER |= dict.fromkeys(["settings", "signatures", "unnamed", "graph"], dict)


def is_run(folder: str | os.PathLike[str]) -> bool:
    return os.path.isfile(os.path.join(folder, NAME))


def require_run(folder: Path) -> None:
    if not is_run(folder):
        raise FlowError(f"{folder} is not the folder of a flow's run: it has no journal")


def frames(folder: Path, start: int = 0) -> Iterator[tuple[bytes, bytes, int]]:
    try:
        yield from FILE.frames(folder / NAME, start)
    except StorageError as error:
        raise FlowError(f"{error}. Nothing was changed; the output of every job is still in {folder}") from None


def header_of(folder: Path, encoded: bytes) -> dict[str, Any]:
    """A frame's checksum may be right and its content wrong."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        header = decode(encoded)
        if type(header) is dict and all(isinstance(header[key], kinds) for key, kinds in _HEADER.items()):
            lists = [*header["graph"].values(), *header["unnamed"].values()]
            words = chain(header["graph"], header["signatures"], header["signatures"].values(), *lists)
            if {list, tuple}.issuperset(map(type, lists)) and {str}.issuperset(map(type, words)):
                return header
    raise FlowError(f"{folder / NAME} has a header that synchro did not write")


def engine_of(folder: Path) -> str | None:
    """Names the engine that is running there, if one is."""
    with open(folder / NAME, "rb") as file:
        return _holder(folder, file.fileno(), fcntl.LOCK_SH)


def _holder(folder: Path, descriptor: int, mode: int) -> str | None:
    """Takes the lock if it is free. Many clusters keep a lock to one host, or have none; then the snapshot tells."""
    try:
        facts = json.loads((folder / SNAPSHOT).read_bytes())
        who = f"process {facts['pid']} on {facts['host']}"
        recent = facts["state"] == "running" and time.time() - facts["time"] < SILENCE
        elsewhere = facts["host"] != os.uname().nodename
    except (OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError):
        who, recent, elsewhere = "another process", False, False
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return who
    except OSError:
        return who if recent else None
    return f"{who}, which counts as dead after {SILENCE} s of silence" if recent and elsewhere else None


class Journal:
    """Holds the run's lock until it is closed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.size = 0
        """Of the whole frames."""
        self.synced = True
        try:
            self._file = os.open(folder / NAME, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o666)
        except OSError as error:
            raise FlowError(f"cannot write {folder / NAME}: {error.strerror}") from None
        self._inode = os.fstat(self._file).st_ino
        for _ in range(25):  # a reader holds the lock for a moment
            if not (holder := _holder(folder, self._file, fcntl.LOCK_EX)):
                return
            time.sleep(0.02)
        os.close(self._file)
        raise FlowError(f"an engine is already running {folder} ({holder}); `synchro flow status` shows how far it is")

    def read(self) -> tuple[bytes | None, list[bytes]]:
        """The last header, and the batches of records."""
        header, batches = None, list[bytes]()
        for encoded, raw, end in frames(self.folder):
            if raw:
                batches.append(encoded)
            else:
                header = encoded
            self.size = end
        return header, batches

    def mend(self) -> int:
        """Cuts off what follows the last whole frame, and says how many bytes that was."""
        if torn := os.fstat(self._file).st_size - self.size:
            os.ftruncate(self._file, self.size)
        return torn

    def write_header(self, header: dict[str, Any]) -> None:
        self._append([FILE.title] * (not self.size) + frame(header))

    def write(self, records: list[Any], notes: list[Any]) -> None:
        self._append(frame(records, [encode(notes)]))

    def _append(self, pieces: list[bytes]) -> None:
        rest = data = b"".join(pieces)
        try:
            while rest:
                rest = rest[os.write(self._file, rest) :]
        except OSError as error:
            with contextlib.suppress(OSError):
                self.mend()
            raise self._unwritable(error) from None
        self.size += len(data)
        self.synced = False

    def sync(self) -> None:
        if not self.synced:
            try:
                os.fsync(self._file)
            except OSError as error:
                raise self._unwritable(error) from None
            self.synced = True

    def _unwritable(self, error: OSError) -> FlowError:
        return self.no_room(f"cannot write {self.folder / NAME}: {error.strerror}")

    def no_room(self, cause: str) -> FlowError:
        return FlowError(
            f"{cause}. Nothing is lost, and jobs that have started "
            f"run on; make room, and go on with `synchro flow resume {self.folder}`"
        )

    def check_place(self) -> None:
        """Jobs that were started at the old place of a moved folder would be lost to a resume."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if os.stat(f"{self.folder}/{NAME}").st_ino == self._inode:
                return
        raise FlowError(f"{self.folder} was moved or removed. Jobs that have started run on; resume it where it is now")

    def publish(self, state: str, **counts: int) -> None:
        """It is only advice, so it is neither synced nor missed."""
        facts = {"version": 1, "state": state, "host": os.uname().nodename, "pid": os.getpid(), "time": time.time()}
        with contextlib.suppress(OSError):
            (partial := self.folder / f"{SNAPSHOT}.partial").write_text(json.dumps(facts | counts))
            partial.replace(self.folder / SNAPSHOT)

    def close(self) -> None:
        os.close(self._file)
