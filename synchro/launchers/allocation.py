"""One allocation as the broker sees it: its folder, its jobs, and what the scheduler last said of it."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from synchro.launchers import record
from synchro.launchers.adoption import SILENCE
from synchro.launchers.job import Job, LaunchError
from synchro.launchers.schedulers import Standing
from synchro.launchers.terms import Request


@dataclass(eq=False)
class Ticket:
    """A job in the broker's care."""

    job: Job
    group: list["Ticket"] = field(default_factory=list)
    """Empty for one that was adopted."""
    allocation: "Allocation | None" = None
    known_as: str = ""
    """Its folder when it was submitted."""
    end_by: float = math.inf
    """Once it is cancelled, the monotonic time after which the scheduler must end it."""


class Allocation:
    def __init__(self, folder: str, inherited: bool) -> None:
        if "name" not in (facts := record.read(folder, record.REQUEST) or {}):
            raise LaunchError(f"{folder}, the folder of its allocation, is gone")
        self.folder = os.path.realpath(folder)
        self.inherited = inherited
        self.name: str = facts["name"]
        self.id: str | None = facts.get("id")
        try:
            self.request = Request(**facts["request"])
            hash(self.request)  # the broker finds its pilots by it
        except (KeyError, TypeError) as error:
            raise LaunchError(f"{folder}/{record.REQUEST} is damaged: {error!r}") from None
        self.submitted = inherited
        self.tickets: dict[str, Ticket] = {}
        self.standing = Standing("live")
        self.closed = False
        """Its keeper has done."""
        self.served = False
        """A job has ended in it."""
        self.silent = False
        """Its keeper is given up for dead."""
        self.stirred = asyncio.Event()
        self.answered = self._active = self._heard = time.monotonic()
        self._stamp = self._read = 0

    @classmethod
    def create(cls, parent: str, request: Request) -> "Allocation":
        token = os.urandom(6).hex()
        folder = os.path.join(parent, f"{'pilot' if request.idle else 'allocation'}-{token}")
        os.makedirs(folder, 0o700)  # whoever writes in it runs commands as its owner
        record.create(folder, record.REQUEST, {"name": f"{request.label}.{token}", "request": vars(request)})
        for name in (record.INBOX, record.OUTBOX):  # NFS would remember that they were missing
            Path(folder, name).touch()
        return cls(folder, inherited=False)

    def take(self, group: Sequence[Ticket]) -> None:
        """Whoever finds a submission that is not yet "sent" may bar its job."""
        # In places of one size, no job can leave gaps that are too small for another of its group.
        even = {} if self.request.idle else {"cores": self.request.cores}
        for ticket in group:
            where = os.path.relpath(self.folder, os.path.realpath(ticket.job.folder))
            entry = {"version": record.VERSION, "allocation": where, "folder": ticket.job.folder, "sent": False}
            record.append(ticket.job.folder, record.SUBMISSION, entry)
        self.tell({"do": "start", "jobs": [ticket.job.fields() | even for ticket in group]})
        for ticket in group:
            record.append(ticket.job.folder, record.SUBMISSION, {"sent": True})
        for ticket in group:
            self.hold(ticket, str(ticket.job.folder))

    def hold(self, ticket: Ticket, known_as: str) -> None:
        ticket.allocation, ticket.known_as = self, known_as
        self.tickets[known_as] = ticket

    def tell(self, order: record.Entry) -> None:
        record.post(self.folder, record.INBOX, [order])
        self._active = time.monotonic()
        self.stirred.set()

    async def rest(self, longest: float) -> None:
        await self.sleep(record.pause(time.monotonic() - self._active, longest))

    async def sleep(self, seconds: float) -> None:
        self.stirred.clear()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.stirred.wait()

    def accepted(self, number: str | None) -> None:
        self.id, self.submitted, self.answered = number, True, time.monotonic()
        with contextlib.suppress(OSError):
            record.append(self.folder, record.REQUEST, {"id": number})

    def ends(self) -> Iterator[tuple[Ticket, record.Entry]]:
        """What its keeper has reported since the last call."""
        try:
            entries, self._read = record.tail(self.folder, record.OUTBOX, self._read)
            stamp = os.stat(f"{self.folder}/{record.OUTBOX}").st_mtime_ns
        except OSError:  # if that lasts, the scheduler's word ends it
            return
        if stamp != self._stamp:  # the node's clock may differ from ours, so only a change counts
            self._stamp, self._heard = stamp, time.monotonic()
        for entry in entries:
            self._active = time.monotonic()
            if "closed" in entry:
                self.closed = True
            elif "state" in entry and (ticket := self.tickets.get(entry.get("folder", ""))):
                self.served = True
                yield ticket, entry

    @property
    def claimed(self) -> bool:
        return os.path.exists(f"{self.folder}/{record.CLAIM}")

    def bar(self) -> bool:
        """Makes sure that no keeper starts in it. False if one has."""
        try:
            record.create(self.folder, record.CLAIM, {"barred": True})
            return "barred" in (record.read(self.folder, record.CLAIM) or {})
        except OSError:
            return not self.claimed

    def is_over(self, patience: float) -> bool:
        """A scheduler that has lost it, or does not answer, counts for less than a heartbeat."""
        if self.closed or self.standing.phase == "over":
            return True
        now = time.monotonic()
        if self.standing.phase != "live" or now > self.answered + patience:
            self.silent = now > self._heard + min(patience, SILENCE)
            return self.bar() or self.silent
        return False

    def account(self) -> str:
        """How it ended, for a job's `reason`."""
        said = []
        with contextlib.suppress(OSError):
            said = [line for log in Path(self.folder).glob("*.out") for line in log.read_bytes().splitlines()[-1:]]
        words = [self.standing.words, *(line.decode(errors="replace") for line in said)]
        told = "; ".join(filter(None, words)) or "it has ended"
        return f"allocation {self.id}: {told}" if self.id else told
