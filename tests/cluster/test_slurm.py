"""Programs that a user starts with srun, under a real Slurm."""

import pytest
from jobs import open_mpi

import synchro
from synchro.predicates import time_budget


@pytest.fixture(autouse=True)
def _a_library_with_slurms_pmi():
    if open_mpi():
        pytest.skip("the Open MPI wheel is not built for Slurm's PMI")


def budgeted():
    """Its signal is due at once under a limit of ten minutes, and never without one."""
    app = synchro.App({"x": 0}, [time_budget(margin=600)])
    return app.run(lambda comm: (app.wait("checkpoint"), comm.size))


def test_srun_starts_it_and_the_time_budget_reads_the_jobs_limit(mpi, slurm):
    job = mpi.command("srun", "--mpi=pmi2", "-n", 3, "--time=10", *mpi.python(budgeted))
    assert job.finish().values == [(None, 2), (None, 2), None]


def test_srun_without_the_right_pmi_is_refused(mpi, slurm):
    job = mpi.command("srun", "--mpi=none", "-n", 3, *mpi.python(budgeted)).finish("failure")
    assert job.stderr.count("the launcher started 3 processes") == 1
