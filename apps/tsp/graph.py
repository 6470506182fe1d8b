"""An instance as the undirected graph that the 1-tree kernels work on."""

import numpy as np

from .instance import Instance, Ints
from .one_tree import FREE, REQUIRED


class Graph:
    """`edges` has a row (lower vertex, higher vertex, cost) for each edge; `state` is that of the root.

    In an asymmetric instance, city c becomes an entrance c and an exit n + c with a required edge between
    them. All other edges join an exit to an entrance, so no large constant has to keep a tour in line.
    """

    def __init__(self, instance: Instance) -> None:
        n = self.cities = instance.cities
        weights = instance.weights
        # All tour lengths are multiples of `unit`, so bounds round up to one.
        self.unit = int(np.gcd.reduce(weights, axis=None)) or 1
        largest = max(int(np.abs(weights).max()) // self.unit, 1)
        self.vertices = n if instance.symmetric else 2 * n
        # Costs are scaled so that integer penalties are fine enough, yet no sum passes 2**61.
        self.scale = min(2**20, 2**57 // (self.vertices * largest))
        self.penalty_limit = 4 * largest * self.scale
        self.longest_tour = n * largest * self.unit

        fixed = np.zeros((n, n), bool)
        for a, b in instance.fixed:
            fixed[a, b] = True
        costs = weights // self.unit * self.scale
        apart = np.where(np.eye(n, dtype=bool), self.penalty_limit, costs)
        if instance.symmetric:
            low, high = np.triu_indices(n, 1)
            self.edges = np.column_stack([low, high, costs[low, high]])
            required = (fixed | fixed.T)[low, high]
            self.penalty = -(np.partition(apart, 1, axis=1)[:, :2].sum(axis=1) // 4)
        else:
            start, stop = np.indices((n, n)).reshape(2, -1)
            self.edges = np.column_stack([stop, n + start, costs.ravel()])
            required = fixed.ravel() | (start == stop)
            leaving = apart.min(axis=1)
            self.penalty = -np.concatenate([(apart - leaving[:, None]).min(axis=0), leaving])
        # On a grid, every small step from equal penalties loses, and the ascent would never leave them.
        nearest = np.sort(apart, axis=1)[:, : min(6, n - 1)]
        spread = int(np.median(np.ptp(nearest, axis=1)))
        self.penalty += np.random.default_rng(0).integers(-spread // 4, spread // 4 + 1, self.vertices)
        self.reach = 2 * spread or self.penalty_limit
        """About the most that one decision adds to a bound."""
        self.state = np.where(required, REQUIRED, FREE).astype(np.int8)

    def length(self, bound: int) -> int:
        """The least tour length that a bound in scaled costs allows."""
        return -(-bound // self.scale) * self.unit

    def cutoff(self, best: float) -> int:
        """The highest scaled cost of a tour that is shorter than `best`."""
        return (int(min(best, self.longest_tour + 1)) - 1) // self.unit * self.scale

    def surcharges(self, penalty: Ints) -> Ints:
        """Penalties as an amount to add to each weight. All tours grow alike, and good edges stand out."""
        rounded = penalty // self.scale * self.unit
        return rounded[-self.cities :, None] + rounded[: self.cities]

    def tour(self, cycle: Ints) -> list[int]:
        """The cities in the order of travel, given the rows of `edges` that form a tour."""
        neighbours: list[list[int]] = [[] for _ in range(self.vertices)]
        for a, b, _ in cycle.tolist():
            neighbours[a].append(b)
            neighbours[b].append(a)
        # From an entrance, the way forward is through the city's own exit.
        walk = [0, self.cities if self.vertices > self.cities else neighbours[0][0]]
        while len(walk) < self.vertices:
            walk.append(sum(neighbours[walk[-1]]) - walk[-2])
        return [vertex for vertex in walk if vertex < self.cities]
