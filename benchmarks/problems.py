"""Problems with cheap nodes for the search benchmark, and the way in which the benchmarks start jobs."""

import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

Node = tuple[int, ...]


class Knapsack:
    sense = "max"

    def __init__(self, size: int, seed: int) -> None:
        draw = random.Random(seed).randint
        weights = sorted(draw(1, 1000) for _ in range(size))
        self.items = [(weight + 100, weight) for weight in weights]
        self.capacity = sum(weights) // 2

    def root(self) -> Node:
        return 0, self.capacity, 0

    def bound(self, node: Node) -> int:
        index, room, total = node
        for profit, weight in self.items[index:]:
            if weight > room:
                return total + profit * room // weight
            room -= weight
            total += profit
        return total

    def value(self, node: Node) -> int:
        return node[2]

    def branch(self, node: Node) -> list[Node]:
        index, room, total = node
        profit, weight = self.items[index]
        without = (index + 1, room, total)
        return [(index + 1, room - weight, total + profit), without] if weight <= room else [without]


class Clique:
    """The largest clique of a random graph. A node is its size and the candidates, as bits."""

    sense = "max"

    def __init__(self, size: int, seed: int) -> None:
        chance = random.Random(seed).random
        self.lower = [sum(1 << other for other in range(each) if chance() < 0.6) for each in range(size)]

    def root(self) -> Node:
        return 0, (1 << len(self.lower)) - 1

    def bound(self, node: Node) -> int:
        return node[0] + node[1].bit_count()

    def value(self, node: Node) -> int:
        return node[0]

    def branch(self, node: Node) -> list[Node]:
        size, candidates = node
        top = candidates.bit_length() - 1
        return [(size + 1, candidates & self.lower[top]), (size, candidates ^ 1 << top)]


class Assignment:
    """A node is the next row, the columns used, and the cost so far plus each later row's cheapest."""

    sense = "min"

    def __init__(self, size: int, seed: int) -> None:
        draw = random.Random(seed).randint
        rows = [sorted((draw(0, 999), 1 << column) for column in range(size)) for _ in range(size)]
        self.least = sum(row[0][0] for row in rows)
        self.extra = [[(cost - row[0][0], column) for cost, column in row] for row in rows]

    def root(self) -> Node:
        return 0, 0, self.least

    def bound(self, node: Node) -> int:
        return node[2]

    def value(self, node: Node) -> int | None:
        return node[2] if node[0] == len(self.extra) else None

    def branch(self, node: Node) -> list[Node]:
        row, used, cost = node
        return [(row + 1, used | bit, cost + extra) for extra, bit in self.extra[row] if not used & bit]


class FixedTree:
    """An irregular tree that nothing prunes. A node is the size of its subtree."""

    sense = "min"

    def __init__(self, size: int, seconds: float) -> None:
        self.size, self.seconds = size, seconds

    def root(self) -> int:
        return self.size

    def bound(self, node: int) -> int:
        if self.seconds:
            burn(self.seconds)
        return 0

    def value(self, node: int) -> None:
        return None

    def branch(self, node: int) -> Iterator[int]:
        if part := (node - 1) * (node * 7919 % 9 + 1) // 10:
            yield part
        if node - 1 - part:
            yield node - 1 - part


def burn(seconds: float) -> None:
    """Uses that much CPU time, however long the thread is kept from running."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def start(script: str, processes: int, *task: Any, env: dict[str, str] | None = None) -> Callable[[], Any]:
    """Starts a job in which the script calls the function `task[0]`. Gives a function that awaits it."""
    from synchro.launchers import mpiexec

    launcher = mpiexec.launcher(processes) if processes > 1 else []
    command = [*launcher, sys.executable, script, json.dumps(task)]
    job = subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | (env or {}))

    def result() -> Any:
        try:
            return json.loads(job.communicate(timeout=300)[0])
        finally:
            job.terminate()

    return result


def serve(functions: dict[str, Any]) -> None:
    """The other side of `start`."""
    from mpi4py import MPI

    name, *arguments = json.loads(sys.argv[1])
    answer = functions[name](*arguments)
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(answer))


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - began, result
