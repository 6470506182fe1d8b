"""Moves frames of bytes between ranks, in order and without ever blocking."""

import struct
import time
from collections import deque
from typing import Protocol

from mpi4py import MPI

_HEAD, _BODY = 0, 1
_PREFIX = struct.Struct("<iq")
# Below every library's eager limit, so that a stuck sender cannot occupy the one posted receive.
_INLINE = 4000

Frame = tuple[int, bytes | bytearray]


class Wire(Protocol):
    def send(self, peer: int, frame: bytes) -> None: ...

    def receive(self, tries: int) -> tuple[list[Frame], int]:
        """Whole frames with their senders, and how many frames have begun to arrive."""

    def advance(self, seconds: float) -> set[int]:
        """Works on unfinished transfers for about that long. Gives the peers that should look at theirs."""

    @property
    def busy(self) -> bool:
        """Whether a transfer is unfinished."""


class MpiWire:
    """A short frame goes into a receive that is always posted. A long one is announced there, and follows."""

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self._rank = comm.rank
        self._buffer = memoryview(bytearray(_PREFIX.size + _INLINE))
        self._posted = comm.Recv_init([self._buffer, MPI.BYTE], MPI.ANY_SOURCE, _HEAD)
        self._posted.Start()
        self._sends: list[tuple[MPI.Request, int]] = []  # a request keeps its buffer alive
        self._partial: dict[int, deque[tuple[MPI.Request, bytes | bytearray]]] = {}
        self.sent = [0] * comm.size
        self.received = 0

    @property
    def busy(self) -> bool:
        return bool(self._sends or self._partial)

    def send(self, peer: int, frame: bytes) -> None:
        self.sent[peer] += 1
        prefix = _PREFIX.pack(self._rank, len(frame))
        inline = len(frame) <= _INLINE
        request = self._comm.Isend([prefix + frame if inline else prefix, MPI.BYTE], peer, _HEAD)
        if not request.Test():
            self._sends.append((request, peer))
        if not inline and not (request := self._comm.Isend([frame, MPI.BYTE], peer, _BODY)).Test():
            self._sends.append((request, peer))

    def receive(self, tries: int) -> tuple[list[Frame], int]:
        frames: list[Frame] = []
        before = self.received
        while tries:  # a test that finds nothing may only have made progress
            if not self._posted.Test():
                tries -= 1
                continue
            self.received += 1
            source, size = _PREFIX.unpack_from(self._buffer)
            if size > _INLINE:
                body = bytearray(size)
                request = self._comm.Irecv([body, MPI.BYTE], source, _BODY)
                self._partial.setdefault(source, deque()).append((request, body))
            else:
                frame = self._buffer[_PREFIX.size : _PREFIX.size + size].tobytes()
                if source in self._partial:
                    self._partial[source].append((MPI.Request(), frame))
                else:
                    frames.append((source, frame))
            self._posted.Start()
        for source, queue in list(self._partial.items()) if self._partial else ():
            while queue and queue[0][0].Test():
                frames.append((source, queue.popleft()[1]))
            if not queue:
                del self._partial[source]
        return frames, self.received - before

    def advance(self, seconds: float) -> set[int]:
        peers = {peer for _, peer in self._sends}
        end = time.monotonic() + seconds
        while True:
            self._sends = [pair for pair in self._sends if not pair[0].Test()]
            unfinished = {source for source, queue in self._partial.items() if not queue[0][0].Test()}
            if not (self._sends or unfinished) or time.monotonic() >= end:
                return peers | unfinished

    def close(self) -> None:
        self._posted.Cancel()
        self._posted.Wait()
        self._posted.Free()


class LocalWire:
    """For one worker with the synchronizer in the same process. It needs no thread support from MPI."""

    busy = False

    def __init__(self, rank: int, boxes: list[deque[Frame]]) -> None:
        self._rank = rank
        self._boxes = boxes

    def send(self, peer: int, frame: bytes) -> None:
        self._boxes[peer].append((self._rank, frame))

    def receive(self, tries: int) -> tuple[list[Frame], int]:
        box = self._boxes[self._rank]
        frames = [box.popleft() for _ in range(len(box))]
        return frames, len(frames)

    def advance(self, seconds: float) -> set[int]:
        return set()
