"""Loads the MPI library."""

from types import ModuleType

from synchro.core.errors import SynchroError

INSTALL = "for a laptop, `pip install mpich` brings one; on a cluster, load the site's MPI module"


def load() -> ModuleType:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise SynchroError(f"mpi4py finds no MPI library ({str(error).splitlines()[0]}); {INSTALL}") from None
    return MPI
