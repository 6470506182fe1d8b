"""The files through which an attempt is claimed, followed and steered, from any host that sees its folder.

Each is lines of JSON with one writer. Creating `attempt` is the one step that decides whether the job runs:
a keeper creates it to start the job, and anyone else creates it to bar the job from starting.
"""

import json
import os
from typing import Any

from synchro.launchers.job import Job, LaunchError, Taken

VERSION = 1
ATTEMPT = "attempt"
ORDERS = "orders"
SUBMISSION = "submission"
# In the folder of an allocation:
REQUEST = "request"
CLAIM = "claim"
INBOX = "inbox"
OUTBOX = "outbox"

Entry = dict[str, Any]
Folder = str | os.PathLike[str] | int
"""A path, or a descriptor, which stays good when the folder is moved."""

_KINDS: dict[str, Any] = {"status": int | None, "reason": str | None, "keeper": int, "pid": int}
_KINDS |= dict.fromkeys(["state", "folder", "mark", "name"], str)
_KINDS |= dict.fromkeys(["since", "seen", "started", "finished"], int | float | None)
_encode = json.JSONEncoder(separators=(",", ":"), default=os.fspath, check_circular=False).encode


def line(entry: Entry) -> bytes:
    return (_encode(entry) + "\n").encode()


def open_in(folder: Folder, name: str, flags: int) -> int:
    if isinstance(folder, int):
        return os.open(name, flags, 0o666, dir_fd=folder)
    return os.open(os.path.join(folder, name), flags, 0o666)


def append(folder: Folder, name: str, entry: Entry, flags: int = os.O_CREAT) -> None:
    _write(folder, name, line(entry), flags)


def post(folder: Folder, name: str, entries: list[Entry]) -> None:
    """For a box. A fresh line comes first, so that a write which was cut short cannot spoil these."""
    if entries:
        _write(folder, name, b"".join([b"\n", *map(line, entries)]), 0)


def pause(quiet: float, longest: float = 1) -> float:
    """Seconds until the next look in a box that has been empty for `quiet` seconds."""
    return min(max(quiet / 10, 0.005), longest)


def _write(folder: Folder, name: str, data: bytes, flags: int) -> None:
    file = open_in(folder, name, os.O_WRONLY | os.O_APPEND | flags)
    try:
        while data:
            data = data[os.write(file, data) :]
    finally:
        os.close(file)


def create(folder: Folder, name: str, entry: Entry) -> bool:
    """False if another came first."""
    try:
        append(folder, name, {"version": VERSION, **entry}, os.O_CREAT | os.O_EXCL)
    except FileExistsError:
        return False
    return True


def bar(folder: str | os.PathLike[str], state: str, reason: str) -> bool:
    """Ends an attempt that has not started, for good. False if it is too late."""
    os.makedirs(folder, exist_ok=True)
    return create(folder, ATTEMPT, {"state": state, "reason": reason})


def tail(folder: Folder, name: str, offset: int = 0) -> tuple[list[Entry], int]:
    """The whole lines from `offset` on, and where they end. Opening afresh is what makes NFS show them."""
    with open(open_in(folder, name, os.O_RDONLY), "rb", buffering=0) as file:
        file.seek(offset)
        *lines, _ = file.readall().split(b"\n")
    entries = []
    for text in filter(None, lines):
        try:
            entry = json.loads(text)
        except (ValueError, RecursionError):  # torn by a full disk or a crash; what it would have said stays unknown
            continue
        if isinstance(entry, dict) and (entry.get("version", VERSION) != VERSION or _is_sound(entry)):
            entries.append(entry)
    return entries, offset + sum(map(len, lines)) + len(lines)


def _is_sound(entry: Entry) -> bool:
    """No checksum guards a line. One whose values are of the wrong kind counts as torn."""
    return all(isinstance(value, _KINDS.get(key, object)) for key, value in entry.items())


def read(folder: Folder, name: str = ATTEMPT) -> Entry | None:
    """The lines of a file as one entry, or None if there is no such file."""
    try:
        entries, _ = tail(folder, name)
    except (FileNotFoundError, NotADirectoryError):
        return None
    merged = {key: value for entry in entries for key, value in entry.items()}
    if merged.get("version", VERSION) != VERSION:
        raise LaunchError(
            f'the file "{name}" has format version {merged["version"]}, and this synchro reads {VERSION}; upgrade it'
        )
    return merged


def used(job: Job) -> bool:
    return any(os.path.exists(f"{job.folder}/{name}") for name in (ATTEMPT, SUBMISSION))


def prepare(job: Job) -> None:
    """Makes the job's folder, or checks that it is unused."""
    try:
        os.mkdir(job.folder)
    except OSError:
        os.makedirs(job.folder, exist_ok=True)
        if used(job):
            raise Taken(f"{job.folder} holds an attempt already; adopt that, or give {job} another folder") from None
