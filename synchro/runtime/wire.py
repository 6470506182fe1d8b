"""Moves frames of bytes between ranks, in order and without ever blocking."""

import time
from collections import deque
from typing import Protocol

from mpi4py import MPI

_ANY, _BYTE = MPI.ANY_SOURCE, MPI.BYTE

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
    """Probes for a frame, and receives it from that sender alone.

    A receive that is always posted for any sender would be a little quicker, but MPICH can leave one
    pending for ever when frames come from this host and from another at once.
    """

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self._status = MPI.Status()
        self._sends: list[tuple[MPI.Request, int]] = []  # a request keeps its buffer alive
        self._partial: dict[int, deque[tuple[MPI.Request, bytearray]]] = {}
        self.sent = [0] * comm.size
        self.received = 0

    @property
    def busy(self) -> bool:
        return bool(self._sends or self._partial)

    def send(self, peer: int, frame: bytes) -> None:
        self.sent[peer] += 1
        if not (request := self._comm.Isend([frame, _BYTE], peer)).Test():
            self._sends.append((request, peer))

    def receive(self, tries: int) -> tuple[list[Frame], int]:
        comm, status, before = self._comm, self._status, self.received
        frames: list[Frame] = []
        while tries:  # a probe that finds nothing may only have made progress
            if not comm.Iprobe(_ANY, 0, status):
                tries -= 1
                continue
            self.received += 1
            source, frame = status.source, bytearray(status.count)
            request = comm.Irecv([frame, _BYTE], source, 0)
            if source not in self._partial and request.Test():
                frames.append((source, frame))
            else:
                self._partial.setdefault(source, deque()).append((request, frame))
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
