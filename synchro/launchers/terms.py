"""What a launcher asks of a batch scheduler, and the allocation that a group of jobs needs."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from synchro.core.errors import suggest
from synchro.launchers.job import Job, LaunchError

SCHEDULERS = {"slurm": "sbatch", "pbs": "qsub", "lsf": "bsub", "flux": "flux"}
"""With the command that shows that one is installed."""

_PLACE = ("queue", "account", "reservation")


@dataclass
class Terms:
    """A job's own queue, account, reservation and wall time come before these."""

    scheduler: str = "slurm"
    queue: str | None = None
    account: str | None = None
    reservation: str | None = None
    wall_time: float | None = None
    """Of each allocation. By default the queue's own."""
    nodes: int | None = None
    """By default Slurm chooses, and the others give one."""
    options: Mapping[str, str] = field(default_factory=dict)
    """Further flags of the submitting command, without their dashes. Slurm's take "" for no value."""
    poll: float = 10
    """Seconds between questions to the scheduler. The end of a job is seen sooner, in its folder."""
    patience: float = 3600
    """Seconds for which a scheduler that does not answer is tried again."""
    cores: int | None = None
    """Makes it a pilot of this size."""
    idle: float = 60
    """Seconds without a job after which a pilot ends."""

    def __post_init__(self) -> None:
        if self.scheduler not in SCHEDULERS:
            raise LaunchError(f'there is no scheduler "{self.scheduler}"{suggest(self.scheduler, SCHEDULERS)}')
        for name in ("nodes", "cores"):
            if (value := getattr(self, name)) is not None and not (isinstance(value, int) and value > 0):
                raise LaunchError(f"the launcher has {name}={value!r}; give a whole number, 1 or more")
        for name in ("wall_time", "poll", "patience", "idle"):
            if (value := getattr(self, name)) is not None and not (isinstance(value, int | float) and 0 < value < 1e9):
                raise LaunchError(f"the launcher has {name}={value!r}; give a number of seconds above 0")
        if self.cores and (self.nodes or 1) > 1 and self.scheduler != "slurm":
            raise LaunchError("only on Slurm can a pilot have several nodes")
        if self.options and self.scheduler == "flux":
            raise LaunchError("PSI/J passes no options to Flux")


@dataclass(frozen=True)
class Request:
    """An allocation of `tasks` places with `cores` cores each."""

    tasks: int
    cores: int = 1
    queue: str | None = None
    account: str | None = None
    reservation: str | None = None
    wall_time: float | None = None
    start_time: float | None = None
    memory: int | None = None
    """Bytes for each core."""
    gpus: int | None = None
    idle: float | None = None
    """Set for a pilot."""
    label: str = "pilot"

    @property
    def minutes(self) -> int | None:
        """The wall time as schedulers count it. To them 0 means no limit."""
        return None if self.wall_time is None else max(1, math.ceil(self.wall_time / 60))


def request_for(jobs: Sequence[Job], terms: Terms, now: float) -> Request:
    """The pilot that takes these jobs, or an allocation that holds them all at once."""
    place = {}
    for name in _PLACE:
        if len(asked := {getattr(job, name) for job in jobs} - {None}) > 1:
            raise LaunchError(f"jobs that start together need the same {name}, not {' and '.join(sorted(asked))}")
        place[name] = asked.pop() if asked else getattr(terms, name)
    start = max(job.start_time or 0 for job in jobs)
    if terms.cores and start <= now:  # one that may not start yet would hold up the pilot's queue
        if (width := sum(job.width for job in jobs)) > terms.cores:
            raise LaunchError(too_wide(width, terms.cores))
        if (longest := max(job.wall_time or 0 for job in jobs)) > (terms.wall_time or math.inf):
            raise LaunchError(f"it needs {longest:g} s, and the pilot's wall time is {terms.wall_time:g} s")
        return Request(terms.cores, **place, wall_time=terms.wall_time, idle=terms.idle)
    times = [terms.wall_time if job.wall_time is None else job.wall_time for job in jobs]
    return Request(
        sum(job.ranks or 1 for job in jobs),
        max(job.cores for job in jobs),
        **place,
        wall_time=None if None in times else max(time or 0 for time in times),
        start_time=start if start > now else None,
        memory=max(math.ceil((job.memory or 0) / job.width) for job in jobs) or None,
        gpus=sum(job.gpus or 0 for job in jobs) or None,
        label=re.sub(r"[^\w.-]+", "_", jobs[0].name or str(jobs[0].command[0]).rpartition("/")[2], flags=re.A)[-40:],
    )


def too_wide(width: int, cores: float) -> str:
    return f"it needs {width} cores at once, and the launcher has cores={cores}"
