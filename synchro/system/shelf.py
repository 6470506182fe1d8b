"""Keeps rows on disk while they wait for a rank that cannot confirm."""

import pickle
import tempfile
from collections.abc import Callable

import numpy as np

from synchro.core.rows import Rows


class _File:
    def __init__(self) -> None:
        self.handle = tempfile.TemporaryFile(prefix="synchro-")  # noqa: SIM115
        self.waiting = 0
        """The bytes that are yet to be fetched."""


class Shelf:
    """Unnamed files in TMPDIR. Each is gone when nothing waits in it, and with the process."""

    def __init__(self) -> None:
        self._file: _File | None = None

    def __call__(self, rows: Rows) -> Callable[[], Rows]:
        # A file that is half spent is left to drain. It would grow for ever while some rows always wait.
        if not (self._file and self._file.waiting and self._file.handle.seek(0, 2) < 2 * self._file.waiting):
            self._file = _File()
        file, schema = self._file, rows.schema
        start = file.handle.seek(0, 2)
        try:
            pickle.dump((rows.records.tobytes(), rows.bulk), file.handle, pickle.HIGHEST_PROTOCOL)
        except OSError as error:
            error.add_note("while storing reports that wait for a silent rank; set TMPDIR to a larger disk")
            raise
        size = file.handle.tell() - start
        file.waiting += size

        def fetch() -> Rows:
            file.handle.seek(start)
            packed, bulk = pickle.load(file.handle)
            file.waiting -= size
            if not file.waiting:
                file.handle.close()
            return Rows(schema, np.frombuffer(packed, schema.dtype), bulk)

        return fetch
