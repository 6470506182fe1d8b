"""A Python function that is forked from a template behaves as it would in a fresh interpreter."""

import atexit
import ctypes
import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import cloudpickle
import psutil
import pytest
from jobs import until
from launching import adopt, ends, file, go, gone, output, run, states, up

from synchro.flow import calling
from synchro.flow.work import Call
from synchro.launchers import Job, LaunchError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere every job starts afresh")


@pytest.fixture
def call(bench):
    """Makes the job of a function. One that is defined inside a test is pickled by value."""

    def make(function, *arguments, **fields):
        job = bench.job("none", **fields)
        job.command, job.preload = calling.prepare(Call(function, arguments), job.folder)
        return job

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield make
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def values(launcher, *jobs):
    """One after another."""
    for job in jobs:
        assert run(launcher, job)[0].ok, output(job, "stderr")
    return [calling.result(job.folder) for job in jobs]


def forked():
    return "synchro.launchers.template" in sys.orig_argv


def hold():
    with open("runs", "a") as runs:
        print(os.getpid(), file=runs)
    open("up", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.02)
    return 7


def test_a_fork_looks_like_a_fresh_process_and_leaves_nothing_to_the_next(bench, call):
    def look():
        seen = {
            "descriptors": len(os.listdir("/proc/self/fd")),
            "handlers": [str(signal.getsignal(number)) for number in range(1, 32)],
            "blocked": signal.pthread_sigmask(signal.SIG_BLOCK, ()),
            "own session": os.getsid(0) == os.getpid(),
            "variables": {name: value for name, value in os.environ.items() if name not in ("PWD", "SYNCHRO_ATTEMPTS")},
            "own folder": os.getcwd() == os.environ["PWD"] == sys.argv[1] + "/work",
            "left": getattr(json, "left", None),
            "input": sys.stdin.read(),
        }
        json.left = os.environ["LEFT"] = "behind"
        print("out")
        print("err", file=sys.stderr)
        return forked(), seen

    jobs = [call(look, env={"A": "1"}) for _ in range(3)]
    jobs[2].preload = None
    first, second, fresh = values(bench.launcher(), *jobs)
    assert (first[0], second[0], fresh[0]) == (True, True, False)
    assert first[1] == second[1] == fresh[1] and fresh[1]["own folder"]
    assert {(output(job), output(job, "stderr")) for job in jobs} == {("out\n", "err\n")}


def test_each_job_has_its_own_variables_from_the_start(bench, call):
    def look():
        return forked(), os.environ.get("N"), time.tzname[0], sys.flags.optimize

    given = [{"N": str(n), "TZ": f"ZO{'NE'[n % 2]}0"} for n in range(6)] + [{"PYTHONOPTIMIZE": "1", "TZ": "UTC0"}]
    found = values(bench.launcher(), *(call(look, env=env) for env in given))
    assert found == [(True, env["N"], env["TZ"][:3], 0) for env in given[:-1]] + [(False, None, "UTC", 1)]
    until(lambda: len(bench.processes("template")) == 4)


def test_numpy_is_imported_ahead_and_its_random_numbers_differ(bench, call):
    def draw():
        ahead = "numpy.random" in sys.modules
        import random

        import numpy as np

        return ahead, float((np.ones((300, 300)) @ np.ones((300, 300)))[0, 0]), np.random.rand(), random.random()

    def limit_threads():
        os.environ["OMP_NUM_THREADS"] = "1"
        return "numpy" in sys.modules

    elsewhere = call(lambda: "numpy" in sys.modules)
    elsewhere.preload["numpy"] = "/another/numpy/__init__.py"
    first, second, *late = values(bench.launcher(), call(draw), call(draw), call(limit_threads), elsewhere)
    assert first[:2] == second[:2] == (True, 300) and first[2] != second[2] and first[3] != second[3]
    assert late == [False, False]


def test_whatever_a_function_leaves_unfinished_is_finished(bench, call):
    def unclosed():
        sys.kept = open("note", "w")  # noqa: SIM115
        sys.kept.write("done")

    def thread():
        threading.Timer(0.1, Path("note").write_text, ["done"]).start()

    def handler():
        atexit.register(os.mkdir, "note")

    jobs = [call(unclosed), call(thread), call(handler), call(lambda: ctypes.CDLL(None).printf(b"from C"))]
    values(bench.launcher(), *jobs)
    assert [file(job, "note").read_text() for job in jobs[:2]] == ["done"] * 2 and file(jobs[2], "note").is_dir()
    assert output(jobs[3]) == "from C"


def test_a_function_starts_mpi_and_pools_of_processes(bench, call):
    def mpi():
        from mpi4py import MPI

        return MPI.COMM_WORLD.allreduce(1)

    def pool(method):
        import multiprocessing

        with multiprocessing.get_context(method).Pool(1) as workers:
            return workers.map(abs, [-1, -2])

    jobs = call(mpi), call(mpi, ranks=2), call(pool, "fork"), call(pool, "spawn")
    assert values(bench.launcher(), *jobs) == [1, 2, [1, 2], [1, 2]]


def test_failures_have_their_statuses(bench, call):
    jobs = call(lambda: 1 / 0), call(sys.exit, 75), call(lambda: os.kill(os.getpid(), signal.SIGKILL))
    assert [each.status for each in run(bench.launcher(), *jobs)] == [1, 75, -signal.SIGKILL]
    assert output(jobs[0], "stderr").endswith("ZeroDivisionError: division by zero\n")


def test_cancel_reaches_a_fork_that_has_left_the_session_and_lost_its_parent(bench, call):
    def daemon():
        if not (child := os.fork()):
            os.setsid()
            if os.fork():
                os._exit(0)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            hold()
        os.waitpid(child, 0)
        open("orphaned", "w").close()
        time.sleep(600)

    launcher, job, other = bench.launcher(), call(daemon, grace=0.1), call(hold)
    launcher.start(job)
    launcher.start(other)
    up(job, other)
    until(file(job, "orphaned").exists)
    launcher.cancel(job)
    assert states(ends(launcher, job)) == ["cancelled"] and gone(file(job, "runs").read_text())
    go(other)
    assert ends(launcher, other)[0].ok


def test_a_template_that_is_killed_loses_no_job_and_runs_none_twice(bench, call):
    launcher, jobs = bench.launcher(), [call(hold), call(hold)]
    launcher.start(jobs[0])
    up(jobs[0])
    (template,) = (each for each in bench.processes("template") if each.children())
    template.suspend()
    launcher.start(jobs[1])
    until(Path(jobs[1].folder, "stderr").exists)
    template.kill()
    up(jobs[1])
    go(*jobs)
    assert all(each.ok for each in ends(launcher, *jobs))
    assert [len(file(job, "runs").read_text().split()) for job in jobs] == [1, 1]
    assert values(launcher, call(forked)) == [True]


def test_a_fork_outlives_its_caller_and_is_adopted(bench, call):
    caller = bench.caller("local", [job := call(hold)])
    up(job)
    caller.kill()
    adopt(launcher := bench.launcher(), job)
    go(job)
    assert ends(launcher, job)[0].ok and calling.result(job.folder) == 7


def test_a_job_that_is_suspended_before_it_has_a_process_stops_when_it_gets_one(bench, call):
    launcher, job = bench.launcher(), call(hold)
    launcher.start(job)
    launcher.suspend(job)
    until(lambda: any(each.status() == psutil.STATUS_STOPPED for each in bench.processes("template")))
    go(job)
    launcher.resume(job)
    assert ends(launcher, job)[0].ok


def test_only_a_module_can_be_forked():
    with pytest.raises(LaunchError, match="python -P -m MODULE"):
        Job(["true"], "folder", preload={})
