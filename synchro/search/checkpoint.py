"""Saves a resting search to one file, and deals it out again to any number of ranks. See docs/formats.md."""

import hashlib
import os
import pickle
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from synchro.search.explorer import Explorer
from synchro.search.frontier import Entry
from synchro.search.problem import Problem
from synchro.storage import EncodeError, Format, StorageError, encode, frame

FILE = Format("checkpoint", version=1)
_HEADER, _NODES, _END = range(3)
_CHUNK = 256


def identity(problem: Problem[Any]) -> dict[str, Any]:
    """What tells this instance from others: its `fingerprint`, or else its attributes and its root's bound."""
    marks: dict[str, Any] = {"sense": problem.sense}
    if (fingerprint := problem.fingerprint()) is not None:
        return marks | {"fingerprint()": _digest(fingerprint)}
    subject = getattr(problem, "wrapped", problem)
    for name, value in getattr(subject, "__dict__", {}).items():
        if name not in ("best", "bound_so_far"):
            try:
                marks[f"attribute {name}"] = _digest(value)
            except EncodeError:
                continue
    return marks | {"class": type(subject).__qualname__}


def _digest(value: Any) -> str:
    return hashlib.sha256(encode(_ordered(value))).hexdigest()


def _ordered(value: Any) -> Any:
    """The order of a set of strings differs from process to process."""
    if type(value) in (set, frozenset):
        return sorted(encode(_ordered(each)) for each in value)
    if type(value) is dict:
        return sorted(encode(_ordered(item)) for item in value.items())
    if type(value) in (list, tuple) and not {int, float, str}.issuperset(map(type, value)):
        return [_ordered(each) for each in value]
    return value


class Checkpoint:
    """Only rank 0 touches the file, so the ranks need no shared file system."""

    def __init__(self, path: Path, comm: Any, explorer: Explorer) -> None:
        self._path = path
        self._comm = comm
        self._explorer = explorer
        self._identity: dict[str, Any] = {}
        if comm.rank == 0:
            problem = explorer.problem
            self._identity = identity(problem)
            if "fingerprint()" not in self._identity:
                self._identity["bound of the root"] = f"{float(problem.bound(problem.root())):.9g}"

    def save(self, found: tuple[Any, bytes], floor: Any, nodes: int) -> None:
        """Collective. The earlier checkpoint stays until this one is wholly on disk."""
        comm = self._comm
        if comm.rank:
            comm.recv(source=0)  # one at a time, so that rank 0 never holds more than a chunk
            for chunk in self._chunks():
                comm.ssend(chunk, dest=0)
            comm.send(None, dest=0)
            return
        partial = self._path.with_name(self._path.name + ".partial")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        solution = [found[0], pickle.loads(found[1])] if found[1] else None
        header = {"identity": self._identity, "solution": solution, "floor": floor, "nodes": nodes}
        with partial.open("wb") as file:
            file.write(FILE.title)
            file.writelines(_framed([_HEADER, header]))
            for rank in range(comm.size):
                if rank:
                    comm.send(None, dest=rank)
                for chunk in iter(lambda rank=rank: comm.recv(source=rank), None) if rank else self._chunks():  # type: ignore[misc]
                    file.writelines(chunk)
            file.writelines(_framed([_END]))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(self._path)
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)

    def _chunks(self) -> Iterator[list[bytes]]:
        entries = iter(self._explorer.frontier)
        while chunk := self._explorer.encoded(islice(entries, _CHUNK)):
            yield _framed([_NODES, chunk])

    def load(self) -> int | None:
        """Collective. Fills the ranks from the file, and gives the nodes visited so far; None if there is no file."""
        comm, explorer = self._comm, self._explorer
        records, header = FILE.records(self._path), None
        if comm.rank == 0 and self._path.exists():
            header = self._read_header(records)
            explorer.floor = header["floor"]
            if header["solution"]:
                explorer.found = (header["solution"][0], pickle.dumps(header["solution"][1]))
        nodes: int | None = comm.bcast(header and header["nodes"])
        while nodes is not None:
            chunk = self._read_nodes(records) if comm.rank == 0 else None
            share = comm.scatter([chunk and chunk[rank :: comm.size] for rank in range(comm.size)])
            if share is None:
                break
            if share:
                explorer.merge(share)
                explorer.frontier.check_memory()
        return nodes

    def _read_header(self, records: Iterator[tuple[Any, bytes]]) -> dict[str, Any]:
        header: dict[str, Any] = self._next(records)[1]
        theirs, ours = header["identity"], self._identity
        if differing := sorted(name for name in theirs.keys() | ours if theirs.get(name) != ours.get(name)):
            raise StorageError(
                f"{self._path} is the checkpoint of another problem: the {differing[0]} differs. Choose another "
                "file; or, if it is the same problem, have Problem.fingerprint() say what identifies it"
            )
        return header

    def _read_nodes(self, records: Iterator[tuple[Any, bytes]]) -> list[Entry] | None:
        record = self._next(records)
        return record[1] if record[0] == _NODES else None

    def _next(self, records: Iterator[tuple[Any, bytes]]) -> Any:
        for record, _ in records:
            return record
        raise StorageError(f"{self._path} is cut short, and resuming from it would skip part of the search")


def _framed(record: Any) -> list[bytes]:
    try:
        return frame(record)
    except EncodeError as error:
        raise EncodeError(
            f"a node cannot go into a checkpoint; define Problem.encode and decode: {error}"
        ) from None
