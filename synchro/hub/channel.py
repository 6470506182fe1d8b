"""One end of a reliable stream of messages, over connections that may break. It does no I/O."""

from collections import deque
from collections.abc import Callable
from itertools import chain
from math import inf

from synchro.hub.protocol import ACK, DATA, HEADER, VERSION

WINDOW = 32
WINDOW_BYTES = 8 << 20
MERGE_BYTES = 8 << 10
ACK_DELAY = 0.5


class Channel:
    """Frames are kept until they are acknowledged. A connection loses none, so only a new one needs `rewind`."""

    def __init__(self) -> None:
        self.window = self.their_window = WINDOW
        """How many frames may be under way from this end, and from the other."""
        self.received = 0
        self.backlog = 0
        """The bytes that are not yet acknowledged."""
        self.unshed = 0
        """The bytes that the last `shed` left."""
        self.ack_due = inf
        self.pending = False
        """Whether anything has yet to go out on this connection."""
        self._told = 0
        self._queue: deque[bytes] = deque()
        self._flight: deque[tuple[list[bytes], int]] = deque()  # the messages of each frame, and their size
        self._flight_bytes = 0
        self._acknowledged = 0
        self._cursor = 0  # how many of the frames in flight have gone out on this connection

    def put(self, message: bytes) -> None:
        self._queue.append(message)
        self.backlog += len(message)
        self.pending = True

    def shed(self, unwanted: Callable[[bytes], bool], instead: bytes) -> None:
        """Replaces such messages, of those that have never been sent, by one."""
        self._queue = deque(message for message in self._queue if not unwanted(message))
        self._queue.append(instead)
        self.unshed = self.backlog = self._flight_bytes + sum(map(len, self._queue))

    def acknowledge(self, number: int) -> None:
        if number > self._acknowledged + len(self._flight):
            raise ValueError(f"it acknowledged frame {number}, which was never sent")
        while self._acknowledged < number:
            _, size = self._flight.popleft()
            self._flight_bytes -= size
            self.backlog -= size
            self._acknowledged += 1
            self._cursor -= self._cursor > 0

    def accept(self, number: int, size: int, now: float) -> bool:
        """Whether this frame is the next in order. Any other was, or will be, sent again."""
        if number != self.received + 1:
            return False
        self.received = number
        if number - self._told > self.their_window // 2 or size > WINDOW_BYTES // WINDOW:
            self.ack_due = now
        elif self.ack_due == inf:
            self.ack_due = now + ACK_DELAY
        return True

    def flush(self, send: Callable[[bytes], bool], now: float, hold: bool = False) -> bool:
        """`send` gives False if the frame did not go out. `hold` keeps new messages back. True if any left."""
        cursor = self._cursor
        while self._cursor < len(self._flight) or (self._queue and not hold and self._fill()):
            messages, _ = self._flight[self._cursor]
            head = HEADER.pack(VERSION, DATA, self._acknowledged + self._cursor + 1, self.received)
            # The head of a msgpack array makes one encoded list of the messages.
            if not send(b"".join([head, b"\xdd", len(messages).to_bytes(4), *messages])):
                break
            self._cursor += 1
            self._told, self.ack_due = self.received, inf
        self.pending = bool(self._queue) or self._cursor < len(self._flight)
        if now >= self.ack_due:
            self._told, self.ack_due = self.received, inf
            send(HEADER.pack(VERSION, ACK, 0, self.received))
        return self._cursor > cursor

    def rewind(self) -> None:
        self._cursor, self.pending = 0, True

    def restart(self, first: list[bytes], keep: Callable[[bytes], bool]) -> None:
        """The other end has forgotten us. It gets `first`, and those to keep of what it never acknowledged."""
        self._queue = deque([*first, *filter(keep, chain(*(sent for sent, _ in self._flight), self._queue))])
        self._flight.clear()
        self.pending = True
        self.backlog = sum(map(len, self._queue))
        self.received = self._told = self._acknowledged = self._cursor = self._flight_bytes = self.unshed = 0

    def _fill(self) -> bool:
        queue = self._queue
        if len(self._flight) >= self.window or self._flight_bytes >= WINDOW_BYTES:
            return False
        messages = [queue.popleft()]
        size = len(messages[0])
        while queue and size + len(queue[0]) <= MERGE_BYTES:
            messages.append(queue.popleft())
            size += len(messages[-1])
        self._flight.append((messages, size))
        self._flight_bytes += size
        return True
