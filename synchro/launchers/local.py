"""The launcher for this host."""

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence

from synchro.launchers import record
from synchro.launchers.job import Ended, Job, LaunchError, Taken
from synchro.launchers.launcher import Launcher


class Local(Launcher):
    """Starts each job at once, on this host, bound to no core.

    With `survive`, jobs run on when the caller closes the launcher or dies, and can be adopted. Without, they are
    cancelled then. They inherit the environment that the caller has now.
    """

    _steps = False
    _cores = math.inf

    def __init__(self, survive: bool = False) -> None:
        super().__init__()
        self._survive = survive
        self._environment = dict(os.environ)
        self._by_folder: dict[str, Job] = {}
        self._cancels: dict[Job, record.Entry] = {}
        self._unread = b""
        self._hire()

    def _hire(self) -> None:
        settings = {"caller": os.getpid(), "replies": self._writable, "survive": self._survive}
        settings |= {"steps": self._steps, "cores": self._cores}
        # A keeper that outlives the caller must not hold the caller's streams open.
        streams = subprocess.DEVNULL if self._survive else None
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", "-m", "synchro.launchers.keeper", json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=streams,
            stderr=streams,
            env=self._environment,
            pass_fds=[self._writable],
            start_new_session=True,
        )
        self._gone = threading.Event()
        threading.Thread(target=self._outwait, args=[os.dup(self._writable)], daemon=True).start()

    def _outwait(self, wake: int) -> None:
        self._keeper.wait()
        self._gone.set()
        with contextlib.suppress(OSError):
            os.write(wake, b" ")
        os.close(wake)

    def _tell(self, order: record.Entry) -> None:
        assert self._keeper.stdin
        if self._keeper.stdin.closed:
            raise LaunchError("this launcher is closed")
        with contextlib.suppress(BrokenPipeError):  # `collect` will find the keeper gone
            self._keeper.stdin.write(record.line(order))
            self._keeper.stdin.flush()

    def _add(self, jobs: Sequence[Job]) -> None:
        added = {str(job.folder): job for job in jobs}
        if len(added) < len(jobs) or not added.keys().isdisjoint(self._by_folder):
            raise Taken(f"{jobs[-1]} or one in its group has the folder of another job; give each its own")
        self._by_folder |= added
        self.jobs.update(jobs)

    def start(self, job: Job) -> None:
        self.start_together([job])

    def start_together(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            if self._survive:
                job.check_streams()
            record.prepare(job)
        self._add(jobs)
        self._tell({"do": "start", "jobs": [job.fields() for job in jobs]})

    def adopt(self, job: Job) -> None:
        self._add([job])
        self._tell({"do": "adopt", "job": job.fields()})

    def cancel(self, job: Job, grace: float | None = None) -> None:
        if job in self.jobs:
            self._cancels[job] = {"do": "cancel", "folder": job.folder, "grace": grace}
            self._tell(self._cancels[job])

    def send_signal(self, job: Job, number: int) -> None:
        if job in self.jobs:
            self._tell({"do": "signal", "folder": job.folder, "signal": signal.Signals(number).name})

    def collect(self) -> list[Ended]:
        data = b""
        with contextlib.suppress(BlockingIOError):
            data = os.read(self._readable, 1 << 20)
        if gone := self._gone.is_set():
            with contextlib.suppress(BlockingIOError):
                data += os.read(self._readable, 1 << 20)
        *lines, self._unread = (self._unread + data).split(b"\n")
        ended = [Ended.of(self._by_folder.pop(end["folder"]), end) for end in map(json.loads, lines)]
        for each in ended:
            self.jobs.remove(each.job)
            self._cancels.pop(each.job, None)
        if gone:
            self._replace_keeper()
        return ended

    def _replace_keeper(self) -> None:
        self._hang_up()
        if self._keeper.returncode > 0:
            raise LaunchError(f"`{sys.executable} -m synchro.launchers.keeper`, which starts the jobs, failed")
        self._unread = b""
        self._hire()
        for job in self._by_folder.values():
            self._tell({"do": "adopt", "job": job.fields()})
        for order in self._cancels.values():
            self._tell(order)

    def _hang_up(self) -> None:
        assert self._keeper.stdin
        with contextlib.suppress(BrokenPipeError):
            self._keeper.stdin.close()

    def close(self) -> None:
        if self._readable < 0:
            return
        try:
            if self.jobs and self._gone.is_set():
                self.collect()
            self._tell({"do": "leave"})
            if not (self._survive and self.jobs):
                self._gone.wait()
        except KeyboardInterrupt:  # a second Ctrl-C cuts the grace short
            for job in self.jobs:
                self.cancel(job, 0)
            self._gone.wait()
            raise
        finally:
            self._hang_up()
            super().close()
