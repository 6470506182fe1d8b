"""What the ZeroMQ sockets at both ends of the link have in common."""

import resource
import weakref
from collections.abc import Callable

import zmq


def tune(socket: "zmq.Socket[bytes]", patience: float) -> None:
    """ZeroMQ's own thread answers these heartbeats, so a process that is only busy keeps its connection."""
    socket.heartbeat_ivl = round(min(10, patience / 4) * 1000)
    socket.heartbeat_timeout = round(patience / 2 * 1000)
    socket.linger = 0


def allow(connections: int) -> None:
    """The usual limit of 1,024 open files would keep further members waiting, with no word of why."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = connections + 1024
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))


def closer(owner: object, *sockets: "zmq.Socket[bytes]") -> Callable[[], object]:
    """Closes the sockets in this order, and their context: when called, or else when `owner` is collected.

    Left in a reference cycle, the context could be collected first, and would wait for its sockets for ever.
    """
    finalizer = weakref.finalize(owner, _close, sockets)
    finalizer.atexit = False  # a daemon thread may still be using them
    return finalizer


def _close(sockets: "tuple[zmq.Socket[bytes], ...]") -> None:
    sockets[0].disable_monitor()
    for socket in sockets:
        socket.close()
    sockets[0].context.term()
