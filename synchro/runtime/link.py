"""Messages between ranks, over a stream where there is one, and else over MPI with a ring after each frame.

A credit window bounds what is under way. Over MPI it allows few frames, however small: MPI libraries give a
sender a few dozen shared buffers, and frames that a stuck rank does not read would use them up, and cut the
sender off from everyone.
"""

import contextlib
import select
import struct
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

import msgpack

from synchro.core.codec import Buffer
from synchro.runtime.stream import Stream
from synchro.runtime.wire import Frame, Wire
from synchro.system.doorbell import FRAME, REMINDER, Address, Bell, backoff

WINDOW = 512 << 10
"""The bytes that may be under way to one peer. Each frame counts for more than its length:"""
MPI_SURCHARGE = WINDOW // 16
STREAM_SURCHARGE = WINDOW // 512
MAX_FRAME = 16 << 20  # for merged messages; one message alone may be larger
LARGE = 32 << 10
"""A message's last part, if it has more bytes than this, is not copied into the frame, but follows as the next."""

SLOW_TICK = 0.1
DEAF_TICK = 0.001
TURNAROUND = 0.0003
"""The seconds in which a rank that is rung usually answers."""
_HEADER = struct.Struct(">q?BI")  # the credit, whether a last part follows, then msgpack's head of an array

Message = tuple[Any, ...]
Doors = tuple[Address | None, Address | None]
"""Where to ring a rank: its main thread, and its background thread."""
Ready = Sequence[tuple[int, int]]
"""What `poll` gives."""


class _Peer:
    def __init__(self, rank: int, doors: Doors, stream: Stream | None) -> None:
        self.rank = rank
        self.doors = doors
        self.stream = stream
        self.toll = STREAM_SURCHARGE if stream else MPI_SURCHARGE
        self.queue: deque[tuple[bytes, bytes]] = deque()  # a packed message, and its last part if that is large
        self.begun: Message | None = None  # the message whose last part is the next frame
        self.backlog = 0
        self.sent = self.received = self.granted = self.told = 0
        self.room = WINDOW


class Link:
    """One rank's end. It is not thread-safe, and never waits longer than a TURNAROUND."""

    def __init__(
        self, wire: Wire | None, bell: Bell, streams: dict[int, Stream], doors: Callable[[int], Doors]
    ) -> None:
        self.descriptors = [bell.fd, *(stream.fd for stream in streams.values())]
        """One of these becomes readable when there is something to receive."""
        self.unsettled = False
        """Whether something is under way for which none of them will."""
        self._wire = wire
        self._bell = bell
        self._doors = doors
        self._peers = {rank: _Peer(rank, doors(rank), stream) for rank, stream in streams.items()}
        self._streams = {stream.fd: (rank, stream) for rank, stream in streams.items()}
        self._poll = select.poll()
        for descriptor in self.descriptors:
            self._poll.register(descriptor, select.POLLIN)
        self._packer = msgpack.Packer(unicode_errors="surrogatepass")
        self._buffer = memoryview(bytearray(256 << 10))
        self._ungranted: list[_Peer] = []
        self._clogged: set[Stream] = set()
        self._closing = False
        self._surplus = 0  # rings less frames: above 0 a frame is late, below 0 a ring is
        self._uneven_since = self._moved = self._deaf_until = self._probe_due = 0.0

    def send(self, rank: int, message: Message, window: bool = True) -> int:
        """Sends or queues a message, and returns the bytes that wait for credit from that rank."""
        peer = self._peers.get(rank) or self._meet(rank)
        if type(last := message[-1]) is bytes and len(last) > LARGE:
            packed = self._packer.pack(message[:-1])
        else:
            packed, last = self._packer.pack(message), b""
        if not peer.queue and (peer.room > 0 or not window):
            self._transmit(peer, 1, packed, last)
        else:
            peer.queue.append((packed, last))
            peer.backlog += len(packed) + len(last)
        if len(packed) > MAX_FRAME:  # a packer never gives memory back
            self._packer = msgpack.Packer(unicode_errors="surrogatepass")
        return self.backlog(rank) if self._clogged else peer.backlog

    def see_off(self) -> None:
        """A long frame moves only while its sender calls MPI, and its receiver is likely to ask for it at once."""
        if self._wire and self._wire.busy:
            self._wire.advance(TURNAROUND)
        self.unsettled = self._surplus > 0 or self.busy

    def backlog(self, rank: int) -> int:
        """The bytes that leave only if this rank looks at its link again."""
        peer = self._peers[rank]
        return peer.backlog + (peer.stream.unsent if peer.stream else 0)

    def crowded(self, rank: int) -> bool:
        """Whether the window to that rank is about to close."""
        return self._peers[rank].room < WINDOW // 4

    def receive(self, ready: Ready | None = None) -> list[tuple[int, Message]]:
        """The messages that have arrived, with their senders. They use up credit until `grant`."""
        messages: list[tuple[int, Message]] = []
        rung = b""
        for descriptor, _ in self._poll.poll(0) if ready is None else ready:
            if descriptor in self._streams:
                source, stream = self._streams[descriptor]
                if (frames := stream.receive(self._buffer)) is None:
                    with contextlib.suppress(KeyError):
                        self._poll.unregister(descriptor)
                for frame in frames or ():
                    self._unpack(source, frame, messages)
            elif descriptor == self._bell.fd:
                rung = self._bell.drain()
        if rung or self.unsettled or self._surplus or monotonic() >= self._probe_due:
            self._look_further(rung, messages)
        return messages

    def grant(self) -> None:
        """Returns the credit for what has been received. It rides on the next frame, unless much is owed."""
        while self._ungranted:
            peer = self._ungranted.pop()
            peer.granted = peer.received
            if peer.granted - peer.told >= WINDOW // 2 and not self._closing:
                self._transmit(peer, 0, b"", b"")

    def remind(self, rank: int) -> None:
        """Rings both doors, for a rank whose main thread may be unable to listen."""
        for door in (self._peers.get(rank) or self._meet(rank)).doors:
            self._bell.ring(door, REMINDER)

    def patience(self) -> float:
        """How long to sleep before `receive`, if no descriptor becomes readable."""
        now = monotonic()
        tick = DEAF_TICK if now < self._deaf_until else SLOW_TICK
        return min(tick, backoff(now - self._moved)) if self.unsettled else tick

    def close(self) -> None:
        """Sends all that is queued, and nothing after it."""
        self._closing = True
        for peer in self._peers.values():
            peer.room = 2**62
            self._release(peer)

    @property
    def busy(self) -> bool:
        """Whether a transfer is unfinished."""
        return bool(self._clogged or (self._wire and self._wire.busy))

    def _meet(self, rank: int) -> _Peer:
        self._peers[rank] = peer = _Peer(rank, self._doors(rank), None)
        return peer

    def _transmit(self, peer: _Peer, count: int, packed: bytes, last: bytes) -> None:
        frame = _HEADER.pack(peer.granted, last, 0xDD, count) + packed
        if stream := peer.stream:
            stream.send(frame)
            if last:
                stream.send(last)
            if stream.unsent:
                self._clogged.add(stream)
        elif self._wire:
            self._wire.send(peer.rank, frame)
            if last:
                self._wire.send(peer.rank, last)
            self._bell.ring(peer.doors[0], FRAME * 2 if last else FRAME)
        peer.told = peer.granted
        if count:
            size = len(frame) + (len(last) + 2 * peer.toll if last else peer.toll)
            peer.sent += size
            peer.room -= size
        if self._clogged or not stream:
            self._moved, self.unsettled = monotonic(), self.unsettled or self.busy

    def _release(self, peer: _Peer) -> None:
        while peer.queue and peer.room > 0:
            parts, size, last = [], 0, b""
            while peer.queue and size < MAX_FRAME and not last:
                packed, last = peer.queue.popleft()
                parts.append(packed)
                size += len(packed) + len(last)
            peer.backlog -= size
            self._transmit(peer, len(parts), b"".join(parts), last)

    def _unpack(self, source: int, frame: Buffer, messages: list[tuple[int, Message]]) -> None:
        peer = self._peers.get(source) or self._meet(source)
        if peer.begun:
            messages.append((source, (*peer.begun, frame)))
            peer.begun = None
        else:
            credit, follows, _, count = _HEADER.unpack_from(frame)
            peer.room = credit + WINDOW - peer.sent
            if peer.queue:
                self._release(peer)
            if not count:
                return
            for message in msgpack.unpackb(memoryview(frame)[9:], use_list=False, unicode_errors="surrogatepass"):
                messages.append((source, message))
            if follows:
                _, peer.begun = messages.pop()
        peer.received += len(frame) + peer.toll
        self._ungranted.append(peer)

    def _look_further(self, rung: bytes, messages: list[tuple[int, Message]]) -> None:
        """At MPI, and at transfers that are unfinished."""
        now = monotonic()
        self._probe_due = now + (DEAF_TICK if now < self._deaf_until else SLOW_TICK) / 2
        if any([stream.flush() for stream in self._clogged]) or rung:  # noqa: C419 (every one is flushed)
            self._moved = now
        self._clogged = {stream for stream in self._clogged if stream.unsent}
        if wire := self._wire:
            rings = rung.count(FRAME)
            frames, begun = wire.receive(self._surplus + rings)
            if wire.busy:
                begun += self._advance(wire, frames, bool(rung))
            if rings != begun or self._surplus:
                self._account(rings - begun, now)
            for source, frame in frames:
                self._unpack(source, frame, messages)
        self.unsettled = self._surplus > 0 or self.busy

    def _advance(self, wire: Wire, frames: list[Frame], rung: bool) -> int:
        """A long frame moves only while both ends call MPI, so they ring each other until it is through."""
        peers = wire.advance(0.00002)
        if wire.busy:
            for rank in peers:
                self.remind(rank)
            wire.advance(TURNAROUND if rung else 0)
        more, begun = wire.receive(0)
        frames += more
        return begun

    def _account(self, surplus: int, now: float) -> None:
        if self._surplus * (self._surplus + surplus) <= 0:
            self._uneven_since = now
        self._surplus += surplus
        if now - self._uneven_since > 0.05:
            if self._surplus < 0:
                self._deaf_until = now + 10
            self._surplus = 0
