"""A program of a fleet: how it is started, where it runs, and what has become of it."""

import contextlib
import math
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from synchro import launchers
from synchro.core.errors import SynchroError, suggest
from synchro.flow.planning.resources import Resource
from synchro.launchers import Ended, Job

_NAME = re.compile(r"\w[\w.+=,@-]{0,99}")
_SETTINGS = {
    *("cwd", "stdin", "stdout", "stderr", "env", "cores", "memory", "gpus"),
    *("wall_time", "grace", "queue", "account", "predicates", "record"),
}


class FleetError(SynchroError):
    """A fleet was given an order that cannot work, or its programs have failed."""


class Place(NamedTuple):
    resource: str
    workers: int

    def __str__(self) -> str:
        return f"{self.resource} with {self.workers} worker{'s' * (self.workers > 1)}"


@dataclass(eq=False)
class Program:
    """The fleet changes it; predicates only read it."""

    name: str
    arguments: tuple[str, ...]
    folder: Path
    workers: int
    max_workers: int | None
    checkpoint: Path | None
    retries: int
    """Those that are left."""
    mpi: bool
    settings: dict[str, Any]
    status: str = "waiting"
    """One of waiting, starting, running, moving and stopping; then finished, checkpointed, stopped or failed."""
    place: Place | None = None
    """Where it has its cores, if it has any."""
    target: Place | None = None
    """Where it goes next. While it is moving, those cores are kept for it."""
    history: list[Place] = field(default_factory=list)
    """The place of each attempt."""
    ended: Ended | None = None
    """How its last attempt ended."""
    avoid: set[str] = field(default_factory=set)
    """The resources on which it has failed after a move."""
    ignores: bool = False
    """Whether it has ignored the checkpoint signal."""
    startup: float = 0.0
    """Seconds from its latest start until it joined the hub."""

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise FleetError(
                f"start() takes the program's name first, then its script; a name is up to 100 letters, digits "
                f"and .+=,@-_, not {self.name!r:.120}"
            )
        for setting in self.settings.keys() - _SETTINGS:
            known = _SETTINGS | {"workers", "max_workers", "on", "checkpoint", "retries", "mpi"}
            raise FleetError(f'{self.name} has the unknown setting "{setting}"{suggest(setting, known)}')
        if self.arguments in ((), ("-m",)):
            raise FleetError(f'{self.name} needs a script, or "-m" and a module, after its name')
        self.check_workers(self.workers)
        if self.max_workers is not None:
            self.check_workers(self.max_workers)
            if self.max_workers < self.workers:
                raise FleetError(f"{self.name} has {self.workers} workers, which is more than its max_workers")
        cwd = self.settings["cwd"] = Path(self.settings.get("cwd") or ".").absolute()
        if self.arguments[0] != "-m" and not (cwd / self.arguments[0]).exists():
            raise FleetError(f"there is no script {cwd / self.arguments[0]} for {self.name}")
        files = self.settings.get("predicates", ())
        self.settings["predicates"] = [files] if isinstance(files, str | os.PathLike) else list(files)
        self.checkpoint = self.checkpoint and cwd / self.checkpoint
        self.job(Resource(""), self.workers, self.folder, {})  # for its checks, which must not wait until it has cores

    def check_workers(self, workers: object) -> None:
        if not isinstance(workers, int) or not 1 <= workers <= (math.inf if self.mpi else 1):
            wanted = "a whole number, 1 or more" if self.mpi else "1, since it has mpi=False"
            raise FleetError(f"{self.name} cannot have {workers!r} workers; give {wanted}")

    @property
    def cores(self) -> int:
        """For each worker."""
        return int(self.settings.get("cores", 1))

    @property
    def movable(self) -> bool:
        """Whether it is running, and is known to checkpoint."""
        return self.status == "running" and self.checkpoint is not None and not self.ignores

    def job(self, resource: Resource, workers: int, folder: Path, env: dict[str, str]) -> Job:
        settings = self.settings.copy()
        settings["env"] = {**resource.environment, **settings.get("env", {}), **env}
        start_time = resource.start and resource.start.timestamp()
        settings |= {"name": self.name, "reservation": resource.reservation, "start_time": start_time}
        job = launchers.program(*self.arguments, workers=workers, folder=folder, **settings)
        if self.mpi:
            return job
        return replace(job, ranks=None, env={k: v for k, v in job.env.items() if k != "SYNCHRO_WORLD_SIZE"})

    def note_resource(self, name: str) -> None:
        """For a later fleet in the same folder."""
        with contextlib.suppress(OSError):  # the launcher fails too, and says why
            self.folder.mkdir(exist_ok=True)
            (self.folder / "resource").write_text(name, "utf-8")

    def last_resource(self) -> str:
        path = self.folder / "resource"
        return path.read_text("utf-8") if path.is_file() else ""

    def attempts_on_disk(self) -> int:
        """The number of its last folder, which may be from an earlier run of the fleet."""
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        return max((int(name) for name in names if name.isdecimal()), default=0)
