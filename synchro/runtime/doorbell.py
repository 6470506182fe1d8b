"""The doorbell: a datagram that says "look at your messages", since MPI can neither sleep nor interrupt.

A ring carries nothing, and may be early, lost, doubled or forged.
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

    def interrupt_with(self, number: int) -> bool:
        """Has the kernel send this thread that signal at every ring. False where it cannot."""
        try:
            fcntl.fcntl(self.fd, fcntl.F_SETSIG, number)
            fcntl.fcntl(self.fd, _F_SETOWN_EX, struct.pack("ii", _F_OWNER_TID, threading.get_native_id()))
            fcntl.fcntl(self.fd, fcntl.F_SETFL, fcntl.fcntl(self.fd, fcntl.F_GETFL) | os.O_ASYNC)
        except (AttributeError, OSError):
            return False
        return True

    def ring(self, address: Address | None) -> None:
        try:  # noqa: SIM105 (a context manager would cost a tenth of the ring)
            self._socket.sendto(b".", address or ("", 0))
        except OSError:
            pass

    def drain(self) -> int:
        """How often it has rung. The count stops short of a flood, which thus cannot hold a rank here."""
        rings = 0
        while rings < 4096 and self._read(1) is not None:
            rings += 1
        return rings

    def close(self) -> None:
        self._socket.close()


class Sleeper:
    """Sleeps until one of some bells rings, `wake` is called, or the time is up."""

    def __init__(self, bells: Sequence[Bell]) -> None:
        self._wakeups, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._poll = select.poll()
        self._poll.register(self._wakeups, select.POLLIN)
        for bell in bells:
            self.listen(bell)

    def listen(self, bell: Bell) -> None:
        self._poll.register(bell.fd, select.POLLIN)

    def sleep(self, seconds: float) -> None:
        if seconds < 0.0005:  # poll counts whole milliseconds
            time.sleep(max(seconds, 0))
            return
        for fd, _ in self._poll.poll(seconds * 1000):
            if fd == self._wakeups.fileno():
                self._wakeups.recv(4096)

    def rung(self) -> bool:
        return any(fd != self._wakeups.fileno() for fd, _ in self._poll.poll(0))

    def wake(self) -> None:
        with contextlib.suppress(OSError):  # full, so it will wake anyway; or closed
            self._waker.send(b".")

    def close(self) -> None:
        self._wakeups.close()
        self._waker.close()


def backoff(waited: float) -> float:
    """How long to sleep before looking again at something that rings no bell."""
    return min(0.02, 0.00002 + waited / 8)
