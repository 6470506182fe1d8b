"""Checks of pybnb problems that every rank of a job runs together; see test_search.py."""

import math

import pybnb
import pytest
from search_problems import WORKERS, WORLD, Knapsack, Row, Table, everyones, pacer

from synchro.search import solve


class Stateful(pybnb.Problem):
    """One of our problems in pybnb's manner, with a diary of its hooks."""

    def __init__(self, problem, dress=lambda child: None):
        self.problem, self.dress, self.state, self.diary = problem, dress, problem.root(), []

    def sense(self):
        return pybnb.minimize if self.problem.sense == "min" else pybnb.maximize

    def objective(self):
        value = self.problem.value(self.state)
        return self.infeasible_objective() if value is None else value

    def bound(self):
        return self.problem.bound(self.state)

    def save_state(self, node):
        node.state = self.state

    def load_state(self, node):
        self.state = node.state

    def branch(self):
        for state in self.problem.branch(self.state):
            child = pybnb.Node()
            child.state = state
            self.dress(child)
            yield child

    def notify_solve_begins(self, comm, worker_comm, convergence_checker):
        self.diary.append((worker_comm and worker_comm.size, convergence_checker.sense))

    def notify_new_best_node(self, node, current):
        assert node.objective == self.problem.value(node.state) and (node.state == self.state or not current)
        self.diary.append(node.objective)

    def notify_solve_finished(self, comm, worker_comm, results):
        self.diary.append(results)


def all_strategies_agree_with_pybnb():
    def prioritise(child):
        child.queue_priority = child.state[2]

    for seed, strategy in enumerate([*pybnb.QueueStrategy, None, "best", ("bound", "objective")]):
        problem = Stateful(Knapsack(12, seed, ("min", "max")[seed % 2]), prioritise)
        result = solve(problem, strategy)
        assert result.value == result.solution.objective == pybnb.solve(problem, comm=None, log=None).objective
        assert result.status == "optimal" and problem.problem.value(result.solution.state) == result.value


def hooks_are_called():
    problem = Stateful(Knapsack(26, 5, pace=pacer()))
    result = solve(problem, "depth")
    assert problem.state == problem.problem.root() and result.value == problem.problem.optimum()
    if WORLD.rank < WORKERS:
        began, *values, results = problem.diary
        assert began == (WORKERS, pybnb.maximize)
        assert values == sorted(set(values)) and values[-1] == result.value
        assert (results.solution_status, results.termination_condition) == ("optimal", "optimality")
        assert (results.objective, results.absolute_gap) == (result.value, 0)
        assert results.best_node.state == result.solution.state


def children_bring_bounds_and_hints():
    def dress(child):
        child.bound = {"a": 1, "b": math.inf}[child.state]
        child.objective = -100  # pybnb orders by this, and never takes it for a solution

    table = Table(root=Row(0, None, "ab"), a=Row(2, 2), b=Row(0, 0))
    assert solve(Stateful(table, dress)).value == 2
    assert sorted(everyones(table.visited)) == ["a", "root"]


def a_childless_node_keeps_its_bound():
    for value, status in ((4, "feasible"), (None, "unknown")):
        problem = Stateful(Table(root=Row(0, None, "a"), a=Row(3, value)))
        result = solve(problem)
        assert (result.status, result.value, result.bound) == ("exhausted", value, 3)
        if WORLD.rank == 0:
            ours, theirs = problem.diary[-1], pybnb.solve(problem, comm=None, log=None)
            assert ours.solution_status == theirs.solution_status == status
            assert (ours.termination_condition, ours.bound) == (theirs.termination_condition, theirs.bound)
    assert solve(Stateful(Table(root=Row(math.inf)))).status == "infeasible"
    assert solve(Stateful(Table(root=Row(-math.inf, -math.inf)))).status == "unbounded"


def starts_and_resumes():
    problem = Stateful(Knapsack(20, 1))
    assert solve(problem, node_limit=30, checkpoint="pybnb").status == "node_limit"
    result = solve(problem, checkpoint="pybnb")
    assert result.value == problem.problem.optimum()
    assert solve(problem, start=result.solution, node_limit=0).value == result.value


def priorities_order_the_search():
    def dress(child):
        child.queue_priority = {"a": 1, "b": 3, "c": 2}[child.state]

    rows = {"root": Row(0, None, "abc"), **dict.fromkeys("abc", Row(math.inf))}
    solve(Stateful(table := Table(**rows), dress), "custom")
    assert table.visited == ["root", "b", "c", "a"]
    with pytest.raises(ValueError, match="needs a queue_priority"):
        solve(Stateful(Table(**rows)), "custom")
