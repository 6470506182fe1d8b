"""Keeps rows on disk while they wait for a rank that cannot confirm."""

import pickle
import tempfile
from collections.abc import Callable
from typing import IO

import numpy as np

from synchro.core.rows import Rows


class Shelf:
    """One unnamed file in TMPDIR, which is gone when nothing waits in it, and with the process."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._waiting = 0

    def __call__(self, rows: Rows) -> Callable[[], Rows]:
        file = self._file = self._file or tempfile.TemporaryFile(prefix="synchro-")  # noqa: SIM115
        start, schema = file.seek(0, 2), rows.schema
        try:
            pickle.dump((rows.records.tobytes(), rows.bulk), file, pickle.HIGHEST_PROTOCOL)
        except OSError as error:
            error.add_note("while storing reports that wait for a silent rank; set TMPDIR to a larger disk")
            raise
        self._waiting += 1

        def fetch() -> Rows:
            file.seek(start)
            packed, bulk = pickle.load(file)
            self._waiting -= 1
            if not self._waiting:
                file.close()
                self._file = None
            return Rows(schema, np.frombuffer(packed, schema.dtype), bulk)

        return fetch
