"""POSIX signals: the one that the doorbell raises, and those that a program turns into synchro signals."""

import _thread
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import Any

from synchro.core.control import check_name
from synchro.core.errors import suggest
from synchro.system.failure import CHECKPOINTED


def number_of(name: str | int) -> int:
    known = signal.Signals.__members__
    if isinstance(name, int):
        return int(signal.Signals(name))
    if name not in known:
        raise ValueError(f'there is no OS signal "{name}"{suggest(name.upper(), known)}')
    return int(known[name])


def doorbell_signal() -> int:
    """SIGURG is ignored by default, and SIGUSR1 and SIGUSR2 belong to MPICH and Slurm."""
    return number_of(os.environ.get("SYNCHRO_SIGNAL", "SIGURG"))


def translations(os_signals: Mapping[str, str] | None) -> dict[int, str]:
    """The synchro signal for the number of each OS signal."""
    if not isinstance(os_signals, Mapping | None):
        raise TypeError(f'os_signals is a dict such as {{"SIGTERM": "checkpoint"}}, not {os_signals!r}')
    numbered = {number_of(name): target for name, target in (os_signals or {}).items()}
    for number, target in numbered.items():
        check_name(target)
        if number in (signal.SIGKILL, signal.SIGSTOP, doorbell_signal()):
            raise ValueError(f"{signal.Signals(number).name} cannot be turned into a synchro signal")
    return numbered


def repeater(number: int) -> type:
    """A handler that returns an instance is called again at the interpreter's next check for signals.

    The instance dies after the handler's frame has gone, and its finalizer is C code. A signal raised from
    inside the handler would be noticed inside the handler, at the same unsafe place.
    """
    return type("Repeat", (), {"__del__": staticmethod(partial(_thread.interrupt_main, number))})  # type: ignore[arg-type]


@contextmanager
def handling(number: int, handler: Callable[[int, FrameType | None], Any]) -> Iterator[None]:
    earlier = signal.signal(number, handler)
    try:
        yield
    except SystemExit as exiting:
        if number == signal.SIGTERM and exiting.code == CHECKPOINTED:
            earlier = signal.SIG_IGN  # Slurm sends another, which would turn the exit status into 143
        raise
    finally:
        signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


def handle_all(stack: ExitStack, numbers: Mapping[int, str], handler: Callable[[int, Any], Any]) -> None:
    for number in numbers:
        stack.enter_context(handling(number, handler))
