"""Runs a Python function as a job: `python -m synchro.flow.calling FOLDER` turns the call there into a result."""

import contextlib
import os
import sys
from typing import TYPE_CHECKING, Any

from synchro.flow import values
from synchro.system.failure import world

if TYPE_CHECKING:
    from synchro.flow.work import Call

CALL, RESULT = "call", "result"


def prepare(call: "Call", folder: str) -> list[str]:
    """Writes the call, and gives the command that carries it out."""
    data = values.pickled([os.path.abspath(each) for each in sys.path])
    data += values.pickled((call.function, call.arguments, dict(call.keywords)))
    os.makedirs(folder, exist_ok=True)
    with contextlib.suppress(FileExistsError), open(f"{folder}/{CALL}", "xb") as file:  # or a job is reading it
        file.write(data)
    return [sys.executable, "-P", "-m", "synchro.flow.calling", folder]


def result(folder: str) -> Any:
    with open(f"{folder}/{RESULT}", "rb") as file:
        return values.restore(file.read())


def _main(path: str) -> None:
    import pickle
    from functools import partial

    folder = os.open(path, os.O_RDONLY)  # it stays good when the run is moved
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
    _main(sys.argv[1])
