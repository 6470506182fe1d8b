from pathlib import Path

import pytest
from jobs import Jobs


@pytest.fixture(scope="session")
def shared():
    """The public data files, which live beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data files are not in ../shared/data")
    return folder


@pytest.fixture
def mpi(tmp_path):
    """Starts jobs; see jobs.py."""
    jobs = Jobs(tmp_path)
    yield jobs
    jobs.close()
