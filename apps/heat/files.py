"""The plate on disk. Only rank 0 touches a file, so the ranks need no shared file system."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib.format import write_array_header_1_0

from synchro.apps.heat.strip import Grid, Strip
from synchro.storage import Format, StorageError, frame, replacing

CHECKPOINT = Format("heat checkpoint", version=1)
"""A record with the shape and the step, then one for each block of rows."""


def check_writable(strip: Strip, path: Path) -> None:
    """Collective. Fails now, and not after hours of work."""

    def probe() -> None:
        if path.is_dir():
            raise StorageError(f"{path} is a folder")
        tempfile.TemporaryFile(dir=path.parent).close()

    _on_first(strip, path, probe)


def save(strip: Strip, path: Path) -> None:
    """Collective. The earlier checkpoint stays until this one is wholly on disk."""

    def write(file: IO[bytes], blocks: Iterable[Grid]) -> None:
        file.write(CHECKPOINT.title)
        file.writelines(frame({"shape": strip.shape, "step": strip.step}))
        for block in blocks:
            file.writelines(frame(block))

    _write(strip, path, write)


def export(strip: Strip, path: Path) -> None:
    """Collective. Writes the plate for `numpy.load`."""

    def write(file: IO[bytes], blocks: Iterable[Grid]) -> None:
        write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": strip.shape})
        for block in blocks:
            file.write(block.astype("<f8").tobytes())

    _write(strip, path, write)


def resume(strip: Strip, path: Path) -> None:
    """Collective. Fills the plate from a checkpoint made on any number of ranks, if there is one."""
    # The whole file is checked first, since a failure halfway would leave ranks waiting for their rows.
    step = _on_first(strip, path, lambda: _checked_step(path, strip.shape) if path.exists() else None)
    if step is not None:
        strip.step = step
        strip.scatter(_rows(path, strip.shape[1]))


def _checked_step(path: Path, shape: tuple[int, int]) -> int:
    match next((record for record, _ in CHECKPOINT.records(path)), None):
        case {"shape": (int(rows), int(columns))} if (rows, columns) != shape:
            raise StorageError(f"{path} is the checkpoint of a plate with --rows {rows} --columns {columns}")
        case {"shape": (int(), int(columns)), "step": int(step)} if sum(1 for _ in _rows(path, columns)) == shape[0]:
            return step
    raise StorageError(f"{path} is cut short, or damaged")


def _rows(path: Path, columns: int) -> Iterator[Grid]:
    for record, _ in CHECKPOINT.records(path):
        if isinstance(record, np.ndarray) and record.shape[1:] == (columns,) and record.dtype.kind == "f":
            yield from record


def _write(strip: Strip, path: Path, write: Callable[[IO[bytes], Iterable[Grid]], None]) -> None:
    blocks = strip.gather()

    def attempt() -> None:
        with replacing(path) as file:
            write(file, blocks)

    failure = _attempt(path, attempt) if strip.comm.rank == 0 else None
    for _ in blocks:  # the other ranks send theirs; after a failure, rank 0 takes what is left
        pass
    _share(strip, failure)


def _on_first(strip: Strip, path: Path, action: Callable[[], Any]) -> Any:
    return _share(strip, _attempt(path, action) if strip.comm.rank == 0 else None)


def _attempt(path: Path, action: Callable[[], Any]) -> Any:
    """The action's value, or its failure."""
    try:
        return action()
    except OSError as error:
        return StorageError(f"{path}: {error.strerror}")
    except StorageError as error:
        return error


def _share(strip: Strip, outcome: Any) -> Any:
    """Every rank gets rank 0's value, or raises its failure."""
    if isinstance(outcome := strip.comm.bcast(outcome), StorageError):
        raise outcome
    return outcome
