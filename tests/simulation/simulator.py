"""Plays a schedule against a real synchronizer as the MPI runtime would, and notes what truly happened."""

import heapq
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from random import Random
from typing import Any, NamedTuple

from schedules import MICROSECOND, MILLISECOND, SECOND, SYNCHRONIZER, Action, Schedule, Stall

from synchro.core import backlog
from synchro.core.events import NEVER, Ask, Batch, Command, Confirmed, Event, Notice, Quiet, Remind
from synchro.core.predicate import Function
from synchro.core.rows import Rows
from synchro.core.synchronizer import Synchronizer

BATCH_EVERY = 500 * MICROSECOND
TAIL_WITHIN = 10 * MILLISECOND
SLOW_TIMER = 100 * MILLISECOND
DISMISS_AFTER = 5 * SECOND


@dataclass(slots=True)
class Deed:
    """An action that took place, with all the member's values after it."""

    member: int
    kind: str
    time: int
    stamp: int
    values: dict[str, Any]
    delivered: int = NEVER


class Reading(NamedTuple):
    member: int
    stamp: int
    asked: int
    answered: int


class Member:
    """A worker: it acts, batches, answers and keeps quiet."""

    def __init__(self, world: "Simulation", index: int) -> None:
        schedule = world.schedule
        self.world = world
        self.index = index
        self.clock = schedule.clocks[schedule.numbers[index]]
        self.script = deque(schedule.scripts[index])
        self.deeds: list[Deed] = []
        self.values = schedule.fields
        self.left = False
        self.free = 0
        self.held = 0
        self.mailbox: list[tuple[Command, int]] = []
        self.arrivals = [0, 0]  # of the latest message to it and from it, which no later one overtakes
        self._stamped = 0
        self._given = self._steps = 0
        self._quiet: Quiet | None = None
        self._flushed = -NEVER
        self._pending: list[Deed] = []
        self._rows: list[bytes] = []
        self._bulk: list[tuple[int, int, bytes]] = []

    def plan(self, after: int) -> None:
        if self.script:
            self._act_at(after + self.script[0].gap)
        else:
            self.world.working -= 1

    def _act_at(self, time: int) -> None:
        self.world.at(time + -time % self.world.schedule.grid, self._act)

    def _act(self) -> None:
        world, now = self.world, self.world.now
        if now <= self._stamped or now < self.free:
            self._act_at(max(self._stamped + 1, self.free))
            return
        stamp = self.clock.read(now)
        if (quiet := self._quiet) and (phase := (stamp - quiet.start) % quiet.period) < quiet.width:
            self.held += quiet.width - phase
            self._act_at(now + quiet.width - phase)
            return
        self._stamped = now
        self._pack(self.script.popleft(), stamp)
        if self.left or not world.schedule.batches or now - self._flushed >= BATCH_EVERY:
            self._flush()
        elif len(self._pending) == 1:
            world.at(now + int(TAIL_WITHIN * world.random.random()), self._flush_tail, self._pending)
        self.plan(now)

    def _pack(self, action: Action, stamp: int) -> None:
        schema, mark = self.world.sync.schema, 0
        if action.kind == "report":
            reported = {"n": self.values["n"] + 1, **action.values}
            self.values = self.values | reported
            for name, value in reported.items():
                self._given |= 1 << schema.bits[name]
                if name in schema.places:
                    self._bulk.append((len(self._rows), schema.places[name], schema.fields[name].fit(value, "")))
        else:
            self._steps += 1
            self.left = action.kind == "leave"
            mark = -self._steps if self.left else self._steps
        head = schema.head(self.index, self._given, mark)
        self._rows.append(schema.row.pack(stamp, head, self.values["n"], self.values["x"]))
        deed = Deed(self.index, action.kind, self.world.now, stamp, self.values)
        self.deeds.append(deed)
        self._pending.append(deed)

    def _flush_tail(self, tail: list[Deed]) -> None:
        if tail is self._pending:
            if self.world.now < self.free:
                self.world.at(self.free, self._flush_tail, tail)
            else:
                self._flush()

    def _flush(self) -> None:
        if self._pending:
            has_steps = any(deed.kind == "step" for deed in self._pending)
            self.world.send_up(self, Batch(self.index, b"".join(self._rows), self._bulk, has_steps), self._pending)
            self._pending, self._rows, self._bulk = [], [], []
            self._flushed = self.world.now

    def wake(self) -> None:
        world = self.world
        if world.now < self.free:
            world.at(self.free, self.wake)
            return
        messages, self.mailbox = self.mailbox, []
        for command, sent in messages:
            if isinstance(command, Ask) and not self.left:
                self._flush()
                self._stamped = world.now
                world.send_up(self, Confirmed(self.index, self.clock.read(world.now), sent))
            elif isinstance(command, Quiet) and world.schedule.obeys_quiet:
                self._quiet = command


class Simulation:
    """One run. Idle members are dismissed once `settled()`, or after waiting for that in vain."""

    def __init__(
        self, schedule: Schedule, predicates: Sequence[Function], settled: Callable[[], bool] = lambda: True
    ) -> None:
        self.schedule = schedule
        self.random = Random(schedule.seed)
        self.now = 0
        self.began = self.dismissed = NEVER
        self.members = [Member(self, index) for index in range(len(schedule.numbers))]
        self.working = len(self.members)
        self.heard: list[Deed | Reading] = []
        """What reached the synchronizer, in order."""
        self.turns: list[tuple[int, list[Event]]] = []
        """The arguments of every call of `handle`."""
        self.notices: list[tuple[int, str]] = []
        self.shelved = 0
        self.sync = self.synchronizer(predicates)
        self._settled = settled
        self._agenda: list[tuple[int, int, Callable[..., None], tuple[Any, ...]]] = []
        self._serial = count()
        self._inbox: list[tuple[Event, Sequence[Deed]]] = []
        self._rung = self._free = self._due = 0

    def synchronizer(self, predicates: Sequence[Function]) -> Synchronizer:
        """A new synchronizer for this schedule, to which `turns` can be played again."""
        schedule = self.schedule
        return Synchronizer(
            len(schedule.numbers), schedule.fields, predicates, clocks=schedule.numbers, shelve=self._shelve
        )

    def run(self) -> None:
        usual = backlog.MEMORY_LIMIT
        if self.schedule.memory_limit is not None:
            backlog.MEMORY_LIMIT = self.schedule.memory_limit
        try:
            self._loop()
        finally:
            backlog.MEMORY_LIMIT = usual

    def _loop(self) -> None:
        agenda, give_up = self._agenda, NEVER
        while len(self.sync.finished) < len(self.members):
            turn = max(min(self._rung, self._due), self._free, self.now)
            if not self.working and self.dismissed == NEVER:
                give_up = min(give_up, self.now + DISMISS_AFTER)
                if self._settled():
                    self._dismiss()
                elif min(turn, agenda[0][0] if agenda else NEVER) > give_up:
                    self.now = give_up
                    self._dismiss()
            if agenda and agenda[0][0] <= turn:
                self.now, _, function, arguments = heapq.heappop(agenda)
                function(*arguments)
            else:
                assert turn < NEVER, "nothing will ever happen again"
                self.now = turn
                self._turn()

    def at(self, time: int, function: Callable[..., None], *arguments: Any) -> None:
        heapq.heappush(self._agenda, (time, next(self._serial), function, arguments))

    def send_up(self, member: Member, event: Event, deeds: Sequence[Deed] = ()) -> None:
        self.at(self._arrival(member, 1), self._arrive_up, event, deeds)

    def _arrival(self, member: Member, direction: int) -> int:
        delay = self.schedule.delays[member.index][direction]
        delay += int(delay * self.schedule.jitter * self.random.random())
        member.arrivals[direction] = arrival = max(member.arrivals[direction], self.now + delay)
        return arrival

    def _doorbell(self) -> int:
        """When the receiver of a message that arrives now notices it, unless something else wakes it."""
        lost = self.random.random() < self.schedule.loss
        return self.now + (self.random.randrange(SLOW_TIMER) if lost else 0)

    def _arrive_up(self, event: Event, deeds: Sequence[Deed]) -> None:
        self._inbox.append((event, deeds))
        self._rung = min(self._rung, self._doorbell())

    def _arrive_down(self, member: Member, command: Command, sent: int) -> None:
        member.mailbox.append((command, sent))
        if (noticed := self._doorbell()) == self.now:
            member.wake()
        else:
            self.at(noticed, member.wake)

    def _turn(self) -> None:
        now, events = self.now, []
        for event, deeds in self._inbox:
            if isinstance(event, Confirmed):
                assert event.asked is not None
                event.answered = now
                self.heard.append(Reading(event.member, event.time, event.asked, now))
            for deed in deeds:
                deed.delivered = now
            self.heard += deeds
            events.append(event)
        self._inbox.clear()
        self.turns.append((now, events))
        for command in self.sync.handle(*events, now=now):
            if isinstance(command, (Ask, Remind, Quiet)):
                for index in command.to:
                    member = self.members[index]
                    self.at(self._arrival(member, 0), self._arrive_down, member, command, now)
            elif isinstance(command, Notice):
                self.notices.append((now, command.text))
        self._rung, self._due, self._free = NEVER, self.sync.deadline, now + self.schedule.service
        if self.began == NEVER and self.sync.ready:
            self.began = now
            for member in self.members:
                member.plan(self._arrival(member, 0))
            for stall in self.schedule.stalls:
                self.at(now + stall.after, self._stall, stall)

    def _stall(self, stall: Stall) -> None:
        until = self.now + stall.duration
        if stall.who == SYNCHRONIZER:
            self._free = max(self._free, until)
        else:
            member = self.members[stall.who]
            member.free = max(member.free, until)

    def _dismiss(self) -> None:
        self.dismissed = self.now
        for member in self.members:
            if not member.left:
                member.script.append(Action(1, "leave"))
                member.plan(self.now)

    def _shelve(self, rows: Rows) -> Callable[[], Rows]:
        self.shelved += 1
        return [rows].pop  # a second fetch fails
