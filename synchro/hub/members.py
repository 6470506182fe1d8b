"""A hub's members: their names, attempts and ends, and the messages between them and the core."""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

from synchro.core import codec
from synchro.core.control import INHERITED
from synchro.core.events import Ask, Command, Depart, Event, Join, Notice, Signal
from synchro.core.roster import OpenSynchronizer, check_member
from synchro.core.rows import Unpacker
from synchro.hub import protocol
from synchro.hub.attempt import Attempt, Refusal, malformed
from synchro.hub.channel import WINDOW
from synchro.hub.gate import Gate
from synchro.hub.intake import Intake
from synchro.hub.register import Entry, Register, Retained
from synchro.recording.writer import Recorder
from synchro.system import hosts
from synchro.system.failure import say

FRAME_COST = 0.00025
"""Members that report in bursts are paced, so that their frames together come no closer than this, in seconds."""
FRAMES, LEAST_WINDOW = 512, 4
"""Members share that many frames under way, since ZeroMQ keeps 18 KB for each that waits for us, however small."""


class Members:
    """`act(attempt, message)` takes every message that is not about a member's state."""

    gate: Gate
    register: Register
    take_back = True

    def __init__(self, make_core: Callable[..., OpenSynchronizer], act: Callable[[Attempt, list[Any]], None]) -> None:
        self.core = make_core(emit=self._emit)
        self.status: dict[str, str] = dict.fromkeys(self.core.names, "expected")
        self.running: dict[str, Intake] = {}
        self.returned: set[str] = set()
        self.watchers: list[Callable[[str, str], object]] = []
        self.events: list[Event] = []
        self.recorder: Recorder | None = None
        self._act = act
        self._attempts: Counter[str] = Counter()
        self._retained: dict[tuple[str, object], Signal] = {}
        self._unsaved: list[Signal] = []
        self._shares = 0

    def evaluate(self) -> None:
        events, self.events, now = self.events, [], hosts.now()
        if events or now >= self.core.deadline:
            if self.recorder:
                self.recorder.events(now, events)
            self.core.handle(*events, now=now)

    def expect(self, name: str) -> int:
        member = self.core.enrol(name)
        if name not in self.running:
            self.status[name] = "expected"
        return member

    def restore(self, earlier: dict[str, Entry]) -> None:
        """Brings back the rows of members that ended before a restart, and expects the others."""
        members = {name: self.expect(name) for name in earlier}
        fields = self.core.schema.fields
        for name, entry in earlier.items():
            self._attempts[name] = entry.attempt
            if entry.status != "running":
                values = {field: value for field, value in entry.values.items() if field in fields}
                report = Unpacker(self.core.schema, members[name]).pack([(hosts.now(), values)], name)
                self.events += [Join(members[name]), report, Depart(members[name], entry.status == "failed")]
                self.status[name] = entry.status

    def inherit(self, signals: list[Retained]) -> None:
        """Retains what the hub retained before a restart, and lets predicates look it up."""
        for age, (name, names, encoded) in enumerate(signals, -len(signals)):
            to = None if names is None else tuple(sorted(map(self.core.enrol, names)))
            signal = Signal(name, None, to or (), age, encoded, everyone=to is None)
            self._retained.setdefault((name, signal.everyone or signal.to), signal)
            self.core.given.setdefault(INHERITED, []).append([name, to, codec.decode(encoded)])

    def save(self) -> None:
        """Call before reports are acknowledged, since they may live on only in a retained signal."""
        for signal in self._unsaved:
            to = None if signal.everyone else tuple(self.core.names[member] for member in signal.to)
            self.register.retain(Retained(signal.name, to, signal.encoded))
        self._unsaved.clear()

    def admit(self, attempt: Attempt, hello: dict[str, Any]) -> None:
        if attempt.name is None:
            return
        if hello["epoch"] and not self.take_back:
            raise Refusal("it belongs to an earlier run")
        with malformed():
            check_member(attempt.name)
        name = attempt.name = self._free_name(attempt, attempt.name, hello["insist"])
        self.evaluate()  # what came earlier is not for this member
        try:
            member = self.core.enrol(name)
        except ValueError as error:
            raise Refusal(str(error)) from None
        earlier = self.register.earlier.pop(name, None)
        back = earlier and tuple(earlier.process) == attempt.process and hello["epoch"]
        attempt.number = self._attempts[name] = self._attempts[name] + (not back)
        if hello["epoch"]:
            self.returned.add(name)
        foreign = hello["clock"] != hosts.here().clock
        self.running[name] = Intake(attempt, member, self.core.schema, foreign)
        self._share_out(name)
        in_order = sorted(self._retained.values(), key=lambda signal: signal.number)
        latest = {each.name: each for each in in_order if each.everyone or member in each.to}
        for signal in sorted(latest.values(), key=lambda signal: signal.number):
            self._send([member], protocol.message(protocol.SIGNAL, signal.name, signal.encoded, 0))
        self.events.append(Join(member, (hello["time"], hello["asked"], hosts.now()) if foreign else None))
        self.evaluate()  # before the welcome, so that all its reports are stamped after its coming
        self._set_status(name, Entry("running", attempt.number, tuple(attempt.process), {}))

    def _free_name(self, attempt: Attempt, name: str, insist: bool) -> str:
        invited = self.gate.secrets.invited
        reserved = set(invited.values()) - {invited.get(attempt.key)}
        if not insist:
            # A finished program keeps its row, so a second run of the same script gets a name of its own.
            taken = reserved | {each for each, status in self.status.items() if status in ("running", "finished")}
            taken |= {each for each, entry in self.register.earlier.items() if self.status[each] == "expected"}
            name = next(each for each in (f"{name}-{n}" if n > 1 else name for n in count(1)) if each not in taken)
        if name in reserved:
            raise Refusal(f"the name {name} belongs to another key")
        if earlier := self.running.get(name):
            if self.gate.reachable(earlier.attempt):
                raise Refusal(f"a running program already has the name {name}")
            self.gate.dismiss(earlier.attempt, "a new attempt has taken its place")
        return name

    def _share_out(self, name: str) -> None:
        """Gives a newcomer its share of the hub's time and memory; and the others theirs, if that has changed."""
        shares, intakes = 1 << (len(self.running) - 1).bit_length(), [self.running[name]]
        if shares != self._shares:
            self._shares, intakes = shares, list(self.running.values())
        window = min(WINDOW, max(LEAST_WINDOW, FRAMES // shares))
        room, pace = protocol.message(protocol.WINDOW, window), protocol.message(protocol.PACE, FRAME_COST * shares)
        for intake in intakes:
            intake.attempt.channel.their_window = window
            intake.attempt.channel.put(room)  # it leaves in one frame with the pace
            self.gate.send(intake.attempt, pace)

    def take(self, attempt: Attempt, messages: list[Any]) -> None:
        for item in self.running[attempt.name].read(messages) if attempt.name else messages:
            if attempt.ended:  # a listener or a predicate has given it up
                return
            if attempt.name and not isinstance(item, list):
                self.events.append(item)
            else:
                self.evaluate()  # what it reported before this comes first
                if not attempt.ended:
                    self._act(attempt, item)

    def lose(self, attempt: Attempt, reason: str) -> None:
        if attempt.name:
            self.end(attempt.name, "failed", reason)

    def end(self, name: str, ending: str, reason: str = "") -> None:
        """Through an event, since a predicate may be what ends it."""
        if reason:
            say(f"{name} has failed: {reason}")
        member, intake = self.core.enrol(name), self.running.pop(name, None)
        self.register.earlier.pop(name, None)
        self.returned.discard(name)
        self.events += [Join(member)] * (not intake) + [Depart(member, ending == "failed")]
        self._set_status(name, Entry(ending, self._attempts[name], (), intake.values if intake else {}))

    def _set_status(self, name: str, entry: Entry) -> None:
        self.register.note(name, entry)
        self.status[name] = entry.status
        for watcher in self.watchers:
            watcher(name, entry.status)

    def _emit(self, command: Command) -> None:
        if isinstance(command, Signal):
            number = command.number * (command.acknowledge or bool(self.recorder))
            self._send(command.to, protocol.message(protocol.SIGNAL, command.name, command.encoded, number))
            if command.retain:
                self._retained[command.name, command.everyone or command.to] = command
                self._unsaved.append(command)
            if self.recorder:
                self.recorder.signal(self.core.now, command)
        elif isinstance(command, Ask):
            for member in command.to:
                if intake := self.running.get(self.core.names[member]):
                    intake.asked = hosts.now()
                    self.gate.send(intake.attempt, protocol.message(protocol.ASK, intake.asked))
        elif isinstance(command, Notice):
            say(command.text)

    def _send(self, members: Iterable[int], message: bytes) -> None:
        for member in members:
            if intake := self.running.get(self.core.names[member]):
                self.gate.send(intake.attempt, message)
