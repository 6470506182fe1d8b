import contextlib
import uuid

import psutil
import pytest
from jobs import until
from launching import Bench


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Works in the test's folder, and fails if a process of a launcher or a job is left."""
    mark = uuid.uuid4().hex
    settings = {"OMPI_MCA_pml": "ob1"}
    for name, value in {**settings, "OMPI_MCA_btl": "self,vader", "TEST_BENCH": mark}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    bench = Bench(tmp_path, mark)
    try:
        with bench.stack:
            yield bench
        until(lambda: not bench.processes(), 30)
    finally:
        for process in bench.processes():
            with contextlib.suppress(psutil.Error):
                process.kill()


@pytest.fixture(params=["local", "slurm:poll=0.2", "pilot:cores=12,poll=0.2"], ids=["local", "slurm", "pilot"])
def kind(request):
    """The text of each launcher in turn."""
    if request.param != "local":
        request.getfixturevalue("slurm")
    return request.param
