"""The hub's end of the link: who may come in, and a reliable channel to each."""

import contextlib
import uuid
from functools import partial
from math import inf
from time import monotonic
from typing import Any, Protocol

import zmq

from synchro.core import codec
from synchro.hub import keys, protocol
from synchro.hub.attempt import MALFORMED, Attempt, Refusal, malformed
from synchro.hub.presence import Presence
from synchro.hub.protocol import HEADER
from synchro.hub.router import Router, has_input
from synchro.system import hosts

MAX_TURN, FRAME_TOLL = 1 << 18, 512
"""The bytes read in one turn, so that a flood cannot keep the predicates from theirs; and what a frame adds."""
LONGEST_SLEEP, FAREWELL = 5.0, 5.0


class Host(Protocol):
    """The hub, as its gate sees it."""

    def admit(self, attempt: Attempt, hello: dict[str, Any]) -> None:
        """Settles the name and number of a new attempt, or raises Refusal."""

    def take(self, attempt: Attempt, messages: list[Any]) -> None:
        """Raises Refusal for what it cannot use."""

    def lose(self, attempt: Attempt, reason: str) -> None: ...


class Gate:
    def __init__(
        self, host: Host, secrets: keys.Secrets, bind: str, ports: list[int], patience: float, greeting: dict[str, Any]
    ) -> None:
        self._host = host
        self.secrets = secrets
        self._greeting = greeting
        self._epoch = uuid.uuid4().hex
        self._routes: dict[bytes, Attempt] = {}
        self._presence = Presence(patience, self._probe, self._drop, self.dismiss)
        self._refusals: dict[str, str] = {}
        self._unflushed: set[Attempt] = set()
        self._acks_due = inf
        self._closing = False
        self._router = Router(secrets, bind, ports, patience)
        self._transmit, self.poll = self._router.send, self._router.poll

    def close(self) -> None:
        """Members first read what was sent to them: ZeroMQ drops their unread frames with the connection."""
        end, self._closing = monotonic() + FAREWELL, True
        for attempt in list(self._presence.attempts.values()):
            while (attempt.ended or attempt.channel.backlog) and self.reachable(attempt) and monotonic() < end:
                self.acknowledge()
                if self._router.socket.poll(1):
                    self._read(monotonic(), MAX_TURN)
        self._router.close()

    def receive(self, seconds: float) -> list[int]:
        """Waits that long at most, and hands the host what has come. Gives the readable descriptors of `poll`."""
        router, due = self._router, min(self._presence.due, self._acks_due) - monotonic()
        # ZeroMQ's descriptors signal only edges, which any call on their socket may use up.
        waiting = has_input(router.socket)
        events = self.poll.poll(0 if waiting or seconds <= 0 or due <= 0 else min(LONGEST_SLEEP, seconds, due) * 1000)
        now, ready = monotonic(), []
        if waiting:
            self._read(now, MAX_TURN)
        for descriptor, _ in events:
            if descriptor != router.fd:
                ready.append(descriptor)
                if router.tend(descriptor):
                    self._presence.disconnected(now)
            elif not waiting and has_input(router.socket):
                self._read(now, 1)  # it has ended a sleep, and is acted on at once
        if now >= self._presence.due:
            self._presence.review(now)
        return ready

    def _read(self, now: float, most: int) -> None:
        while most > 0:
            route, frame = self._router.receive()
            try:
                self._take(route, frame, now)
            except Refusal as refusal:
                self._refuse(route, str(refusal))
            most -= len(frame) + FRAME_TOLL
            if most > 0 and not has_input(self._router.socket):
                return

    def send(self, attempt: Attempt, message: bytes) -> None:
        attempt.channel.put(message)
        if attempt.route:  # else it has not been welcomed yet
            attempt.channel.flush(partial(self._transmit, attempt.route), -inf)

    def acknowledge(self) -> None:
        """Call when what was received has been acted on, since members then forget it."""
        now = monotonic()
        if now >= self._acks_due:
            self._unflushed.update(self._presence.attempts.values())
            self._acks_due = inf
        while self._unflushed:
            attempt = self._unflushed.pop()
            attempt.channel.flush(partial(self._transmit, attempt.route), now)
            # Late, so that the acknowledgements to many members leave in one turn.
            self._acks_due = min(self._acks_due, attempt.channel.ack_due + 0.1)

    def release(self, attempt: Attempt) -> None:
        """It has left. It is remembered until it has gone, in case it missed the acknowledgement."""
        attempt.ended, attempt.channel.ack_due = True, -inf
        self._unflushed.add(attempt)

    def dismiss(self, attempt: Attempt, reason: str) -> None:
        """Nothing more from this attempt counts."""
        self._drop(attempt)
        self._refusals[attempt.token] = reason
        if attempt.route:
            self._transmit(attempt.route, protocol.frame(protocol.REFUSED, reason))
        if not attempt.ended:
            attempt.ended = True
            self._host.lose(attempt, reason)

    def reachable(self, attempt: Attempt) -> bool:
        return self._transmit(attempt.route, HEADER.pack(protocol.VERSION, protocol.ACK, 0, 0), busy=True)

    def _probe(self, attempt: Attempt) -> bool:
        self._unflushed.add(attempt)  # it may have had no room for a frame
        return self.reachable(attempt)

    def _drop(self, attempt: Attempt) -> None:
        self._routes.pop(attempt.route, None)
        self._presence.forget(attempt)
        self._unflushed.discard(attempt)

    def _refuse(self, route: bytes, reason: str) -> None:
        if attempt := self._routes.get(route):
            self.dismiss(attempt, reason)
        else:
            self._transmit(route, protocol.frame(protocol.REFUSED, reason))

    def _take(self, route: bytes, frame: zmq.Frame, now: float) -> None:
        data, attempt = frame.bytes, self._routes.get(route)
        if len(data) > protocol.MAX_FRAME:
            raise Refusal(f"a frame of {len(data):,} bytes is more than the limit of {protocol.MAX_FRAME:,}")
        if frame.more or 0 < len(data) < HEADER.size:
            raise Refusal("a malformed frame")
        version, kind, number, acknowledged = HEADER.unpack_from(data) if data else (protocol.VERSION, None, 0, 0)
        if version != protocol.VERSION:
            raise Refusal(f"it speaks version {version} of the protocol, and the hub {protocol.VERSION}")
        if kind not in (None, protocol.HELLO, protocol.DATA, protocol.ACK):
            raise Refusal(f"a frame of the unknown kind {kind}")
        if self._closing:  # what is not accepted stays with the member, for a hub that is started again
            if attempt:
                with contextlib.suppress(ValueError):
                    attempt.channel.acknowledge(acknowledged)
                self._unflushed.add(attempt)
        elif kind == protocol.HELLO:
            self._greet(route, str(frame.get("User-Id")), data[HEADER.size :])
        elif kind is None or attempt is None:
            self._transmit(route, protocol.frame(protocol.WHO, hosts.now()))
        else:
            try:
                attempt.channel.acknowledge(acknowledged)
                fresh = kind == protocol.DATA and attempt.channel.accept(number, len(data), now)
                messages = codec.decode(data[HEADER.size :]) if fresh else []
                if type(messages) is not list:
                    raise TypeError("its messages are not a list")
            except MALFORMED as error:
                raise Refusal.of(error) from None
            self._unflushed.add(attempt)
            if messages and not attempt.ended:
                self._host.take(attempt, messages)

    def _greet(self, route: bytes, key: str, body: bytes) -> None:
        with malformed():
            hello = codec.decode(body)
            token, name, ours = str(hello["token"]), hello["name"], hello["epoch"] == self._epoch
            if not (isinstance(name, str | None) and isinstance(hello["epoch"], str | None)):
                raise TypeError("its name or its epoch is not text")
            received = int(hello["received"]) * ours
            hello |= {"insist": bool(hello["insist"]), "clock": str(hello["clock"])}
            if not all(type(hello[each]) is int and 0 < hello[each] < 2**61 for each in ("asked", "time")):
                raise ValueError("its times are not times")
            hello["asked"] = min(hello["asked"], hosts.now())
            place, pid, started = hello["process"]
            known = self._presence.find(token)
            attempt = known or Attempt(name, token, key, hosts.Process(str(place), int(pid), int(started)))
        if token in self._refusals or (ours and not known):
            raise Refusal(self._refusals.get(token, "this attempt has ended"))
        if key != attempt.key or self.secrets.invited.get(key, name) != name:
            raise Refusal("its key belongs to another name")
        if self._routes.get(route, attempt) is not attempt:
            raise Refusal("a second hello on one connection")
        with malformed():
            attempt.channel.acknowledge(received)
        if not known:
            self._host.admit(attempt, hello)
        if token in self._refusals:  # a predicate gave it up as it came
            raise Refusal(self._refusals[token])
        self._routes.pop(attempt.route, None)
        attempt.route, self._routes[route] = route, attempt
        self._presence.connected(attempt, monotonic())
        welcome = {"name": attempt.name, "attempt": attempt.number, "epoch": self._epoch}
        welcome |= {"received": attempt.channel.received, **self._greeting}
        self._transmit(route, protocol.frame(protocol.WELCOME, welcome))
        attempt.channel.rewind()
        self._unflushed.add(attempt)
