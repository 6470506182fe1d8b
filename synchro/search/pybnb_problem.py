"""Runs an unchanged `pybnb.Problem`."""

import math
import pickle
from typing import Any

import pybnb

from synchro.search.frontier import Key
from synchro.search.problem import Problem
from synchro.search.result import Result

_CONDITIONS = {"time_limit": "time_limit", "node_limit": "node_limit", "target": "objective_limit"}


class PybnbProblem(Problem[Any]):
    """The nodes are `pybnb.Node`s. pybnb's problem holds one node's state at a time, which `bound` loads."""

    def __init__(self, wrapped: Any) -> None:
        self.wrapped = wrapped
        self._pybnb_sense = wrapped.sense()
        self.sense = "min" if self._pybnb_sense == pybnb.minimize else "max"
        self._sign = 1 if self.sense == "min" else -1
        self._infeasible = self._sign * math.inf
        self._root = pybnb.Node()
        self._root.tree_depth = 0
        wrapped.save_state(self._root)
        self._load, self._bound, self._objective = wrapped.load_state, wrapped.bound, wrapped.objective
        self._notifies = type(wrapped).notify_new_best_node is not pybnb.Problem.notify_new_best_node

    def root(self) -> Any:
        root = self.decode(self.encode(self._root))  # a copy, in case the problem changes what it loads
        root.objective, root.bound = self._infeasible, -self._infeasible
        return root

    def bound(self, node: Any) -> Any:
        given = node.bound
        if self._sign * given >= self._sign * self.best:  # `branch` may have given the child a bound
            return given
        self._load(node)
        node.bound = bound = self._bound()
        return bound

    def value(self, node: Any) -> Any:
        node.objective = value = self._objective()
        if self._notifies and self._sign * value < self._sign * self.best:
            self.wrapped.notify_new_best_node(node=node, current=True)
        return value

    def branch(self, node: Any) -> Any:
        children = [*self.wrapped.branch()]
        depth = node.tree_depth + 1
        for child in children:
            child.tree_depth = depth
            if child.bound is None:
                child.bound = node.bound
            if child.objective is None:
                child.objective = node.objective
        return children

    def encode(self, node: Any) -> Any:
        """pybnb's states are whatever pickles, so they are carried as it carries them."""
        return pickle.dumps((node.objective, node.bound, node.tree_depth, node.queue_priority, node.state))

    def decode(self, data: Any) -> Any:
        node = pybnb.Node()
        node.objective, node.bound, node.tree_depth, node.queue_priority, node.state = pickle.loads(data)
        return node

    def order(self, strategy: str | Key) -> str | Key:
        """pybnb's names for strategies, as ours."""
        sign = self._sign
        keys: dict[object, str | Key] = {
            "best": lambda node, bound: sign * node.bound,
            "bound": lambda node, bound: sign * node.bound,
            "objective": lambda node, bound: sign * node.objective,
            "custom": lambda node, bound: _negated(node.queue_priority or 0),
            "fifo": "breadth",
            "lifo": "depth",
        }
        return keys.get(strategy, strategy)

    def begin(self, comm: Any, absolute_gap: float, relative_gap: float) -> None:
        from pybnb.convergence_checker import ConvergenceChecker

        checker = ConvergenceChecker(self._pybnb_sense, absolute_gap, relative_gap or None)
        self.wrapped.notify_solve_begins(comm, comm, checker)

    def end(self, comm: Any, result: Result) -> None:
        results = pybnb.SolverResults()
        results.objective = self._infeasible if result.value is None else result.value
        results.bound, results.nodes, results.wall_time = result.bound, result.nodes, result.seconds
        results.best_node = result.solution
        proved = result.status in ("optimal", "gap", "infeasible", "unbounded")
        unproved = "unknown" if result.value is None else "feasible"
        results.solution_status = result.status.replace("gap", "optimal") if proved else unproved
        results.termination_condition = (
            "optimality" if proved else _CONDITIONS.get(result.status, "interrupted")
        )
        if result.solution is not None:
            self.wrapped.notify_new_best_node(node=result.solution, current=False)
        self._load(self._root)
        self.wrapped.notify_solve_finished(comm, comm, results)


def _negated(priority: Any) -> Any:
    """pybnb takes the largest priority first."""
    return tuple(-each for each in priority) if isinstance(priority, tuple) else (-priority,)
