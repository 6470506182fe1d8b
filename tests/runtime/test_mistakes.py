"""The usual mistakes. Each is named, at the line of the program that made it."""

import sys

import pytest
from jobs import mpiexec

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
    "call", ["world.allreduce(1)", "MPI.COMM_WORLD.Barrier()", "solver.comm.allgather(abs(1))", "ring.Barrier()"]
)
def test_a_collective_with_the_synchronizer_in_it_ends_the_job(mpi, call):
    error = start(mpi, call).finish(1).stderr
    assert f"it would wait for ever in {call.partition('(')[0]}() at mine.py, line {LINE}. COMM_WORLD" in error
    assert "Traceback" not in error


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("world.recv(source=world.size - 1)", f"ranks 0, 1 in world.recv() at mine.py, line {LINE}. COMM_WORLD"),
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
