import csv
from pathlib import Path

import pytest
from jobs import Jobs
from namespaces import Hosts, require


@pytest.fixture(scope="session")
def shared():
    """The public data files, which live beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data files are not in ../shared/data")
    return folder


@pytest.fixture
def answers(shared):
    """The rows of a folder's answers.tsv, by path."""

    def read(folder):
        with open(shared / folder / "answers.tsv", newline="") as file:
            return {shared / folder / row["file"]: row for row in csv.DictReader(file, delimiter="\t")}

    return read


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
        patch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
        patch.setenv("SYNCHRO_HISTORY", str(tmp_path_factory.mktemp("history") / "history.sqlite"))
        # The tests start thousands of processes. Each would compile synchro again, and start threads that spin.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.setenv("OPENBLAS_NUM_THREADS", "1")
        yield


@pytest.fixture(autouse=True)
def _folders_of_its_own(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("t")
    monkeypatch.setenv("SYNCHRO_HISTORY", str(folder / "history.sqlite"))
    # Open MPI's launcher cannot start where a killed one with the same process id has left its files.
    monkeypatch.setenv("TMPDIR", str(folder))


@pytest.fixture
def mpi(tmp_path):
    """Starts jobs; see jobs.py."""
    jobs = Jobs(tmp_path)
    yield jobs
    jobs.close()


@pytest.fixture
def hosts(mpi):
    require("unshare", "--net", "--time", "--fork", "ip", "link", "add", "type", "veth")
    hosts = Hosts(mpi)
    try:
        hosts.create()
        yield hosts
    finally:
        mpi.close()
        hosts.destroy()
