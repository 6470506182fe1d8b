"""Finds the launcher that belongs to the MPI library, without initialising MPI."""

import argparse
import os
import shlex
import shutil
import sys
from pathlib import Path

from synchro.cli import CommandError

_INSTALL = "for a laptop, `pip install mpich` brings one; on a cluster, load the site's MPI module"


def library() -> str:
    """The name and version of the MPI library that mpi4py loads."""
    import mpi4py

    mpi4py.rc.initialize = mpi4py.rc.finalize = False
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise CommandError(f"mpi4py finds no MPI library ({str(error).splitlines()[0]}); {_INSTALL}") from None
    name, version = MPI.get_vendor()
    return f"{name} {'.'.join(map(str, version))}"


def is_open_mpi() -> bool:
    return library().startswith("Open MPI")


def library_files() -> list[Path]:
    import psutil

    library()
    maps = psutil.Process().memory_maps() if hasattr(psutil.Process, "memory_maps") else []
    return [path for each in maps if (path := Path(each.path)).name.startswith(("libmpi.", "libmpich."))]


def launcher(processes: int) -> list[str]:
    """The command that starts that many ranks."""
    if chosen := shlex.split(os.environ.get("SYNCHRO_MPIEXEC", "")):
        if not shutil.which(chosen[0]):
            raise CommandError(f"cannot start {chosen[0]}, which SYNCHRO_MPIEXEC names: there is no such program")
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
        raise CommandError(f"there is no mpiexec on the PATH; {_INSTALL}")
    # The synchronizer sleeps, so it needs no core of its own.
    flags = ["--oversubscribe", "--bind-to", "none"] if open_mpi else []
    return [found[0], *flags, "-n", str(processes)]


def job(options: argparse.Namespace, *arguments: str) -> tuple[list[str], dict[str, str]]:
    """The command and environment that run Python with `arguments` as `options` ask."""
    workers = options.n or _default_workers()
    environment = dict(os.environ, SYNCHRO_WORLD_SIZE=str(workers + 1))
    for file in getattr(options, "predicates", []):
        if not Path(file).is_file():
            raise CommandError(f"there is no predicate file {file}")
        if os.pathsep in str(Path(file).resolve()):
            raise CommandError(f'the path of a predicate file cannot hold "{os.pathsep}": {Path(file).resolve()}')
        earlier = environment.get("SYNCHRO_PREDICATES", "")
        environment["SYNCHRO_PREDICATES"] = earlier + os.pathsep + str(Path(file).resolve())
    if folder := getattr(options, "record", None):
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise CommandError(f"cannot record in {folder}: {error.strerror}") from None
        environment["SYNCHRO_RECORD"] = str(Path(folder).resolve())
    # Passed in the environment, since a launcher takes an argument such as ":" for its own.
    environment["SYNCHRO_ARGUMENTS"] = shlex.join(arguments)
    return [*launcher(workers + 1), sys.executable, "-P", "-m", "synchro.cli.rank"], environment


def _default_workers() -> int:
    if tasks := os.environ.get("SLURM_NTASKS"):
        return max(1, int(tasks) - 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
