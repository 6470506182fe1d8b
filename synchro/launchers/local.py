"""The launchers for what the caller has already: this host, or the Slurm allocation around it."""

import contextlib
import math
import os
import resource
from collections.abc import Iterator

from synchro.launchers.job import LaunchError
from synchro.launchers.proxy import Proxy


class Local(Proxy):
    """Starts each job at once, on this host, bound to no core.

    With `survive`, jobs run on when the caller closes the launcher or dies, and can be adopted. Without, they are
    cancelled then. They inherit the environment that the caller has now.
    """

    def __init__(self, survive: bool = False) -> None:
        super().__init__(survive, os.environ, steps=False, cores=math.inf)


_spares: list[tuple[object, Local]] = []


@contextlib.contextmanager
def ahead() -> Iterator[None]:
    """Has a launcher whose jobs survive get ready, while the caller does what comes before its need for one."""
    _spares.append((_heritage(), Local(survive=True)))
    try:
        yield
    finally:
        while _spares:
            _spares.pop()[1].close()


def local(survive: bool) -> Local:
    """The one from `ahead`, unless its jobs would inherit something that the caller has changed since."""
    if survive and _spares:
        heritage, spare = _spares.pop()
        if heritage == _heritage():
            return spare
        spare.close()
    return Local(survive)


def _heritage() -> object:
    os.umask(umask := os.umask(0o077))
    limits = [resource.getrlimit(number) for name, number in vars(resource).items() if name.startswith("RLIMIT_")]
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
    return dict(os.environb), umask, limits, cores, os.nice(0), os.getuid(), os.getgid(), os.getpid()


class Steps(Proxy):
    """Packs jobs, in order, into the Slurm allocation that the caller is in, or into `cores` of its cores."""

    def __init__(self, survive: bool = False, cores: int | None = None) -> None:
        from synchro.launchers import slurm

        if not (allocated := sum(slurm.cores_by_node())):
            raise LaunchError('the launcher "steps" works only inside a Slurm allocation; outside one, use "pilot"')
        super().__init__(survive, os.environ, steps=True, cores=min(cores or allocated, allocated))
