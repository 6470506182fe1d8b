"""One run of one App, on the synchronizer: turns messages into the core's events, and commands into messages."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from synchro.core import codec
from synchro.core.errors import suggest
from synchro.core.events import (
    NEVER,
    SECOND,
    Ask,
    Batch,
    Command,
    Confirmed,
    Event,
    Handled,
    Notice,
    Quiet,
    Remind,
    Signal,
    Silent,
    Tell,
    Upward,
)
from synchro.core.synchronizer import Synchronizer
from synchro.recording.writer import Recorder
from synchro.runtime import board, messages
from synchro.runtime.link import Message
from synchro.runtime.plan import Plan
from synchro.runtime.relay import Debt, Incoming
from synchro.runtime.world import Meeting
from synchro.system import failure
from synchro.system.hosts import now
from synchro.system.shelf import Shelf
from synchro.system.sources import load

if TYPE_CHECKING:
    from synchro.runtime.uplink import Uplink

FIRST_STEP = 10 * SECOND
WAVE = 5 * SECOND
"""An OS signal that reaches several ranks within this time is one signal."""


class Served:
    def __init__(
        self, number: int, plan: Plan, meeting: Meeting, send: Callable[[int, Message], None], above: "Uplink | None"
    ) -> None:
        clocks = meeting.clocks
        self.plan = plan
        self.events: list[Event] = []
        self.left = 0
        self._number = number
        self._send = send
        self._above = above
        self._debt: Debt | None = None  # of the signal from the hub that is being passed on
        self._debts: dict[tuple[int, int], Debt] = {}
        self._remind = meeting.server_link.remind
        self._batches = [0] * len(clocks)
        self._size = len(clocks)
        self._everyone = tuple(range(self._size))
        self.started = False
        self._sequence = 0
        self._signalled: set[str] = set()
        self._sent: Counter[str] = Counter()
        self._taken: Counter[str] = Counter()
        self._listened: set[str] = set()
        self._waves: dict[int, tuple[int, set[int]]] = {}
        predicates, folder = load(plan.predicates), os.environ.get("SYNCHRO_RECORD")
        self.core = Synchronizer(
            self._size,
            plan.fields,
            predicates,
            plan.regions,
            clocks=clocks,
            start=now(),
            emit=self._emit,
            shelve=Shelf(),
            precise=bool(folder),
        )
        self._steps_due = now() + FIRST_STEP if self.core.wants_steps else NEVER
        self._slots = list(meeting.slots.items()) if self.core.wants_confirmations and not number else []
        self.recorder = Recorder(folder, plan.name, self.core, clocks, predicates) if folder else None

    def take(self, source: int, message: Message, arrived: int) -> None:
        kind = message[0]
        if kind == messages.ROWS:
            self._batches[source] += 1
            self.events.append(Batch(source, *message[2:]))
        elif kind == messages.CONFIRMED:
            self.events.append(Confirmed(source, message[2], message[3], arrived))
        elif kind == messages.HANDLED:
            self.events.append(Handled(source, *message[2:]))
            if debt := self._debts.pop((source, message[3]), None):
                debt.pay()
        elif kind == messages.TELL:
            self._emit(Tell(message[2], bytes(message[3])))
        elif kind == messages.OS_SIGNAL:
            self.translate(source, message[2])
        elif kind == messages.LEFT:
            self.left += 1
            for key in [key for key in self._debts if key[0] == source]:
                self._debts.pop(key).pay()
            self._sent.update(message[3])
            self._taken.update(message[4])
            self._listened.update(message[5])

    def advance(self, time: int) -> None:
        events, self.events = self.events, []
        for rank, slot in self._slots if self.started else ():
            if slot[0] == self._batches[rank]:
                events.append(Confirmed(rank, time - board.MARGIN))
        if self.recorder:
            self.recorder.events(time, events)
        self.core.handle(*events, now=time)
        if time >= self._steps_due:
            self._check_steps(time)
        if not self.started and self.core.ready:
            self.started = True
            membership = codec.encode(self._above and self._above.membership)
            self._broadcast(messages.START, self.core.wants_steps or bool(self.recorder), membership)

    def _check_steps(self, time: int) -> None:
        counts, self._steps_due = self.core.statistics(), time + SECOND
        if counts["seen"]["step"] or counts["reports"] > 20 * self._size:
            self._steps_due = NEVER
            if not counts["seen"]["step"]:
                failure.say("a predicate waits for steps, and none has ended; every rank must call app.safepoint()")

    def receive(self, incoming: Incoming, debt: Debt | None) -> None:
        """Gives a signal from the hub to the `on_signal` functions."""
        self._debt, self.core.now = debt, now()
        self.core.receive(incoming.name, incoming.encoded)
        self._debt = None

    def pass_on(self, incoming: Incoming, debt: Debt | None) -> None:
        self._debt = debt
        self.core.send(Signal(incoming.name, None, self._everyone, 0, incoming.encoded, predicate="hub"))
        self._debt = None

    def translate(self, rank: int, number: int) -> None:
        """A rank got one of the App's `os_signals`."""
        time = now()
        began, ranks = self._waves.get(number, (-WAVE, set()))
        if rank in ranks or time - began > WAVE:
            began, ranks = self._waves[number] = (time, set())
            self.core.send(Signal(self.plan.os_signals[number], None, self._everyone, encoded=codec.encode(None)))
        ranks.add(rank)

    def end(self) -> dict[str, Any]:
        for name in sorted((self._signalled | self._sent.keys()) - self._listened):
            failure.say(f'the signal "{name}" was never taken by any rank{suggest(name, self._listened)}')
        for name, count in (self._sent - self._taken).items():
            if name in self._listened:
                failure.say(f'{count} of the signals "{name}" from app.send were never taken')
        statistics = self.core.statistics()
        if self.recorder:
            self.recorder.end(statistics)
        self._broadcast(messages.END, codec.encode(statistics))
        return statistics

    def _broadcast(self, kind: int, *parts: Any, to: Sequence[int] | None = None) -> None:
        for rank in range(self._size) if to is None else to:
            self._send(rank, (kind, self._number, *parts))

    def _emit(self, command: Command) -> None:
        if isinstance(command, Signal):
            self._signal(command)
        elif isinstance(command, (Upward, Tell)):
            if self._above:
                self._above.send(command)
        elif isinstance(command, Ask):
            for rank in command.to:
                self._send(rank, (messages.ASK, self._number, now()))
        elif isinstance(command, Remind):
            for rank in command.to:
                self._remind(rank)
        elif isinstance(command, Quiet):
            self._broadcast(messages.QUIET, command.start, command.width, command.period, to=command.to)
        elif isinstance(command, Silent):
            others = [rank for rank in range(self._size) if rank not in command.members]
            self._broadcast(messages.SILENT, command.members, to=others)
        elif isinstance(command, Notice):
            failure.say(command.text)

    def _signal(self, signal: Signal) -> None:
        finished, sequence = self.core.finished, 0
        targets = [rank for rank in signal.to if rank not in finished] if finished else signal.to
        if len(targets) == self._size - len(finished):
            sequence = self._sequence = self._sequence + 1
        number = signal.number * bool(signal.acknowledge or self._debt or self.recorder)
        message = (messages.SIGNAL, self._number, signal.name, sequence, number, signal.encoded)
        for rank in targets:
            self._send(rank, message)
        if debt := self._debt:
            debt.open += len(targets)
            self._debts |= {(rank, number): debt for rank in targets}
        self._signalled.add(signal.name)
        if self.recorder:
            self.recorder.signal(self.core.now, signal)
