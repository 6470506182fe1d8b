"""Ends the whole job when one rank fails. It imports no MPI: without one, Python behaves as ever."""

import contextlib
import math
import os
import sys
import threading
import time
import traceback
from types import TracebackType
from typing import Any, NoReturn

from synchro.system import segments

CHECKPOINTED = 75
INTERRUPTED = 130
PACKAGE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")


def world() -> Any:
    """The world communicator, if MPI is running and there are other ranks that could be left waiting."""
    mpi = sys.modules.get("mpi4py.MPI")
    if not mpi or not mpi.Is_initialized() or mpi.Is_finalized():
        return None
    comm = getattr(sys.modules.get("synchro.runtime.world"), "WORLD", mpi.COMM_WORLD)
    return comm if comm.size > 1 else None


def describe(error: BaseException, who: str) -> tuple[str, int]:
    """The report of a failure, and the job's exit status."""
    status, verb = 1, "failed"
    if isinstance(error, KeyboardInterrupt):
        status, verb = INTERRUPTED, "was interrupted"
    elif isinstance(error, SystemExit):
        verb = f"called sys.exit({error.code!r}) in the middle of the run"
        # The other ranks have not finished, so the job must look neither complete nor checkpointed.
        if isinstance(error.code, int) and error.code % 256 not in (0, CHECKPOINTED):
            status = error.code % 256
        if "synchro.runtime.world" not in sys.modules:  # before any run, as after a wrong argument
            return f"synchro: {who} called sys.exit({error.code!r})\n", status
    return f"synchro: {who} {verb}:\n" + explain(error), status


def explain(error: BaseException) -> str:
    """The traceback. synchro's own frames are left out, unless the error is one that it did not mean to raise."""
    report = traceback.TracebackException.from_exception(error)
    if not error.__traceback__:  # it was never raised, so show how the program got here
        report.stack = traceback.extract_stack()
    last = report.stack[-1]
    if (
        not (error.__traceback__ and _is_ours(last))
        or (last.line or "").startswith("raise ")
        or not isinstance(error, Exception)
    ):
        theirs = [frame for frame in report.stack if not (_is_ours(frame) or frame.filename.startswith("<frozen"))]
        only_threading = all(frame.filename == threading.__file__ for frame in theirs)
        report.stack = traceback.StackSummary.from_list([] if only_threading else theirs)
    return "".join(report.format())


def _is_ours(frame: traceback.FrameSummary) -> bool:
    return frame.filename.startswith((PACKAGE, "<synchro>"))


def say(text: str) -> None:
    """Tells the user something. It bypasses Python's buffer, which the main thread may be in the middle of."""
    _write(f"synchro: {text}\n")


def _write(text: str) -> None:
    with contextlib.suppress(OSError), open(2, "w", errors="backslashreplace", closefd=False) as stderr:
        stderr.write(text)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def abort(text: str, status: int) -> NoReturn:
    """Prints `text` and ends every rank, without waiting for threads or exit handlers."""
    flush_output()
    _write(text)
    time.sleep(0.1)  # a launcher drops the output that it has not forwarded when the abort reaches it
    if comm := world():
        segments.free(segments.mapped_by(os.getpid()))
        comm.Abort(status)
    os._exit(status)


def abort_in_turn(text: str, status: int, rank: int, delay: float = 0.0) -> NoReturn:
    """Lets lower ranks go first, so that a failure on all ranks is printed once."""
    flush_output()
    with contextlib.suppress(KeyboardInterrupt):
        time.sleep(delay + 0.6 * math.log2(1 + rank))
    abort(text, status)


def abort_on_uncaught_exceptions() -> None:
    """Without this, a rank that raises outside a run waits in MPI_Finalize, and the others wait for it."""
    earlier, pid = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if os.getpid() == pid and (comm := world()):
            abort_in_turn(*describe(error, f"rank {comm.rank}"), comm.rank)
        if earlier is sys.__excepthook__ and any(map(_is_ours, traceback.extract_tb(trace))):
            sys.stderr.write(explain(error))
        else:
            earlier(kind, error, trace)

    sys.excepthook = hook
