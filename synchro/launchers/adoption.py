"""Follows, inside a keeper, a job that another keeper started."""

import contextlib
import math
import os
import signal
import time

from synchro.launchers import processes, record
from synchro.launchers.attempt import Kept
from synchro.launchers.job import Job, LaunchError
from synchro.launchers.processes import Family

PAUSE = 0.1
SILENCE = 120
"""Seconds without a heartbeat after which a keeper on another host counts as dead."""


class Adopted(Kept):
    """Its keeper does the work while it lives. After that, its processes can be stopped, but their status is lost."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._folder: int | None = None
        self._heard = (0, time.monotonic())
        self._limit = math.inf
        self._cancel: tuple[str, str, float | None] | None = None

    def advance(self) -> None:
        self.due = time.monotonic() + PAUSE
        try:
            self.end = self._look()
        except (OSError, LaunchError) as error:
            self.end = {"state": "unknown", "reason": f"cannot use {self.job.folder}: {error}"}
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            self.end = {"state": "unknown", "reason": f"its record in {self.job.folder} is damaged: {error!r}"}
        if self.end and self._folder is not None:
            os.close(self._folder)

    def stop(self, state: str, reason: str, grace: float | None = None) -> None:
        self._cancel = (state, reason, grace)
        if self._family:
            super().stop(state, reason, grace)
        else:
            self._order({"do": "cancel", "grace": grace, "reason": reason})

    def send_signal(self, number: int) -> None:
        if self._family:
            super().send_signal(number)
        else:
            self._order({"do": "signal", "signal": signal.Signals(number).name})

    def _order(self, order: record.Entry) -> None:
        with contextlib.suppress(OSError):
            record.append(self.job.folder if self._folder is None else self._folder, record.ORDERS, order)

    def _look(self) -> record.Entry | None:
        if self._folder is None:
            record.bar(self.job.folder, "unstarted", "its caller ended before it was started")
            self._folder = os.open(self.job.folder, os.O_RDONLY)
        facts = record.read(self._folder) or {}
        if "state" in facts:
            return facts
        if not self._family:
            if self._kept(facts):
                return None
            if "state" in (facts := record.read(self._folder) or {}):  # its keeper's last act
                return facts
            self._take_over(facts)
        if self._family and self._family.alive():
            if not self._verdict and processes.clock() >= self._limit:
                self.time_out()
            if time.monotonic() >= self._kill_at:
                self.send_signal(signal.SIGKILL)
            return None
        if self._family:
            self._family.tidy()
        where = f" on {facts['host']}" if "host" in facts else ""
        return self._verdict or {"state": "unknown", "reason": f"the process that kept it{where} died before it ended"}

    def _kept(self, facts: record.Entry) -> bool:
        here = processes.machine()
        if here.items() <= facts.items():
            return processes.lives(facts["keeper"], facts["since"])
        if facts.get("host") == here["host"] and facts["boot"] != here["boot"]:
            return False
        assert self._folder is not None
        # Its clock may differ from ours, so only a change counts.
        if (stamp := os.stat(record.ATTEMPT, dir_fd=self._folder).st_mtime_ns) != self._heard[0]:
            self._heard = (stamp, time.monotonic())
        return time.monotonic() - self._heard[1] < (SILENCE if "host" in facts else 2)  # its claim is half written

    def _take_over(self, facts: record.Entry) -> None:
        if processes.machine().items() <= facts.items():
            leads = "pid" in facts and processes.lives(facts["pid"], facts["seen"])
            self._family = Family(facts["mark"], facts["pid"] if leads else None)
            if self.job.wall_time is not None and "seen" in facts:
                self._limit = facts["seen"] + self.job.wall_time
            if self._cancel and self._family.alive():
                self.stop(*self._cancel)
