import pytest
from flows import Project

import synchro


@pytest.fixture
def flow(tmp_path, monkeypatch):
    """An empty flow, whose paths start in the test's folder."""
    monkeypatch.chdir(tmp_path)
    return synchro.Flow()


@pytest.fixture
def project(mpi, monkeypatch):
    monkeypatch.chdir(mpi.folder)
    return Project(mpi)
