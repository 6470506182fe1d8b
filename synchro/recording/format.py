"""The records of a recording. See docs/recording.md."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgpack import unpackb

from synchro.core.predicate import Predicate
from synchro.storage import Format, decode, encode

FILE = Format("recording", version=1)
SUFFIX = ".rec"

HEADER, EVENTS, SIGNAL, END, FAILURE, GIVEN, STATE, TALLY, NAMES = range(9)
BATCH, CONFIRMED, HANDLED, JOIN, DEPART = range(5)
_EVENTS_OPENING = encode([EVENTS, 0, []])[:2]


def terms(predicate: Predicate) -> dict[str, Any]:
    """By these, a replay knows the run's own predicates."""
    region: Any = predicate.region
    if not isinstance(region, str | None):
        region = [member if isinstance(member, str) else int(member) for member in region]
    return {"name": predicate.name, "on": predicate.on, "every": predicate.every, "region": region}


def records(path: Path, start: int = 0) -> Iterator[tuple[Any, bytes, int]]:
    """Each whole record from the byte `start` on, with its raw part and the byte at which it ends."""
    for encoded, raw, end in FILE.frames(path, start):
        # Nearly all are events, which hold only lists and numbers. The codec's hooks would take most of the time.
        yield unpackb(encoded) if encoded[:2] == _EVENTS_OPENING else _decoded(encoded), raw, end


def _decoded(encoded: bytes) -> Any:
    record = decode(encoded)
    if record[0] in (NAMES, STATE) and not isinstance(record[1], list):  # a range of a few bytes can fill the memory
        raise TypeError("a list is missing")
    return record
