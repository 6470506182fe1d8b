"""How this process is ending, for its hub. Python does not tell exit handlers the exit status."""

import builtins
import dis
import sys
import threading
from collections.abc import Callable
from functools import cache, wraps
from types import FrameType
from typing import Any, NoReturn

from synchro.system.failure import CHECKPOINTED

ENDINGS = ("finished", "checkpointed", "failed")
"""From the best to the worst."""

_noted: list[tuple[str, FrameType]] = []
"""What the latest SystemExit would mean, and the program's outermost frame."""


def ending(error: BaseException | None) -> str:
    """How a member of a hub has ended, if this is what ended it."""
    code = error.code if isinstance(error, SystemExit) else error
    return "finished" if code in (None, 0) else "checkpointed" if code == CHECKPOINTED else "failed"


def note(exiting: SystemExit) -> None:
    if threading.current_thread() is threading.main_thread():
        frame = sys._getframe()
        while frame.f_back:
            frame = frame.f_back
        _noted[:] = [(ending(exiting), frame)]


def forget() -> None:
    _noted.clear()


@cache
def watch() -> None:
    """Has `sys.exit`, `exit` and `quit` note their status from now on."""
    for names, name in ((vars(sys), "exit"), (vars(builtins), "exit"), (vars(builtins), "quit")):
        if name in names:  # `python -S` has only the first
            names[name] = _noting(names[name])


def _noting(earlier: Callable[[Any], NoReturn]) -> Callable[[Any], NoReturn]:
    @wraps(earlier)
    def noting(code: Any = None) -> NoReturn:
        note(SystemExit(code))
        earlier(code)

    return noting


def crashed() -> bool:
    return hasattr(sys, "last_value")


def verdict() -> str:
    """In an exit handler. A SystemExit was caught if the program went on to its last line."""
    if crashed():
        return "failed"
    for meaning, frame in _noted:
        if not dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN"):
            return meaning
    return "finished"
