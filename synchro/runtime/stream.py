"""Frames over a Unix socket, between the synchronizer and a worker on its host.

The socket is its own doorbell, so a frame takes one system call on each side and no MPI.
"""

import hmac
import secrets
import socket
import struct
from collections import deque
from collections.abc import Collection

_LENGTH = struct.Struct("<I")
_GREETING = struct.Struct("<I16s")

Invitation = tuple[bytes, bytes]
"""The address of a listening socket, and the secret that a rank must give there."""


class Stream:
    """It never blocks. What the kernel does not take at once waits for `flush`."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        self._socket = connection
        self._partial = bytearray()
        self.fd = connection.fileno()
        self.unsent = 0
        """Bytes."""
        self._queue: deque[bytes | memoryview] = deque()

    def send(self, frame: bytes) -> None:
        self._queue.append(_LENGTH.pack(len(frame)) + frame)
        self.unsent += 4 + len(frame)
        self.flush()

    def flush(self) -> bool:
        """Whether any bytes left."""
        queue, before = self._queue, self.unsent
        try:
            while queue:
                count = self._socket.send(queue[0])
                self.unsent -= count
                if count < len(queue[0]):
                    queue[0] = memoryview(queue[0])[count:]
                else:
                    queue.popleft()
        except BlockingIOError:
            pass
        except ConnectionError:  # the run is over, or the launcher is about to end the job
            queue.clear()
            self.unsent = 0
        return self.unsent < before

    def receive(self, buffer: memoryview) -> list[bytes | bytearray] | None:
        """The frames that are whole; None when the other end has closed. `buffer` is room to work in."""
        frames: list[bytes | bytearray] = []
        partial, count = self._partial, len(buffer)
        while count == len(buffer):
            try:
                count = self._socket.recv_into(buffer)
            except BlockingIOError:
                break
            except ConnectionError:
                count = 0
            if not count:
                return frames or None
            if not partial and count > 4 and _LENGTH.unpack_from(buffer)[0] == count - 4:
                frames.append(buffer[4:count].tobytes())
                continue
            partial += buffer[:count]
            while len(partial) >= 4 and len(partial) >= (end := 4 + _LENGTH.unpack_from(partial)[0]):
                frames.append(partial[4:end])
                del partial[:end]
        return frames

    def share(self, descriptor: int | None = None) -> int:
        """Passes a file descriptor on, or without one waits for it. Both ends call this before any frame."""
        if descriptor is not None:
            socket.send_fds(self._socket, [b"."], [descriptor])
            return descriptor
        self._socket.setblocking(True)
        _, [descriptor], _, _ = socket.recv_fds(self._socket, 1, 1)
        self._socket.setblocking(False)
        return descriptor

    def close(self) -> None:
        self._socket.close()


class Listener:
    """Its address is abstract, so it leaves no file, and open to every user, hence the secret."""

    def __init__(self) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind("")
        self._socket.listen(1024)
        self.invitation: Invitation = (self._socket.getsockname(), secrets.token_bytes(16))

    def accept(self, ranks: Collection[int]) -> dict[int, Stream]:
        streams: dict[int, Stream] = {}
        with self._socket:
            while len(streams) < len(ranks):
                connection, _ = self._socket.accept()
                connection.settimeout(30)  # so that a stranger who says nothing cannot hold up the job
                try:
                    rank, secret = _GREETING.unpack(connection.recv(_GREETING.size))
                except (OSError, struct.error):
                    rank, secret = 0, b""
                if hmac.compare_digest(secret, self.invitation[1]):
                    streams[rank] = Stream(connection)
                else:
                    connection.close()
        return streams


def connect(invitation: Invitation, rank: int) -> Stream:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(invitation[0])
    connection.sendall(_GREETING.pack(rank, invitation[1]))
    return Stream(connection)
