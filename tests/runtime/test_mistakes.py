"""The usual mistakes. Each is named, at the line of the program that made it."""

import contextlib
import sys
from pathlib import Path

import numpy as np
import pytest
from jobs import SYNCHRO, mpiexec

import synchro
from synchro.core.errors import SynchroError
from synchro.predicates import converged, time_budget
from synchro.testing import Trial

HEAD = """\
import sys
import numpy as np
import synchro
from mpi4py import MPI
from synchro.runtime import standstill

standstill.QUIET //= 50
standstill.MUTE //= 50
world = MPI.COMM_WORLD
ring = world.Create_cart([world.size], periods=[True])
app = synchro.App({"residual": 1.0})

class Solver:
    def __init__(self):
        self.comm = world

def main(comm):
    solver = Solver()
"""
LINE = HEAD.count("\n") + 1


def start(mpi, line):
    (mpi.folder / "mine.py").write_text(f"{HEAD}    {line}\n\napp.run(main)\n")
    return mpi.command(*mpiexec(3), sys.executable, "mine.py")


@pytest.mark.parametrize(
    "call",
    [
        "world.allreduce(1)",
        "MPI.COMM_WORLD.Barrier()",
        "solver.comm.allgather(abs(1))",
        "ring.Barrier()",
        "world.recv(source=(world.rank - 1) % world.size)",
        "ring.Ssend(np.ones(1), 2)",
    ],
)
def test_a_call_that_needs_the_synchronizer_ends_the_job(mpi, call):
    error = start(mpi, call).finish(1).stderr
    assert f"it would wait for ever in {call.partition('(')[0]}() at mine.py, line {LINE}. COMM_WORLD" in error
    assert "Traceback" not in error


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("world.recv()", f"ranks 0, 1 in world.recv() at mine.py, line {LINE}. COMM_WORLD"),
        ("MPI.Request.Waitall([world.Irecv(np.ones(1), 2)])", f"in MPI.Request.Waitall() at mine.py, line {LINE}"),
        ("ring.allreduce(1)", "native code that lets no thread run. If that is MPI: COMM_WORLD"),
        ("app.wait('stpo')", 'every rank is waiting: ranks 0, 1 for "stpo"'),
    ],
)
def test_any_other_endless_wait_is_named(mpi, call, said):
    job = start(mpi, call)
    job.until(lambda: said in job.stderr)


def test_the_world_may_be_used_between_workers(mpi):
    slow = "comm.rank or __import__('time').sleep(0.5)"
    job = start(mpi, f"{slow}; print(world.sendrecv(comm.rank, 1 - comm.rank), comm.allreduce(1))").finish()
    assert not job.stderr


def test_a_traceback_shows_the_programs_frames_alone(mpi):
    error = start(mpi, "app.report(residul=0.5)").finish(1).stderr
    assert f'mine.py", line {LINE}, in main' in error
    assert 'did you mean "residual"?' in error
    assert error.count("File ") == 1


def with_size(mpi, lines):
    script = HEAD.replace("ring =", "rank, size = world.Get_rank(), world.Get_size()\nring =")
    (mpi.folder / "mine.py").write_text(f"{script}{lines}\napp.run(main)")
    return mpi.command(*mpiexec(3), sys.executable, "mine.py")


@pytest.mark.parametrize(
    ("lines", "said"),
    [
        ("    rank or print([n for n in range(rank, 9, size)])", 'main uses "size"'),
        (
            "    rank or Part().do()\nshare = 9 // size\nclass Part:\n    def do(self): print(share)",
            'Part.do uses "share"',
        ),
        ("app.run_rest()\nrank or print(9 // size)\nsys.exit()", '<module> uses "size"'),
    ],
)
def test_work_is_not_divided_by_a_size_that_counts_the_synchronizer(mpi, lines, said):
    job = with_size(mpi, lines).finish(1)
    assert job.stderr.count(f"{said}, but world.Get_size() at mine.py, line 10, counts the synchronizer") == 1
    assert not job.stdout


def test_the_size_of_the_world_may_serve_outside_main_or_less_one(mpi):
    lines = "    rank or print(size - 1, workers)\nworkers = size\nworkers -= 1\ndef later(): return 9 // size"
    job = with_size(mpi, lines).finish()
    assert (job.stdout, job.stderr) == ("2 2\n", "")


PORTED = """\
from __future__ import annotations
import sys
import synchro
from mpi4py import MPI
from synchro.predicates import converged
early = MPI.COMM_WORLD
app = synchro.App({"residual": 1.0}, converged())
app.run_rest()
from mpi4py.MPI import COMM_WORLD as comm

def improve(x: Unknown):
    return x / 2

if __name__ == "__main__":
    x = 1.0
    while not app.safepoint("stop"):
        app.report(residual=(x := improve(x)))
    sizes = comm.gather((comm.size, early.allreduce(1), MPI.COMM_WORLD.Create_cart([comm.size]).size))
    if comm.rank == 0:
        print(sizes)
    MPI.Finalize()
    eval(sys.argv[1])
"""


@pytest.mark.parametrize(("workers", "end", "status"), [(2, "0", 0), (2, "exit(75)", 75), (1, "1/0", 1), (0, "0", 0)])
def test_the_rest_of_a_script_runs_with_the_workers_as_its_world(mpi, workers, end, status):
    (mpi.folder / "mine.py").write_text(PORTED)
    job = mpi.command(*([*SYNCHRO, "run", "-n", workers] if workers else [sys.executable]), "mine.py", end)
    assert job.finish(status).stdout == f"{[(size := max(1, workers),) * 3] * size}\n"
    assert ('mine.py", line 22' in job.stderr) if status == 1 else ("synchro:" not in job.stderr)


def test_run_rest_elsewhere_is_refused(mpi):
    assert "must stand alone on an unindented line" in start(mpi, "app.run_rest()").finish(1).stderr


def test_a_misspelt_signal_and_a_missing_safepoint_are_named_during_the_run(mpi):
    def program():
        from synchro.runtime import background, served

        background.REVIEW = served.FIRST_STEP = 10**8
        app = synchro.App({"residual": 1.0}, [converged(), lambda state, control: control.signal("checkpoint")])

        def main(comm):
            while True:
                app.report(residual=0.0)
                with contextlib.suppress(TimeoutError):
                    app.wait("chekpoint", 0.01)

        app.run(main)

    job = mpi.start(program)
    job.until(lambda: "every rank must call app.safepoint()" in job.stderr and "listens for" in job.stderr)
    assert job.stderr.count('nothing has taken the signal "checkpoint"; the program listens for "chekpoint"') == 1


def test_what_would_fail_only_later_is_refused_at_once(mpi):
    def program():
        app = synchro.App({})
        for mistake, message in [
            (lambda: app.on("stop")(lambda: None), r"@app.on needs a function of \(data\)"),
            (lambda: app.run(lambda: None), r"run\(\) needs a function of \(comm\)"),
            (lambda: app.safepoint(["stop"]), "the name of a signal is a string"),
            (lambda: synchro.App({}, os_signals=["SIGTERM"]), "os_signals is a dict such as"),
            (lambda: synchro.App({}, converged), r"converged makes a predicate; call it"),
            (lambda: synchro.App({}, lambda control, state: None), r"a function of \(state, control\)"),
            (lambda: time_budget("12:00:00"), "a positive number of seconds, not '12:00:00'"),
        ]:
            with pytest.raises((TypeError, ValueError, SynchroError), match=message):
                mistake()

    mpi.run(program, None)


def test_a_predicate_that_can_never_act_says_why():
    def is_small(state, control):
        return state["residual"].min() < 1

    trial = Trial(3, {"residual": 1.0}, [is_small, converged()])
    for _ in range(3):
        trial.step({"residual": 0.0}, {}, {})
    assert trial.said == [
        "is_small returned True, which does nothing; call control.signal(name)",
        'converged waits for the members [1, 2], which have never reported "residual"',
    ]


def test_a_script_in_a_clone_finds_the_folders_that_only_an_installation_maps(mpi):
    clone, libraries = Path(__file__).parents[2], Path(np.__file__).parents[1]
    code = "from synchro.predicates import converged; import synchro.apps"
    mpi.command(sys.executable, "-S", "-c", code, env={"PYTHONPATH": f"{clone}:{libraries}"}).finish()


def test_a_single_process_and_a_command_show_the_programs_frames_alone(mpi):
    (mpi.folder / "mine.py").write_text(f"{HEAD}    app.report(residul=0.5)\n\napp.run(main)\n")
    (mpi.folder / "rules.py").write_text("import missing")
    assert mpi.command(sys.executable, "mine.py").finish(1).stderr.count("File ") == 2
    assert mpi.command(*SYNCHRO, "hub", "--predicates", "rules.py").finish(1).stderr.count("File ") == 1
