"""The caller's side of every launcher here: it hands the jobs to a process of its own, and reads back their ends."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

from synchro.launchers import record
from synchro.launchers.job import Ended, Job, LaunchError, Taken
from synchro.launchers.launcher import Launcher


class Proxy(Launcher):
    """If that process is killed, a new one adopts its jobs."""

    _module = "synchro.launchers.keeper"
    _remote = False
    """The jobs run elsewhere, so the process need not stay for them."""

    def __init__(self, survive: bool, environment: Mapping[str, str], **settings: object) -> None:
        super().__init__()
        self._survive = survive
        self._environment = dict(environment)
        self._settings = {"caller": os.getpid(), "replies": self._writable, "survive": survive, **settings}
        self._by_folder: dict[str, Job] = {}
        self._groups: dict[Job, Sequence[Job]] = {}
        self._cancels: dict[Job, record.Entry] = {}
        self._unmade: dict[str, str] = {}
        self._unread = b""
        self._hire()

    def _hire(self) -> None:
        # One that outlives the caller must not hold the caller's streams open.
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", "-m", self._module, record.line(self._settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL if self._survive else None,
            stderr=subprocess.PIPE if self._survive else None,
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
        if not jobs:
            return
        for job in jobs:
            if self._survive or self._remote:
                job.check_streams()
            try:
                record.prepare(job)
            except OSError as error:  # its claim will fail, but only for want of the folder
                self._unmade[str(job.folder)] = f"cannot make the attempt's folder: {error.strerror} ({error.filename})"
        self._add(jobs)
        self._groups.update(dict.fromkeys(jobs, tuple(jobs)))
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
        ended = [self._ended(json.loads(line)) for line in lines]
        for each in ended:
            self.jobs.remove(each.job)
            self._groups.pop(each.job, None)
            self._cancels.pop(each.job, None)
        if gone:
            self._replace_keeper()
        return ended

    def _ended(self, end: record.Entry) -> Ended:
        if (cause := self._unmade.pop(end["folder"], None)) and end["state"] == "error":
            end["reason"] = cause
        return Ended.of(self._by_folder.pop(end["folder"]), end)

    def _replace_keeper(self) -> None:
        errors = self._keeper.stderr
        last_words = errors.read().decode(errors="replace").splitlines()[-1:] if errors and not errors.closed else []
        self._hang_up()
        if self._keeper.returncode > 0:
            raise LaunchError(": ".join([f"{self._module}, which starts the jobs, failed", *last_words]))
        self._unread = b""
        self._hire()
        untouched = [group for group in dict.fromkeys(self._groups.values()) if not any(map(record.used, group))]
        untouched = [group for group in untouched if self.jobs.issuperset(group)]
        for job in self.jobs.difference(*untouched):
            self._tell({"do": "adopt", "job": job.fields()})
        for group in untouched:
            self._tell({"do": "start", "jobs": [job.fields() for job in group]})
        for order in self._cancels.values():
            self._tell(order)

    def _hang_up(self) -> None:
        assert self._keeper.stdin
        with contextlib.suppress(BrokenPipeError):
            self._keeper.stdin.close()
        if self._keeper.stderr:
            self._keeper.stderr.close()

    def close(self) -> None:
        if self._readable < 0:
            return
        try:
            if self.jobs and self._gone.is_set() and self._keeper.returncode <= 0:
                self.collect()
            with contextlib.suppress(LaunchError):  # it failed, and `collect` has said so
                self._tell({"do": "leave"})
            if self._remote or not (self._survive and self.jobs):
                self._gone.wait()
        except KeyboardInterrupt:  # a second Ctrl-C cuts the grace short
            for job in self.jobs:
                self.cancel(job, 0)
            self._gone.wait()
            raise
        finally:
            self._hang_up()
            super().close()
