"""What a job is, and how one can end."""

import os
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from synchro.core.errors import SynchroError
from synchro.system.failure import CHECKPOINTED

StrPath = str | os.PathLike[str]
State = Literal["exited", "cancelled", "timeout", "evicted", "error", "refused", "unstarted", "unknown"]

_PATHS = (str, os.PathLike)
_STREAMS = [("stdout", 1), ("stdout", 2), ("stderr", 1), ("stderr", 2)]


class LaunchError(SynchroError):
    """A job or a launcher is described in a way that cannot work."""


class Taken(LaunchError):
    """The folder holds an attempt already. Adopt that one, or choose another folder."""


@dataclass(eq=False)
class Job:
    """One attempt to run a command. Its folder identifies it, and serves once: a retry takes a new one."""

    command: Sequence[StrPath]
    """The program and its arguments. No shell reads them."""
    folder: StrPath
    """Gets the logs and the record of the attempt. It is made if need be, and may hold files of the caller's."""
    cwd: StrPath | None = None
    """The working folder, by default the caller's. The streams and the staged files are relative to it."""
    stdin: StrPath | None = None
    stdout: StrPath | int | None = None
    """A file, by default `stdout` in the folder. 1 or 2 is that stream of the caller, for `Local()` only."""
    stderr: StrPath | int | None = None
    """Likewise. It may name the same file as `stdout`."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Added to the environment that the caller had when it made the launcher."""
    ranks: int | None = None
    """Starts the command as that many MPI ranks."""
    cores: int = 1
    """For each rank."""
    memory: int | None = None
    """Bytes, for all ranks together. Only a scheduler enforces it."""
    gpus: int | None = None
    """For all ranks together. Only a scheduler assigns them."""
    wall_time: float | None = None
    """Seconds from its start, after which it is stopped as if cancelled."""
    grace: float = 10.0
    """Seconds between TERM and KILL, in which it can checkpoint."""
    queue: str | None = None
    account: str | None = None
    reservation: str | None = None
    start_time: float | None = None
    """It starts no earlier than this `time.time()`."""
    stage_in: Sequence[tuple[StrPath, StrPath]] = ()
    """(source, target): files or folders, as paths or fsspec URLs, copied where the job runs, before it."""
    stage_out: Sequence[tuple[StrPath, StrPath]] = ()
    """Likewise, after it has exited with status 0. Local targets are on disk before the job counts as ended."""
    name: str | None = None
    """For messages, and the scheduler's queue."""
    preload: Mapping[str, str] | None = None
    """Says that the command is `python -P -m MODULE ...`, and that all it does is to call the module's `main()`.
    The job may then be a fork of a process that has imported it, and these modules if they are in these files."""

    def __post_init__(self) -> None:
        if isinstance(self.command, str | bytes | os.PathLike) or not self.command:
            raise LaunchError(f"a job's command is a list of the program and its arguments, not {self.command!r}")
        for name in ("ranks", "cores", "memory", "gpus"):
            if (value := getattr(self, name)) is not None and not (isinstance(value, int) and value > 0):
                raise LaunchError(f"{self} has {name}={value!r}; give a whole number, 1 or more")
        for name in ("wall_time", "grace", "start_time"):
            if (value := getattr(self, name)) is not None and not (
                isinstance(value, int | float) and 0 <= value < 1e11
            ):
                raise LaunchError(f"{self} has {name}={value!r}; give a number of seconds, 0 or more")
        for value in (*self.command, *self.env, *self.env.values()):
            if not isinstance(value, _PATHS):
                raise LaunchError(f"{self} has {value!r} in its command or environment; give text or a path")
        for name in ("name", "queue", "account", "reservation"):
            if not isinstance(value := getattr(self, name), str | None):
                raise LaunchError(f"{self} has {name}={value!r}; give text")
        for name in ("folder", "cwd", "stdin", "stdout", "stderr"):
            value = getattr(self, name)
            if not (isinstance(value, _PATHS) or (value is None and name != "folder") or (name, value) in _STREAMS):
                raise LaunchError(f"{self} has {name}={value!r}; give a path")
        for pair in (*self.stage_in, *self.stage_out):
            if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(isinstance(end, _PATHS) for end in pair)):
                raise LaunchError(f"{self} is to stage {pair!r}; give pairs of a source and a target")
        if self.preload is not None and (len(self.command) < 4 or list(self.command[1:3]) != ["-P", "-m"]):
            raise LaunchError(f"{self} has modules to preload, so its command must be python -P -m MODULE")
        self.folder = os.path.abspath(self.folder)

    @property
    def width(self) -> int:
        """The cores of all its ranks."""
        return self.cores * (self.ranks or 1)

    def check_streams(self) -> None:
        """For a launcher whose jobs outlive their caller."""
        if isinstance(self.stdout, int) or isinstance(self.stderr, int):
            raise LaunchError(f"{self} may outlive its caller, so it cannot write to the caller's streams; name files")

    def fields(self) -> dict[str, Any]:
        """What rebuilds it in another process: the fields that are set, and the working folder."""
        chosen = {name: value for name, value in vars(self).items() if value is not None and value != ()}
        return chosen | {"cwd": os.path.abspath(self.cwd or "."), "command": list(self.command), "env": dict(self.env)}

    def __str__(self) -> str:
        return f'the job "{self.name or self.command[0]}"'


@dataclass
class Ended:
    """How a job ended. None of its processes remains.

    | state | meaning |
    |---|---|
    | exited | by itself, with `status` |
    | cancelled | by `cancel`, or with its caller |
    | timeout | at its wall time |
    | evicted | its allocation ended under it |
    | error | the command could not be started, or a file not be staged |
    | refused | it never ran: the scheduler or pilot would not take it, or its group could not start |
    | unstarted | it never ran and never will: its caller died, or its allocation ended, first |
    | unknown | it started, and is gone without a record of its end |
    """

    job: Job
    state: State
    status: int | None = None
    """The command's exit status, or minus the signal that killed it, if it ran and that is known."""
    reason: str = ""
    started: float | None = None
    """As `time.time()` where it ran, like `finished`."""
    finished: float | None = None

    @property
    def ok(self) -> bool:
        return self.state == "exited" and self.status == 0

    @property
    def checkpointed(self) -> bool:
        """It asks to be run again, whether it stopped by itself or was told to."""
        return self.status == CHECKPOINTED

    @classmethod
    def of(cls, job: Job, record: Mapping[str, Any]) -> "Ended":
        get = record.get
        return cls(job, record["state"], get("status"), get("reason", ""), get("started"), get("finished"))

    def __str__(self) -> str:
        if self.state != "exited":
            return f"{self.state}: {self.reason}" if self.reason else self.state
        return f"killed by signal {-self.status}" if self.status and self.status < 0 else f"exit status {self.status}"


def program(
    *arguments: StrPath,
    workers: int,
    folder: StrPath,
    predicates: Iterable[StrPath] = (),
    record: StrPath | None = None,
    **settings: Any,
) -> Job:
    """The job that `synchro run -n WORKERS ARGUMENTS` is: a script, or "-m" and a module, and its arguments.

    `settings` are further fields of the Job.
    """
    if not arguments or not isinstance(workers, int) or workers < 1:
        raise LaunchError("a program needs a script, and 1 or more workers")
    env = dict(settings.pop("env", {}))
    for file in predicates:
        if not os.path.isfile(file):
            raise LaunchError(f"there is no predicate file {file}")
        if os.pathsep in (path := os.path.realpath(file)):
            raise LaunchError(f'the path of a predicate file cannot hold "{os.pathsep}": {path}')
        earlier = env.get("SYNCHRO_PREDICATES", os.environ.get("SYNCHRO_PREDICATES", ""))
        env["SYNCHRO_PREDICATES"] = earlier + os.pathsep + path
    if record:
        try:
            os.makedirs(record, exist_ok=True)
        except OSError as error:
            raise LaunchError(f"cannot record in {record}: {error.strerror}") from None
        env["SYNCHRO_RECORD"] = os.path.realpath(record)
    # Passed in the environment, since mpiexec takes an argument such as ":" for its own.
    env["SYNCHRO_ARGUMENTS"] = shlex.join(map(os.fsdecode, arguments))
    env["SYNCHRO_WORLD_SIZE"] = str(workers + 1)
    settings.setdefault("name", os.path.basename(next(each for each in arguments if each != "-m")))
    return Job([sys.executable, "-P", "-m", "synchro.launchers.rank"], folder, env=env, ranks=workers + 1, **settings)
