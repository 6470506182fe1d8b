"""Starts, finds and signals all the processes of a job on this host, whatever groups and sessions they have made."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

from synchro.launchers.environment import RANK_MARKS
from synchro.system import identity, segments

if TYPE_CHECKING:
    from psutil import Process

MARKS = "SYNCHRO_ATTEMPTS"
"""Inherited by every process of a job. It names the attempt, after those that it runs inside."""

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_LAUNCHERS = ("mpiexec", "mpirun", "hydra_", "prterun", "prted", "orterun", "orted", "srun")
_spawned: set[int] = set()


@cache
def machine() -> dict[str, str]:
    """Where all of these are equal, process ids and the readings of `clock` mean the same."""
    spaces = identity.namespace("pid") + identity.namespace("time")
    return {"host": os.uname().nodename, "boot": identity.boot(), "spaces": spaces}


def clock() -> float:
    """The one that the system stamps new processes with."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.time()


def spawn(
    command: Sequence[Any],
    environment: dict[bytes, bytes],
    streams: Sequence[int],
    blocked: Iterable[int] = (),
    passed: Sequence[int] = (),
) -> int:
    """Starts it in a session of its own, for `reap`. In conda's Python, `posix_spawn` can make no session."""
    stdin, stdout, stderr = streams
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked) if blocked else None
    try:
        child = subprocess.Popen(
            command, env=environment, stdin=stdin, stdout=stdout, stderr=stderr, pass_fds=passed, start_new_session=True
        )
    finally:
        if mask is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    child.returncode = 0  # or Popen would reap it
    _spawned.add(child.pid)
    return child.pid


def reap() -> Iterator[tuple[int, int]]:
    """The id and the exit status of each child that has ended."""
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            _spawned.discard(child[0])
            yield child[0], os.waitstatus_to_exitcode(child[1])


def _prctl(option: int, value: int) -> bool:
    import ctypes

    return sys.platform == "linux" and not ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def end_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


@cache
def inherit_orphans() -> bool:
    """Makes this process the parent of every descendant that loses its own. False where the system cannot."""
    return _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def has_exited(pid: int) -> bool:
    """Of a child, which is left to be reaped."""
    with contextlib.suppress(ChildProcessError, AttributeError):  # a template's child; a system without waitid
        return bool(os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT))
    return False


def has_left_some(leader: int, mark: str) -> bool:
    """A quick look for what a job that has ended may have left behind: in its group, or among the orphans."""
    with contextlib.suppress(OSError):
        os.killpg(leader, 0)
        return True
    for pid in set(map(int, _read(f"/proc/self/task/{os.getpid()}/children").split())) - _spawned:
        variables = _read(f"/proc/{pid}/environ")  # empty in the middle of an exec
        with contextlib.suppress(OSError):
            if not variables or mark.encode() in variables or os.getsid(pid) == leader:
                return True
    return False


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.readall()
    return b""


def lives(pid: int, seen: float) -> bool:
    """Whether the process that had this id at that `clock` reading still runs. A later one began after it."""
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        began = process.create_time() - (psutil.boot_time() if sys.platform == "linux" else 0)
        return began <= seen + 0.02 and _runs(process)
    return False


def _runs(process: "Process") -> bool:
    import psutil

    with contextlib.suppress(psutil.Error):
        process.send_signal(0)  # one that we may not signal is not ours to wait for
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    return False


class Family:
    """The processes that bear a mark or are in a session, and their descendants."""

    def __init__(self, mark: str | None, session: int | None) -> None:
        self._mark = mark
        self._session = session
        self._litter: set[str] = set()
        self._known: set[Process] = set()  # remembered, since one may lose its last tie when its parent dies

    def members(self) -> set["Process"]:
        import psutil

        children, found = defaultdict(list), []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                if session := os.getsid(pid):  # 0 for the kernel's threads
                    process = psutil.Process(pid)
                    children[process.ppid()].append(process)
                    if session == self._session or process in self._known or self._marked(process):
                        found.append(process)
        for process in found:
            found += children.pop(process.pid, [])
        self._known = {process for process in found if process.pid != os.getpid() and _runs(process)}
        if not self._known:
            self._session = None  # its number is free for others now
        return self._known

    def _marked(self, process: "Process") -> bool:
        return bool(self._mark) and self._mark in process.environ().get(MARKS, "").split()

    def alive(self) -> bool:
        return any(map(_runs, self._known)) or bool(self.members())

    def send(self, number: int) -> None:
        """Goes round mpiexec where it can: Open MPI's would kill the ranks before they could checkpoint."""
        members = self.members()
        if number in (signal.SIGTERM, signal.SIGKILL):
            for process in members:
                self._litter.update(litter(process))
        if number in (signal.SIGKILL, signal.SIGCONT):
            _send(members, number)
        elif number == signal.SIGSTOP:
            stopped: set[Process] = set()
            while members - stopped:  # one may fork before it stops
                _send(members - stopped, number)
                stopped, members = stopped | members, self.members()
        else:
            ranks, others = _sort(members)
            leader = [process for process in members if process.pid == self._session]
            if number == signal.SIGTERM:
                _send(ranks + others if ranks else members, number)
            else:
                _send(ranks or leader, number)

    def tidy(self) -> None:
        """Once all have ended."""
        segments.free(self._litter)


def litter(process: "Process") -> list[str]:
    """What MPI would leave behind, if this process were killed now."""
    import psutil

    paths = segments.mapped_by(process.pid)
    with contextlib.suppress(psutil.Error):
        if process.name().startswith(_LAUNCHERS):
            paths.append(segments.folder_of(process.pid, process.environ()))
    return paths


def _sort(members: set["Process"]) -> tuple[list["Process"], list["Process"]]:
    """The ranks, and what is neither a launcher nor a rank's own fork, which is that rank's business."""
    import psutil

    parents, others = {}, []
    for process in members:
        with contextlib.suppress(psutil.Error):
            if process.name().startswith(_LAUNCHERS):
                continue
            if process.environ().keys() & RANK_MARKS:
                parents[process] = process.parent()
            else:
                others.append(process)
    return [rank for rank, parent in parents.items() if parent not in parents], others


def _send(processes: Iterable["Process"], number: int) -> None:
    import psutil

    # Parents first: a shell must not see its child die, and go on to its next line.
    for process in sorted(processes, key=lambda process: (process.create_time(), process.pid)):
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
