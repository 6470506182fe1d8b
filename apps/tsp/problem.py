"""The travelling salesman problem as a search tree: Held-Karp bounds, and strong branching on edges."""

import hashlib
import math
from collections.abc import Iterator
from functools import cached_property
from itertools import permutations

import numpy as np

from synchro.search import Problem

from .graph import Graph
from .instance import Instance, Ints
from .local_search import good_tour
from .one_tree import EXCLUDED, FREE, INFEASIBLE, REQUIRED
from .relaxation import Effort, Packed, Relaxation
from .twins import edge_classes, order_twins, twin_groups

Tour = list[int]
Subproblem = tuple[int, float, Packed]
"""A scaled bound; the pace at which the first ascent goes on, or 0 after it has settled; the decisions."""
Node = Tour | Subproblem

OPENING = Effort(rounds=300, patience=20, pace=0.1, blend=0.1, wide=True)
VISIT = Effort(rounds=120, patience=8, pace=0.2, blend=0.2)
PROBE = Effort(rounds=25, patience=2, pace=0.15, blend=0.4)
SETTLED_PACE = 1e-4
CANDIDATES = 10
# Edges times rounds in one call of `bound` or `branch`. Large graphs get fewer rounds, so visits stay short.
WORK = 20_000_000


class TravellingSalesman(Problem[Node]):
    strategy = "best"

    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self._relaxation: Relaxation
        self._pace = 0.0
        self._tour: Tour | None = None

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self.instance)

    @cached_property
    def _twins(self) -> list[Ints]:
        return twin_groups(self.instance)

    def fingerprint(self) -> str:
        instance = self.instance
        digest = hashlib.sha256(instance.weights.astype("<i8").tobytes())
        digest.update(repr((instance.fixed, instance.symmetric)).encode())
        return f"tsp:{digest.hexdigest()}"

    def describe(self, node: Node) -> list[int]:
        """A solution as city numbers from 1, starting at city 1."""
        if not isinstance(node, list):
            raise ValueError("this node is not a tour")
        start = node.index(0)
        return [city + 1 for city in node[start:] + node[:start]]

    def guess(self, worker: int) -> Node | None:
        return good_tour(self.instance, seed=worker) if self.instance.cities > 3 else None

    def root(self) -> Node:
        instance = self.instance
        if instance.cities <= 3:
            tours = map(list, permutations(range(instance.cities)))
            return min(filter(instance.allows, tours), key=instance.length)
        graph = self._graph
        whole = Relaxation(graph, np.arange(len(graph.edges)), graph.edges, graph.state, graph.penalty)
        return -INFEASIBLE, OPENING.pace, whole.pack()

    def value(self, node: Node) -> int | None:
        return self.instance.length(node) if isinstance(node, list) else None

    def bound(self, node: Node) -> float:
        if isinstance(node, list):
            return self.instance.length(node)
        known, self._pace, packed = node
        cutoff = self._graph.cutoff(self.best)
        if known > cutoff:
            return self._graph.length(known)
        relaxation = self._relaxation = Relaxation.unpack(self._graph, packed)
        if order_twins(self.instance, self._twins, relaxation) is None:
            return math.inf
        effort = OPENING._replace(pace=self._pace) if self._pace else VISIT
        pace = relaxation.ascend(cutoff, _affordable(effort, relaxation, WORK))
        if relaxation.bound == INFEASIBLE:
            return math.inf
        self._pace = pace if self._pace else 0.0
        self._tour = relaxation.tour()
        return self._graph.length(max(known, relaxation.bound))

    def branch(self, node: Node) -> Iterator[Node]:
        if isinstance(node, list):
            return
        if self._tour:
            yield self._tour
            return
        relaxation = self._relaxation
        cutoff = self._graph.cutoff(self.best)
        if relaxation.bound > cutoff:
            return
        relaxation.eliminate(cutoff)
        if self._pace:
            # The first ascent goes on in an only child, where a time limit can act and the graph is thinner.
            settled = self._pace < SETTLED_PACE
            if settled and (tour := self._second_guess(relaxation)):
                yield tour
            yield relaxation.bound, 0.0 if settled else self._pace, relaxation.pack()
            return
        doubtful = order_twins(self.instance, self._twins, relaxation)
        if doubtful:
            # Twins come first, since a decision on any other edge of theirs only moves it to the next twin.
            for decision in (REQUIRED, EXCLUDED):
                yield relaxation.bound, 0.0, relaxation.deciding(doubtful[:1], decision).pack()
        elif doubtful is not None:
            yield from self._split(relaxation, cutoff)

    def _second_guess(self, relaxation: Relaxation) -> Tour | None:
        """Local search again, now that the penalties show it which edges are worth trying."""
        return good_tour(self.instance, seed=0, surcharges=self._graph.surcharges(relaxation.penalty))

    def _split(self, parent: Relaxation, cutoff: int) -> Iterator[Node]:
        """Tries several edges both ways, and splits on the one that raises the two bounds most."""
        effort = _affordable(PROBE, parent, WORK // (2 * CANDIDATES))
        least_gain = (cutoff - parent.bound) // 1000 + 1
        classes = edge_classes(self.instance, self._twins, parent)
        trials: list[tuple[int, int, list[Relaxation]]] = []
        for edge in parent.doubtful_edges(classes, CANDIDATES):
            if parent.state[edge] != FREE:
                continue
            sides = []
            for side in _sides(parent, edge, classes):
                side.ascend(cutoff, effort)
                if side.bound > cutoff:
                    continue
                if tour := side.tour():
                    yield tour
                else:
                    sides.append(side)
            if not sides:
                return
            if len(sides) == 2:
                gain = math.prod(max(side.bound - parent.bound, least_gain) for side in sides)
                trials.append((gain, edge, sides))
                continue
            # Only one way is open, so it holds for the other trials too.
            parent.state, parent.penalty = sides[0].state, sides[0].penalty
            parent.bound = max(parent.bound, sides[0].bound)
            before, classes = classes, edge_classes(self.instance, self._twins, parent)
            if not np.array_equal(before, classes):
                # The trials so far excluded edges that are no longer alike, so their bounds do not hold.
                trials.clear()
        trials = [trial for trial in trials if parent.state[trial[1]] == FREE]
        if not trials:
            yield parent.bound, 0.0, parent.pack()
            return
        _, edge, sides = max(trials, key=lambda trial: trial[0])
        for child, side in sorted(
            zip(_sides(parent, edge, classes), sides, strict=True), key=lambda pair: pair[1].bound
        ):
            child.penalty = side.penalty
            yield max(parent.bound, side.bound), 0.0, child.pack()


def _sides(parent: Relaxation, edge: int, classes: Ints) -> tuple[Relaxation, Relaxation]:
    """The tours with `edge`, and those with no edge of its class."""
    alike = np.flatnonzero(classes == classes[edge]).tolist()
    return parent.deciding([edge], REQUIRED), parent.deciding(alike, EXCLUDED)


def _affordable(effort: Effort, relaxation: Relaxation, work: int) -> Effort:
    rounds = max(work // len(relaxation.state), 3)
    if rounds >= effort.rounds:
        return effort
    return effort._replace(rounds=rounds, patience=min(effort.patience, max(rounds // 4, 1)))
