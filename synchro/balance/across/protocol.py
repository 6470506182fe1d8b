"""What a program and the hub's ledger say to each other. All of it is plain data.

Up go `[kind, number, *parts]`, where `number` counts the program's shared calls:

    "join"     Join
    "part"     ticket, role, entries    ahead of an account; the role is "kept", "gift" or "results"
    "account"  Account
    "facts"    the ledger's id, and facts that cannot wait for an account
    "load"     how much it could spare; its `number` is None

Down go `[call, term, kind, data, notice]`. `data` is for rank 0, and `notice`, unless None, for every rank:

    "welcome"  [ticket, the ledger's id, whether the program's work still counts, its first worker's number]
    "part"     entries                  ahead of "work" or "end"
    "work"     the id of this grant
    "ask"      whether to give work away with the account
    "halt"     the reason
    "facts"    what the kind of work makes of it
    "again"    None: the lease is revoked, so join again
    "end"      Ending
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

VERSION = 1
BATCH_BYTES = 4 << 20
BATCH_ENTRIES = 10_000
NUMBER = int | float

Message = TypeVar("Message", bound="Join | Account")


class Join(NamedTuple):
    call: str
    """Unique to this call in this program."""
    term: int
    """Counts its joins, so that it can tell the answers apart."""
    ledger: str | None
    grant: str | None
    moves: int
    """Accounts since that grant in which work or results left. With `grant`, it shows which lease it holds."""
    workers: int
    terms: dict  # type: ignore[type-arg]
    """What must be equal in all programs."""
    opening: object
    """What the kind of work needs to start a ledger."""


class Account(NamedTuple):
    ticket: str
    grant: str | None
    moves: int
    whole: bool
    """Whether all its open work came as "kept". If not, its lease still covers that work."""
    open: int
    spare: int
    bound: NUMBER
    """Of what it keeps and gives."""
    done: int
    """Pieces of work since the grant."""
    period: NUMBER
    """Seconds until it would like to be asked again."""
    stop: str | None
    """Why all programs are to stop. It has stopped itself."""
    leave: str | None
    """Why it alone is leaving."""
    save: bool
    facts: object


class Ending(NamedTuple):
    reason: str | None
    unfinished: bool
    done: dict[str, int]
    """By each program."""
    facts: Any
    error: str | None = None


def checked(kind: type[Message], parts: Iterable[Any]) -> Message:
    """Raises TypeError unless the parts fit."""
    message: Any = kind(*parts)
    for (name, expected), value in zip(kind.__annotations__.items(), message, strict=True):
        if not isinstance(value, expected) or (isinstance(value, float) and value != value):
            raise TypeError(f"its {name} is {value!r:.40}")
    return message  # type: ignore[no-any-return]


def batches(entries: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Lists that are small enough for one message each."""
    batch: list[bytes] = []
    size = 0
    for entry in entries:
        if batch and (size + len(entry) > BATCH_BYTES or len(batch) == BATCH_ENTRIES):
            yield batch
            batch, size = [], 0
        batch.append(entry)
        size += len(entry)
    if batch:
        yield batch
