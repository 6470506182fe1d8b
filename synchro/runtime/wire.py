"""Moves frames of bytes between ranks over MPI, in order and without ever blocking."""

import time
from collections import deque

import numpy as np
from mpi4py import MPI

from synchro.core.codec import Buffer

_ANY, _BYTE = MPI.ANY_SOURCE, MPI.BYTE

Frame = tuple[int, Buffer]


class Wire:
    """Probes for a frame, and receives it from that sender alone.

    A receive that is always posted for any sender would be a little quicker, but MPICH can leave one
    pending for ever when frames come from this host and from another at once.
    """

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._comm = comm
        self._status = MPI.Status()
        self._sends: list[tuple[MPI.Request, int]] = []  # a request keeps its buffer alive
        self._partial: dict[int, deque[tuple[MPI.Request, Buffer]]] = {}
        self.sent = [0] * comm.size
        self.received = 0

    @property
    def busy(self) -> bool:
        return bool(self._sends or self._partial)

    def send(self, peer: int, frame: bytes) -> None:
        self.sent[peer] += 1
        if not (request := self._comm.Isend([frame, _BYTE], peer)).Test():
            self._sends.append((request, peer))

    def receive(self, expected: int) -> tuple[list[Frame], int]:
        """Whole frames with their senders, and how many have begun to arrive. `expected` were rung for."""
        comm, status, before = self._comm, self._status, self.received
        frames: list[Frame] = []
        misses = 0
        # A probe that finds nothing may only have made progress, so it takes several to give up on a frame.
        while not expected or self.received - before != expected:
            if not comm.Iprobe(_ANY, 0, status):
                misses += 1
                if misses >= (16 if self.received - before < expected else 2):
                    break
                continue
            self.received += 1
            source, size = status.source, status.count
            # NumPy does not clear the memory first, and asks for huge pages.
            frame = bytearray(size) if size < 1 << 15 else np.empty(size, np.uint8).data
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
        """Works on unfinished transfers for about that long. Gives the peers that should look at theirs."""
        peers = {peer for _, peer in self._sends}
        end = time.monotonic() + seconds
        while True:
            self._sends = [pair for pair in self._sends if not pair[0].Test()]
            unfinished = {source for source, queue in self._partial.items() if not queue[0][0].Test()}
            if not (self._sends or unfinished) or time.monotonic() >= end:
                return peers | unfinished
