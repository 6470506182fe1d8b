"""A member's stay at the hub, and how it is refused."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from synchro.hub.channel import Channel
from synchro.system import hosts

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError)
"""All that a member's data can make go wrong."""


@dataclass(eq=False)
class Attempt:
    """One process's stay, over any number of connections."""

    name: str | None
    token: str
    key: str = field(repr=False)
    process: hosts.Process
    route: bytes = b""
    number: int = 0
    channel: Channel = field(default_factory=Channel)
    ended: bool = False


class Refusal(Exception):
    """Tells a client why, and ends its attempt."""

    @classmethod
    def of(cls, error: Exception) -> "Refusal":
        return cls(f"a malformed message: {error}"[:500])


@contextmanager
def malformed() -> Iterator[None]:
    try:
        yield
    except MALFORMED as error:
        raise Refusal.of(error) from None
