"""Finds the launcher that belongs to the MPI library, without initialising MPI."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from synchro.core.errors import SynchroError
from synchro.launchers.job import LaunchError
from synchro.system.library import INSTALL, load


def library() -> str:
    """The name and version of the MPI library that mpi4py loads."""
    import mpi4py

    mpi4py.rc.initialize = mpi4py.rc.finalize = False
    name, version = load().get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def vendor() -> str | None:
    """None if there is no library, which a job in another language does not need."""
    try:
        return library().rpartition(" ")[0]
    except SynchroError:
        return None


def is_open_mpi() -> bool:
    """The version of a library in the Python environment tells, and spares the caller the time to load it."""
    own = {part for file in _own_libraries() for part in file.name.split(".")} & {"12", "40"}
    if len(own) == 1 and not os.environ.keys() & {"MPI4PY_LIBMPI", "MPI4PY_MPIABI"}:
        return own == {"40"}
    return library().startswith("Open MPI")


def _own_libraries() -> list[Path]:
    return list(Path(sys.prefix, "lib").glob("libmpi.*"))


def library_files() -> list[Path]:
    import psutil

    library()
    maps = psutil.Process().memory_maps() if hasattr(psutil.Process, "memory_maps") else []
    return [path for each in maps if (path := Path(each.path)).name.startswith(("libmpi.", "libmpich."))]


@cache
def wheel() -> str | None:
    """The name of the MPI library, if it is part of the Python environment and so not the site's."""
    if vendor() and any(file.is_relative_to(Path(sys.prefix).resolve()) for file in library_files()):
        return vendor()
    return None


def launcher(processes: int, setting: str = "") -> list[str]:
    """The command that starts that many ranks. `setting` takes the place of SYNCHRO_MPIEXEC."""
    setting = setting or os.environ.get("SYNCHRO_MPIEXEC", "")
    return [*(_chosen(setting) if setting.strip() else _found()), "-n", str(processes)]


def _chosen(setting: str) -> list[str]:
    try:
        words = shlex.split(setting)
    except ValueError as error:
        raise LaunchError(f"cannot read SYNCHRO_MPIEXEC={setting}: {str(error).lower()}") from None
    if not (path := shutil.which(words[0])):
        raise LaunchError(f"cannot start {words[0]}, which SYNCHRO_MPIEXEC names: there is no such program")
    # A site's MPICH may be built for Open MPI's launcher.
    if Path(path).name.startswith(("mpiexec", "mpirun")) and (wheel() or vendor() == "Open MPI") and _is_foreign(path):
        raise LaunchError(f"{_mismatch(path)}; unset SYNCHRO_MPIEXEC, or name the launcher that came with it")
    return words


@cache
def _found() -> list[str]:
    open_mpi, own = is_open_mpi(), Path(sys.prefix, "bin")
    names = ["mpiexec.openmpi" if open_mpi else "mpiexec.mpich", "mpiexec", "mpirun"]
    # mpi4py prefers a library in the Python environment, so the launcher beside it comes first.
    found = [
        path
        for folder in [str(own), *os.get_exec_path()]
        for name in names
        if (path := shutil.which(name, path=folder))
    ]
    for path in found:
        if (Path(path).parent == own and _own_libraries()) or not _is_foreign(path):
            # The synchronizer sleeps, so it needs no core of its own.
            return [path, "--oversubscribe", "--bind-to", "none"] if open_mpi else [path]
    if found:
        raise LaunchError(f"{_mismatch(found[0])}; put that library's mpiexec on the PATH")
    if srun := shutil.which("srun"):
        return [srun]
    raise LaunchError(f"there is no mpiexec on the PATH; {INSTALL}")


@cache
def _is_foreign(path: str) -> bool:
    """Whether the launcher says that it belongs to the other family of MPI."""
    try:
        said = subprocess.run([path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10).stdout
    except (OSError, subprocess.SubprocessError):
        return False
    return bool(re.search(rb"HYDRA|Intel\(R\) MPI" if is_open_mpi() else rb"Open MPI|OpenRTE", said))


def _mismatch(path: str) -> str:
    return f"the launcher {path} does not match the MPI library, which is {library()}"


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_workers() -> int:
    if tasks := os.environ.get("SLURM_NTASKS"):
        return max(1, int(tasks) - 1)
    return cores()
