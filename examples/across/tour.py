"""One search in any number of programs. A tour that one of them finds prunes all the others at once.

    synchro hub &
    SYNCHRO_HUB=hub.json synchro run -n 2 tour.py &
    SYNCHRO_HUB=hub.json mpiexec -n 3 python tour.py

Every program prints the same length. Start one later, or kill one, and the rest still do. With no hub it runs alone.
"""

import math
import random
import sys
from dataclasses import astuple, dataclass

from mpi4py import MPI

from synchro import search


@dataclass(frozen=True)
class Path:
    cities: tuple[int, ...]
    length: int


class ShortestTour(search.Problem[Path]):
    def __init__(self, cities: int) -> None:
        draw = random.Random(1).random
        places = [(1000 * draw(), 1000 * draw()) for _ in range(cities)]
        self.distance = [[round(math.dist(here, there)) for there in places] for here in places]
        self.nearest = [sorted(row)[1] for row in self.distance]

    def unvisited(self, node: Path) -> set[int]:
        return set(range(len(self.distance))).difference(node.cities)

    def root(self) -> Path:
        return Path((0,), 0)

    def bound(self, node: Path) -> float:
        return node.length + self.nearest[0] + sum(self.nearest[city] for city in self.unvisited(node))

    def value(self, node: Path) -> float | None:
        return None if self.unvisited(node) else node.length + self.distance[node.cities[-1]][0]

    def branch(self, node: Path) -> list[Path]:
        steps = self.distance[node.cities[-1]]
        cities = sorted(self.unvisited(node), key=steps.__getitem__)
        return [Path((*node.cities, city), node.length + steps[city]) for city in cities]

    # Nothing between programs is pickled, so a node travels as plain data.
    def encode(self, node: Path) -> tuple[tuple[int, ...], int]:
        return astuple(node)

    def decode(self, data: tuple[tuple[int, ...], int]) -> Path:
        return Path(*data)


result = search.solve(ShortestTour(int(sys.argv[1]) if sys.argv[1:] else 16))
if MPI.COMM_WORLD.rank == 0:
    print(f"{result.value} is {result.status}: {result.solution.cities}")
    for app in result.apps:
        print(f"{app.name} visited {app.nodes:,} nodes")
