"""What goes into a synchronizer, and what comes out.

Members are given by index. Times are integer nanoseconds: in an event on the member's clock, unless noted.
The events of one member must arrive in the order in which they happened.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from synchro.core.state import State


@dataclass(slots=True)
class Batch:
    """Packed rows of one member, with (row, place among the bulky fields, bytes) for each bulky value."""

    member: int
    rows: bytes
    bulk: Sequence[Sequence[Any]] = ()
    has_steps: bool = False


@dataclass(slots=True)
class Report:
    """One report, spelt out. It becomes a batch of one row, as do `Step` and `Leave`."""

    member: int
    time: int
    values: Mapping[str, Any]


@dataclass(slots=True)
class Step:
    member: int
    time: int


@dataclass(slots=True)
class Leave:
    member: int
    time: int


@dataclass(slots=True)
class Confirmed:
    """The member has sent everything that it stamped up to `time`.

    An answer to `Ask` is also a reading of the member's clock: on the synchronizer's clock, `time` lies
    between `asked` and `answered`.
    """

    member: int
    time: int
    asked: int | None = None
    answered: int | None = None


@dataclass(slots=True)
class Handled:
    """The member has taken the signal with this number."""

    member: int
    time: int
    number: int


@dataclass(slots=True)
class Join:
    """A member of a hub has come. If it has another clock: a stamp, and the times between which it was read."""

    member: int
    reading: tuple[int, int, int] | None = None


@dataclass(slots=True)
class Depart:
    """A member of a hub has gone."""

    member: int
    failed: bool = False


Event = Batch | Report | Step | Leave | Confirmed | Handled | Join | Depart


@dataclass(slots=True)
class Signal:
    """A predicate's decision. If `acknowledge`, each target answers with `Handled`."""

    name: str
    data: Any = None
    to: tuple[int, ...] = ()
    number: int = field(default=0, compare=False, repr=False)
    encoded: bytes = field(default=b"", compare=False, repr=False)
    acknowledge: bool = field(default=False, compare=False, repr=False)
    retain: bool = field(default=False, compare=False, repr=False)
    predicate: str = field(default="", compare=False, repr=False)
    everyone: bool = field(default=False, compare=False, repr=False)
    """Whether it is also meant for members that are not known yet."""
    state: "State | None" = field(default=None, compare=False, repr=False)
    """What the predicate saw."""


@dataclass(slots=True)
class Upward:
    """A report to the hub. From a consistent state, it has the time from which that state held."""

    values: Mapping[str, Any]
    time: int | None = field(default=None, compare=False, repr=False)


@dataclass(slots=True)
class Tell:
    """A message for a listener at the hub."""

    name: str
    encoded: bytes


@dataclass(slots=True)
class Ask:
    """Have these members answer with `Confirmed`."""

    to: tuple[int, ...]


@dataclass(slots=True)
class Remind:
    """These members' answers are overdue."""

    to: tuple[int, ...]


@dataclass(slots=True)
class Quiet:
    """These members must stamp nothing in [start, start + width), and so every `period`, on their clock."""

    to: tuple[int, ...]
    start: int
    width: int
    period: int


@dataclass(slots=True)
class Silent:
    """The members that consistent states have long been waiting for; none, once that is over."""

    members: tuple[int, ...]


@dataclass(slots=True)
class Notice:
    """Something that the user must be told."""

    text: str


Command = Signal | Upward | Tell | Ask | Remind | Quiet | Silent | Notice

MILLISECOND = 10**6
SECOND = 10**9
NEVER = 2**62
