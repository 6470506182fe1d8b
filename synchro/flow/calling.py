"""Runs a Python function as a job: `python -m synchro.flow.calling FOLDER` turns the call there into a result."""

import contextlib
import os
import sys
from functools import cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from synchro.flow import values
from synchro.system.failure import world

if TYPE_CHECKING:
    from synchro.flow.work import Call

CALL, RESULT = "call", "result"


def prepare(call: "Call", folder: str) -> tuple[list[str], dict[str, str]]:
    """Writes the call. Gives the command that carries it out, and the modules that may be imported ahead of it."""
    path = tuple(each if each.startswith("/") else os.path.abspath(each) for each in map(os.fspath, sys.path))
    data = values.pickled((call.function, call.arguments, dict(call.keywords)))
    os.makedirs(folder, exist_ok=True)
    with contextlib.suppress(FileExistsError), open(f"{folder}/{CALL}", "xb") as stream:  # or a job is reading it
        stream.writelines([_pickled_path(path), data])
    return [sys.executable, "-P", "-m", "synchro.flow.calling", folder], _preload(call, data, path)


@cache
def _pickled_path(path: tuple[str, ...]) -> bytes:
    return values.pickled(path)


@cache
def _file_of(module: str, _path: tuple[str, ...]) -> str:
    return getattr(find_spec(module), "origin", None) or ""


def _preload(call: "Call", pickled: bytes, path: tuple[str, ...]) -> dict[str, str]:
    preload = {"cloudpickle": _file_of("cloudpickle", path)}
    named, scope = b"numpy" in pickled, getattr(call.function, "__globals__", {})
    used = named or ("numpy" in sys.modules and any(each is sys.modules["numpy"] for each in scope.values()))
    # A function that touches the environment may mean to set NumPy's threads before it imports it.
    if used and b"environ" not in pickled and b"putenv" not in pickled:
        preload["numpy"] = file = _file_of("numpy", path)
        if b"random" in pickled or not named:  # it makes every fork slower, so only where it may be needed
            preload["numpy.random"] = os.path.join(os.path.dirname(file), "random", "__init__.py")
    return preload


def result(folder: str) -> Any:
    with open(f"{folder}/{RESULT}", "rb") as file:
        return values.restore(file.read())


def main() -> None:
    import pickle

    folder = os.open(sys.argv[1], os.O_RDONLY)  # it stays good when the run is moved
    opener = partial(os.open, mode=0o666, dir_fd=folder)
    with open(CALL, "rb", opener=opener) as file:
        sys.path[:] = pickle.load(file)
        function, arguments, keywords = pickle.load(file)
    value = function(*arguments, **keywords)
    if (ranks := world()) and ranks.rank:
        return
    data, name = values.dump(value), f"{RESULT}.{os.urandom(4).hex()}"
    with open(name, "wb", opener=opener) as file:
        file.write(data)
    os.replace(name, RESULT, src_dir_fd=folder, dst_dir_fd=folder)


if __name__ == "__main__":
    main()
