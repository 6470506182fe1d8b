"""Copies a job's files in and out, where it runs. As a program, it does the last list on its standard input."""

import contextlib
import json
import os
import shutil
import signal
import sys
from collections.abc import Iterator

from synchro.launchers.job import LaunchError


def copy(source: str, target: str) -> None:
    """Copies a file or a folder to exactly `target`. Each is a path or an fsspec URL.

    A local file appears whole or not at all.
    """
    try:
        if "://" in target and "://" in source:
            import tempfile

            with tempfile.TemporaryDirectory(dir=".") as scratch:
                _fetch(source, f"{scratch}/file")
                _deliver(f"{scratch}/file", target)
        elif "://" in target:
            _deliver(source, target)
        else:
            _fetch(source, target)
    except Exception as error:  # each file system has exceptions of its own
        cause = "there is no such file" if isinstance(error, FileNotFoundError) else str(error) or repr(error)
        if isinstance(error, ImportError) and error.name == "fsspec":
            cause = "URLs need fsspec; install synchro-mpi[cluster]"
        raise LaunchError(" ".join(f"cannot copy {source} to {target}: {cause}".splitlines())) from None


def _fetch(source: str, target: str) -> None:
    if "://" not in source:
        if os.path.isdir(source):
            if os.path.realpath(target).startswith(os.path.realpath(source) + os.sep):
                raise ValueError("the target is inside the source")
            shutil.copytree(source, target, copy_function=_fetch, dirs_exist_ok=True)
            return
        with _whole(target) as partial:
            shutil.copy2(source, partial)
        return
    import fsspec

    system, path = fsspec.url_to_fs(source)
    # Not `get`, which takes * and [ in a name for a pattern. Over HTTP, every page looks like a folder.
    inside = [] if system.isfile(path) else system.find(path)
    for file in inside or [path]:
        with _whole(target + file.removeprefix(path.rstrip("/")) if inside else target) as partial:
            system.get_file(file, partial)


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
    os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
    partial = os.path.join(os.path.dirname(target), f".partial-{os.urandom(6).hex()}")  # jobs may share a target
    try:
        yield partial
        os.replace(partial, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that no partial file stays
    try:
        for pair in json.loads(sys.stdin.readlines()[-1])["pairs"]:
            copy(*pair)
    except LaunchError as error:
        sys.exit(str(error))
