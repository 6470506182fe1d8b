"""The Held-Karp relaxation of the tours that some decisions on edges leave."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from .graph import Graph
from .instance import Ints
from .one_tree import DEGREE, EDGE, EXCLUDED, FREE, INFEASIBLE, REQUIRED, TREE_ROWS, States, ascend, link
from .reduction import eliminate, propagate

Packed = tuple[bytes, bytes, Ints]
"""A bit for each edge, set if it is left; a bit for each of those, set if it is required; the penalties."""


class Effort(NamedTuple):
    """The settings of one ascent, as `ascend` describes them."""

    rounds: int
    patience: int
    pace: float
    blend: float
    wide: bool = False
    """Whether to aim at the best tour however long it is, which only a long ascent can correct."""


class Relaxation:
    def __init__(self, graph: Graph, numbers: NDArray[np.intp], edges: Ints, state: States, penalty: Ints) -> None:
        self.graph = graph
        self.numbers = numbers
        """Where the rows of `edges` are in the graph."""
        self.edges, self.state, self.penalty = edges, state, penalty.copy()
        self.bound = -INFEASIBLE
        self.tree = np.zeros((TREE_ROWS, graph.vertices), np.int64)
        self.usage = np.zeros(len(state))
        self._scratch = np.zeros((3 + TREE_ROWS, graph.vertices), np.int64)

    @classmethod
    def unpack(cls, graph: Graph, packed: Packed) -> Self:
        left, required, penalty = packed
        numbers = np.flatnonzero(np.unpackbits(np.frombuffer(left, np.uint8)).view(bool))
        bits = np.unpackbits(np.frombuffer(required, np.uint8), count=len(numbers))
        return cls(graph, numbers, graph.edges.take(numbers, axis=0), bits.astype(np.int8) + FREE, penalty)

    def pack(self) -> Packed:
        kept = self.state != EXCLUDED
        left = np.zeros(len(self.graph.edges), bool)
        left[self.numbers[kept]] = True
        return np.packbits(left).tobytes(), np.packbits(self.state[kept] == REQUIRED).tobytes(), self.penalty

    def deciding(self, edges: list[int], decision: int) -> "Relaxation":
        """A copy in which `edges` are decided."""
        state = self.state.copy()
        state[edges] = decision
        return Relaxation(self.graph, self.numbers, self.edges, state, self.penalty)

    def ascend(self, cutoff: int, effort: Effort) -> float:
        """Raises `bound`, stopping once it exceeds `cutoff`. Returns the pace reached."""
        if not propagate(self.edges, self.state, self._scratch):
            self.bound = INFEASIBLE
            return effort.pace
        n = self.graph.vertices
        first, arcs = np.empty(n + 1, np.int64), np.empty((2 * len(self.state), 3), np.int64)
        link(self.edges, self.state, first, arcs)
        self.usage[:] = 0
        self.bound, pace = ascend(
            self.edges,
            first,
            arcs,
            self.penalty,
            self.tree,
            self.usage,
            self._scratch,
            np.zeros(n),
            cutoff,
            cutoff + self.graph.scale,
            INFEASIBLE if effort.wide else self.graph.reach,
            self.graph.penalty_limit,
            effort.rounds,
            effort.patience,
            effort.pace,
            effort.blend,
        )
        return pace

    def eliminate(self, cutoff: int) -> None:
        """Decides the edges that the last ascent settles, and drops the excluded ones along with the tree."""
        eliminate(self.edges, self.state, self.penalty, self.tree, cutoff - self.bound, self._scratch)
        kept = np.flatnonzero(self.state)
        self.numbers, self.state, self.usage = self.numbers[kept], self.state[kept], self.usage[kept]
        self.edges = self.edges.take(kept, axis=0)

    def tour(self) -> list[int] | None:
        """The tree of the last ascent, if it is a tour. It is then the shortest one left."""
        if self.bound == INFEASIBLE or self.tree[DEGREE].max() > 2:
            return None
        return self.graph.tour(self.edges[self.tree[EDGE]])

    def doubtful_edges(self, classes: Ints, count: int) -> list[int]:
        """A free edge from each of the classes that the trees of the last ascent most disagree on."""
        free = np.flatnonzero(self.state == FREE)
        distinct, firsts = np.unique(classes[free], return_index=True)
        share = np.bincount(classes, self.usage)[distinct] / self.usage.max()
        edges: list[int] = free[firsts[np.argsort(np.abs(share - 0.5), kind="stable")[:count]]].tolist()
        return edges
