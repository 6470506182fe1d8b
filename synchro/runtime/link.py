"""Messages between ranks: each frame is followed by a ring, and a credit window bounds what is under way.

The window counts frames as well as bytes. MPI libraries give a sender a few dozen shared buffers, and
frames that a stuck rank does not read would otherwise use them up, and cut the sender off from everyone.
"""

import struct
from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any

import msgpack

from synchro.runtime.doorbell import Address, Bell, backoff
from synchro.runtime.wire import Wire

WINDOW = 16
"""The units that may be under way to one peer. A frame costs one, and one more for each UNIT of its bytes."""
UNIT = 32 << 10
MAX_FRAME = 16 << 20  # for merged messages; one message alone may be larger

SLOW_TICK = 0.1
DEAF_TICK = 0.001
_HEADER = struct.Struct(">qBI")  # the credit, then msgpack's head of an array

Message = tuple[Any, ...]
Doors = tuple[Address | None, Address | None]
"""Where to ring a rank: its main thread, and its background thread."""


class _Peer:
    __slots__ = ("allowed", "backlog", "doors", "granted", "queue", "rank", "received", "sent", "told")

    def __init__(self, rank: int, doors: Doors) -> None:
        self.rank = rank
        self.doors = doors
        self.queue: deque[bytes] = deque()
        self.backlog = 0
        self.sent = self.received = self.granted = self.told = 0
        self.allowed = WINDOW


class Link:
    """One rank's end. It is not thread-safe, and never blocks."""

    def __init__(self, wire: Wire, bell: Bell, doors: Callable[[int], Doors], remote: bool) -> None:
        self.bell = bell
        self._wire = wire
        self._doors = doors
        self._remote = remote
        self._peers: dict[int, _Peer] = {}
        self._ungranted: set[_Peer] = set()
        self._closing = False
        self._surplus = 0  # rings less frames: above 0 a frame may be late, below 0 a ring was
        self._uneven_since = self._moved = self._deaf_until = 0.0

    def send(self, rank: int, message: Message, window: bool = True) -> int:
        """Sends or queues a message, and returns the bytes that wait for credit from that rank."""
        peer = self._peers.get(rank) or self._meet(rank)
        packed = msgpack.packb(message, unicode_errors="surrogatepass")
        if not peer.queue and (peer.sent < peer.allowed or not window):
            self._transmit(peer, 1, packed)
        else:
            peer.queue.append(packed)
            peer.backlog += len(packed)
        return peer.backlog

    def backlog(self, rank: int) -> int:
        return self._peers[rank].backlog

    def crowded(self, rank: int) -> bool:
        """Whether the window to that rank is about to close."""
        return self._peers[rank].allowed - self._peers[rank].sent < WINDOW // 4

    def receive(self) -> list[tuple[int, Message]]:
        """The messages that have arrived, with their senders. They use up credit until `grant`."""
        rings = self.bell.drain()
        wire = self._wire
        frames, begun = wire.receive(2)
        if not begun or begun < rings:
            more, later = wire.receive(4)
            frames += more
            begun += later
        if wire.busy:
            frames, later = self._advance(frames, bool(rings))
            begun += later
        if rings != begun or self._surplus:
            self._account(rings - begun)
        messages = []
        for source, frame in frames:
            peer = self._peers.get(source) or self._meet(source)
            credit, _, count = _HEADER.unpack_from(frame)
            peer.allowed = credit + WINDOW
            if peer.queue:
                self._release(peer)
            if count:
                peer.received += 1 + len(frame) // UNIT
                self._ungranted.add(peer)
                body = memoryview(frame)[8:]
                for message in msgpack.unpackb(body, use_list=False, unicode_errors="surrogatepass"):
                    messages.append((source, message))
        return messages

    def grant(self) -> None:
        """Returns the credit for what has been received. It rides on the next frame, unless much is owed."""
        while self._ungranted:
            peer = self._ungranted.pop()
            peer.granted = peer.received
            if peer.granted - peer.told >= WINDOW // 2 and not self._closing:
                self._transmit(peer, 0, b"")

    def remind(self, rank: int) -> None:
        """Rings both doors, for a rank whose main thread may be unable to listen."""
        for door in (self._peers.get(rank) or self._meet(rank)).doors:
            self.bell.ring(door)

    @property
    def unsettled(self) -> bool:
        """Whether something is under way for which no ring will come."""
        return self._surplus > 0 or self._wire.busy

    def patience(self) -> float:
        """How long to sleep before `receive`, if no ring comes."""
        now = monotonic()
        tick = DEAF_TICK if now < self._deaf_until else SLOW_TICK
        return min(tick, backoff(now - self._moved)) if self.unsettled else tick

    def close(self) -> None:
        """Sends all that is queued, and nothing after it."""
        self._closing = True
        for peer in self._peers.values():
            peer.allowed = 2**62
            self._release(peer)

    def _meet(self, rank: int) -> _Peer:
        self._peers[rank] = peer = _Peer(rank, self._doors(rank))
        return peer

    def _transmit(self, peer: _Peer, count: int, packed: bytes) -> None:
        frame = _HEADER.pack(peer.granted, 0xDD, count) + packed
        self._wire.send(peer.rank, frame)
        self.bell.ring(peer.doors[0])
        peer.told = peer.granted
        if count:
            peer.sent += 1 + len(frame) // UNIT
        self._moved = monotonic()

    def _release(self, peer: _Peer) -> None:
        while peer.queue and peer.sent < peer.allowed:
            parts, size = [], 0
            while peer.queue and size < MAX_FRAME:
                parts.append(peer.queue.popleft())
                size += len(parts[-1])
            peer.backlog -= size
            self._transmit(peer, len(parts), b"".join(parts))

    def _advance(self, frames: list[Any], rung: bool) -> tuple[list[Any], int]:
        """A long frame moves only while both ends call MPI, so they ring each other until it is through."""
        if rung:
            self._moved = monotonic()
        peers = self._wire.advance(0.00002)
        if self._wire.busy:
            for rank in peers:
                self.remind(rank)
            self._wire.advance(0.0003 if rung else 0)
        more, begun = self._wire.receive(1)
        return frames + more, begun

    def _account(self, surplus: int) -> None:
        now = monotonic()
        if self._surplus * (self._surplus + surplus) <= 0:
            self._uneven_since = now
        if surplus > 0:
            self._moved = now
        self._surplus += surplus
        if now - self._uneven_since > 0.05:
            if self._surplus < 0:
                self._deaf_until = now + 10
            self._surplus = 0
        elif self._surplus > 0 and not self._remote:
            self._surplus = 0  # on one host no ring overtakes its frame
