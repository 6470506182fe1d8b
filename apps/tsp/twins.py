"""Cities in the same place, which would multiply the tree by every order of visiting them.

Twins cannot simply be merged: rounded distances can make a detour through one shorter than the direct edge.
But one shortest tour visits the first twins of each group as a path in rising order, and each of the others
alone, as such a shortcut: any other visit can join the path at no cost, and twins can be renamed.
"""

from collections import defaultdict
from itertools import pairwise, takewhile

import numpy as np

from .instance import Instance, Ints
from .one_tree import EXCLUDED, REQUIRED
from .relaxation import Relaxation


def twin_groups(instance: Instance) -> list[Ints]:
    """The groups of cities that are nearest to each other, and alike to all the rest."""
    weights = instance.weights.copy()
    np.fill_diagonal(weights, weights.max())
    np.fill_diagonal(weights, weights.min(axis=1))
    pinned = {city for edge in instance.fixed for city in edge}
    groups = defaultdict(list)
    for city in range(instance.cities):
        if city not in pinned:
            groups[weights[city].tobytes(), weights[:, city].tobytes()].append(city)
    return [np.array(group) for group in groups.values() if len(group) > 1]


def order_twins(instance: Instance, groups: list[Ints], relaxation: Relaxation) -> list[int] | None:
    """Decides the edges that such a tour implies. Returns None if it is not among the tours left.

    Otherwise returns, for each group still in doubt, the edge that would join its last twin to the path.
    """
    if not groups:
        return []
    weights, n, state = instance.weights, instance.cities, relaxation.state
    left = np.flatnonzero(state != EXCLUDED)
    stops, starts = relaxation.edges[left, 0], relaxation.edges[left, 1] % n
    rows = np.full((n, n), -1, np.int32)
    rows[starts, stops] = left
    if instance.symmetric:
        rows[stops, starts] = left
    np.fill_diagonal(rows, -1)
    doubtful = []
    for group in groups:
        for last in range(len(group) - 1, 0, -1):
            twin, path = group[last], rows[group[:last], group[1 : last + 1]]
            joined = path[-1] >= 0 and state[path[-1]] == REQUIRED
            if not joined:
                before, after = np.flatnonzero(rows[:, twin] >= 0), np.flatnonzero(rows[twin] >= 0)
                direct = weights[before[:, None], after] + weights[group[0], group[1]]
                shortcuts = weights[before, twin, None] + weights[twin, after] < direct
                joined = not shortcuts.any()
            if joined:
                if path.min() < 0:
                    return None
                state[path] = REQUIRED
                break
            if path.min() >= 0:
                doubtful.append(int(path[-1]))
                break
            useless = np.append(rows[before[~shortcuts.any(axis=1)], twin], rows[twin, after[~shortcuts.any(axis=0)]])
            if np.any(state[useless] == REQUIRED):
                return None
            state[useless] = EXCLUDED
    return doubtful


def edge_classes(instance: Instance, groups: list[Ints], relaxation: Relaxation) -> Ints:
    """A number for each edge, shared by those that swap when paths of twins turn round.

    If a tour uses an edge of a class, an equally short one uses any other. This holds once no group is in
    doubt, and until a required edge gives the path a direction.
    """
    if not groups or not instance.symmetric:
        return np.arange(len(relaxation.state))
    ends = relaxation.edges[:, :2]
    required = ends[relaxation.state == REQUIRED]
    degree = np.bincount(required.ravel(), minlength=instance.cities)
    links = set(map(tuple, required.tolist()))
    stand_in = np.arange(instance.cities)
    for group in groups:
        path = list(takewhile(links.__contains__, pairwise(group.tolist())))
        if path and degree[group[0]] == degree[path[-1][1]] == 1:
            stand_in[path[-1][1]] = group[0]
    low, high = np.sort(stand_in[ends], axis=1).T
    return np.unique(low * instance.cities + high, return_inverse=True)[1]
