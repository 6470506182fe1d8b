"""Problems with known answers. Importing this starts MPI, so only ranks do."""

import math
import random
import time
from collections import namedtuple
from itertools import count
from pathlib import Path

from mpi4py import MPI

from synchro.search import Problem

WORLD = MPI.COMM_WORLD
WORKERS = max(1, WORLD.size - 1)
_meetings = count()


def pacer():
    """Gives a function that dawdles until every worker has called it, so that work is certain to move."""
    marks = [Path(f"met-{number}-{rank}") for number in [next(_meetings)] for rank in range(WORKERS)]

    def pace():
        if marks:
            Path(marks[WORLD.rank]).touch()
            if all(mark.exists() for mark in marks):
                marks.clear()
            else:
                time.sleep(0.005)

    return pace


class Tree(Problem):
    """An irregular tree that no bound prunes. A node is the range of the numbers in its subtree."""

    def __init__(self, size, pace=lambda: None):
        self.size = size
        self.pace = pace
        self.visited = []

    def root(self):
        return 0, self.size

    def bound(self, node):
        self.pace()
        self.visited.append(node[0])
        return -1

    def value(self, node):
        return abs(node[0] - self.size * 2 // 3)

    def branch(self, node):
        first, end = node[0] + 1, node[1]
        cut = first + (end - first) * (first * 7919 % 9 + 1) // 10
        return [pair for pair in ((first, cut), (cut, end)) if pair[0] < pair[1]]


class Knapsack(Problem):
    """A node is the next item, the room left and the profit. With "min", profits count as negative."""

    def __init__(self, items=24, seed=0, sense="max", offset=0, kind=int, pace=lambda: None):
        draw = random.Random(seed).randint
        pairs = [(weight + draw(95, 105), weight) for weight in (draw(100, 999) for _ in range(items))]
        self.items = sorted(pairs, key=lambda item: -item[0] / item[1])
        self.capacity = sum(weight for _, weight in pairs) // 2
        self.sense, self.sign = sense, 1 if sense == "max" else -1
        self.offset, self.kind, self.pace = offset, kind, pace

    def optimum(self):
        best = [0] * (self.capacity + 1)
        for profit, weight in self.items:
            best[weight:] = [max(old, less + profit) for old, less in zip(best[weight:], best, strict=False)]
        return self.sign * (self.offset + best[-1])

    def root(self):
        return 0, self.capacity, 0

    def bound(self, node):
        self.pace()
        index, room, total = node
        for profit, weight in self.items[index:]:
            if weight > room:
                total += profit * room // weight
                break
            room, total = room - weight, total + profit
        return self.kind(self.sign * (self.offset + total))

    def value(self, node):
        return self.kind(self.sign * (self.offset + node[2]))

    def branch(self, node):
        index, room, total = node
        profit, weight = self.items[index]
        if weight <= room:
            yield index + 1, room - weight, total + profit
        yield index + 1, room, total


Row = namedtuple("Row", "bound value children", defaults=(None, ()))


class Table(Problem):
    """A small tree, spelt out as a Row for each node."""

    def __init__(self, sense="min", **rows):
        self.sense, self.rows, self.visited = sense, rows, []

    def root(self):
        return "root"

    def bound(self, node):
        self.visited.append(node)
        return self.rows[node].bound

    def value(self, node):
        return self.rows[node].value

    def branch(self, node):
        return self.rows[node].children


class Endless(Problem):
    """Every node has two children, with bounds that creep toward the only value, 1."""

    def __init__(self, ballast=0):
        self.ballast = ballast

    def root(self):
        return 0, b""

    def bound(self, node):
        return 1 - 1 / (1 + math.log1p(node[0]))

    def value(self, node):
        return 1

    def branch(self, node):
        return [(node[0] + 1, b"x" * self.ballast) for _ in range(2)]


def everyones(items):
    """The lists of all ranks, joined."""
    return [item for part in WORLD.allgather(items) for item in part]
