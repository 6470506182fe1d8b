"""Checks of `solve` that every rank of a job runs together; see test_search.py."""

import math
import time
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import numpy as np
import psutil
import pytest
from jobs import until
from search_problems import WORKERS, WORLD, Endless, Knapsack, Row, Table, Tree, everyones, pacer

import synchro
from synchro.search import Problem, global_bound, solve

STRATEGIES = ("depth", "best", "breadth", lambda node, bound: -node[1])


def every_node_is_visited_once():
    for strategy in STRATEGIES:
        tree = Tree(20_000, pacer())
        result = solve(tree, strategy)
        assert sorted(everyones(tree.visited)) == list(range(20_000))
        assert (result.status, result.value, result.bound, result.nodes) == ("optimal", 0, 0, 20_000)
        assert [each.nodes for each in result.workers] == WORLD.allgather(len(tree.visited))[:WORKERS]
        assert all(each.nodes > 0 and 0 < each.idle <= result.seconds + 60 for each in result.workers)
        assert len({repr(each) for each in WORLD.allgather(result)}) == 1


def both_senses_in_all_orders():
    for sense in ("min", "max"):
        for seed, strategy in enumerate(STRATEGIES):
            problem = Knapsack(14, seed, sense)
            result = solve(problem, strategy, share=seed != 1)
            assert (result.status, result.value, result.bound) == ("optimal", *[problem.optimum()] * 2)
            assert problem.value(result.solution) == result.value and result.gap == 0


def orders_are_kept():
    rows = {
        "root": Row(0, None, "ab"),
        "a": Row(2, None, "c"),
        "b": Row(1, None, "d"),
        "c": Row(3),
        "d": Row(3),
    }
    orders = {"depth": "acbd", "breadth": "abcd", "best": "abdc", (lambda node, bound: -ord(node[0])): "bdac"}
    for strategy, order in orders.items():
        problem = Table(**rows)
        solve(problem, strategy)
        assert "".join(problem.visited[1:]) == order


def gaps_are_kept():
    for sense in ("min", "max"):
        problem = Knapsack(22, 1, sense)
        best = problem.optimum()
        for gap, allowed in (({"absolute_gap": 60}, 60), ({"relative_gap": 0.01}, abs(best) / 100)):
            result = solve(problem, **gap)
            assert result.status == "gap" and 0 < abs(result.bound - result.value) <= allowed
            assert problem.sign * result.value <= problem.sign * best <= problem.sign * result.bound


def limits_give_true_brackets():
    problem = Knapsack(30, 2)
    best = problem.optimum()
    for strategy, limit in (("depth", 0), ("best", 1), ("depth", 7), ("breadth", 100), ("breadth", 1234)):
        result = solve(problem, strategy, node_limit=limit)
        assert (result.status, result.nodes) == ("node_limit", limit)
        assert (result.value or 0) <= best <= result.bound
    tree = Tree(10**6)
    assert solve(tree, node_limit=5e4).nodes == len(set(everyones(tree.visited))) == 50_000
    for limit in (0, 0.1):
        problem.pace = lambda: time.sleep(0.02)
        result = solve(problem, "breadth", time_limit=limit)
        assert result.status == "time_limit" and (result.value or 0) <= best <= result.bound


def start_guess_and_target():
    problem = Knapsack(20, 3)
    solved = solve(problem)
    result = solve(problem, start=solved.solution, node_limit=0)
    assert (result.value, result.solution) == (solved.value, solved.solution)
    problem.guess = lambda worker: (20, 0, 100 + worker)
    assert solve(problem, node_limit=0).value == 100 + WORKERS - 1
    result = solve(Endless(), "best", target=1)
    assert (result.status, result.value) == ("target", 1) and result.bound < 1


def degenerate_trees():
    for sense, worst in (("min", math.inf), ("max", -math.inf)):
        for rows, expected in (
            ({"root": Row(worst)}, ("infeasible", None, worst, None)),
            ({"root": Row(0, None, "ab"), "a": Row(worst), "b": Row(0)}, ("infeasible", None, worst, None)),
            (
                {"root": Row(-worst, None, "a"), "a": Row(-worst, -worst, "a")},
                ("unbounded", -worst, -worst, "a"),
            ),
            ({"root": Row(0, 0, ["never"])}, ("optimal", 0, 0, "root")),
        ):
            result = solve(Table(sense, **rows))
            assert (result.status, result.value, result.bound, result.solution) == expected


def numbers_stay_exact():
    for sense, offset, kind in (("max", 2**62, np.int64), ("min", 2**62, np.int64), ("max", 10**400, int)):
        problem = Knapsack(14, 4, sense, offset, kind)
        result = solve(problem, "best")
        assert (result.status, result.value, result.bound) == ("optimal", *[problem.optimum()] * 2)
    problem = Knapsack(14, 4, "min", 2**70)
    result = solve(problem, absolute_gap=40.5)
    assert result.bound <= problem.optimum() <= result.value <= result.bound + 40


@dataclass
class Span:
    first: int
    end: int


class SpanTree(Tree):
    def root(self):
        return Span(*super().root())

    def bound(self, node):
        return super().bound((node.first, node.end))

    def value(self, node):
        return super().value((node.first, node.end))

    def branch(self, node):
        return [Span(*pair) for pair in super().branch((node.first, node.end))]


def any_node_that_pickles_can_move():
    result = solve(SpanTree(9000, pacer()))
    assert (result.nodes, result.solution.first) == (9000, 6000)


def restless(state, control):
    """Keeps work moving all the time, between ranks that have no need of it."""
    sent = state["sent"]
    if state["phase"].min() and sent.sum() >= control.memory.get("orders", 0):
        control.memory["orders"] = turn = int(sent.sum()) + 1
        control.signal("give", (turn + 1) % len(sent), to=turn % len(sent), repeat=True)


def stirring(state, control):
    synchro.balance.feed_idle(state, control)
    if not state["idle"].any():
        restless(state, control)


STIR = synchro.predicate(on="observed", latest=True)(stirring)


def work_moves_in_the_middle_of_heap_calls():
    tree = Tree(15_000, pacer())
    solve(tree, lambda node, bound: Fraction(node[0] * 7919 % 1009, 1009), policy=STIR)
    assert sorted(everyones(tree.visited)) == list(range(15_000))


def the_global_bound_is_always_valid():
    for sense, strategy in (("min", "best"), ("max", "depth"), ("max", "breadth")):
        problem = Knapsack(26 if strategy != "breadth" else 14, 5, sense, 2**60, pace=pacer())
        best, log = problem.optimum(), Path(f"bounds-{sense}-{strategy}")

        def watch(state, control, sense=sense, log=log):
            with log.open("a") as file:
                print(global_bound(state, sense), state["sent"].sum(), file=file)

        assert solve(problem, strategy, [watch], policy=STIR).value == best
        rows = [line.split() for line in log.read_text().splitlines()]
        bounds = [float(bound) for bound, _ in rows if bound != "None"]
        assert all(problem.sign * bound >= problem.sign * best for bound in bounds)
        assert any(map(math.isfinite, bounds)) and int(rows[-1][1]) >= WORKERS - 1


def predicates_steer():
    @synchro.predicate(once=True)
    def enough(state, control):
        if state["nodes"].sum() > 100:
            control.signal("stop")

    result = solve(Endless(), predicates=[enough])
    assert result.status == "stopped" and result.nodes > 100

    # A value from elsewhere prunes, but there is no solution here to show for it.
    result = solve(Endless(), predicates=[lambda state, control: control.signal("bound", 0.5)])
    assert result.status == "exhausted" and 0.5 <= result.bound < 1 and result.value in (None, 1)


def inside_a_running_app():
    app = synchro.App({"round": 0})

    def main(comm):
        for seed in range(3):
            problem = Knapsack(16, seed)
            assert solve(problem, "best", app=app).value == problem.optimum()
            app.report(round=comm.allreduce(seed))
        return solve(Endless(), app=app, time_limit=0.01).status

    assert app.run(main) == ("time_limit" if app.is_worker else None)


class Stuck(Problem):
    """The bound of "slow" never ends. "quick" is a solution, once another rank is in that bound."""

    interruptible = True

    def __init__(self, name, so_far, children=("slow", "quick")):
        self.mark, self.so_far, self.children = Path(name), so_far, children

    def root(self):
        return "root"

    def bound(self, node):
        if node == "slow":
            self.bound_so_far = self.so_far
            self.mark.touch()
            while True:
                time.sleep(0.001)
        return 5 if node == "quick" and until(self.mark.exists) and self.so_far else 0

    def value(self, node):
        return (5 if self.so_far else 0) if node == "quick" else None

    def branch(self, node):
        return self.children if node == "root" else ()


def a_pointless_bound_is_abandoned():
    for name, so_far, best in (("by-parent", None, 0), ("so-far", 7, 5)):
        result = solve(Stuck(name, so_far))
        assert (result.status, result.value, result.solution) == ("optimal", best, "quick")


def a_stop_abandons_a_bound_and_keeps_its_node():
    problem = Stuck("stopped", 3, ["slow"])

    @synchro.predicate(on="observed", every=0.01, latest=True)
    def save_and_stop(state, control):
        """The checkpoint has already paused the phase when the stop comes."""
        if problem.mark.exists():
            control.signal("stop" if state["pause"].any() else "checkpoint")

    result = solve(problem, predicates=[save_and_stop])
    assert (result.status, result.bound, result.nodes) == ("stopped", 3, 1)


def work_spreads_after_cheap_nodes_turn_slow():
    class Broom(Tree):
        def bound(self, node):
            return super().bound(node) if node[0] >= 0 else -1

        def root(self):
            return -60_000, self.size

        def branch(self, node):
            return super().branch(node) if node[0] >= 0 else [(node[0] + 1, node[1])]

    assert all(each.nodes for each in solve(Broom(1500, pacer())).workers)


def best_first_keeps_within_its_memory():
    class Bounded(Endless):
        peak = 0

        def branch(self, node):
            self.peak = max(self.peak, process.memory_info().rss)
            return super().branch(node) if node[0] < 13 else ()

    process = psutil.Process()
    problem, before = Bounded(ballast=100_000), process.memory_info().rss
    result = solve(problem, "best", memory_limit=20e6)  # the last level alone would take 800 MB
    assert (result.status, result.nodes) == ("optimal", 2**14 - 1)
    assert problem.peak - before < 250e6  # nodes on their way between ranks are copied


def mistakes_are_named():
    for problem, options, kind, text in (
        (Table(root=Row(math.nan)), {}, ValueError, r"bound\(\) gave NaN for the node 'root'"),
        (Table(root=Row(None)), {}, TypeError, r"bound\(\) gave None, not a number"),
        (Table(root=Row(0, math.nan)), {}, ValueError, r"value\(\) gave NaN"),
        (Table(root=Row(0)), {"start": "root"}, ValueError, "not a solution"),
        (Table("least"), {}, ValueError, '"min" or "max"'),
        (Table, {}, TypeError, "an instance of"),
        (Table(), {"strategy": "deep"}, ValueError, "strategy is"),
        (Table(), {"time_limit": math.nan}, ValueError, "time_limit must be 0 or more"),
    ):
        with pytest.raises(kind, match=text):
            solve(problem, **options)
