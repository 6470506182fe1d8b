"""The programs that wait for cores."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import count

from synchro.fleet.program import Program


class Queue:
    """Programs that want the same are in one line. If its first finds no room, none of it will."""

    def __init__(self) -> None:
        self._lines: dict[object, list[tuple[int, Program]]] = {}
        self._tickets: dict[Program, tuple[int, object]] = {}
        self._turns = count(1)

    def __len__(self) -> int:
        return len(self._tickets)

    def __contains__(self, program: object) -> bool:
        return program in self._tickets

    def __iter__(self) -> Iterator[Program]:
        return iter(self._tickets)

    def add(self, program: Program, first: bool = False) -> None:
        """One that waits already keeps its turn, though it may now want something else."""
        turn = self.remove(program) if program in self else next(self._turns) * (-1 if first else 1)
        wish = (program.target or program.workers, program.cores, program.mpi)
        insort(self._lines.setdefault(wish, []), (turn, program))
        self._tickets[program] = (turn, wish)

    def remove(self, program: Program) -> int:
        """Gives its turn."""
        turn, wish = self._tickets.pop(program)
        line = self._lines[wish]
        del line[bisect_left(line, (turn,))]
        if not line:
            del self._lines[wish]
        return turn

    def firsts(self) -> list[Program]:
        """The first of each line, the earliest first."""
        return [program for _, program in sorted(line[0] for line in self._lines.values())]
