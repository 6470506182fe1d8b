"""Runs an unchanged `pybnb.Problem`, with pybnb's rules for a visit."""

import math
import random
from collections import deque
from collections.abc import Iterator
from itertools import count
from typing import Any

import pybnb
from pybnb.convergence_checker import ConvergenceChecker
from pybnb.node import dumps, loads

from synchro.search.explorer import Explorer
from synchro.search.frontier import Key
from synchro.search.problem import Problem
from synchro.search.result import Result

_OUR_ORDERS = {"bound": "best", "best": "best", "depth": "depth", "lifo": "depth", "fifo": "breadth"}
_PROVED = {"optimal": "optimal", "gap": "optimal", "infeasible": "infeasible", "unbounded": "unbounded"}
_CONDITIONS = dict.fromkeys(_PROVED, "optimality") | {
    "exhausted": "queue_empty",
    "time_limit": "time_limit",
    "node_limit": "node_limit",
    "target": "objective_limit",
}


class PybnbProblem(Problem[Any]):
    """The nodes are `pybnb.Node`s. pybnb's problem holds one node's state at a time, which `bound` loads."""

    def __init__(self, wrapped: Any) -> None:
        self.wrapped = wrapped
        self.sense = "min" if wrapped.sense() == pybnb.minimize else "max"
        self.original = pybnb.Node()
        """The state in which the search found the problem, and leaves it."""
        self.pickles = True
        """Between programs nothing is pickled, so there the states must be plain data."""

    def root(self) -> Any:
        root = pybnb.Node()
        root.tree_depth = root.queue_priority = 0
        root.objective, root.bound = self.wrapped.infeasible_objective(), self.wrapped.unbounded_objective()
        root.state = loads(dumps(self.original.state))  # a copy, in case the problem changes what it loads
        return root

    def bound(self, node: Any) -> Any:
        self.wrapped.load_state(node)
        return self.wrapped.bound()

    def value(self, node: Any) -> Any:
        node.objective = value = self.wrapped.objective()
        return None if value == self.wrapped.infeasible_objective() else value

    def branch(self, node: Any) -> Any:
        return self.wrapped.branch()

    def encode(self, node: Any) -> Any:
        """pybnb's states are whatever its serializer takes, so they are carried as it carries them."""
        parts = (node.objective, node.bound, node.tree_depth, node.queue_priority, node.state)
        return dumps(parts) if self.pickles else parts

    def decode(self, data: Any) -> Any:
        if isinstance(data, bytes):
            if not self.pickles:
                raise ValueError("a pybnb search that one program saved holds pickles; resume it with across=False")
            data = loads(data)
        node = pybnb.Node()
        node.objective, node.bound, node.tree_depth, node.queue_priority, node.state = data
        return node

    def order(self, strategy: Any) -> str | Key:
        """One of pybnb's strategies, or a tuple of them, as one of ours."""
        if callable(strategy):
            key: Key = strategy
            return key
        if isinstance(strategy, str):
            return _OUR_ORDERS.get(strategy) or self._key(strategy)
        keys = [self._key(name) for name in strategy]
        return lambda node, bound: [key(node, bound) for key in keys]

    def _key(self, name: str) -> Key:
        sign, serial, chance = 1 if self.sense == "min" else -1, count(), random.Random()
        keys: dict[str, Key] = {
            "bound": lambda node, bound: sign * bound,
            "objective": lambda node, bound: sign * node.objective,
            "breadth": lambda node, bound: node.tree_depth,
            "depth": lambda node, bound: -node.tree_depth,
            "local_gap": lambda node, bound: sign * (bound - node.objective),
            "fifo": lambda node, bound: next(serial),
            "lifo": lambda node, bound: -next(serial),
            "random": lambda node, bound: chance.random(),
            "custom": _by_priority,
        }
        if name not in keys:
            raise ValueError(f"the strategies for a pybnb problem are {', '.join(keys)}; not {name!r}")
        return keys[name]


def _by_priority(node: Any, bound: Any) -> Any:
    """pybnb takes the largest priority first."""
    if (priority := node.queue_priority) is None:
        raise ValueError('the strategy "custom" needs a queue_priority on every child that branch() gives')
    return tuple(-each for each in priority) if isinstance(priority, tuple) else (-priority,)


class PybnbExplorer(Explorer):
    """Here a child may come with a bound of its own, and a node with no children keeps its bound."""

    problem: PybnbProblem

    def begin(self, comm: Any, across: bool) -> None:
        self.problem.pickles = not across
        self.subject = wrapped = self.problem.wrapped
        hook = getattr(wrapped.notify_new_best_node, "__func__", None)
        self._notifies = hook is not pybnb.Problem.notify_new_best_node
        self._news: deque[bytes] = deque()
        self._told = self._heard = 0
        self._notified: Any = math.inf
        self._app.on("search.solution")(self._news.append)
        goal = self.goal
        self._checker = ConvergenceChecker(wrapped.sense(), goal.absolute_gap, goal.relative_gap or None)
        wrapped.notify_solve_begins(comm, comm, self._checker)
        wrapped.save_state(self.problem.original)

    def value_of(self, node: Any) -> Any:
        """A starting node may bring its objective, as pybnb's `best_node` does."""
        return super().value_of(node) if node.objective is None else node.objective

    def run(self, ticks: Iterator[None]) -> None:
        self._pass_on_news()
        wrapped, sign = self.problem.wrapped, self.goal.sign
        pop, push = self.frontier.pop, self.frontier.push
        load, bound_of, objective = wrapped.load_state, wrapped.bound, wrapped.objective
        visited = 0
        for _ in ticks:
            try:
                bound, node = pop()
            except IndexError:
                break
            if bound < self.cutoff:
                visited += 1
                load(node)
                node.bound = own = bound_of()
                if not sign * own <= bound:
                    bound = sign * own
                if bound < self.cutoff:
                    node.objective = value = objective()
                    if not sign * value >= self.best:
                        self.offer(value, node, current=True)
                    if bound < self.cutoff and (children := [*wrapped.branch()]):
                        depth, own_bounds = node.tree_depth + 1, False
                        for child in children:
                            child.tree_depth = depth
                            if child.bound is None:
                                child.bound = own
                            else:
                                own_bounds = True
                            if child.objective is None:
                                child.objective = value
                        if own_bounds:
                            self._push_each(bound, children)
                        else:
                            push(bound, children)
                        continue
            if not bound >= self.floor:
                self._lower_floor(bound, node)
        self.nodes += visited
        self.frontier.check_memory()

    def _push_each(self, inherited: Any, children: list[Any]) -> None:
        for child in reversed(children):
            if (bound := max(self.goal.sign * child.bound, inherited)) < self.cutoff:
                self.frontier.push(bound, [child])
            elif not bound >= self.floor:
                self._lower_floor(bound, child)

    def offer(self, value: Any, node: Any, current: bool = False) -> None:
        earlier = self.found
        super().offer(value, node)
        if self._notifies and self.found is not earlier:
            self._notify(node, current)
            self._told += 1
            self._app.send("search.solution", self.problem.encode(node))

    def _notify(self, node: Any, current: bool) -> None:
        if -math.inf < (value := self.goal.sign * node.objective) < self._notified:
            self._notified = value
            self.problem.wrapped.notify_new_best_node(node=node, current=current)

    def _pass_on_news(self) -> None:
        """Between visits, since pybnb never calls the hook in the middle of another method."""
        while self._news:
            self._heard += 1
            self._notify(self.problem.decode(self._news.popleft()), current=False)

    def end(self, comm: Any, result: Result) -> None:
        wrapped, checker = self.problem.wrapped, self._checker
        expected = comm.allreduce(self._told) - self._told
        self._app.wait_until(lambda: self._heard + len(self._news) >= expected)
        results = pybnb.SolverResults()
        results.objective = wrapped.infeasible_objective() if result.value is None else result.value
        results.bound, results.nodes, results.wall_time = result.bound, result.nodes, result.seconds
        unproved = "unknown" if result.value is None else "feasible"
        results.solution_status = _PROVED.get(result.status, unproved)
        results.termination_condition = _CONDITIONS.get(result.status, "interrupted")
        if results.solution_status in ("optimal", "feasible"):
            results.best_node = result.solution
            results.absolute_gap = checker.compute_absolute_gap(result.bound, result.value)
            results.relative_gap = checker.compute_relative_gap(result.bound, result.value)
            self._notify(result.solution, current=False)
        wrapped.load_state(self.problem.original)
        wrapped.notify_solve_finished(comm, comm, results)
