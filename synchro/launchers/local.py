"""The launchers for what the caller has already: this host, or the Slurm allocation around it."""

import math
import os

from synchro.launchers.job import LaunchError
from synchro.launchers.proxy import Proxy


class Local(Proxy):
    """Starts each job at once, on this host, bound to no core.

    With `survive`, jobs run on when the caller closes the launcher or dies, and can be adopted. Without, they are
    cancelled then. They inherit the environment that the caller has now.
    """

    def __init__(self, survive: bool = False) -> None:
        super().__init__(survive, os.environ, steps=False, cores=math.inf)


class Steps(Proxy):
    """Packs jobs, in order, into the Slurm allocation that the caller is in, or into `cores` of its cores."""

    def __init__(self, survive: bool = False, cores: int | None = None) -> None:
        from synchro.launchers import slurm

        if not (allocated := sum(slurm.cores_by_node())):
            raise LaunchError('the launcher "steps" works only inside a Slurm allocation; outside one, use "pilot"')
        super().__init__(survive, os.environ, steps=True, cores=min(cores or allocated, allocated))
