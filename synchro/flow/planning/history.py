"""Durations and failures of past runs, in SQLite. It is only advice, so no trouble with it ever stops a run."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from synchro.system.failure import say

if TYPE_CHECKING:
    from sqlite3 import Connection

VERSION = 1
KEPT = 8
"""Tallies, for each kind of work on each resource."""
MAX_BYTES = 256 << 20
_APPLICATION = int.from_bytes(b"sync")
_PATIENCE = 5
_INTERVAL = 300


class Tally(NamedTuple):
    """What one run saw of one kind of work on one resource. `seconds` is the sum over the successes."""

    kind: str
    resource: str
    time: float
    successes: int
    failures: int
    seconds: float


class Ledger:
    """Gathers the attempts of a run. It writes now and then, so that an engine which is killed has taught something."""

    def __init__(self, flow: str) -> None:
        self._flow = flow
        self._attempts: list[tuple[str, str, float, bool]] = []
        self._due = time.monotonic() + _INTERVAL

    def add(self, activity: str, resource: str, seconds: float, ok: bool) -> None:
        self.file(kind_of(self._flow, activity), resource, seconds, ok)

    def file(self, kind: str, resource: str, seconds: float, ok: bool) -> None:
        self._attempts.append((kind, resource, seconds, ok))
        if time.monotonic() > self._due:
            self.write()

    def write(self) -> None:
        attempts, self._attempts = self._attempts, []
        record(attempts)
        self._due = time.monotonic() + _INTERVAL


def kind_of(flow: str, activity: str) -> str:
    return f"{flow}:{activity}"


def record(attempts: Iterable[tuple[str, str, float, bool]]) -> None:
    """Adds attempts, each as its kind, resource, seconds and success."""
    seen: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0, 0, 0])
    for kind, resource, seconds, ok in attempts:
        sums = seen[_storable(kind), _storable(resource)]
        sums[0 if ok else 1] += 1
        sums[2] += max(seconds, 0) if ok else 0
    if not seen or (path := _path()) is None:
        return
    with _forgiving(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with _opened(path) as database:
            database.execute("PRAGMA synchronous = NORMAL")
            database.execute("BEGIN IMMEDIATE")  # before the look at the version, so that two first runs take turns
            if not _is_ours(database):
                database.execute("CREATE TABLE tallies (kind, resource, time, successes, failures, seconds)")
                database.execute("CREATE INDEX by_kind ON tallies (kind, resource)")
                database.execute(f"PRAGMA application_id = {_APPLICATION}")
                database.execute(f"PRAGMA user_version = {VERSION}")
            now = time.time()
            rows = ((*key, now, *sums) for key, sums in seen.items())
            database.executemany("INSERT INTO tallies VALUES (?, ?, ?, ?, ?, ?)", rows)
            older = f"SELECT rowid FROM tallies WHERE kind = ? AND resource = ? ORDER BY rowid DESC LIMIT {KEPT}, -1"
            database.executemany(f"DELETE FROM tallies WHERE rowid IN ({older})", seen)
            if (_pragma(database, "page_count") - _pragma(database, "freelist_count")) * 4096 > MAX_BYTES:
                half = "SELECT rowid FROM tallies ORDER BY rowid LIMIT (SELECT count(*) / 2 FROM tallies)"
                database.execute(f"DELETE FROM tallies WHERE rowid IN ({half})")
            database.execute("COMMIT")


def read(kinds: Iterable[str]) -> list[Tally]:
    """What is known of these kinds; of each kind and resource, the oldest first."""
    if (path := _path()) is None:
        return []
    with _forgiving(path):
        if path.exists():
            with _opened(path) as database:
                database.execute("BEGIN")
                if _is_ours(database):
                    query = "SELECT * FROM tallies WHERE kind = ? ORDER BY resource, rowid"
                    return [_tally(kind, row) for kind in kinds for row in database.execute(query, [_storable(kind)])]
    return []


def _tally(kind: str, row: tuple[Any, ...]) -> Tally:
    """SQLite keeps no checksums, so a changed bit can make a row of anything."""
    match row:
        case _, str(), _, int(), int(), _ if all(type(each) in (int, float) and 0 <= each < 1e15 for each in row[2:]):
            return Tally(kind, *row[1:])
    raise OSError("it is damaged")


def _opened(path: Path) -> "closing[Connection]":
    import sqlite3

    return closing(sqlite3.connect(path, timeout=_PATIENCE, isolation_level=None))


def _path() -> Path | None:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    chosen = os.environ.get("SYNCHRO_HISTORY")
    if chosen == "off" or not (chosen or os.path.isabs(state)):  # without a home, "~" stays as it is
        return None
    return Path(chosen) if chosen else Path(state, "synchro", "history.sqlite")


def _storable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def _pragma(database: "Connection", name: str) -> int:
    return int(database.execute(f"PRAGMA {name}").fetchone()[0])


def _is_ours(database: "Connection") -> bool:
    """False for an empty file. Any other that we cannot use is an error, and is left as it is."""
    if _pragma(database, "application_id") != _APPLICATION:
        if _pragma(database, "schema_version"):
            raise OSError("it is another program's database")
        return False
    if (version := _pragma(database, "user_version")) != VERSION:
        raise OSError(f"it has format version {version}, and this synchro reads {VERSION}")
    return True


@contextmanager
def _forgiving(path: Path) -> Iterator[None]:
    import sqlite3

    try:
        yield
    except (OSError, sqlite3.Error, UnicodeDecodeError) as error:  # the last from a message about a damaged schema
        cause = getattr(error, "strerror", None) or error
        advice = 'set SYNCHRO_HISTORY to another file, or to "off"'
        say(f"going on without the history in {path}: {cause}; {advice}")
