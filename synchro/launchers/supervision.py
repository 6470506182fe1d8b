"""Runs one MPI job in the foreground, on the caller's terminal, and passes on the signals that should end it."""

import os
import signal
import subprocess
from contextlib import ExitStack
from typing import Any

from synchro.launchers import mpiexec
from synchro.launchers.job import Job
from synchro.launchers.processes import Family, end_with_parent


def command_line(job: Job) -> tuple[list[str], dict[str, str]]:
    """With its environment. Of the job, only the command, `env` and `ranks` count."""
    return [*mpiexec.launcher(job.ranks or 1), *map(os.fsdecode, job.command)], {**os.environ, **job.env}


def supervise(job: Job, timeout: float | None = None, **streams: Any) -> int:
    """The job's exit status."""
    command, environment = command_line(job)
    # In a session of its own, a terminal's Ctrl-C reaches it once, through us.
    child = subprocess.Popen(command, env=environment, start_new_session=True, preexec_fn=end_with_parent, **streams)
    family = Family(None, child.pid)
    with ExitStack() as stack:
        stack.callback(family.tidy)
        stack.enter_context(child)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda got, _: family.send(signal.SIGTERM if got == signal.SIGHUP else got))
        try:
            status = child.wait(timeout)
        except subprocess.TimeoutExpired:
            family.send(signal.SIGKILL)
            raise
    return status if status >= 0 else 128 - status
