"""The process that takes a `Batch` launcher's jobs to the scheduler, and follows them through their folders.

It keeps PSI/J, which takes over SIGCHLD, and the scheduler's delays away from the caller. All that it knows is in the
folders too, so it may be killed at any time.
"""

import asyncio
import contextlib
import json
import math
import os
import sys
import time
from collections.abc import Callable

from synchro.launchers import record
from synchro.launchers.adoption import SILENCE
from synchro.launchers.allocation import Allocation, Ticket
from synchro.launchers.job import Job, LaunchError
from synchro.launchers.schedulers import Standing, Unanswered, scheduler_for
from synchro.launchers.terms import Request, Terms, request_for

_MISSING = Standing("missing", "the scheduler has no such job")


class Broker:
    def __init__(
        self, terms: Terms, folder: str | None, survive: bool, tasks: asyncio.TaskGroup, reply: Callable[[bytes], None]
    ) -> None:
        self._terms = terms
        self._folder = folder
        self._survive = survive
        self._tasks = tasks
        self._reply = reply
        self._scheduler = scheduler_for(terms)
        self._tickets: dict[str, Ticket] = {}
        self._allocations: dict[str, Allocation] = {}
        self._pilots: dict[Request, Allocation] = {}
        self._unfinished: set[asyncio.Task[None]] = set()
        self._leaving = False
        self._turn = asyncio.Lock()
        self._queued = asyncio.Event()
        tasks.create_task(self._poll())

    def obey(self, order: record.Entry) -> None:
        if order["do"] == "start":
            group: list[Ticket] = []
            group += [Ticket(Job(**fields), group) for fields in order["jobs"]]
            self._tickets.update({str(ticket.job.folder): ticket for ticket in group})
            self._place(group)
        elif order["do"] == "adopt":
            ticket = self._tickets[order["job"]["folder"]] = Ticket(Job(**order["job"]))
            try:
                self._adopt(ticket)
            except (OSError, LaunchError) as error:
                self._give_up(ticket, "unstarted", f"cannot use {ticket.job.folder}: {error}")
        elif order["folder"] in self._tickets:
            self._steer(self._tickets[order["folder"]], order)

    def _place(self, group: list[Ticket]) -> None:
        first = str(group[0].job.folder)
        try:
            request = request_for([ticket.job for ticket in group], self._terms, time.time())
            if not (allocation := self._pilots.get(request)):
                parent = (self._folder or os.path.dirname(first)) if request.idle else first
                allocation = self._watch(Allocation.create(parent, request))
            allocation.take(group)
        except (OSError, LaunchError) as error:
            state = "refused" if isinstance(error, LaunchError) else "error"
            for ticket in group:
                self._give_up(ticket, state, str(error))

    def _adopt(self, ticket: Ticket) -> None:
        folder = ticket.job.folder
        submission = record.read(folder, record.SUBMISSION) or {}
        if not submission.get("sent") and self._bar(ticket, "unstarted", "its caller ended before it was submitted"):
            return
        facts = record.read(folder) or {}
        path = os.path.realpath(os.path.join(folder, submission.get("allocation", "")))
        if "state" in facts:
            self._end(ticket, facts)
            if os.path.basename(path).startswith("pilot-") and path not in self._allocations:
                self._watch(Allocation(path, inherited=True))  # it may have time left for new jobs
            return
        if "allocation" not in submission:
            raise LaunchError("another kind of launcher started it; adopt it with that")
        allocation = self._allocations.get(path) or self._watch(Allocation(path, inherited=True))
        # One that waits in a moved folder can never start, since its order names the old place.
        if submission["folder"] == folder or not self._bar(ticket, "unstarted", "its folder moved before it started"):
            allocation.hold(ticket, submission["folder"])

    def _steer(self, ticket: Ticket, order: record.Entry) -> None:
        assert ticket.allocation
        if order["do"] == "cancel":
            grace = ticket.job.grace if order["grace"] is None else order["grace"]
            ticket.end_by = min(ticket.end_by, time.monotonic() + grace + min(self._terms.patience, SILENCE))
            if self._bar(ticket, "cancelled", order.get("reason", "")):
                for other in ticket.group:
                    self._bar(other, "refused", f"{ticket.job}, with which it must start, did not")
        with contextlib.suppress(OSError):  # a cancel then takes effect at `end_by`
            ticket.allocation.tell(order | {"folder": ticket.known_as})

    def _bar(self, ticket: Ticket, state: str, reason: str) -> bool:
        """Ends a job that has not started. False if it has."""
        try:
            barred = record.bar(ticket.job.folder, state, reason)
        except OSError:  # then no keeper can claim it either
            barred = not os.path.exists(f"{ticket.job.folder}/{record.ATTEMPT}")
        if barred:
            self._end(ticket, {"state": state, "reason": reason})
        return barred

    def _give_up(self, ticket: Ticket, if_unstarted: str, reason: str) -> None:
        if not self._bar(ticket, if_unstarted, reason):
            self._end(ticket, {"state": "unknown", "reason": reason})

    def _end(self, ticket: Ticket, end: record.Entry) -> None:
        if self._tickets.pop(str(ticket.job.folder), None):
            if ticket.allocation:
                del ticket.allocation.tickets[ticket.known_as]
                ticket.allocation.stirred.set()
            if not self._leaving:
                self._reply(record.line(end | {"folder": ticket.job.folder}))

    def _watch(self, allocation: Allocation) -> Allocation:
        self._allocations[allocation.folder] = allocation
        if allocation.request.idle:
            self._pilots.setdefault(allocation.request, allocation)
        self._unfinished.add(task := self._tasks.create_task(self._follow(allocation)))
        task.add_done_callback(self._unfinished.discard)
        return allocation

    async def _follow(self, allocation: Allocation) -> None:
        if not allocation.submitted:
            async with self._turn:
                await self._submit(allocation)
        self._queued.set()
        while True:
            for ticket, end in allocation.ends():
                self._end(ticket, end)
            if allocation.is_over(self._terms.patience):
                break
            if not allocation.tickets and (self._leaving or not allocation.request.idle or not allocation.claimed):
                break
            if self._leaving and self._survive:
                return
            now = time.monotonic()
            if allocation.tickets and all(ticket.end_by < now for ticket in allocation.tickets.values()):
                await self._cancel(allocation)  # its keeper does not obey
                await allocation.sleep(self._terms.poll)
            await allocation.rest(max(1, len(self._allocations) / 100))
        del self._allocations[allocation.folder]
        if self._pilots.get(allocation.request) is allocation:
            del self._pilots[allocation.request]
        never_ran = allocation.bar()
        self._settle(allocation)
        if not never_ran:
            with contextlib.suppress(OSError):
                allocation.tell({"do": "leave"})
        if allocation.submitted and allocation.standing.phase != "over" and (never_ran or allocation.silent):
            await self._cancel(allocation)

    async def _submit(self, allocation: Allocation) -> None:
        """An error may hide a success. A twin is harmless, since only one keeper can claim the allocation."""
        scheduler, name, doubt = self._scheduler, allocation.name, False
        while allocation.tickets:
            try:
                number = None
                found = await asyncio.to_thread(scheduler.standings, {name: None}) if doubt else {}
                if not found:
                    number = await asyncio.to_thread(scheduler.submit, name, allocation.request, allocation.folder)
            except (OSError, LaunchError) as error:
                doubt |= (passing := isinstance(error, Unanswered))
                # A limit on the number of jobs lifts as our others end, so answers about those count.
                others = [each.answered for each in self._allocations.values() if each.submitted]
                overdue = time.monotonic() > max([allocation.answered, *others]) + self._terms.patience
                if not passing or overdue or self._leaving:
                    allocation.standing = Standing("stuck", str(error))
                    break
                await allocation.sleep(self._terms.poll)
            else:
                allocation.accepted(number)
                return
        allocation.submitted = doubt

    async def _poll(self) -> None:
        while await self._queued.wait():
            # Taken before the question, which may not cover what is submitted meanwhile.
            if not (asked := [each for each in self._allocations.values() if each.submitted]):
                self._queued.clear()
                continue
            try:
                found = await asyncio.to_thread(self._scheduler.standings, {each.name: each.id for each in asked})
            except (OSError, LaunchError) as error:
                for each in asked:
                    if each.standing.phase == "live":
                        each.standing = Standing("live", f"the scheduler does not answer: {error}")
            else:
                for each in asked:
                    each.standing, each.answered = found.get(each.name, _MISSING), time.monotonic()
            await asyncio.sleep(self._terms.poll)

    async def _cancel(self, allocation: Allocation) -> None:
        with contextlib.suppress(OSError, LaunchError):
            await asyncio.to_thread(self._scheduler.cancel, allocation.name, allocation.id)

    def _settle(self, allocation: Allocation) -> None:
        """Ends the jobs that an allocation has left, or hands them to the next pilot."""
        left, account = list(allocation.tickets.values()), allocation.account() if allocation.tickets else ""
        waiting = {ticket for ticket in left if not os.path.exists(f"{ticket.job.folder}/{record.ATTEMPT}")}
        # After a pilot that could not work, one could follow another for ever.
        worked = allocation.inherited or allocation.closed or allocation.served or len(waiting) < len(left)
        for ticket in left:
            if not ticket.group:
                self._close(ticket, "unstarted", account, allocation)
            elif not (allocation.request.idle and worked and waiting.issuperset(ticket.group)):
                self._close(ticket, "refused", account, allocation)
            elif ticket is ticket.group[0]:
                self._place(ticket.group)

    def _close(self, ticket: Ticket, if_unstarted: str, account: str, allocation: Allocation) -> None:
        if self._bar(ticket, if_unstarted, account):
            return
        end = {"state": "cancelled" if ticket.end_by < math.inf else allocation.standing.fate, "reason": account}
        with contextlib.suppress(OSError, LaunchError):
            if "state" in (facts := record.read(ticket.job.folder) or {}):
                end = facts
            else:
                record.append(ticket.job.folder, record.ATTEMPT, end)
        self._end(ticket, end)

    async def leave(self) -> None:
        """Submits what is to survive, and cancels or releases the rest."""
        self._leaving = True
        if not self._survive:
            for ticket in list(self._tickets.values()):
                self.obey({"do": "cancel", "folder": ticket.job.folder, "grace": None, "reason": "its caller ended"})
        for allocation in self._allocations.values():
            allocation.stirred.set()
        while self._unfinished:
            await asyncio.wait(self._unfinished)


async def serve(caller: int, replies: int, survive: bool, terms: record.Entry, folder: str | None) -> None:
    loop, orders = asyncio.get_running_loop(), asyncio.StreamReader(limit=1 << 30)
    os.set_inheritable(replies, False)
    reading, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), sys.stdin)
    writing, _ = await loop.connect_write_pipe(asyncio.Protocol, os.fdopen(replies, "wb"))

    async def outlive_caller() -> None:
        while os.getppid() == caller:  # a fork of the caller may hold the pipe open
            await asyncio.sleep(1)
        reading.close()

    async with asyncio.TaskGroup() as tasks:
        broker = Broker(Terms(**terms), folder, survive, tasks, writing.write)

        async def end() -> None:
            await broker.leave()
            os._exit(0)

        tasks.create_task(outlive_caller())
        # Orders are read on after "leave", since a second Ctrl-C shortens the grace.
        while (text := await orders.readline()).endswith(b"\n"):
            if (order := json.loads(text))["do"] == "leave":
                tasks.create_task(end())
            else:
                broker.obey(order)
        if survive:  # the caller was killed, and the next one may be adopting already
            os._exit(0)
        await end()


if __name__ == "__main__":
    try:
        asyncio.run(serve(**json.loads(sys.argv[1])))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
