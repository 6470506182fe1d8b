"""Runs a job as a child, and passes on to its ranks the signals that should end it."""

import contextlib
import ctypes
import signal
import subprocess
import sys
from typing import Any

import psutil

_PR_SET_PDEATHSIG = 1


def supervise(command: list[str], environment: dict[str, str], timeout: float | None = None, **streams: Any) -> int:
    """The job's exit status."""
    # In a session of its own, a terminal's Ctrl-C reaches it once, through us.
    job = subprocess.Popen(command, env=environment, start_new_session=True, preexec_fn=_end_with_parent, **streams)
    with job:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda got, _: _pass_on(job, signal.SIGTERM if got == signal.SIGHUP else got))
        try:
            status = job.wait(timeout)
        except subprocess.TimeoutExpired:
            job.terminate()
            raise
    return status if status >= 0 else 128 - status


def _end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def _pass_on(job: "subprocess.Popen[bytes]", number: int) -> None:
    """Straight to the ranks on this host: Open MPI's launcher would kill them before they could checkpoint."""
    reached = False
    with contextlib.suppress(psutil.Error):
        processes = psutil.Process(job.pid).children(recursive=True)
        ranks = [process for process in processes if _is_rank(process)]
        for rank in ranks:
            if rank.parent() not in ranks:  # a rank's own forks are its business
                rank.send_signal(number)
                reached = True
    if not reached:
        job.send_signal(number)


def _is_rank(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.cmdline()[1:] == ["-P", "-m", "synchro.cli.rank"]
    return False
