"""Brings more data to rank 0 than it could hold."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

Chunk = TypeVar("Chunk")


def gathered(comm: Any, chunks: Iterable[Chunk]) -> Iterable[Chunk]:
    """Collective. Rank 0 gets everyone's chunks, one at a time, and must read them all. The others get none."""
    if comm.rank == 0:
        return _received(comm, chunks)
    comm.recv(source=0)
    for chunk in chunks:
        comm.ssend(chunk, dest=0)
    comm.send(None, dest=0)
    return ()


def _received(comm: Any, own: Iterable[Chunk]) -> Iterator[Chunk]:
    yield from own
    for rank in range(1, comm.size):
        comm.send(None, dest=rank)
        while (chunk := comm.recv(source=rank)) is not None:
            yield chunk
