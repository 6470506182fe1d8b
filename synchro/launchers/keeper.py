"""The process that is the parent of jobs, so that their ends are recorded whatever happens to the caller.

It has a session of its own, and takes orders as lines of JSON: from a `Local` on a pipe, or in an allocation
from a file.
"""

import contextlib
import json
import math
import os
import resource
import select
import signal
import sys
import time
from collections import deque
from typing import TYPE_CHECKING

from synchro.launchers import processes, record
from synchro.launchers.adoption import PAUSE, Adopted
from synchro.launchers.attempt import Attempt, Kept
from synchro.launchers.job import Job
from synchro.launchers.site import Site

if TYPE_CHECKING:
    from synchro.launchers.forking import Templates

HEARTBEAT = 10


class Keeper:
    """Starts the groups of jobs in order, as far as the cores allow."""

    def __init__(self, site: Site, cores: float) -> None:
        self.kept: dict[str, Kept] = {}
        self.waiting: deque[list[Job]] = deque()
        self.ends: list[record.Entry] = []
        self.evicted = False
        self.signals: list[int] = []
        """To pass on to the jobs."""
        self.deadline = math.inf
        """The monotonic time at which its allocation ends."""
        self._site = site
        self._templates: Templates | None = None
        self._free = self._cores = cores
        self._fresh = True
        self._told_to_end = self._warned = False
        self._heartbeat = time.monotonic() + HEARTBEAT
        self._poll = select.poll()
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # A shell ignores QUIT in the background. Jobs would inherit that, but they inherit no handler.
        signal.signal(signal.SIGQUIT, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "_told_to_end", True))
        if "SLURM_JOB_ID" in os.environ:  # Slurm sends CONT to the whole allocation before it sends TERM to any of it
            signal.signal(signal.SIGCONT, lambda *_: setattr(self, "_warned", True))
        processes.inherit_orphans()
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        self._poll.register(self._signals, select.POLLIN)

    def obey(self, order: record.Entry) -> None:
        if order["do"] == "start":
            self._take([Job(**fields) for fields in order["jobs"]])
        elif order["do"] == "adopt":
            self._adopt(Job(**order["job"]))
        elif kept := self.kept.get(order["folder"]):
            kept.obey(order)
        else:
            for group in self.waiting:
                if order["do"] == "cancel" and any(job.folder == order["folder"] for job in group):
                    self.waiting.remove(group)
                    self._begin(group)
                    self.kept[order["folder"]].obey(order)
                    break

    def _take(self, group: list[Job]) -> None:
        if (width := sum(job.width for job in group)) <= self._cores:
            self.waiting.append(group)
            return
        from synchro.launchers.terms import too_wide

        for attempt in self._begin(group):
            attempt.stop("refused", too_wide(width, self._cores))

    def _adopt(self, job: Job) -> None:
        self.kept[str(job.folder)] = adopted = Adopted(job)
        self._free -= job.width
        self._advance(adopted)  # at once, so that an order which follows finds a job that has started

    def admit(self) -> None:
        while self.waiting and not self.evicted and self._fits(self.waiting[0]):
            self._begin(self.waiting.popleft())

    def _fits(self, group: list[Job]) -> bool:
        if sum(job.width for job in group) > self._free or (self.kept and self._site.needs_all(group)):
            return False
        # No later allocation would have more time for the first group.
        return self._fresh or time.monotonic() + max(job.wall_time or 0 for job in group) <= self.deadline

    def _begin(self, jobs: list[Job]) -> list[Attempt]:
        if len(self.kept) + len(jobs) > 100:  # each holds two descriptors
            with contextlib.suppress(ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
        self._fresh = False
        group: list[Attempt] = []
        for job in jobs:
            group.append(Attempt(job, self._site, group, self._need_templates))
            self.kept[str(job.folder)] = group[-1]
            self._free -= job.width
        return group

    def _need_templates(self) -> "Templates":
        if not self._templates:
            from synchro.launchers.forking import Templates

            self._templates = Templates(self.watch)
        return self._templates

    def close(self) -> None:
        if self._templates:
            self._templates.close()

    def stop(self, state: str, reason: str, grace: float | None = None) -> None:
        """Those that wait are left unclaimed."""
        self.waiting.clear()
        for kept in self.kept.values():
            kept.stop(state, reason, grace)

    def look_for_orders(self) -> None:
        for kept in self.kept.values():
            if isinstance(kept, Attempt):
                kept.look_for_orders()

    def work(self) -> None:
        """Does whatever is due."""
        if self._templates:
            self._templates.listen()
        for pid, status in processes.reap():
            for kept in self.kept.values():
                if kept.pid == pid and isinstance(kept, Attempt):
                    kept.reaped(status)
            if self._templates:
                self._templates.reaped(pid)
        self._heed_signals()
        self.admit()
        now = time.monotonic()
        for kept in [each for each in self.kept.values() if each.due <= now]:
            self._advance(kept)
        self.admit()
        if now > self._heartbeat:
            self._heartbeat = now + HEARTBEAT
            for kept in self.kept.values():
                if isinstance(kept, Attempt) and kept.claimed:
                    with contextlib.suppress(OSError):
                        os.utime(record.ATTEMPT, dir_fd=kept.folder)

    def _heed_signals(self) -> None:
        """Between reaping and judging: a job that the scheduler's TERM reached first has not ended by itself."""
        if warned := self._warned:
            self._warned, end = False, time.monotonic() + 1
            while not self._told_to_end and time.monotonic() < end:
                time.sleep(0.01)
        if self._told_to_end and not self.evicted:
            self.evicted = True
            late = time.monotonic() > self.deadline - 10
            self.waiting.clear()
            for kept in self.kept.values():
                if warned:
                    kept.leave_to_slurm()
                if late and kept.job.wall_time is not None:
                    kept.time_out()
                else:
                    kept.stop("evicted", "its allocation, or the process that kept it, was told to end")
        while self.signals:
            number = self.signals.pop(0)
            for kept in self.kept.values():
                kept.send_signal(number)

    def _advance(self, kept: Kept) -> None:
        kept.advance()
        if kept.end is not None:
            del self.kept[str(kept.job.folder)]
            self._free += kept.job.width
            if kept.end:
                self.ends.append({**kept.end, "folder": kept.job.folder})
            else:
                self._adopt(kept.job)

    def watch(self, descriptor: int, events: int) -> None:
        if events:
            self._poll.register(descriptor, events)
        else:
            with contextlib.suppress(KeyError):
                self._poll.unregister(descriptor)

    def sleep(self, longest: float) -> dict[int, int]:
        """Until something is due, or happens. Returns the events by descriptor."""
        due = min((kept.due for kept in self.kept.values()), default=math.inf)
        events = dict(self._poll.poll(1000 * max(0, min(longest, due - time.monotonic()))))
        if self._signals in events:
            os.read(self._signals, 4096)
        return events


def serve(caller: int, replies: int, survive: bool, site: Site, cores: float) -> None:
    """For a `Local`, whose orders come on standard input."""
    os.set_inheritable(replies, False)
    keeper, unread, unsent, attached = Keeper(site, cores), b"", bytearray(), True
    keeper.watch(0, select.POLLIN)
    while attached or keeper.kept:
        leaving = False
        if 0 in keeper.sleep(1 if attached else PAUSE):
            data = os.read(0, 1 << 16)
            *lines, unread = (unread + data).split(b"\n")
            for order in map(json.loads, lines):
                if order["do"] == "leave":
                    leaving = True
                else:
                    keeper.obey(order)
                    keeper.admit()
            if not data:
                leaving = True
                keeper.watch(0, 0)
        elif attached and os.getppid() != caller:  # a fork of the caller holds the pipe open
            leaving = True
        if leaving and attached:
            attached = False
            keeper.waiting.clear()
            if survive:  # those are their own keepers' business
                keeper.kept = {folder: kept for folder, kept in keeper.kept.items() if isinstance(kept, Attempt)}
            else:
                keeper.stop("cancelled", "its caller ended")
        if not attached:
            keeper.look_for_orders()
        keeper.work()
        if attached and (keeper.ends or unsent):
            unsent += b"".join(map(record.line, keeper.ends))
            try:
                del unsent[: os.write(replies, unsent)]
            except BlockingIOError:
                pass
            except BrokenPipeError:
                unsent.clear()
        keeper.ends.clear()
        keeper.watch(replies, select.POLLOUT if attached and unsent else 0)
        if keeper.evicted and not keeper.kept:  # its caller hires another
            break
    keeper.close()


if __name__ == "__main__":
    settings = json.loads(sys.argv[1])
    serve(site=Site(settings.pop("steps")), **settings)
    os._exit(0)
