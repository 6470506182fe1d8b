"""Hub: the synchronizer whose members are programs."""

import os
import select
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any, Self, TypeVar

from synchro.core import codec
from synchro.core.control import Targets, check_name
from synchro.core.errors import HubError, listed
from synchro.core.events import SECOND, Signal
from synchro.core.roster import OpenSynchronizer, check_member
from synchro.hub import keys, protocol
from synchro.hub.attempt import Attempt, Refusal, malformed
from synchro.hub.gate import Gate
from synchro.hub.members import Members
from synchro.hub.register import Register
from synchro.recording.writer import Recorder
from synchro.system import hosts
from synchro.system.doorbell import Sleeper
from synchro.system.exits import ENDINGS
from synchro.system.failure import say
from synchro.system.shelf import Shelf
from synchro.system.sources import Source, as_sources, load

Listener = TypeVar("Listener", bound=Callable[..., object])


@dataclass
class _Timer:
    due: float
    period: float
    act: Callable[[], object]


class Hub:
    """Builds global states of what programs report, runs predicates on them, and signals the programs.

    state, predicates, regions  as for App, with members named by strings
    members    names that count as members before they join; those in regions do too
    file       the connection file to write; a hub that is started again on it takes its members back
    bind       the address to listen on, and `advertise` the one at which members reach it, if that is another
    patience   seconds out of reach after which a member counts as failed, and a member counts the hub as lost
    record     a folder to record reports and signals in
    take_back  False begins afresh, and refuses the members of an earlier hub on this file
    """

    def __init__(
        self,
        state: Mapping[str, Any],
        predicates: Source | Iterable[Source] = (),
        regions: Mapping[str, Iterable[str]] | None = None,
        *,
        members: Iterable[str] = (),
        file: str | os.PathLike[str] = "hub.json",
        bind: str = "127.0.0.1",
        advertise: str | None = None,
        port: int = 0,
        patience: float = 60,
        record: str | os.PathLike[str] | None = None,
        take_back: bool = True,
    ) -> None:
        if not 0.1 <= patience <= keys.MAX_PATIENCE:
            raise ValueError(f"patience is between 0.1 and {keys.MAX_PATIENCE} seconds, not {patience!r}")
        if not 0 <= port < 65536:
            raise ValueError(f"there is no port {port}")
        if bind in ("0.0.0.0", "*") and not advertise:
            raise ValueError(f"a hub that binds to {bind} needs the address at which members reach it: advertise")
        self.file = Path(file).resolve()
        self.patience = patience
        self.services: dict[str, Any] = {}
        """Encodable data that every member is given on joining."""
        self._predicates = load(as_sources(predicates))
        core = partial(OpenSynchronizer, members, state, self._predicates, regions, start=hosts.now(), shelve=Shelf())
        self._members = Members(core, self._act)
        self._members.take_back = take_back
        self._core = self._members.core
        self.status = self._members.status
        """For each member: "expected", "running", "finished", "checkpointed" or "failed"."""
        self.returned = self._members.returned
        """The running members that had joined an earlier hub on this file."""
        self._bind, self._host, self._port, self._record = bind, advertise or bind, port, record
        self._gate: Gate | None = None
        self._listeners: dict[str, list[Callable[[str, Any], object]]] = {}
        self._timers: list[_Timer] = []
        self._descriptors: dict[int, Callable[[], object] | None] = {}
        self._stopping = False
        self._closing = ExitStack()

    def __enter__(self) -> Self:
        """Starts to listen, and writes the connection file."""
        if self._gate or hasattr(self._members, "gate"):
            raise HubError("a Hub is opened once; to call run() several times, do so inside `with hub:`")
        members = self._members
        with ExitStack() as stack:
            if self.file.exists():
                keys.load(self.file, keys.Ticket)  # so that no other file is overwritten
            path = self.file.with_name(self.file.name + ".members")
            register = members.register = Register(path, afresh=not members.take_back)
            stack.callback(lambda: register.close(over=not (members.running or self._awaited())))
            secrets = keys.Secrets.at(self._keys_file)
            # Members that are still running know only the earlier port. Without them, any other will do too.
            ports = [self._port or secrets.port] + [0] * (not (self._port or self._awaited()))
            greeting = {"fields": self._core.schema.initial(), "services": self.services}
            gate = members.gate = Gate(members, secrets, self._bind, ports, self.patience, greeting)
            stack.callback(gate.close)
            self._waker = Sleeper([])
            stack.callback(self._waker.close)
            self.address = f"tcp://{self._host}:{secrets.port}"
            keys.save(self._keys_file, secrets)
            public, secret = secrets.common
            keys.save(self.file, keys.Ticket(self.address, secrets.public_key, public, secret, self.patience))
            if self._record:
                members.recorder = Recorder(
                    os.fspath(self._record), "hub", self._core, [0] * self._core.size, self._predicates
                )
            self._take_back(register)
            self._gate, self._closing = gate, stack.pop_all()
        for descriptor, act in [*self._descriptors.items(), (self._waker.fd, partial(self._waker.sleep, 0))]:
            self.wake_on(descriptor, act)
        return self

    def __exit__(self, kind: object, error: BaseException | None, *_: object) -> None:
        self._gate = None
        self._closing.close()
        if recorder := self._members.recorder:
            if isinstance(error, Exception):
                recorder.close(repr(error))
            else:
                recorder.end(self.statistics)

    @property
    def _keys_file(self) -> Path:
        return self.file.with_name(self.file.name + ".keys")

    def _awaited(self) -> list[str]:
        return [name for name, entry in self._members.register.earlier.items() if entry.status == "running"]

    def _take_back(self, register: Register) -> None:
        def give_up() -> None:
            for name in self._awaited():
                self.give_up(name, f"it has not come back within {self.patience:g} s of the hub's restart")

        def bury() -> None:
            for name in self._awaited():
                if hosts.has_ended(hosts.Process(*register.earlier[name].process)):
                    self.give_up(name, "its process is gone")

        if register.earlier:
            say(f"the hub on {self.file.name} was interrupted, and takes back {listed(self._awaited(), 'the program')}")
            try:
                self._members.restore(register.earlier)
            except (TypeError, ValueError) as error:
                advice = f"undo the change of its state, or remove {self.file}.members to begin afresh"
                raise HubError(f"the hub cannot take its members back, since {error}; {advice}") from None
            self._members.inherit(register.retained)
            self._timers += [_Timer(monotonic() + self.patience + 2, inf, give_up), _Timer(0, inf, bury)]

    @property
    def statistics(self) -> dict[str, Any]:
        """Counts of reports, signals, and states seen and missed."""
        return self._core.statistics()

    def run(self, until: Callable[[], object] | None = None, timeout: float | None = None) -> dict[str, str]:
        """Serves until every member has come and gone, or else `until()`, or `stop`. Returns `status`."""
        if self._gate is None:
            with self:
                return self.run(until, timeout)
        status, running = self.status, self._members.running
        done = until or (lambda: status and not running and "expected" not in status.values())
        end = monotonic() + (inf if timeout is None else timeout)
        self.turn(0)
        while not (self._stopping or done()):
            if monotonic() >= end:
                waiting = ", ".join(f"{name} is {each}" for name, each in list(status.items())[:8])
                raise TimeoutError(f"the hub is not done after {timeout} s; {waiting or 'no member has joined'}")
            self.turn(min(end - monotonic(), 0.25 if until else inf))  # `until` may look outside the hub
        self._stopping = False
        return status

    def turn(self, timeout: float = inf) -> None:
        """Sleeps that long at most, and acts on what has come. It is for a program that has a loop of its own."""
        gate, members = self._open(), self._members
        if members.recorder:
            members.recorder.flush()
        seconds = min(timeout, (self._core.deadline - hosts.now()) / SECOND)
        for timer in self._timers:
            seconds = min(seconds, timer.due - monotonic())
        ready = gate.receive(0 if members.events else seconds)
        members.evaluate()
        for descriptor in ready:
            if act := self._descriptors.get(descriptor):
                act()
        for timer in self._timers.copy():
            if monotonic() >= timer.due:
                timer.due = monotonic() + timer.period
                timer.act()
        while members.events:
            members.evaluate()
        members.save()
        gate.acknowledge()

    def _open(self) -> Gate:
        if self._gate is None:
            raise HubError("the hub is not listening; call this inside `with hub:`")
        return self._gate

    def stop(self) -> None:
        """Has `run` return. It alone may also be called from another thread, or the handler of an OS signal."""
        self._stopping = True
        if self._gate:
            self._waker.wake()

    def signal(self, name: str, data: Any = None, to: Targets = None, retain: bool = False) -> None:
        """Like `control.signal`, from outside a predicate."""
        check_name(name)
        targets = self._core.resolve(to)
        self._core.send(Signal(name, data, targets, 0, codec.encode(data), retain=retain, everyone=to is None))

    def say(self, text: str) -> None:
        """Tells the user something, on standard error."""
        say(text)

    def on(self, name: str) -> Callable[[Listener], Listener]:
        """Calls `listener(member, data)` for each such message from `app.tell`, `control.tell` or `Member.tell`."""
        check_name(name)

        def decorate(listener: Listener) -> Listener:
            self._listeners.setdefault(name, []).append(listener)
            return listener

        return decorate

    def on_status(self, watcher: Listener) -> Listener:
        """Calls `watcher(member, status)` whenever a member joins or ends."""
        self._members.watchers.append(watcher)
        return watcher

    def every(self, seconds: float, act: Callable[[], object]) -> None:
        self._timers.append(_Timer(monotonic() + seconds, seconds, act))

    def wake_on(self, descriptor: int, act: Callable[[], object] | None = None) -> None:
        """Ends the hub's sleep, and calls `act()`, whenever that file descriptor is readable."""
        self._descriptors[descriptor] = act
        if self._gate:
            self._gate.poll.register(descriptor, select.POLLIN)

    def ignore(self, descriptor: int) -> None:
        """Undoes `wake_on`."""
        if descriptor in self._descriptors and self._gate:
            self._gate.poll.unregister(descriptor)
        self._descriptors.pop(descriptor, None)

    def expect(self, name: str) -> None:
        """Counts `name` as a member that is still to come, also if an earlier attempt of it has ended."""
        self._members.expect(name)

    def invite(self, name: str, file: str | os.PathLike[str]) -> None:
        """Writes a connection file whose key serves for that name alone, and which no other key may take."""
        check_member(name)
        secrets, (public, secret) = self._open().secrets, keys.key_pair()
        secrets.invited = {key: owner for key, owner in secrets.invited.items() if owner != name} | {public: name}
        keys.save(self._keys_file, secrets)
        keys.save(Path(file), keys.Ticket(self.address, secrets.public_key, public, secret, self.patience, name))

    def give_up(self, name: str, reason: str = "", ending: str = "failed") -> None:
        """Ends a member now, whose job is known to be over. Whatever its present attempt still sends is ignored."""
        gate, members = self._open(), self._members
        if ending not in ENDINGS:
            raise ValueError(f"a member ends as one of {ENDINGS}, not {ending!r}")
        if intake := members.running.get(name):
            intake.attempt.ended = True
            gate.dismiss(intake.attempt, reason or "the hub has given it up")
        if self.status.get(name) not in (None, ending):
            members.end(name, ending, reason)

    def _act(self, attempt: Attempt, message: list[Any]) -> None:
        gate, name = self._open(), attempt.name
        match message:
            case [int(protocol.TELL), str(topic), bytes(encoded)] if name:
                with malformed():
                    data = codec.decode(encoded)
                if topic not in self._listeners:
                    say(f'the hub has no listener for the message "{topic:.100}" from {name}')
                for listener in self._listeners.setdefault(topic, []):
                    listener(name, data)
            case [int(protocol.FORWARD), str(topic), bytes(encoded), to, bool(retain)] if not name:
                gate.send(attempt, protocol.message(protocol.ANSWER, *self._forward(topic, encoded, to, retain)))
            case [int(protocol.LEAVE), str(ending)] if ending in ENDINGS:
                gate.release(attempt)
                if name:
                    self._members.end(name, ending)
            case _:
                raise Refusal(f"a malformed message: {message!r:.100}")

    def _forward(self, name: str, encoded: bytes, to: Any, retain: bool) -> tuple[list[str] | None, str | None]:
        try:
            check_name(name)
            data, targets = codec.decode(encoded), self._core.resolve(to)
        except (TypeError, ValueError) as error:
            return [], str(error)
        if to is None and self._core.receive(name, encoded):
            return None, None
        self.signal(name, data, to, retain)
        return [each for member in targets if (each := self._core.names[member]) in self._members.running], None
