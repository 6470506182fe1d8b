"""A member's end of the link. One thread at a time uses it, and only `join`, `sleep` and `leave` block."""

import os
import struct
import time
import uuid
from collections.abc import Callable, Mapping
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any

import zmq

from synchro.core import codec
from synchro.core.errors import HubError
from synchro.core.fields import Schema
from synchro.hub import keys, protocol, sockets
from synchro.hub.attempt import MALFORMED
from synchro.hub.channel import Channel
from synchro.hub.protocol import HEADER
from synchro.system import hosts
from synchro.system.failure import say

MAX_BACKLOG = 32 << 20
"""With more unacknowledged bytes a sender waits; or, if the hub is lost, its oldest reports are dropped."""
MAX_UNDELIVERED = 1 << 30
TICK = 1.0
FILE_WAIT = 3
ALLOWANCE = 8
"""How many reports may leave singly, ahead of the hub's pace."""
_IN, _OUT, _EVENTS, _DONTWAIT = int(zmq.POLLIN), int(zmq.POLLOUT), int(zmq.EVENTS), int(zmq.DONTWAIT)


class Client:
    """`name` is taken as it is if `insist`; otherwise the hub adds a number where another member has it."""

    def __init__(self, file: str | os.PathLike[str], name: str | None, insist: bool, patience: float = inf) -> None:
        end = monotonic() + FILE_WAIT
        while not os.path.exists(file) and monotonic() < end:  # the hub may have been started just before us
            time.sleep(0.02)
        self._ticket = ticket = keys.load(Path(file), keys.Ticket)
        self.name = name and (ticket.name or name)
        """None for a guest, which only forwards signals."""
        self.patience = min(patience, ticket.patience)
        self.welcome: dict[str, Any] = {}
        self.refusal: str | None = None
        self.lost = False
        """Whether the hub has been out of reach for longer than its patience, or has refused us."""
        self.held_until = 0.0
        """Until then, reports wait to leave together."""
        self._insist = insist or bool(ticket.name)
        self._token = uuid.uuid4().hex
        self._channel = Channel()
        self._schema = Schema({})
        self._who = ""
        self._values: dict[str, Any] = {}
        self._services: set[str] = set()
        """Those that a hub on this file has offered."""
        self._used: set[str] = set()
        self._stamp = 0
        self._welcomed = False
        self._polled, self._unreached = monotonic(), 0.0
        self._pace = self._paced = 0.0
        self._socket: zmq.Socket[bytes] = zmq.Context().socket(zmq.DEALER)
        socket = self._socket
        self._rejections = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_FAILED_AUTH)
        self.close = sockets.closer(self, socket, self._rejections)
        socket.immediate = socket.probe_router = 1
        socket.rcvhwm = 0  # the window bounds it, and a full queue would stop the heartbeats
        socket.reconnect_ivl_max = 1000
        # Left to itself, TCP would try again ever less often, and miss a partition's end by up to a minute.
        socket.connect_timeout = 3000
        socket.maxmsgsize = protocol.MAX_FRAME
        sockets.tune(socket, ticket.patience)
        try:
            socket.curve_serverkey = ticket.hub_key.encode()
            socket.curve_publickey, socket.curve_secretkey = ticket.public_key.encode(), ticket.secret_key.encode()
            socket.connect(ticket.address)
        except zmq.ZMQError:
            self.close()
            raise HubError(f"the address in the connection file {file} is damaged") from None
        self.fd: int = socket.FD

    def join(self) -> list[Any]:
        """Waits for the hub's welcome, and gives the messages that came with it."""
        messages = self._until(lambda: self._welcomed or self._unreached > 5)
        if not self._welcomed and not self.lost:
            say(f"waiting up to {self.patience:g} s for the hub at {self._ticket.address}")
            messages = self._until(lambda: self._welcomed)
        if not self._welcomed:
            self.close()
            raise HubError(self.trouble)
        return messages

    @property
    def trouble(self) -> str:
        if self.refusal:
            return f"the hub at {self._ticket.address} refused {self.name or 'us'}: {self.refusal}"
        return (
            f"the hub at {self._ticket.address} has not answered for {self.patience:g} s: it is not running, "
            "cannot be reached from here, or is not the one that wrote this connection file"
        )

    def send(self, *parts: Any) -> None:
        self.held_until = 0.0
        self._put(protocol.message(*parts))

    def tell(self, name: str, encoded: bytes) -> None:
        self.send(protocol.TELL, name, encoded)
        if name in self._services and name not in self._used:
            self._used.add(name)
            self._check_services()

    def _check_services(self) -> None:
        """An answer that the earlier hub owed would never come."""
        if missing := self._used - self.welcome["services"].keys():
            self.send(protocol.LEAVE, "failed")
            self.refusal = self.refusal or f'it was started again, and no longer serves "{min(missing)}"'

    def stamp(self, time: int) -> int:
        """`time`, or just after the last stamp if that is later."""
        self._stamp = time if time > self._stamp else self._stamp + 1
        return self._stamp

    def checked(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Copies of `values`, which must fit the hub's fields. A hub without fields wants no reports."""
        schema = self._schema
        fitted = schema.fit(values, self._who) if schema.fields else {}
        for field in schema.bulky:
            if field.name in fitted:
                fitted[field.name] = field.load(fitted[field.name])
        return fitted

    def report(self, time: int, values: dict[str, Any]) -> None:
        self._put(protocol.message(protocol.REPORT, self.stamp(time), values))
        self._values |= values
        if self.lost and self._channel.backlog > MAX_BACKLOG + 2 * self._channel.unshed:
            if not self._channel.unshed:
                say(f"{self.name} is dropping its older reports to the hub, which is out of reach")
            self._channel.shed(protocol.is_report, protocol.message(protocol.REPORT, self.stamp(0), self._values))

    @property
    def crowded(self) -> bool:
        """Whether the sender should wait for the hub to catch up."""
        return self._channel.backlog > MAX_BACKLOG and not self.lost

    def _put(self, message: bytes) -> None:
        if self.lost and self._channel.backlog > MAX_UNDELIVERED:
            self.refusal = self.refusal or f"{MAX_UNDELIVERED >> 30} GiB of messages were waiting for it, and are lost"
        if not self.refusal:
            self._channel.put(message)

    def poll(self) -> list[Any]:
        """Sends what it can, and gives the next messages that have arrived. Call it until it gives none."""
        messages: list[Any] = []
        now, socket, was_lost = monotonic(), self._socket, self.lost
        self._flush(now)
        while (events := socket.get(_EVENTS)) & _IN:  # type: ignore[operator]
            try:
                self._take(socket.recv(), messages, now)
            except (*MALFORMED, struct.error) as error:
                self.refusal = self.refusal or f"it sent a malformed frame: {error}"[:500]
            if messages and not was_lost:
                return messages
            self._flush(now)
        if self._welcomed and events & _OUT:  # type: ignore[operator]
            self._unreached = 0.0
        else:
            self._welcomed = False
            self._unreached += min(now - self._polled, TICK)  # not the time in which we were busy ourselves
            if self._rejections.poll(0):
                self.refusal = "it does not know the key in this connection file"
        self._polled = now
        self.lost = bool(self.refusal) or self._unreached > self.patience
        if self.lost != was_lost and self.welcome:
            if self.lost:
                say(f"{self.trouble}; {self.name} goes on alone")
                messages.append([protocol.NEWS, "hub_lost", codec.encode(self.trouble)])
            elif not any(message[0] == protocol.NEWS for message in messages):
                messages.insert(0, [protocol.NEWS, "hub_back", codec.encode({"restarted": False})])
        return messages

    def _flush(self, now: float) -> None:
        channel = self._channel
        due = self._welcomed and (channel.pending or now >= channel.ack_due)
        if due and channel.flush(self._transmit, now, now < self.held_until):
            self._paced = min(max(self._paced, now), now + ALLOWANCE * self._pace) + self._pace
            self.held_until = self._paced - ALLOWANCE * self._pace

    @property
    def leisure(self) -> float:
        """How long `poll` may be put off if `fd` stays quiet. The fd signals edges, so sleep only after `poll`."""
        if not self._welcomed:
            return TICK if self.refusal else min(TICK, self.patience) / 10
        due = self._channel.ack_due
        if self._polled < self.held_until < due:
            due = self.held_until
        return TICK if due == inf else max(0.0, min(TICK, due - monotonic()))

    def sleep(self) -> None:
        zmq.zmq_poll([(self._socket, _IN)], int(self.leisure * 1000) + 1)

    def leave(self, ending: str, seconds: float = inf) -> None:
        """Waits until the hub has everything, or is lost."""
        if not self._socket.closed:
            self.send(protocol.LEAVE, ending)
            end = monotonic() + seconds
            self._until(lambda: not self._channel.backlog or monotonic() > end)
            self.close()

    def _until(self, done: Callable[[], bool]) -> list[Any]:
        messages = self.poll()
        while not done() and not self.lost:
            self.sleep()
            messages += self.poll()
        return messages

    def _transmit(self, frame: bytes) -> bool:
        try:
            self._socket.send(frame, _DONTWAIT)
        except zmq.Again:
            return False
        return True

    def _take(self, frame: bytes, messages: list[Any], now: float) -> None:
        version, kind, number, acknowledged = HEADER.unpack_from(frame)
        body = frame[HEADER.size :]
        if kind == protocol.REFUSED:
            self.refusal, self._welcomed = self.refusal or body.decode(errors="replace"), False
        elif version != protocol.VERSION:
            self.refusal = f"it speaks version {version} of the protocol, and this synchro {protocol.VERSION}"
        elif self.refusal:
            return
        elif kind == protocol.WHO:
            self._welcomed = False
            self._introduce(codec.decode(body))
        elif kind == protocol.WELCOME:
            self._settle_in(codec.decode(body), messages)
        elif self._welcomed:
            self._channel.acknowledge(acknowledged)
            if kind == protocol.ACK and self._channel.ack_due < inf:  # a hub that is closing waits for ours
                self._channel.ack_due = now
            elif kind == protocol.DATA and self._channel.accept(number, len(frame), now):
                for message in codec.decode(body):
                    if message[0] == protocol.PACE:
                        self._pace = float(message[1])
                    elif message[0] == protocol.WINDOW:
                        self._channel.window = max(1, int(message[1]))
                    else:
                        messages.append(message)
                    if message[0] == protocol.SIGNAL:  # the next report may answer it, and someone be waiting
                        self._paced = self.held_until = 0.0

    def _introduce(self, asked: int) -> None:
        hello = {"name": self.name, "insist": self._insist, "token": self._token, "epoch": self.welcome.get("epoch")}
        hello |= {"received": self._channel.received, "clock": hosts.here().clock, "process": [*hosts.process()]}
        self._transmit(protocol.frame(protocol.HELLO, hello | {"asked": asked, "time": hosts.now()}))

    def _settle_in(self, welcome: dict[str, Any], messages: list[Any]) -> None:
        if any(isinstance(initial, list | tuple) for initial in welcome["fields"].values()):
            raise TypeError("the initial value of a field is not an array")
        restarted = self.welcome and welcome["epoch"] != self.welcome["epoch"]
        self.welcome, self.name, self._insist = welcome, welcome["name"] and str(welcome["name"]), True
        self._schema, self._who = Schema(welcome["fields"], "the hub"), f"the program {self.name}"
        if restarted:
            latest = [protocol.message(protocol.REPORT, self.stamp(0), self._values)] if self._values else []
            self._channel.restart(latest, protocol.outlives_the_hub)
            messages[:] = [message for message in messages if message[0] != protocol.ASK]
            messages.append([protocol.NEWS, "hub_back", codec.encode({"restarted": True})])
        self._channel.acknowledge(welcome["received"])
        self._channel.rewind()
        self._welcomed = True
        self._services.update(welcome["services"].keys())
        self._check_services()
