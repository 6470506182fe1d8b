"""The signals that have reached one run on this rank, until something takes them."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from synchro.core import codec
from synchro.core.errors import SynchroError
from synchro.core.rows import Array

MAX_KEPT = 500_000
MAX_KEPT_BYTES = 2 << 30

_arrivals = count()


@dataclass
class Listeners:
    """What an App has declared."""

    handlers: dict[str, list[Callable[[Any], object]]] = field(default_factory=dict)
    aligned_handlers: dict[str, list[Callable[[Any], object]]] = field(default_factory=dict)
    flags: dict[str, Array] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)
    """Every name that anything listens for."""
    aligned: set[str] = field(default_factory=set)
    """The names that safepoints deliver."""

    def copy(self) -> "Listeners":
        return Listeners(*(part.copy() for part in vars(self).values()))


@dataclass(slots=True)
class Letter:
    """One signal as it arrived."""

    name: str
    encoded: codec.Buffer
    sequence: int
    """Its number among the signals sent to all workers, or 0."""
    number: int
    """The number under which to acknowledge it, or 0."""
    direct: bool
    arrival: int = field(default_factory=_arrivals.__next__)
    handled: bool = False
    """Whether unaligned handlers have had it, so that only a safepoint still may."""

    def data(self) -> Any:
        return codec.decode(self.encoded)


class Inbox:
    """Either thread puts, and the main thread takes, both under the worker's lock."""

    def __init__(self, listeners: Listeners, owner: str, acknowledge: Callable[[int], None]) -> None:
        self.listeners = listeners
        self.kept: dict[str, deque[Letter]] = {}
        self.handled: dict[str, deque[Letter]] = {}
        """Letters that a safepoint may yet return, although a handler has had them."""
        self.sequence = 0
        self.taken: Counter[str] = Counter()
        """Of the direct signals."""
        self._owner = owner
        self._acknowledge = acknowledge
        self._sizes: Counter[str] = Counter()
        self._dropped: Counter[str] = Counter()

    def put(self, letter: Letter) -> None:
        name = letter.name
        self.sequence = letter.sequence or self.sequence
        if (flag := self.listeners.flags.get(name)) is not None:
            flag[0] = 1
        if (queue := self.kept.get(name)) is None:
            self.kept[name] = deque((letter,))
            return
        queue.append(letter)
        self._sizes[name] += len(letter.encoded)  # counts all but the first of the queue
        while len(queue) > MAX_KEPT or self._sizes[name] > MAX_KEPT_BYTES:
            self._pop(name)
            self._dropped[name] += 1

    def take(self, name: str) -> Letter:
        if name in self._dropped:
            raise SynchroError(
                f'{self._owner} lost {self._dropped[name]:,} signals "{name}": it keeps at most '
                f"{MAX_KEPT:,} of one name, and {MAX_KEPT_BYTES >> 30} GiB, that nothing has taken"
            )
        letter = self._pop(name)
        if letter.direct:
            self.taken[name] += 1
        return letter

    def done(self, letter: Letter) -> None:
        if letter.number:
            self._acknowledge(letter.number)
            letter.number = 0

    def offer_to_safepoint(self, letter: Letter) -> None:
        letter.handled = True
        room = MAX_KEPT if letter.name in self.listeners.aligned else 1
        if (queue := self.handled.get(letter.name)) is None or queue.maxlen != room:
            queue = self.handled[letter.name] = deque(queue or (), room)
        queue.append(letter)

    def _pop(self, name: str) -> Letter:
        queue = self.kept[name]
        letter = queue.popleft()
        if queue:
            self._sizes[name] -= len(queue[0].encoded)
        else:
            del self.kept[name]
        return letter
