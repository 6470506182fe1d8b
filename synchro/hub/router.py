"""The hub's ZeroMQ socket: it lets in the listed keys, and carries frames to and from each connection."""

import select

import zmq
from zmq.utils import z85

from synchro.core.errors import HubError
from synchro.core.roster import MAX_MEMBERS
from synchro.hub import keys, protocol, sockets

_IN, _EVENTS, _MORE = int(zmq.POLLIN), int(zmq.EVENTS), int(zmq.RCVMORE)
_DONTWAIT, _FIRST_PART = int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)


class Router:
    """Listens on the first of `ports` that is free, where 0 is any, and notes it in `secrets`."""

    def __init__(self, secrets: keys.Secrets, bind: str, ports: list[int], patience: float) -> None:
        self._secrets = secrets
        sockets.allow(MAX_MEMBERS)
        context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        # Bound first, and answered in our own loop: without it, CURVE would let in any key.
        self._guard = context.socket(zmq.REP)
        self._guard.linger = 0
        self._guard.bind("inproc://zeromq.zap.01")
        socket = self.socket = context.socket(zmq.ROUTER)
        socket.curve_server, socket.curve_secretkey = True, secrets.secret_key.encode()
        socket.zap_domain, socket.router_mandatory, socket.backlog = b"synchro", 1, 1024
        socket.maxmsgsize = 2 * protocol.MAX_FRAME  # above ours, so that the sender can be told why
        sockets.tune(socket, patience)
        socket.linger = 200  # for the last signals
        self._partings = socket.get_monitor_socket(zmq.EVENT_DISCONNECTED)
        # The guard goes last, so that no one slips in meanwhile.
        self.close = sockets.closer(self, socket, self._partings, self._guard)
        self.fd, self._guard_fd, self._partings_fd = (each.fileno() for each in (socket, self._guard, self._partings))
        self.poll = select.poll()
        for each in (socket, self._guard, self._partings):
            self.poll.register(each, select.POLLIN)
            has_input(each)  # until it has been asked once, it signals nothing
        for port in ports:
            try:
                socket.bind(f"tcp://{bind}:{port or '*'}")
                secrets.port = int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])
                return
            except zmq.ZMQError as error:
                reason = zmq.strerror(error.errno or 0)
        self.close()
        raise HubError(f"cannot listen on {bind}{f', port {port}' * bool(port)}: {reason}")

    def tend(self, descriptor: int) -> bool:
        """Acts on a readable descriptor of `poll`, other than `fd`. True if it shows that a connection has broken."""
        while descriptor == self._guard_fd and has_input(self._guard):
            self._authenticate()
        broken = False
        while descriptor == self._partings_fd and has_input(self._partings):
            self._partings.recv_multipart()
            broken = True
        return broken

    def _authenticate(self) -> None:
        version, request, _domain, _address, _route, mechanism, *credentials = self._guard.recv_multipart()
        key = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
        known = key.decode() == self._secrets.common[0] or key.decode() in self._secrets.invited
        self._guard.send_multipart([version, request, b"200" if known else b"400", b"", key, b""])

    def receive(self) -> tuple[bytes, zmq.Frame]:
        """A route, and the first part of what came on it."""
        socket = self.socket
        route, frame = socket.recv(), socket.recv(copy=False)
        while frame.more and socket.get(_MORE):
            socket.recv()
        return route, frame

    def send(self, route: bytes, frame: bytes, busy: bool = False) -> bool:
        """Whether the frame went out. Gives `busy` for a peer that is there, but has no room."""
        try:
            self.socket.send(route, _FIRST_PART)
            self.socket.send(frame, _DONTWAIT)
        except zmq.Again:
            return busy
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            return False
        return True


def has_input(socket: "zmq.Socket[bytes]") -> bool:
    return bool(socket.get(_EVENTS) & _IN)  # type: ignore[operator]
