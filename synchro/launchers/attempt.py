"""Runs one job inside a keeper: claim, stage in, run, sweep up, stage out, record."""

import contextlib
import math
import os
import signal
import sys
import time
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any

from synchro.launchers import processes, record, scripts
from synchro.launchers.job import Job, LaunchError, StrPath
from synchro.launchers.processes import Family, has_left_some
from synchro.launchers.site import Site

if TYPE_CHECKING:
    from synchro.launchers.forking import Template, Templates

_WRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND  # appending lets two streams share a file
_STAGING_LOG = "staging"

Life = Generator[float, None, None]
"""Yields the monotonic time at which to go on at the latest. It is also woken by every event that concerns it."""


class Kept:
    """What a keeper looks after. It ends by setting `end`."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.end: record.Entry | None = None
        self.due = 0.0
        self.pid: int | None = None
        self._verdict: record.Entry | None = None
        self._family: Family | None = None
        self._kill_at = math.inf

    def advance(self) -> None:
        raise NotImplementedError

    def stop(self, state: str, reason: str, grace: float | None = None) -> None:
        self._verdict = self._verdict or {"state": state, "reason": reason}
        self._terminate(self.job.grace if grace is None else grace)

    def leave_to_slurm(self) -> None:
        """Slurm is ending the allocation, and has sent TERM to its steps."""

    def time_out(self) -> None:
        self.stop("timeout", f"it reached its wall time of {self.job.wall_time:g} s")

    def _terminate(self, grace: float) -> None:
        if self._kill_at == math.inf:
            self.send_signal(signal.SIGTERM)
            self.send_signal(signal.SIGCONT)  # a suspended job could not act on it
        self._kill_at = min(self._kill_at, time.monotonic() + grace)
        self.due = 0

    def send_signal(self, number: int) -> None:
        if self._family:
            self._family.send(number)

    def obey(self, order: record.Entry) -> None:
        if order["do"] == "cancel":
            self.stop("cancelled", order.get("reason", ""), order["grace"])
        else:
            self.send_signal(signal.Signals[order["signal"]])


class Attempt(Kept):
    def __init__(self, job: Job, site: Site, group: list["Attempt"], templates: Callable[[], "Templates"]) -> None:
        super().__init__(job)
        self.folder = -1
        self.claimed = False
        self._site = site
        self._group = group
        self._templates = templates
        self._mark = site.new_mark()
        self._cwd: int | None = None
        self._status: int | None = 0
        self._step = False
        self._ready = self._suspended = self._last = self._done = False
        self._limit = math.inf
        self._orders_read = 0
        self._facts: record.Entry = {}
        self._life = self._live()

    def advance(self) -> None:
        self.due = next(self._life, math.inf)

    def reaped(self, status: int | None) -> None:
        if status is None:
            self._verdict = self._verdict or {"state": "unknown", "reason": "the process that forked it died with it"}
        self.pid, self._status, self.due = None, status, 0

    def look_for_orders(self) -> None:
        if self.claimed:
            with contextlib.suppress(OSError):
                orders, self._orders_read = record.tail(self.folder, record.ORDERS, self._orders_read)
                for order in orders:
                    self.obey(order)

    def stop(self, state: str, reason: str, grace: float | None = None) -> None:
        # It may have ended since the keeper last looked.
        self._done |= self._last and not self._verdict and (self.pid is None or processes.has_exited(self.pid))
        super().stop(state, reason, grace)
        if self._done and state == "cancelled":  # only what it left behind is still running, so its own end stands
            self._verdict = None

    def leave_to_slurm(self) -> None:
        self.job.grace = 1e6  # Slurm's own, which may be longer, counts
        if self._step:  # a second TERM could find a rank that has checkpointed and dropped its handler
            self._kill_at = min(self._kill_at, time.monotonic() + self.job.grace)

    def send_signal(self, number: int) -> None:
        if number in (signal.SIGSTOP, signal.SIGCONT):  # it may not have a process yet
            self._suspended = number == signal.SIGSTOP
        # A stop that came before Slurm knew the step has gone to srun itself.
        if not (self._step and self._site.signal_step(self._mark, number)) or number == signal.SIGCONT:
            super().send_signal(number)

    def _live(self) -> Life:
        try:
            self._claim()
            if self.claimed:
                yield from self._work()
        except (OSError, ValueError, LaunchError) as error:
            self._verdict = self._verdict or {"state": "error", "reason": _explain(error)}
        if "started" not in self._facts:
            for other in self._group:
                if other is not self and not other.end and "started" not in other._facts:
                    other.stop("refused", f"{self.job}, with which it must start, did not", 0)
        self.end = {"state": "exited", **self._facts, "finished": time.time(), **(self._verdict or {})}
        if self.claimed:
            with contextlib.suppress(OSError):  # then only a caller that is listening learns of it
                record.append(self.folder, record.ATTEMPT, self.end, 0)
        elif not self._verdict:
            self.end = {}  # the folder is another's
        for descriptor in (self.folder, self._cwd):
            if descriptor is not None and descriptor >= 0:
                os.close(descriptor)

    def _claim(self) -> None:
        """The caller made the folder. Making it here could run a job twice, at the old place of a moved one."""
        self.folder = os.open(self.job.folder, os.O_RDONLY | os.O_DIRECTORY)
        self.claimed = record.create(self.folder, record.ATTEMPT, {**self._site.identity, "mark": self._mark})

    def _work(self) -> Life:
        job = self.job
        while not self._verdict and (early := (job.start_time or 0) - time.time()) > 0:
            yield time.monotonic() + min(early, 60)
        if self._verdict:
            return
        self._enter()
        if job.stage_in:
            yield from self._stage("in", job.stage_in)
        if len(self._group) > 1 and not self._verdict:
            yield from self._meet()
        if self._verdict:
            return
        yield from self._run()
        if job.stage_out and not self._verdict and self._status == 0:
            yield from self._stage("out", job.stage_out)

    def _enter(self) -> None:
        cwd = os.fspath(self.job.cwd or ".")
        if self.job.stage_in or cwd.startswith(f"{self.job.folder}/"):
            os.makedirs(cwd, exist_ok=True)
        try:
            self._cwd = os.open(cwd, getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY)
        except OSError as error:
            raise LaunchError(f"cannot enter the working folder {cwd}: {error.strerror}") from None

    def _meet(self) -> Life:
        """Nobody starts until everybody has its files, and a program to run."""
        assert self._cwd is not None
        os.fchdir(self._cwd)
        self._site.find(self.job)
        for descriptor in self._open_streams():
            os.close(descriptor)
        self._ready = True
        for other in self._group:
            other.due = 0
        while not self._verdict and not all(other._ready for other in self._group):
            yield math.inf

    def _run(self) -> Life:
        assert self._cwd is not None
        os.fchdir(self._cwd)
        command, environment, self._step = self._site.command(self.job, self._mark)
        template = None
        if self.job.preload is not None and command is self.job.command and processes.inherit_orphans():
            with contextlib.suppress(OSError):
                template = self._templates().find(self.job, environment)
        if template and not (template.ready or template.closed):
            template.waiting.append(lambda: setattr(self, "due", 0))
            while not (template.ready or template.closed or self._verdict):
                yield math.inf
            if self._verdict:
                return
            os.fchdir(self._cwd)
        self._spawn(command, environment, self._open_streams(), template)
        self._facts["started"] = time.time()
        if self.job.wall_time is not None:
            self._limit = time.monotonic() + self.job.wall_time
        yield from self._follow(last=not self.job.stage_out)
        self._facts["status"] = self._status
        self._limit, self._step = math.inf, False
        if self._status and not self._verdict:
            os.fchdir(self._cwd)
            scripts.check_line_ends(self.job.command[0], self.job.env.get("PATH"))

    def _stage(self, direction: str, pairs: Sequence[tuple[StrPath, StrPath]]) -> Life:
        assert self._cwd is not None
        os.fchdir(self._cwd)
        record.append(self.folder, "transfers", {"pairs": pairs})
        log = record.open_in(self.folder, _STAGING_LOG, _WRITE)
        streams = [record.open_in(self.folder, "transfers", os.O_RDONLY), log, os.dup(log)]
        command = [sys.executable, "-P", "-m", "synchro.launchers.staging", direction]
        self._spawn(command, self._site.environment(self.job, self._mark), streams)
        yield from self._follow()
        if self._status and not self._verdict:
            with open(record.open_in(self.folder, _STAGING_LOG, os.O_RDONLY), errors="replace") as file:
                raise LaunchError((file.read().splitlines() or [f"staging ended with status {self._status}"])[-1])

    def _open_streams(self) -> list[int]:
        job, opened = self.job, []
        try:
            for name, target, flags in (
                ("stdin", job.stdin or os.devnull, os.O_RDONLY),
                ("stdout", job.stdout, _WRITE),
                ("stderr", job.stderr, _WRITE),
            ):
                if target is None:
                    opened.append(record.open_in(self.folder, name, flags))
                elif isinstance(target, int):
                    opened.append(os.dup(target))
                else:  # opening a FIFO must not hold up the other jobs
                    opened.append(os.open(target, flags | os.O_NONBLOCK, 0o666))
                    os.set_blocking(opened[-1], True)
        except OSError as error:
            for descriptor in opened:
                os.close(descriptor)
            raise LaunchError(f"cannot open {error.filename} as {name}: {error.strerror}") from None
        return opened

    def _spawn(
        self,
        command: Sequence[Any],
        environment: dict[bytes, bytes],
        streams: list[int],
        template: "Template | None" = None,
    ) -> None:
        assert self._cwd is not None
        try:
            if template and (pid := template.fork(self.job, environment, [*streams, self._cwd])):
                self.pid, template.forks[pid] = pid, self.reaped
            else:
                blocked = self._site.blocked_signals(command) if self.job.ranks else ()
                self.pid = processes.spawn(command, environment, streams, blocked)
        except OSError as error:
            raise LaunchError(f"cannot start {command[0]}: {scripts.why_not(command[0], error)}") from None
        finally:
            for descriptor in streams:
                os.close(descriptor)
        self._family = Family(self._mark, self.pid)
        with contextlib.suppress(OSError):
            record.append(self.folder, record.ATTEMPT, {"pid": self.pid, "seen": processes.clock()}, 0)
        if self._suspended:
            self.send_signal(signal.SIGSTOP)

    def _follow(self, last: bool = False) -> Life:
        """Waits until the process has ended, and whatever it left behind."""
        group, family, pause = self.pid, self._family, 0.005
        assert group and family
        self._last = last
        while self.pid and time.monotonic() < self._kill_at:
            if not self._verdict and time.monotonic() >= self._limit:
                self.time_out()
            yield self._kill_at if self._verdict else self._limit
        self._done = last and not self._verdict
        # The search costs more than a short job, so it needs a reason.
        if self._verdict or self.job.ranks or self._status not in range(128) or has_left_some(group, self._mark):
            while self.pid or family.alive():
                if self._kill_at == math.inf:
                    self._terminate(self.job.grace)
                if time.monotonic() >= self._kill_at:
                    self.send_signal(signal.SIGKILL)
                    family.send(signal.SIGKILL)
                pause = min(pause * 1.5, 0.25)
                yield time.monotonic() + pause
        family.tidy()
        self._family, self._kill_at = None, math.inf


def _explain(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"cannot write in the attempt's folder: {error.strerror}" + f" ({error.filename})" * bool(error.filename)
    return str(error)
