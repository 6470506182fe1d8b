"""Copies a job's files in and out, where it runs. As a program, it does the last list on its standard input.

With the argument "out", the copies are on disk when it ends.
"""

import contextlib
import errno
import json
import os
import shutil
import signal
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from synchro.launchers.job import LaunchError

_UNSYNCABLE = (errno.ENOENT, errno.EACCES, errno.EINVAL, errno.EROFS, errno.ENOTSUP, errno.EBADF)
"""Its reader has taken it away already, we may only pass through it, or its file system cannot sync a folder."""


def copy(source: str, target: str) -> list[str]:
    """Copies a file or a folder to exactly `target`. Each is a path or an fsspec URL.

    A local file appears whole or not at all. Returns the local paths that it wrote.
    """
    written: list[str] = []
    try:
        if target.startswith(("file://", "local://")):
            import fsspec

            target = fsspec.url_to_fs(target)[1]
        if "://" in target and "://" in source:
            import tempfile

            with tempfile.TemporaryDirectory(dir=".") as scratch:
                _fetch(source, f"{scratch}/file", [])
                _deliver(f"{scratch}/file", target)
        elif "://" in target:
            _deliver(source, target)
        else:
            _fetch(source, target, written)
    except Exception as error:  # each file system has exceptions of its own
        cause = "there is no such file" if isinstance(error, FileNotFoundError) else str(error) or repr(error)
        if isinstance(error, ImportError) and error.name == "fsspec":
            cause = "URLs need fsspec; install synchro-mpi[cluster]"
        raise LaunchError(" ".join(f"cannot copy {source} to {target}: {cause}".splitlines())) from None
    return written


def sync(paths: Iterable[str]) -> None:
    """Puts them on disk, with the folders that lead to them, since any of those may be new."""
    files = [Path(os.path.realpath(path)) for path in paths]
    for path in dict.fromkeys([*files, *(folder for file in files for folder in file.parents)]):
        try:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno not in _UNSYNCABLE:
                raise LaunchError(f"cannot write {path}: {error.strerror}") from None


def _fetch(source: str, target: str, written: list[str]) -> None:
    if "://" not in source:
        written.append(target)
        if os.path.isdir(source):
            if os.path.realpath(target).startswith(os.path.realpath(source) + os.sep):
                raise ValueError("the target is inside the source")
            shutil.copytree(source, target, copy_function=partial(_fetch, written=written), dirs_exist_ok=True)
            return
        with _whole(target) as unfinished:
            shutil.copy2(source, unfinished)
        return
    import fsspec

    system, path = fsspec.url_to_fs(source)
    # Not `get`, which takes * and [ in a name for a pattern. Over HTTP, every page looks like a folder.
    inside = [] if system.isfile(path) else system.find(path)
    for file in inside or [path]:
        written.append(target + file.removeprefix(path.rstrip("/")) if inside else target)
        with _whole(written[-1]) as unfinished:
            system.get_file(file, unfinished)


def _deliver(source: str, target: str) -> None:
    import fsspec

    system, path = fsspec.url_to_fs(target)
    inside = [os.path.join(folder, name) for folder, _, names in os.walk(source) for name in names]
    for file in inside if os.path.isdir(source) else [source]:
        there = f"{path.rstrip('/')}/{os.path.relpath(file, source)}" if inside else path
        system.makedirs(there.rpartition("/")[0] or "/", exist_ok=True)
        system.put_file(file, there)


@contextlib.contextmanager
def _whole(target: str) -> Iterator[str]:
    if os.path.exists(target) and not os.path.isfile(target):  # the rename would replace a device or a pipe
        raise ValueError("the target is there already, and is not a regular file")
    os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
    unfinished = os.path.join(os.path.dirname(target), f".partial-{os.urandom(6).hex()}")  # jobs may share a target
    try:
        yield unfinished
        os.replace(unfinished, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(unfinished)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that no partial file stays
    try:
        copies = [path for pair in json.loads(sys.stdin.readlines()[-1])["pairs"] for path in copy(*pair)]
        if sys.argv[1:] == ["out"]:
            sync(copies)
    except LaunchError as error:
        sys.exit(str(error))
