"""The interface of every launcher."""

import contextlib
import os
import select
import signal
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Self

from synchro.launchers.job import Ended, Job


class Launcher(ABC):
    """Runs jobs somewhere. Only `wait` and `close` block, and one thread makes all calls.

    Every job that is started or adopted comes back from `collect` exactly once, whatever goes wrong with it.
    Orders for a job that has ended are ignored.

    To write one, define the four abstract methods. Add each job to `jobs`, and call `report` when it ends.
    """

    def __init__(self) -> None:
        self.jobs: set[Job] = set()
        """Those started or adopted, and not yet collected."""
        self._reported: deque[Ended] = deque()
        self._readable, self._writable = os.pipe()
        os.set_blocking(self._readable, False)
        os.set_blocking(self._writable, False)

    @abstractmethod
    def start(self, job: Job) -> None:
        """Raises `Taken` if the job's folder holds an attempt already."""

    @abstractmethod
    def adopt(self, job: Job) -> None:
        """Follows a job that an earlier caller started, or was about to start. Its folder may have moved.

        If it has not started and is in no queue, it is barred from starting and ends as "unstarted".
        """

    @abstractmethod
    def cancel(self, job: Job, grace: float | None = None) -> None:
        """TERM to every process, and KILL after `grace` seconds, by default the job's. A later call may shorten it."""

    @abstractmethod
    def send_signal(self, job: Job, number: int) -> None:
        """To the ranks, or else the command's own process. SIGSTOP and SIGCONT go to all of its processes."""

    def start_together(self, jobs: Sequence[Job]) -> None:
        """Starts all at the same time, or none. Those that are not to blame then end as "refused"."""
        for job in jobs:
            self.jobs.add(job)
            self.report(Ended(job, "refused", reason=f"{type(self).__name__} cannot start jobs together"))

    def suspend(self, job: Job) -> None:
        """It keeps its cores, and its wall time runs on."""
        self.send_signal(job, signal.SIGSTOP)

    def resume(self, job: Job) -> None:
        self.send_signal(job, signal.SIGCONT)

    def report(self, ended: Ended) -> None:
        """For the launcher's own use, from any thread."""
        self._reported.append(ended)
        with contextlib.suppress(BlockingIOError):
            os.write(self._writable, b"\n")

    def fileno(self) -> int:
        """Becomes readable when `collect` should be called. It never changes, and no timer is needed beside it."""
        return self._readable

    def collect(self) -> list[Ended]:
        """The jobs that have ended since the last call; perhaps none."""
        with contextlib.suppress(BlockingIOError):
            os.read(self._readable, 1 << 16)
        ended = [self._reported.popleft() for _ in range(len(self._reported))]
        self.jobs.difference_update(each.job for each in ended)
        return ended

    def wait(self, timeout: float | None = None) -> list[Ended]:
        """Sleeps until a job has ended, and collects. Returns nothing after `timeout` seconds, or with no jobs."""
        end = None if timeout is None else time.monotonic() + timeout
        poll = select.poll()
        poll.register(self, select.POLLIN)
        while self.jobs and poll.poll(None if end is None else 1000 * max(0, end - time.monotonic())):
            if ended := self.collect():
                return ended
        return []

    def close(self) -> None:
        """Jobs that survive their caller run on. Others are cancelled and waited for."""
        if self._readable >= 0:
            os.close(self._readable)
            os.close(self._writable)
            self._readable = self._writable = -1

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
