"""`map`, `pool` and quadrature under real MPI. The cases share jobs; a failing one shows in the traceback."""

import os
import signal
from importlib import import_module

import pytest

ANYWHERE = """map_keeps_order_and_runs_each_once pool_runs_each_once exceptions_reach_every_caller
    inside_a_running_app short_phases_all_end"""
MOVING = """a_long_task_shares_what_it_adds large_items_move the_three_parts_can_be_replaced
    a_failure_stops_the_other_ranks a_false_end_loses_nothing"""


def cases(names):
    return lambda: [getattr(import_module("balance_cases"), name)() for name in names.split()]


@pytest.mark.parametrize("workers", [None, 1, 2, 5])
def test_cases(mpi, workers):
    job = mpi.run(cases(f"{ANYWHERE} {MOVING if (workers or 1) > 1 else ''}"), workers)
    assert "never taken" not in job.stderr


def test_quadrature_is_right_and_the_same_on_any_ranks(mpi):
    program = cases("quadrature_meets_closed_forms quadrature_refuses_clearly")
    assert mpi.run(program, 3).values == mpi.run(program, None).values * 4


def test_an_uncaught_exception_is_printed_once(mpi):
    def program():
        from synchro import balance

        balance.map(lambda item: 1 / (item - 77), range(100))

    job = mpi.run(program, status="failure")
    assert job.stderr.count("the task for 77 failed") == job.stderr.count("synchro: rank") == 1


@pytest.mark.parametrize("how", ["killed", "cancelled"])
def test_a_worker_that_ends_with_work_fails_the_job(mpi, how):
    def program():
        from balance_cases import RANK, spread

        from synchro import Cancelled, balance

        def task(item):
            if RANK and how == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            if RANK:
                raise Cancelled("stop")

        balance.map(spread(task), range(20_000))

    assert mpi.run(program, status="failure").values == []


def test_the_policy_keeps_many_workers_busy(mpi):
    def program():
        from cluster_model import Cluster

        return Cluster(workers=64, nodes=120_000, seed=1).run()

    outcome = mpi.run(program, workers=None).values[0]
    assert outcome["nodes"] == 120_000 and outcome["transfers"] >= 63 and outcome["busy"] > 0.9
