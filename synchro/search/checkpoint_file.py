"""Reads and writes the file that holds a resting search. See docs/search.md."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from synchro.balance.digests import digest
from synchro.search.frontier import Entry
from synchro.search.goal import restored, stored
from synchro.search.identity import difference_from_saved
from synchro.storage import EncodeError, Format, StorageError, frame, replacing

FILE = Format("checkpoint", version=1)
_HEADER, _NODES, _END = range(3)
_CHUNK = 256


class Header(NamedTuple):
    identity: dict[str, str]
    solution: tuple[Any, Any] | None
    """The best value, and its encoded node."""
    floor: Any
    nodes: int


def chunks(entries: Iterable[Entry]) -> Iterator[list[bytes]]:
    """The records for `write`, from entries whose nodes are encoded."""
    entries = iter(entries)
    while chunk := [(stored(bound), node) for bound, node in islice(entries, _CHUNK)]:
        yield _framed([_NODES, chunk])


def write(path: Path, header: Header, records: Iterable[list[bytes]]) -> None:
    """The earlier file stays until this one is wholly on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    solution = header.solution and [stored(header.solution[0]), header.solution[1]]
    with replacing(path) as file:
        file.write(FILE.title)
        file.writelines(_framed([_HEADER, header._asdict() | {"solution": solution, "floor": stored(header.floor)}]))
        for record in records:
            file.writelines(record)
        file.writelines(_framed([_END]))


def read(path: Path, identity: dict[str, str]) -> tuple[Header, Iterator[list[Entry]]]:
    """Both this and the chunks of entries raise StorageError for a file that cannot be used."""
    records = (record for record, _ in FILE.records(path))
    match next(records, None):
        case [
            int(0),
            {"identity": dict(theirs), "solution": None | [_, _] as best, "floor": floor, "nodes": int(nodes)},
        ] if {str}.issuperset(map(type, [*theirs, *theirs.values()])):
            solution = best and (_number(path, best[0]), best[1])
        case record:
            raise _unusable(path, record)
    # Whoever has read the message and gives this as the fingerprint has vouched for the file.
    token = digest(theirs)[:12]
    if (what := difference_from_saved(theirs, identity)) and identity.get("fingerprint()") != digest(token):
        raise StorageError(
            f"{path} is the checkpoint of another problem: the {what} differs. Choose another file; or, if it is "
            f'the same problem, have its fingerprint() return "{token}"'
        )
    return Header(theirs, solution, _number(path, floor), nodes), _entries(path, records)


def _entries(path: Path, records: Iterator[Any]) -> Iterator[list[Entry]]:
    while True:
        match next(records, None):
            case [int(2)]:
                return
            case [int(1), list(chunk)] if all(type(entry) is tuple and len(entry) == 2 for entry in chunk):
                yield [(_number(path, bound), node) for bound, node in chunk]
            case record:
                raise _unusable(path, record)


def _number(path: Path, data: Any) -> int | float | Fraction:
    try:
        return restored(data)
    except ValueError as error:
        raise StorageError(f"{path} is damaged: {error}") from None


def _unusable(path: Path, record: Any) -> StorageError:
    if record is None:
        return StorageError(f"{path} is cut short or damaged at its end, so part of the search is lost")
    return StorageError(f"{path} is damaged: it has the record {record!r:.80}")


def _framed(record: Any) -> list[bytes]:
    try:
        return frame(record)
    except EncodeError as error:
        raise EncodeError(f"a node cannot go into a checkpoint; define Problem.encode and decode: {error}") from None
