"""Kernels that decide edges without branching: by the shape of a tour, and by cost."""

from numba import njit

from .instance import Ints
from .one_tree import EDGE, EXCLUDED, FREE, INFEASIBLE, ORDER, PARENT, REQUIRED, States


@njit(cache=True, nogil=True)
def propagate(edges: Ints, state: States, scratch: Ints) -> bool:
    """Draws the consequences of two edges at each vertex and no short cycle. False if no tour is left."""
    n = scratch.shape[1]
    possible, required, far_end = scratch[0], scratch[1], scratch[2]
    changed = True
    while changed:
        changed = False
        for v in range(n):
            possible[v], required[v], far_end[v] = 0, 0, v
        chosen = 0
        for e in range(len(state)):
            a, b = edges[e, 0], edges[e, 1]
            if state[e] != EXCLUDED:
                possible[a] += 1
                possible[b] += 1
            if state[e] == REQUIRED:
                chosen += 1
                if required[a] == 2 or required[b] == 2 or (far_end[a] == b and chosen < n):
                    return False
                required[a] += 1
                required[b] += 1
                left, right = far_end[a], far_end[b]
                far_end[left], far_end[right] = right, left
        for v in range(n):
            if possible[v] < 2:
                return False
        for e in range(len(state)):
            if state[e] == FREE:
                a, b = edges[e, 0], edges[e, 1]
                if required[a] == 2 or required[b] == 2 or (far_end[a] == b and chosen < n - 1):
                    state[e], changed = EXCLUDED, True
                elif possible[a] == 2 or possible[b] == 2:
                    state[e], changed = REQUIRED, True
    return True


@njit(cache=True, nogil=True)
def eliminate(edges: Ints, state: States, penalty: Ints, tree: Ints, slack: int, scratch: Ints) -> None:
    """Decides each edge whose entering or leaving the cheapest 1-tree would add more than `slack` to it."""
    n = len(penalty)
    # By the vertex that holds a tree edge: its cost if it may leave, and whether another can take its place.
    held, replaceable, rank = scratch[0], scratch[1], scratch[2]
    dearest = -INFEASIBLE
    for v in range(n):
        e = tree[EDGE, v]
        cost = edges[e, 2] + penalty[edges[e, 0]] + penalty[edges[e, 1]]
        held[v], replaceable[v] = cost if state[e] == FREE else -INFEASIBLE, 0
        rank[tree[ORDER, v]] = v
        dearest = held[v] if held[v] > dearest else dearest
    for e in range(len(state)):
        a, b = edges[e, 0], edges[e, 1]
        if state[e] != FREE or e == tree[EDGE, a] or e == tree[EDGE, b] or e == tree[EDGE, 1]:
            continue
        cost = edges[e, 2] + penalty[a] + penalty[b]
        useful = False
        # An edge at vertex 0 can replace either of the two there. Any other closes a cycle in the
        # tree, and can replace an edge on that.
        at_zero = a == 0
        if at_zero:
            b = 2
        while a != b and cost - dearest <= slack:
            if at_zero:
                v, a = a, a + 1
            elif rank[a] > rank[b]:
                v, a = a, tree[PARENT, a]
            else:
                v, b = b, tree[PARENT, b]
            if cost - held[v] <= slack:
                useful, replaceable[v] = True, 1
        if not useful:
            state[e] = EXCLUDED
    for v in range(n):
        if not replaceable[v]:
            state[tree[EDGE, v]] = REQUIRED
