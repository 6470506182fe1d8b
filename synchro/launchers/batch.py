"""The launcher for a cluster's batch scheduler."""

import os
import shutil
from importlib.util import find_spec
from typing import Any

from synchro.launchers import environment
from synchro.launchers.job import LaunchError, StrPath
from synchro.launchers.proxy import Proxy
from synchro.launchers.terms import SCHEDULERS, Terms


class Batch(Proxy):
    """Gives each job, or group of jobs, an allocation of its own. The settings are the fields of `Terms`.

    With `cores` it is a pilot, which packs jobs, in order, into an allocation of that size, and asks for the next when
    that one runs out. A pilot's files go in `folder`, by default beside the folder of its first job.

    With `survive`, jobs stay in the queue or run on when the caller closes the launcher or dies.
    """

    _module = "synchro.launchers.broker"
    _remote = True

    def __init__(
        self, scheduler: str = "slurm", *, survive: bool = False, folder: StrPath | None = None, **settings: Any
    ) -> None:
        terms = Terms(scheduler, **settings)
        if not shutil.which(command := SCHEDULERS[scheduler]):
            raise LaunchError(f'the launcher needs {scheduler}, and there is no "{command}" on the PATH')
        if not find_spec("psij"):
            raise LaunchError(f"jobs reach {scheduler} through PSI/J; install synchro-mpi[cluster]")
        inherited = environment.for_submission(os.environ)
        super().__init__(survive, inherited, terms=vars(terms), folder=folder and os.path.abspath(folder))
