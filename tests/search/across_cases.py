"""What the programs "a" and "b" of one hub do together, call after call. Importing this starts MPI."""

import math
import os
import time
from dataclasses import astuple
from fractions import Fraction
from itertools import count
from pathlib import Path

import pytest
from jobs import until
from search_cases import Span, SpanTree
from search_problems import WORLD, Endless, Knapsack, Row, Table, Tree

import synchro
from synchro import balance, search
from synchro.search import solve

ME = os.environ["SYNCHRO_NAME"]
_meetings = count()


def pacer():
    """Gives a function that dawdles until both programs have called it a few times, so that work has moved."""
    marks, calls = {name: Path(f"across-{number}-{name}") for number in [next(_meetings)] for name in "ab"}, count()

    def pace():
        if marks:
            if next(calls) > 0:  # the first call may be only for the problem's identity
                marks[os.environ["SYNCHRO_NAME"]].touch()
            if all(mark.exists() for mark in marks.values()):
                marks.clear()
            else:
                time.sleep(0.01)

    return pace


def shared_by_both(result):
    assert [app.name for app in result.apps if app.nodes] == ["a", "b"]
    assert sum(app.nodes for app in result.apps) == result.nodes
    return result


def every_node_is_visited_once():
    for strategy in ("depth", "best", "breadth"):
        result = shared_by_both(solve(Tree(20_000, pacer()), strategy))
        assert (result.status, result.value, result.solution[0], result.nodes) == ("optimal", 0, 13_333, 20_000)
        [own] = [app.nodes for app in result.apps if app.name == ME]
        assert sum(worker.nodes for worker in result.workers) == own


def both_senses_and_exact_numbers():
    for sense, offset, share in [("max", 0, True), ("min", 10**30, False), ("max", Fraction(1, 3), True)]:
        problem = Knapsack(26, 5, sense, offset, type(offset), pacer())
        result = shared_by_both(solve(problem, "best", share=share))
        assert (result.status, result.value, result.bound) == ("optimal", problem.optimum(), problem.optimum())
        assert problem.value(result.solution) == result.value


def degenerate_trees():
    assert solve(Table(root=Row(math.inf))).status == "infeasible"
    assert solve(Table(root=Row(-math.inf, -math.inf))).status == "unbounded"
    assert solve(Table(root=Row(3, 4, "x"), x=Row(3, 3)), absolute_gap=1).status == "gap"


def nodes_travel_encoded():
    spans = SpanTree(3000, pacer())
    spans.encode, spans.decode = astuple, lambda data: Span(*data)
    result = shared_by_both(solve(spans))
    assert (result.nodes, result.solution.first) == (3000, 2000)


def heavy_nodes_move_without_the_rest():
    class Heavy(Tree):
        def encode(self, node):
            return node, bytes(300_000)

        def decode(self, data):
            return data[0]

    assert shared_by_both(solve(Heavy(1000, pacer()), "breadth")).nodes == 1000


def one_programs_limit_stops_both():
    class Met(Endless):
        def bound(self, node):
            self.pace()
            return super().bound(node)

    for status, option in [("time_limit", 0.5), ("node_limit", 5000)]:
        problem = Met()
        problem.pace = pacer()
        result = solve(problem, **({status: option} if ME == "a" else {}))
        assert (result.status, result.value or 1) == (status, 1) and result.bound < 1
    problem = Knapsack(60, 5, pace=pacer())
    result = solve(problem, target=problem.optimum() - 500)
    assert result.status == "target" and result.value <= problem.optimum() <= result.bound


def a_solution_abandons_a_bound_in_the_other_program():
    class Waiting(Table):
        """The bound of "stuck" ends only by a cancel, and "good" is found only by the program that is not in it."""

        interruptible = True

        def bound(self, node):
            if node == "stuck":
                note("stuck")
                self.bound_so_far = 5
                while True:
                    pass
            if node == "good":
                until(Path("stuck").exists)
            return self.rows[node].bound if isinstance(node, str) else 0

        def value(self, node):
            return 1 if node == "good" else None

        def branch(self, node):
            if isinstance(node, str):
                return [("wait", 0), "away"] * (node == "root") + ["good"] * (node == "away" and note("away"))
            time.sleep(0.002)
            return ["stuck"] if Path("away").exists() else [("wait", node[1] + 1)]

    def note(name):
        Path(name).write_text(os.environ["SYNCHRO_NAME"])
        return True

    result = solve(Waiting(root=Row(0), away=Row(0), good=Row(1)))
    assert (result.status, result.value) == ("optimal", 1)
    assert Path("stuck").read_text() != Path("away").read_text()


def predicates_see_the_global_bound():
    problem = Knapsack(28, 5, pace=pacer())
    optimum = problem.optimum()

    def check(state, control):
        assert (search.global_bound(state, "max") or math.inf) >= optimum >= state["best"].max()

    assert solve(problem, "best", [check]).value == optimum


def inside_a_running_app():
    app, pace = synchro.App({}), pacer()

    def main(comm):
        assert shared_by_both(solve(Tree(3000, pace), app=app)).nodes == 3000
        assert solve(Tree(10 + ord(ME)), app=app, across=False).nodes == 10 + ord(ME)

    app.run(main)


def a_pybnb_problem_is_not_pickled():
    import pybnb

    from synchro.search import pybnb_problem

    inner = Knapsack(24, 3, pace=pacer())

    class Twin(pybnb.Problem):
        state = inner.root()
        sense = staticmethod(lambda: pybnb.maximize)

        def bound(self):
            return inner.bound(self.state)

        def objective(self):
            return inner.value(self.state)

        def save_state(self, node):
            node.state = self.state

        def load_state(self, node):
            self.state = node.state

        def branch(self):
            for state in inner.branch(self.state):
                child = pybnb.Node()
                child.state = state
                yield child

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pybnb_problem, "dumps", lambda state: state if len(state) == 3 else pytest.fail("pickled"))
        patch.setattr(pybnb_problem, "loads", lambda state: state)
        result = shared_by_both(solve(Twin()))
    assert result.value == result.solution.objective == inner.optimum()


def tasks_run_once_and_come_in_order():
    pace = pacer()
    results = balance.map(lambda number: (pace(), number * number, ME)[1:], range(5000), across=True, fingerprint=1)
    if WORLD.rank == 0:
        assert [square for square, _ in results] == [number * number for number in range(5000)]
        assert {name for _, name in results} == {"a", "b"}
    assert balance.map(abs, [], across=True) == ([] if WORLD.rank == 0 else None)
    tree = Tree(5000, pacer())

    def visit(node, add):
        tree.bound(node)
        for child in tree.branch(node):
            add(child)
        return node[0], ME

    results = balance.pool(visit, [tree.root()], across=True, fingerprint=2)
    if WORLD.rank == 0:
        assert sorted(number for number, _ in results) == list(range(5000))
        assert {name for _, name in results} == {"a", "b"}
    assert balance.map(abs, [ME == "a"]) in ([ME == "a"], None)


def a_failing_task_stops_both():
    def task(number):
        """Work that failed before "a" came is forgotten once "b" has left, and "a" would then do it alone."""
        Path(f"working-{ME}").touch()
        time.sleep(0.01)
        return 1 / (ME == "a" or not Path("working-a").exists())

    with pytest.raises(ZeroDivisionError if ME == "b" else synchro.HubError) as caught:
        balance.map(task, range(5000), across=True, fingerprint=3)
    assert ME == "b" or "of b:\nTraceback" in str(caught.value)
