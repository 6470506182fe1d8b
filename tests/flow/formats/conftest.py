import pytest
from jobs import SYNCHRO


@pytest.fixture
def write(tmp_path):
    """Writes files, and gives the path of the first. One that starts with #! is made executable."""

    def write(files, folder=tmp_path):
        for name, text in files.items():
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
            if text[:2] == "#!":
                path.chmod(0o755)
        return folder / next(iter(files))

    return write


@pytest.fixture
def flow(mpi, tmp_path):
    """Starts `synchro flow ...` in the test's folder. Programs may append to the file $TRACE."""
    return lambda *words, **env: mpi.command(*SYNCHRO, "flow", *words, env={"TRACE": str(tmp_path / "trace"), **env})


@pytest.fixture
def trace(tmp_path):
    """The lines in $TRACE."""
    (path := tmp_path / "trace").touch()
    return lambda: path.read_text().splitlines()
