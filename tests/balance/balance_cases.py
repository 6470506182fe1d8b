"""Checks of `map`, `pool` and quadrature that every rank of a job runs together; see test_balance.py."""

import math
import threading
import time
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from jobs import until
from mpi4py import MPI

import synchro
from synchro import balance
from synchro.apps.quadrature import QuadratureError, integrate

WORLD = MPI.COMM_WORLD
RANK, WORKERS = WORLD.rank, max(1, WORLD.size - 1)
_meetings = count()


def spread(function):
    """The function, dawdling until every worker has called it, so that work is certain to move."""
    marks = [Path(f"met-{number}-{rank}") for number in [next(_meetings)] for rank in range(WORKERS)]

    def dawdling(*arguments):
        if marks:
            marks[RANK].touch()
            if all(mark.exists() for mark in marks):
                marks.clear()
            else:
                time.sleep(0.005)
        return function(*arguments)

    return dawdling


def on_first(value):
    return value if RANK == 0 else None


def map_keeps_order_and_runs_each_once():
    ran = []
    results = balance.map(spread(lambda item: ran.append(item) or -item), on_first(iter(range(50_000))))
    assert results == on_first([-item for item in range(50_000)])
    parts = WORLD.allgather(ran)[:WORKERS]
    assert all(parts) and sorted(item for part in parts for item in part) == list(range(50_000))
    for items in ([], [None], [0, None, ""]):
        assert balance.map(lambda item: item, (item for item in items)) == on_first(items)
    assert balance.pool(print, []) == on_first([])


def halve(task, add):
    first, end = task
    for part in ((first + 1, cut := (3 * first + end + 3) // 4), (cut, end)):
        if part[0] < part[1]:
            add(part)
    return first, RANK


def pool_runs_each_once():
    results = balance.pool(spread(halve), [(0, 40_000)])
    if RANK == 0:
        assert sorted(number for number, _ in results) == list(range(40_000))
        assert {rank for _, rank in results} == set(range(WORKERS))


def a_long_task_shares_what_it_adds():
    def task(name, add):
        if name == "parent":
            add("child")
            until(Path("child").exists)
        Path(name).touch()
        return RANK

    results = balance.pool(task, ["parent"])
    assert RANK or len(set(results)) == 2


def large_items_move():
    def task(item):
        Path(f"large-{item[0]}").touch()
        until(lambda: Path("large-0").exists() and Path("large-1").exists())
        return item + 1

    results = balance.map(task, (np.full(5_000_000, number) for number in range(2)))
    assert RANK or [int(result.sum()) for result in results] == [5_000_000, 10_000_000]


def the_three_parts_can_be_replaced():
    @synchro.predicate(on="observed", once=True)
    def once_to_the_last(state, control):
        if state["load"][0] < -1000:
            control.signal("give", WORKERS - 1, to=0)

    def task(item):
        if item == 0:
            until(Path("moved").exists)
        if RANK:
            Path("moved").touch()
        return RANK

    ranks = balance.map(
        task,
        range(100),
        load=lambda waiting: -sum(waiting),
        policy=once_to_the_last,
        split=lambda waiting: [place for place, item in enumerate(waiting) if item % 10 == 3],
    )
    assert ranks == on_first([(WORKERS - 1) * (item % 10 == 3) for item in range(100)])


class Awkward(Exception):
    def __init__(self, one, two):
        super().__init__(f"{one} and {two}")


def exceptions_reach_every_caller():
    def fail_with(error):
        def doomed(item, add=None):
            if item == 700:
                raise error

        return doomed

    for run in (balance.map, balance.pool):
        with pytest.raises(IndexError, match="seven hundred") as caught:
            run(fail_with(IndexError("seven hundred")), range(1000))
        cause = caught.value.__cause__
        assert cause.item == 700 and "in doomed" in str(cause) and cause.rank in range(WORKERS)
    for error in (Awkward(1, 2), ValueError(threading.Lock())):
        with pytest.raises(balance.TaskError, match=f"(?s)for 700 failed.*in doomed.*{type(error).__name__}"):
            balance.map(fail_with(error), range(1000))


def a_failure_stops_the_other_ranks():
    def endless(task, add):
        add(1 / task)

    with pytest.raises(ZeroDivisionError):
        balance.pool(endless, [1, 0])


def inside_a_running_app():
    app = synchro.App({"calls": 0})

    def main(comm):
        for size in range(25):
            assert balance.map(str, range(size), app=app) == on_first([str(item) for item in range(size)])
            app.report(calls=size)
        with pytest.raises(ZeroDivisionError):
            balance.map(lambda item: 1 / item, [1, 0], app=app)
        assert integrate(math.sin, 0, math.pi, app=app).value == pytest.approx(2, 1e-12)
        return comm.bcast(len(balance.pool(halve, [(0, 999)], app=app) or ()))

    assert app.run(main) == (999 if app.is_worker else None)


def a_false_end_loses_nothing():
    @synchro.predicate(on="observed", latest=True)
    def hasty(state, control):
        balance.feed_idle(state, control)
        if 0 < (phase := int(state["phase"].min())) < 5:
            control.signal("balance.done", phase)

    results = balance.map(spread(abs), range(20_000), policy=hasty)
    assert results == on_first(list(range(20_000)))


def short_phases_all_end():
    class Nothing(list):
        def fields(self):
            return {"load": 0.0}

    @synchro.predicate(on="observed")
    def slow(state, control):
        time.sleep(0.001)  # whole phases then pass between two looks at the newest state

    app = synchro.App(balance.FIELDS, balance.steering(slow))

    def main(comm):
        balancer = balance.Balancer(app, comm, Nothing())
        return [balancer.run() for _ in range(30)]

    assert app.run(main) == ([None] * 30 if app.is_worker else None)


CLOSED_FORMS = [
    (math.exp, 0, 1, {}, math.e - 1),
    (math.exp, 1, 0, {}, 1 - math.e),
    (math.exp, 1, 1, {}, 0),
    (math.sin, -1, 1, {}, 0),
    (lambda x: 1e-6 / (1e-12 + (x - 0.3) ** 2), 0, 1, {}, math.atan(7e5) + math.atan(3e5)),
    (lambda x: math.exp(-((x / 0.01) ** 2)), -3, 5, {}, math.sqrt(math.pi) / 100),
    (math.log, 0, 1, {}, -1),
    (lambda x: x**-0.5, 0, 1, {}, 2),
    (lambda x: x**-0.9, 0, 1, {"relative": 1e-6}, 10),
    (lambda x: (1 - x * x) ** -0.5, -1, 1, {"relative": 1e-5}, math.pi),
    (lambda x: abs(x) ** -0.5, -1, 4, {"points": [0]}, 6),
    (lambda x: abs(x - 1 / 3), 0, 1, {}, 5 / 18),
    (lambda x: x > math.pi / 4, 0, 1, {}, 1 - math.pi / 4),
    (lambda x: math.cos(5000 * x), 0, 1, {}, math.sin(5000) / 5000),
]


def quadrature_meets_closed_forms():
    results = []
    for function, start, end, options, truth in CLOSED_FORMS:
        results.append(result := integrate(function, start, end, **options))
        allowed = max(1e-12, options.get("relative", 1e-9) * abs(result.value))
        assert abs(result.value - truth) <= result.error <= allowed, (result, truth)
    return [(result.value, result.error, result.intervals) for result in results]


def quadrature_refuses_clearly():
    for function, options, text in (
        (lambda x: 1 / x, {}, "does not converge.*near x = 0"),
        (lambda x: (1 - x) ** -1.5, {}, "does not converge.*near x = 1"),
        (lambda x: math.nan if x > 0.9 else 1, {}, "is nan at x = 0.9"),
        (lambda x: math.sin(1e9 * x), {"max_intervals": 500}, "within 500 intervals"),
        (math.exp, {"relative": 1e-20, "absolute": 0}, "in floating point"),
    ):
        with pytest.raises(QuadratureError, match=text):
            integrate(function, 0, 1, **options)
    with pytest.raises(ValueError, match="must be finite"):
        integrate(math.exp, -math.inf, 0)
