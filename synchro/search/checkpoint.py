"""Saves a resting search to one file, and deals it out again to any number of ranks. See docs/search.md."""

import pickle
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from synchro.search.explorer import Explorer
from synchro.search.frontier import Entry
from synchro.search.goal import exact
from synchro.search.identity import Identity
from synchro.storage import SEARCH_CHECKPOINT, EncodeError, StorageError, frame, replacing

_HEADER, _NODES, _END = range(3)
_CHUNK = 256


class Checkpoint:
    """Only rank 0 touches the file, so the ranks need no shared file system."""

    def __init__(self, path: Path, comm: Any, explorer: Explorer) -> None:
        self._path = path
        self._comm = comm
        self._explorer = explorer
        self._identity = Identity(explorer.problem, explorer.subject) if comm.rank == 0 else None
        self._marks = self._identity.marks if self._identity else {}

    def close(self) -> None:
        if self._identity:
            self._identity.note_changes()

    def save(self, found: tuple[Any, bytes], floor: Any, nodes: int) -> None:
        """Collective. The earlier checkpoint stays until this one is wholly on disk."""
        comm = self._comm
        if comm.rank:
            comm.recv(source=0)  # one at a time, so that rank 0 never holds more than a chunk
            for chunk in self._chunks():
                comm.ssend(chunk, dest=0)
            comm.send(None, dest=0)
            return
        self._path.parent.mkdir(parents=True, exist_ok=True)
        solution = [found[0], pickle.loads(found[1])] if found[1] else None
        header = {"identity": self._marks, "solution": solution, "floor": exact(floor), "nodes": nodes}
        with replacing(self._path) as file:
            file.write(SEARCH_CHECKPOINT.title)
            file.writelines(_framed([_HEADER, header]))
            for chunk in self._everyones_chunks():
                file.writelines(chunk)
            file.writelines(_framed([_END]))

    def _everyones_chunks(self) -> Iterator[list[bytes]]:
        yield from self._chunks()
        for rank in range(1, self._comm.size):
            self._comm.send(None, dest=rank)
            while chunk := self._comm.recv(source=rank):
                yield chunk

    def _chunks(self) -> Iterator[list[bytes]]:
        entries = iter(self._explorer.frontier)
        while chunk := self._explorer.encoded(islice(entries, _CHUNK)):
            yield _framed([_NODES, chunk])

    def load(self) -> int | None:
        """Collective. Fills the ranks from the file. Gives the nodes visited so far; None with no file."""
        comm, explorer = self._comm, self._explorer
        records, header = SEARCH_CHECKPOINT.records(self._path), None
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
        theirs, ours = header["identity"], self._marks
        if differing := sorted(name for name in theirs.keys() | ours if theirs.get(name) != ours.get(name)):
            raise StorageError(
                f"{self._path} is the checkpoint of another problem: the {differing[0]} differs. "
                "Choose another file; or, if it is the same problem, have Problem.fingerprint() say what "
                "identifies it"
            )
        return header

    def _read_nodes(self, records: Iterator[tuple[Any, bytes]]) -> list[Entry] | None:
        record = self._next(records)
        return record[1] if record[0] == _NODES else None

    def _next(self, records: Iterator[tuple[Any, bytes]]) -> Any:
        for record, _ in records:
            return record
        raise StorageError(f"{self._path} is cut short or damaged at its end, so part of the search is lost")


def _framed(record: Any) -> list[bytes]:
    try:
        return frame(record)
    except EncodeError as error:
        raise EncodeError(f"a node cannot go into a checkpoint; define Problem.encode and decode: {error}") from None
