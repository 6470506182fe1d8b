"""One rank's rows of the plate, and a step of the heat equation on them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

Grid = NDArray[np.float64]
BLOCK_CELLS = 1 << 20


class Strip:
    """The plate starts at 0. Its top edge is held at 1, and its other edges at 0."""

    def __init__(self, comm: Any, rows: int, columns: int) -> None:
        self.comm = comm
        self.shape = (rows, columns)
        self.step = 0
        # With more ranks than rows, the last ranks hold none and have no neighbours.
        rank, holders = comm.rank, min(comm.size, rows)
        self._starts = [min(rows, rows * each // holders) for each in range(comm.size + 1)]
        self._above = rank - 1 if 0 < rank < holders else MPI.PROC_NULL
        self._below = rank + 1 if rank + 1 < holders else MPI.PROC_NULL
        self._grid = np.zeros((self._starts[rank + 1] - self._starts[rank] + 2, columns + 2))
        if rank == 0:
            self._grid[0] = 1.0
        self._next = self._grid.copy()
        self.remember()

    def advance(self) -> float:
        """Collective between neighbours. Takes the largest stable time step; gives the largest change."""
        old, new = self._grid, self._next[1:-1, 1:-1]
        self.comm.Sendrecv(old[1], self._above, recvbuf=old[-1], source=self._below)
        self.comm.Sendrecv(old[-2], self._below, recvbuf=old[0], source=self._above)
        np.add(old[:-2, 1:-1], old[2:, 1:-1], out=new)
        new += old[1:-1, :-2]
        new += old[1:-1, 2:]
        new *= 0.25
        change = old[1:-1, 1:-1]  # the old values are not needed again
        change -= new
        self._grid, self._next = self._next, old
        self.step += 1
        return float(np.abs(change, out=change).max(initial=0.0))

    def remember(self) -> None:
        self._remembered = (self.step, self._grid.copy())

    def rewind(self, step: int) -> None:
        """Collective between neighbours. Goes back to that step, by way of the one that was remembered."""
        self.step, self._grid[:] = self._remembered
        while self.step < step:
            self.advance()

    def gather(self) -> Iterator[Grid]:
        """Collective. On rank 0 it yields the plate from the top, in blocks, so that no rank holds it all."""
        comm = self.comm
        for owner, part in self._blocks():
            if comm.rank == 0:
                yield comm.recv(source=owner) if owner else self._grid[part, 1:-1]
            elif comm.rank == owner:
                comm.ssend(self._grid[part, 1:-1], dest=0)

    def scatter(self, rows: Iterator[Grid]) -> None:
        """Collective. Fills the plate from rank 0's `rows`."""
        comm = self.comm
        for owner, part in self._blocks():
            if comm.rank == 0:
                block = np.array([next(rows) for _ in range(part.start, part.stop)])
                if owner:
                    comm.ssend(block, dest=owner)
            elif comm.rank == owner:
                block = comm.recv(source=0)
            if comm.rank == owner:
                self._grid[part, 1:-1] = block

    def _blocks(self) -> Iterator[tuple[int, slice]]:
        """Each block's rank, and its rows in that rank's grid."""
        height = max(1, BLOCK_CELLS // self.shape[1])
        for owner in range(self.comm.size):
            end = 1 + self._starts[owner + 1] - self._starts[owner]
            for first in range(1, end, height):
                yield owner, slice(first, min(end, first + height))
