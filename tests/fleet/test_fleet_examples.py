"""The examples in examples/fleet, with real MPI jobs."""

import re
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from jobs import Jobs

EXAMPLES = Path(__file__).parents[2] / "examples" / "fleet"


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    jobs = Jobs(tmp_path_factory.mktemp("undisturbed"))
    options = ["--rows", 600, "--columns", 600, "--max-steps", 800, "--output", "plate.npy"]
    jobs.command(sys.executable, "-m", "synchro.apps.heat", *options).finish()
    return np.load(jobs.folder / "plate.npy")


def test_the_policy_moves_heat_to_more_ranks_and_the_answer_is_the_same(mpi, undisturbed):
    job = mpi.command(sys.executable, EXAMPLES / "migrate.py").finish()
    assert job.stdout.startswith("heat ran on small with 1 worker, then on large with 2 workers")
    np.testing.assert_array_equal(np.load(mpi.folder / "plate.npy"), undisturbed)


def test_a_predicate_moves_one_program_and_starts_another(mpi, undisturbed):
    assert mpi.command(sys.executable, EXAMPLES / "make_way.py").finish().stdout.splitlines() == [
        "fine ran on small with 1 worker, then on large with 2 workers",
        "coarse ran on small with 1 worker",
    ]
    np.testing.assert_array_equal(np.load(mpi.folder / "fine.npy"), undisturbed)
    assert np.load(mpi.folder / "coarse.npy").shape == (30, 30)


def test_ctrl_c_in_the_middle_of_a_move_loses_nothing(mpi, undisturbed):
    job = mpi.command(sys.executable, EXAMPLES / "migrate.py")
    job.until((mpi.folder / "fleet/heat/2/stdout").exists)
    job.process.send_signal(signal.SIGINT)
    job.finish(-signal.SIGINT)
    assert (mpi.folder / "plate.checkpoint").exists()
    mpi.command(sys.executable, EXAMPLES / "migrate.py").finish()
    np.testing.assert_array_equal(np.load(mpi.folder / "plate.npy"), undisturbed)


def test_the_race_finds_a_factor_near_the_one_that_theory_gives(mpi):
    job = mpi.command(sys.executable, EXAMPLES / "race.py").finish()
    assert float(job.stdout.split()[4]) == pytest.approx(2 / (1 + np.sin(np.pi / 49)), abs=0.025)
    assert not job.stderr


@pytest.mark.parametrize("script", ["steer.py", "rates.py"])
def test_the_manual(mpi, script):
    """Its blocks need plain `python`, so they are marked as fragments."""
    page = (EXAMPLES.parents[1] / "docs" / "steering.md").read_text()
    for code, name in re.findall(r"^```py\n(# (\w+\.py)\n.*?)^```$", page, re.MULTILINE | re.DOTALL):
        (mpi.folder / name).write_text(code)
    job = mpi.command(sys.executable, script).finish()
    if script == "rates.py":
        assert job.stdout == "{'rate': 0.3}\n"
    else:
        n = 10**7 - 1
        assert int((mpi.folder / "fleet/squares/2/stdout").read_text()) == n * (n + 1) * (2 * n + 1) // 6
