"""The doorbell: a datagram that says "look at your messages", since MPI can neither sleep nor interrupt.

A ring only says whether a new frame is behind it, and may be early, lost, doubled or forged.
"""

import contextlib
import fcntl
import io
import os
import select
import socket
import struct
import threading
import time
from collections.abc import Sequence

LOOPBACK = "127.0.0.1"
FRAME, REMINDER = b".", b"?"
SHORTEST_POLL = 0.0005
"""`poll` rounds up to whole milliseconds, so a shorter sleep is a plain one, which nothing ends early."""
_F_SETOWN_EX, _F_OWNER_TID = 15, 0

Address = tuple[str, int]


class Bell:
    """A socket to be rung at."""

    def __init__(self, host: str) -> None:
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        with contextlib.suppress(OSError):  # without a network the timers do the bell's work
            self._socket.bind((host, 0))
        self.port: int = self._socket.getsockname()[1]
        self.fd = self._socket.fileno()
        self._read = io.FileIO(self.fd, closefd=False).read  # gives None when empty, where a socket raises

    def ring(self, address: Address | None, sound: bytes = FRAME) -> None:
        try:  # noqa: SIM105 (a context manager would cost a tenth of the ring)
            self._socket.sendto(sound, address or ("", 0))
        except OSError:
            pass

    def drain(self) -> bytes:
        """The rings so far. It stops short of a flood, which thus cannot hold a rank here."""
        rings = b""
        while (sound := self._read(2)) is not None and len(rings) < 4096:
            rings += sound or REMINDER
        return rings

    def close(self) -> None:
        self._socket.close()


def interrupt_with(number: int, descriptors: Sequence[int]) -> bool:
    """Has the kernel send this thread that signal whenever one has more to read. False where it cannot."""
    try:
        for descriptor in descriptors:
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, number)
            fcntl.fcntl(descriptor, _F_SETOWN_EX, struct.pack("ii", _F_OWNER_TID, threading.get_native_id()))
            fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.fcntl(descriptor, fcntl.F_GETFL) | os.O_ASYNC)
    except (AttributeError, OSError):
        return False
    return True


def stop_interrupting(descriptors: Sequence[int]) -> None:
    for descriptor in descriptors:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, fcntl.fcntl(descriptor, fcntl.F_GETFL) & ~os.O_ASYNC)


class Sleeper:
    """Sleeps until one of some descriptors is readable, `wake` is called, or the time is up."""

    def __init__(self, descriptors: Sequence[int]) -> None:
        self._wakeups, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self.fd = self._wakeups.fileno()
        self._woken = (self.fd, select.POLLIN)
        self._poll = select.poll()
        self.listen([self.fd, *descriptors])

    def listen(self, descriptors: Sequence[int]) -> None:
        for descriptor in descriptors:
            self._poll.register(descriptor, select.POLLIN)

    def sleep(self, seconds: float) -> list[tuple[int, int]]:
        """Gives the readable descriptors, as `poll` does."""
        if 0 < seconds < SHORTEST_POLL:
            time.sleep(seconds)
        ready = self._poll.poll(seconds * 1000 if seconds >= SHORTEST_POLL else 0)
        if self._woken in ready:
            ready.remove(self._woken)
            self._wakeups.recv(4096)
        return ready

    def wake(self) -> None:
        with contextlib.suppress(OSError):  # full, so it will wake anyway; or closed
            self._waker.send(b".")

    def close(self) -> None:
        self._wakeups.close()
        self._waker.close()


def backoff(waited: float) -> float:
    """How long to sleep before looking again at something that rings no bell."""
    return min(0.02, 0.00002 + waited / 8)
