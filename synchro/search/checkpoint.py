"""Saves one program's resting search, and deals it out again to any number of ranks."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from synchro.balance.streams import gathered
from synchro.search import checkpoint_file
from synchro.search.explorer import Explorer
from synchro.search.frontier import Entry


class Checkpoint:
    """Only rank 0 touches the file, so the ranks need no shared file system. Only its `identity` is read."""

    def __init__(self, path: Path, comm: Any, explorer: Explorer, identity: dict[str, str]) -> None:
        self._path = path
        self._comm = comm
        self._explorer = explorer
        self._identity = identity

    def save(self, found: tuple[Any, bytes], floor: Any, nodes: int) -> None:
        """Collective."""
        records = gathered(self._comm, checkpoint_file.chunks(self._explorer.encoded(self._explorer.frontier)))
        if self._comm.rank == 0:
            solution = (found[0], pickle.loads(found[1])) if found[1] else None
            checkpoint_file.write(self._path, checkpoint_file.Header(self._identity, solution, floor, nodes), records)

    def load(self) -> int | None:
        """Collective. Fills the ranks from the file. Gives the nodes visited so far; None with no file."""
        comm, explorer, header = self._comm, self._explorer, None
        chunks: Iterator[list[Entry]] = iter(())
        if comm.rank == 0 and self._path.exists():
            header, chunks = checkpoint_file.read(self._path, self._identity)
            explorer.floor = header.floor
            if header.solution:
                explorer.found = (header.solution[0], pickle.dumps(header.solution[1]))
        nodes: int | None = comm.bcast(header and header.nodes)
        while nodes is not None:
            chunk = next(chunks, None)
            share = comm.scatter([chunk and chunk[rank :: comm.size] for rank in range(comm.size)])
            if share is None:
                break
            if share:
                explorer.merge(share)
                explorer.frontier.check_memory()
        return nodes
