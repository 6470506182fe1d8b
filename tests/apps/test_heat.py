"""The heat solver against a serial solution."""

import json
import os
import signal
import sys
from itertools import count, islice

import numpy as np
import pytest
from jobs import SYNCHRO, mpiexec

from synchro import recording
from synchro.storage import StorageError

MODULE = ["-m", "synchro.apps.heat"]


def serial(rows, columns):
    """The plate after each step, from step 0."""
    grid = np.zeros((rows + 2, columns + 2))
    grid[0] = 1
    while True:
        yield grid[1:-1, 1:-1].copy()
        grid[1:-1, 1:-1] = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) / 4


def steady_at(shape, tolerance):
    plates = serial(*shape)
    plate = next(plates)
    return next(step for step in count(1) if np.abs(plate - (plate := next(plates))).max() < tolerance)


def assert_agrees(mpi, shape, step):
    np.testing.assert_array_equal(np.load(mpi.folder / "out.npy"), next(islice(serial(*shape), step, None)))


def start(mpi, workers, shape, *options, env=None):
    launcher = [*SYNCHRO, "run", "-n", workers] if workers else [sys.executable]
    plate = ["--rows", shape[0], "--columns", shape[1], "--output", "out.npy", "--json"]
    return mpi.command(*launcher, *MODULE, *plate, *options, env=env)


@pytest.mark.parametrize(("workers", "shape"), [(2, (7, 5)), (3, (2, 6)), (None, (4, 1))])
def test_it_stops_when_a_serial_solution_has_converged(mpi, workers, shape):
    result = json.loads(start(mpi, workers, shape, "--tolerance", 1e-4).finish().stdout)
    met = steady_at(shape, 1e-4)
    assert result == {"status": "converged", "step": met, "first_step": 0, "converged_at": met}
    assert_agrees(mpi, shape, met)


def test_an_end_that_overtakes_the_verdict_does_not_change_the_answer(mpi):
    shape, options = (20, 20), ["--checkpoint", "plate", "--tolerance", 1e-4]
    met = steady_at(shape, 1e-4)
    assert met > 260  # so that it goes back to a plate other than the first
    start(mpi, None, shape, *options, "--max-steps", 3).finish()
    result = json.loads(start(mpi, 2, shape, *options, "--max-steps", met + 1).finish().stdout)
    assert result == {"status": "converged", "step": met, "first_step": 3, "converged_at": met}
    assert_agrees(mpi, shape, met)


def test_it_checkpoints_and_resumes_on_any_number_of_ranks(mpi):
    shape, options = (301, 200), ["--checkpoint", "plate", "--tolerance", 1e-300]
    first = json.loads(start(mpi, 2, shape, *options, "--time-limit", 0.05).finish(75).stdout)
    assert (first["status"], first["first_step"]) == ("checkpointed", 0)
    assert not (mpi.folder / "out.npy").exists()

    job = start(mpi, 1, shape, *options, env={"SYNCHRO_RECORD": "record"})
    file = mpi.folder / "record" / "run-00001.rec"
    job.until(lambda: file.exists() and file.stat().st_size and len(recording.read(file).reports))
    ranks = [each for each in job.processes() if not each.children()]
    os.kill(ranks[0].pid, signal.SIGTERM)
    second = json.loads(job.finish(75).stdout)
    assert second["step"] > second["first_step"] == first["step"]

    end = second["step"] + 5
    third = json.loads(start(mpi, 3, shape, *options, "--max-steps", end).finish().stdout)
    assert third == {"status": "step_limit", "step": end, "first_step": end - 5, "converged_at": None}
    assert_agrees(mpi, shape, end)


def test_files_in_many_blocks_and_files_that_cannot_be_used(mpi):
    def program():
        from pathlib import Path

        from mpi4py import MPI

        from synchro.apps.heat import files, strip

        strip.BLOCK_CELLS = 8
        comm, path, errors = MPI.COMM_WORLD, Path("plate"), []
        saved, resumed = strip.Strip(comm, 11, 4), strip.Strip(comm, 11, 4)
        for _ in range(12):
            saved.advance()
        files.save(saved, path)
        files.resume(resumed, path)
        resumed.advance()
        files.export(resumed, Path("out.npy"))
        if comm.rank == 0:
            Path("cut").write_bytes(path.read_bytes()[:-1])
        for action, subject, name in [
            (files.resume, strip.Strip(comm, 4, 11), "plate"),
            (files.resume, saved, "cut"),
            (files.resume, saved, "out.npy"),
            (files.save, saved, "missing/plate"),
            (files.check_writable, saved, "."),
        ]:
            with pytest.raises(StorageError) as caught:
                action(subject, Path(name))
            errors.append(str(caught.value))
        return errors

    assert mpi.run(program, workers=1).values == 2 * [
        [
            "plate is the checkpoint of a plate with --rows 11 --columns 4",
            "cut is cut short, or damaged",
            "out.npy is not a synchro heat checkpoint",
            "missing/plate: No such file or directory",
            ". is a folder",
        ]
    ]
    assert_agrees(mpi, (11, 4), 13)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rows", "0"], "argument --rows: '0' is not a whole number above 0"),
        (["--time-limit", "5"], "--time-limit and --margin need --checkpoint FILE"),
        (["--output", "missing/out.npy"], "missing/out.npy: No such file or directory"),
    ],
)
def test_a_mistake_is_said_once(mpi, options, message):
    job = mpi.command(*mpiexec(3), sys.executable, *MODULE, *options).finish(2)
    assert [line for line in job.stderr.splitlines() if "heat" in line] == [f"heat: {message}"]
    assert "Traceback" not in job.stderr
