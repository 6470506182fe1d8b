"""The keeper that a batch scheduler starts in an allocation. Its orders, and the ends of its jobs, go through files."""

import contextlib
import os
import signal
import sys
import time

from synchro.launchers import record, slurm
from synchro.launchers.keeper import HEARTBEAT, Keeper
from synchro.launchers.site import Site
from synchro.launchers.terms import Request


def reside(path: str) -> None:
    folder, site = os.open(path, os.O_RDONLY), Site(steps=True)
    request = Request(**(record.read(folder, record.REQUEST) or {})["request"])
    keeper = Keeper(site, request.tasks * request.cores)
    for number in (signal.SIGUSR1, signal.SIGUSR2):  # sbatch --signal=B:USR1 means the jobs
        signal.signal(number, lambda got, _: keeper.signals.append(got))
    if not record.create(folder, record.CLAIM, site.identity):  # given up, submitted twice, or requeued
        return
    active = beat = time.monotonic()
    if request.minutes:
        keeper.deadline = active + 60 * request.minutes
    elif request.idle:
        keeper.deadline = active + slurm.seconds_left()
    idle, read = request.idle or 0, 0
    unsent: list[record.Entry] = []
    while True:
        orders: list[record.Entry] = []
        with contextlib.suppress(OSError):  # a file system that fails for a while must not end the jobs
            orders, read = record.tail(folder, record.INBOX, read)
        for order in orders:
            if order["do"] == "leave":
                idle = 0
            else:
                keeper.obey(order)
        keeper.work()
        now = time.monotonic()
        if orders or keeper.ends:
            active = now
        unsent += keeper.ends
        with contextlib.suppress(OSError):  # one that arrives twice counts once
            record.post(folder, record.OUTBOX, unsent)
            unsent.clear()
            if now > beat + HEARTBEAT:
                beat = now
                os.utime(record.OUTBOX, dir_fd=folder)
        keeper.ends.clear()
        # Those that wait while nothing runs need more time than is left.
        if not keeper.kept and (keeper.evicted or keeper.waiting or now >= active + idle):
            keeper.close()
            record.post(folder, record.OUTBOX, [*unsent, {"closed": True}])
            return
        keeper.sleep(record.pause(now - active))


if __name__ == "__main__":
    reside(sys.argv[1])
