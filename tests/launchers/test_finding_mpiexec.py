"""Choosing the launcher that fits the MPI library, and the mistakes that `synchro run` names before it starts one."""

import os
import shutil
import sys

import pytest
from jobs import SYNCHRO, mpiexec, open_mpi

# With another prefix, the launcher is no longer found beside the library, as with a site's MPI.
FIND = """
import sys
from synchro.launchers import mpiexec
mpiexec.library()
sys.prefix = "."
print(mpiexec.launcher(2)[0])
"""


@pytest.fixture
def foreign(tmp_path):
    """The mpiexec of the other MPI, as far as `--version` goes."""
    (path := tmp_path / "other/mpiexec").parent.mkdir()
    path.write_text(f"#!/bin/sh\necho '{'HYDRA build details:' if open_mpi() else 'mpiexec (OpenRTE) 4.1.4'}'")
    path.chmod(0o755)
    return path


def test_the_launcher_of_another_mpi_is_passed_over_on_the_path(mpi, foreign):
    right = mpiexec(1)[0]
    both = f"{foreign.parent}:{os.path.dirname(right)}"
    assert mpi.command(sys.executable, "-c", FIND, env={"PATH": both}).finish().stdout == right + "\n"
    alone = mpi.command(sys.executable, "-c", FIND, env={"PATH": str(foreign.parent)}).finish(1)
    assert f"the launcher {foreign} does not match the MPI library" in alone.stderr


@pytest.mark.parametrize(
    ("arguments", "setting", "message"),
    [
        (["run", "a.py"], "other/mpiexec", "the launcher other/mpiexec does not match the MPI library, which is"),
        (["doctor"], "other/mpiexec", "does not match the MPI library"),
        (["run", "a.py"], "'srun", "cannot read SYNCHRO_MPIEXEC"),
        (["run", "-m", "absent.main"], "", "there is no module absent.main"),
        (["run", "python3", "a.py"], "", 'leave out "python3"'),
        (["run", "other"], "", "there is no script other/__main__.py"),
        (["run", "bad.py"], "", "bad.py, line 2: invalid syntax"),
        (["run", shutil.which("ls")], "", "ls is not a Python script"),
    ],
)
def test_a_mistake_gets_one_line_and_starts_nothing(mpi, foreign, arguments, setting, message):
    (mpi.folder / "a.py").touch()
    (mpi.folder / "bad.py").write_text("x = 1\nif")
    [line] = mpi.command(*SYNCHRO, *arguments, env={"SYNCHRO_MPIEXEC": setting}).finish(2).stderr.splitlines()
    assert message in line


def test_run_takes_a_module_of_the_working_folder_and_a_script_saved_on_windows(mpi):
    (mpi.folder / "package").mkdir()
    (mpi.folder / "package/main.py").write_bytes("\ufeffif 1:\r\n\tprint('é', end='')\r\n".encode())
    for arguments in (["-m", "package.main"], ["package/main.py"]):
        assert mpi.command(*SYNCHRO, "run", "-n", 1, *arguments).finish().stdout == "éé"
    errors = mpi.command(*SYNCHRO, "run", "-n", 1, "-m", "package.absent").finish("failure").stderr
    assert "there is no module package.absent" in errors and "Traceback" not in errors
