"""Reads a file again when the user has changed it."""

from collections.abc import Callable
from pathlib import Path

from synchro.core.errors import SynchroError
from synchro.system.failure import say


class Watched:
    """`take` reads the file and puts it to use. A fault in the first version raises; in a later one it is only told."""

    def __init__(self, path: Path, take: Callable[[Path], None], meanwhile: str) -> None:
        self.faulty = False
        self._path, self._take, self._meanwhile = path, take, meanwhile
        self._seen = self._stamp()  # before the reading, so that a change in between is not missed
        take(path)

    def changed(self) -> bool:
        if (stamp := self._stamp()) == self._seen:
            return False
        self._seen = stamp
        try:
            self._take(self._path)
            self.faulty = False
        except SynchroError as error:
            say(f"{error}. {self._meanwhile}")
            self.faulty = True
        return not self.faulty

    def _stamp(self) -> tuple[int, ...]:
        try:
            found = self._path.stat()
        except OSError:
            return ()
        return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
