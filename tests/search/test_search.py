"""Branch and bound under real MPI. The cases share jobs, and a failing one shows in the job's traceback."""

import os
import signal
from importlib import import_module

import pytest

ANYWHERE = """every_node_is_visited_once degenerate_trees limits_give_true_brackets inside_a_running_app
    start_guess_and_target"""
FEW = """both_senses_in_all_orders gaps_are_kept numbers_stay_exact predicates_steer
    a_stop_abandons_a_bound_and_keeps_its_node best_first_keeps_within_its_memory"""
MOVING = """any_node_that_pickles_can_move work_moves_in_the_middle_of_heap_calls
    a_pointless_bound_is_abandoned the_global_bound_is_always_valid
    work_spreads_after_cheap_nodes_turn_slow"""
PYBNB = "hooks_are_called children_bring_bounds_and_hints a_childless_node_keeps_its_bound starts_and_resumes"


def cases(module, names):
    return lambda: [getattr(import_module(module), name)() for name in names.split()]


@pytest.mark.parametrize(
    ("workers", "names"),
    [
        pytest.param(None, f"{ANYWHERE} {FEW} orders_are_kept mistakes_are_named", id="plain"),
        pytest.param(1, ANYWHERE, id="one"),
        pytest.param(2, f"{ANYWHERE} {FEW} {MOVING}", id="two"),
        pytest.param(5, f"{ANYWHERE} the_global_bound_is_always_valid", id="five"),
    ],
)
def test_cases(mpi, workers, names):
    assert "never taken" not in mpi.run(cases("search_cases", names), workers).stderr


@pytest.mark.parametrize(
    ("workers", "more"), [(None, "priorities_order_the_search"), (2, "all_strategies_agree_with_pybnb")]
)
def test_pybnb_problems(mpi, workers, more):
    assert "never taken" not in mpi.run(cases("pybnb_cases", f"{PYBNB} {more}"), workers).stderr


def test_the_progress_table_closes_in_on_the_optimum(mpi):
    def program():
        from search_problems import Knapsack

        from synchro.search import solve

        return solve(Knapsack(26, 5), progress=0.01).value

    job = mpi.run(program)
    title, *rows = (line.split() for line in job.stderr.splitlines())
    assert title == ["seconds", "nodes", "open", "best", "bound", "gap", "idle"] and not job.stdout
    assert all(float(row[3]) <= job.values[0] <= float(row[4]) for row in rows)
    assert rows[-1][2:6] == ["0", str(job.values[0]), str(job.values[0]), "0.00%"]


def test_a_nan_bound_ends_the_job_with_one_message(mpi):
    def program():
        from search_problems import Row, Table

        from synchro.search import solve

        solve(Table(root=Row(0, None, "ab"), a=Row(1), b=Row(float("nan"))))

    assert mpi.run(program, status="failure").stderr.count("ValueError: bound() gave NaN for the node 'b'") == 1


def test_a_worker_that_dies_with_work_fails_the_job(mpi):
    def program():
        from search_problems import WORLD, Tree, pacer

        from synchro.search import solve

        pace = pacer()
        solve(Tree(20_000, lambda: os.kill(os.getpid(), signal.SIGKILL) if WORLD.rank else pace()))

    assert mpi.run(program, status="failure").values == []
