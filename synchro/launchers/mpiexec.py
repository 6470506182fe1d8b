"""Finds the launcher that belongs to the MPI library, without initialising MPI."""

import os
import shlex
import shutil
import sys
from functools import cache
from pathlib import Path

from synchro.launchers.job import LaunchError

_INSTALL = "for a laptop, `pip install mpich` brings one; on a cluster, load the site's MPI module"


def library() -> str:
    """The name and version of the MPI library that mpi4py loads."""
    import mpi4py

    mpi4py.rc.initialize = mpi4py.rc.finalize = False
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise LaunchError(f"mpi4py finds no MPI library ({str(error).splitlines()[0]}); {_INSTALL}") from None
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def is_open_mpi() -> bool:
    return library().startswith("Open MPI")


def library_files() -> list[Path]:
    import psutil

    library()
    maps = psutil.Process().memory_maps() if hasattr(psutil.Process, "memory_maps") else []
    return [path for each in maps if (path := Path(each.path)).name.startswith(("libmpi.", "libmpich."))]


@cache
def wheel() -> str | None:
    """The name of the MPI library, if it is part of the Python environment and so not the site's."""
    try:
        inside = any(file.is_relative_to(Path(sys.prefix).resolve()) for file in library_files())
    except LaunchError:
        return None
    return library().rpartition(" ")[0] if inside else None


def launcher(processes: int, setting: str = "") -> list[str]:
    """The command that starts that many ranks. `setting` takes the place of SYNCHRO_MPIEXEC."""
    if chosen := shlex.split(setting or os.environ.get("SYNCHRO_MPIEXEC", "")):
        if not shutil.which(chosen[0]):
            raise LaunchError(f"cannot start {chosen[0]}, which SYNCHRO_MPIEXEC names: there is no such program")
        return [*chosen, "-n", str(processes)]
    open_mpi = is_open_mpi()
    # mpi4py prefers a library in the Python environment, so the launcher beside it comes first.
    folders = os.pathsep.join([str(Path(sys.prefix, "bin")), os.environ.get("PATH", os.defpath)])
    names = ["mpiexec.openmpi" if open_mpi else "mpiexec.mpich", "mpiexec", "mpirun"]
    found = [
        path for folder in folders.split(os.pathsep) for name in names if (path := shutil.which(name, path=folder))
    ]
    if not found and (srun := shutil.which("srun")):
        return [srun, "-n", str(processes)]
    if not found:
        raise LaunchError(f"there is no mpiexec on the PATH; {_INSTALL}")
    # The synchronizer sleeps, so it needs no core of its own.
    flags = ["--oversubscribe", "--bind-to", "none"] if open_mpi else []
    return [found[0], *flags, "-n", str(processes)]


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_workers() -> int:
    if tasks := os.environ.get("SLURM_NTASKS"):
        return max(1, int(tasks) - 1)
    return cores()
