"""What a predicate can do, and what is remembered between its calls."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from synchro.core import codec
from synchro.core.errors import suggest
from synchro.core.events import NEVER, SECOND, Notice, Signal, Tell, Upward
from synchro.core.predicate import Predicate
from synchro.core.rows import Rows
from synchro.core.state import State

if TYPE_CHECKING:
    from synchro.core.synchronizer import Synchronizer

MAX_NAME = 256
MAX_MESSAGE = 128 << 20
INHERITED = "synchro.inherited"
"""Among the given facts: the name, targets and data of each signal that a hub retained before its restart."""
Targets = int | str | Iterable[int] | Iterable[str] | None


def check_name(name: object) -> None:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME:
        raise TypeError(f"the name of a signal is a string of 1 to {MAX_NAME} characters, not {name!r:.80}")


def message(name: str, data: Any) -> Tell:
    """For the hub. One that is too large is refused here, at the sender."""
    check_name(name)
    if len(encoded := codec.encode(data)) > MAX_MESSAGE:
        raise ValueError(f'the message "{name}" takes {len(encoded):,} bytes, and the limit is {MAX_MESSAGE:,}')
    return Tell(name, encoded)


def resolve(to: Targets, count: int, regions: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    """The members that `to` names, out of `count`, in order."""
    if type(to) is int and 0 <= to < count:
        return (to,)
    if to is None:
        return tuple(range(count))
    if isinstance(to, str):
        if to not in regions:
            raise ValueError(f'there is no region "{to}"{suggest(to, regions)}')
        return regions[to]
    members: set[int] = set()
    given: Iterable[Any] = to if isinstance(to, Iterable) else [to]
    for member in given:
        if isinstance(member, (bool, np.bool_)):
            raise TypeError("a mask does not name members; use state.members[mask]")
        if not isinstance(member, Integral):
            raise TypeError(f"{member!r} is not a member; members are numbered from 0 to {count - 1}")
        if not 0 <= int(member) < count:
            raise ValueError(f"there is no member {member}; members are numbered from 0 to {count - 1}")
        members.add(int(member))
    return tuple(sorted(members))


class Control:
    """The second argument of a predicate."""

    def __init__(self, attachment: "Attachment", synchronizer: "Synchronizer") -> None:
        self._attachment = attachment
        self._synchronizer = synchronizer
        self.memory: dict[Any, Any] = {}
        """Lasts between calls, for this attachment and this run."""
        self.watched: Any = None
        """The value that the predicate's `watch` gave for this state."""

    @property
    def now(self) -> float:
        """Seconds since the start of the run."""
        return (self._synchronizer.now - self._synchronizer.start) / SECOND

    @property
    def statistics(self) -> dict[str, Any]:
        """Counts of the reports so far, and of the states seen and missed."""
        return self._synchronizer.statistics()

    def signal(
        self, name: str, data: Any = None, to: Targets = None, repeat: bool = False, retain: bool = False
    ) -> None:
        """Sends a signal to a member, members or a region; by default to the predicate's region.

        The signal that the previous call also sent is left out, unless `repeat`. With `retain`, members
        that join later get the latest such signal too.
        """
        check_name(name)
        attachment, synchronizer = self._attachment, self._synchronizer
        predicate = attachment.predicate
        name = predicate.signals.get(name, name)
        everyone = to is None and attachment.open
        targets = attachment.members if to is None and not everyone else synchronizer.resolve(to)
        encoded = codec.encode(data)
        key = (name, encoded, None if everyone else targets)  # a member that joins does not make it a new signal
        attachment.signalled.append(key)
        if (targets or everyone) and (repeat or key not in attachment.standing):
            signal = Signal(name, data, targets, 0, encoded, predicate.settle, retain, predicate.name, everyone)
            signal.state = attachment.state
            synchronizer.send(signal, attachment)

    def given(self, name: str, read: Callable[[], Any]) -> Any:
        """An encodable fact from outside the run: `read()`, once. A replay gets the recorded value."""
        given = self._synchronizer.given
        if name not in given:
            given[name] = codec.decode(codec.encode(read()))
        return given[name]

    def inherited(self, name: str) -> Any:
        """At a hub that was restarted: the data that this signal to the predicate's region had retained, or None."""
        attachment = self._attachment
        wanted = [attachment.predicate.signals.get(name, name), None if attachment.open else attachment.members]
        return next((data for *key, data in self._synchronizer.given.get(INHERITED, ()) if key == wanted), None)

    def report(self, /, **fields: Any) -> None:
        """Reports this program's state to its hub; does nothing without one."""
        time = None
        if (rows := self._attachment.rows) is not None:
            ends = rows.records["time"] + rows.records["error"]
            time = ends.item(ends.argmax())
        self._synchronizer.emit(Upward(fields, time))

    def say(self, text: str) -> None:
        """Tells the user something, on standard error."""
        self._synchronizer.emit(Notice(text))

    def tell(self, name: str, data: Any = None) -> None:
        """Sends a message to the hub's listener of that name; does nothing without a hub."""
        self._synchronizer.emit(message(name, data))


class Attachment:
    """One predicate in one run."""

    def __init__(self, predicate: Predicate, synchronizer: "Synchronizer") -> None:
        self.predicate = predicate
        try:
            self.members = synchronizer.resolve(predicate.region)
        except ValueError as error:
            raise ValueError(f"the region of the predicate {predicate.name}: {error}") from None
        self.open = synchronizer.is_open(predicate.region)
        if not self.members and not self.open:
            raise ValueError(f"the region of the predicate {predicate.name} has no members")
        self.control = Control(self, synchronizer)
        self.retired = False
        self.signalled: list[object] = []
        self.standing: frozenset[object] = frozenset()
        """What the previous call signalled."""
        self.period = round(predicate.every * SECOND) if predicate.every else NEVER
        self.due = synchronizer.start + self.period
        self.watching = False
        """Whether `control.watched` holds a value."""
        self.unhandled: set[tuple[int, int]] = set()
        """With `settle`: (member, number of the signal) for every acknowledgement that is still to come."""
        self.handled: dict[int, int] = {}
        """With `settle`: by when each member had handled the last signals."""
        self.skipped = False
        self._has_spoken = False
        self.state: State | None = None
        """What the present call was given."""
        self.rows: Rows | None = None
        """Its rows, if it is a consistent state that has just begun."""

    def call(self, state: Any, afresh: bool = False) -> None:
        """With `on_signal`, `state` is the signal's data."""
        predicate = self.predicate
        self.state = None if predicate.takes else state
        if afresh or predicate.settle:
            self.standing = frozenset()
        try:
            verdict = predicate.function(state, self.control)
        except Exception as error:
            error.add_note(f"in the predicate {predicate.name}")
            raise
        if verdict is not None and not self._has_spoken:
            self._heed(verdict)
        if self.signalled or self.standing:
            self.retired = predicate.once and bool(self.signalled)
            self.standing, self.signalled = frozenset(self.signalled), []

    def _heed(self, verdict: object) -> None:
        """The word "predicate" suggests that a true result would do something."""
        if isinstance(verdict, bool | np.bool_) and verdict:
            self._has_spoken = True
            if not self.signalled:
                self.control.say(f"{self.predicate.name} returned True, which does nothing; call control.signal(name)")
