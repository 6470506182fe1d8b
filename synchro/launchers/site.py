"""Turns a job into a command line and an environment, for this host or the Slurm allocation around it."""

import itertools
import os
import signal
from collections.abc import Sequence

from synchro.launchers import environment, processes
from synchro.launchers.job import Job, LaunchError, StrPath

# With these, mpiexec would spread the ranks over the allocation, from its first node on.
_NODE_LISTS = (b"SLURM_JOBID", b"SLURM_NODELIST", b"SLURM_JOB_NODELIST")


class Site:
    def __init__(self, steps: bool) -> None:
        """With `steps`, Slurm places the jobs in the allocation that this process is in."""
        self.identity = {**processes.machine(), "keeper": os.getpid(), "since": processes.clock()}
        self._steps = steps and "SLURM_JOB_ID" in os.environ
        self._many_nodes = self._steps and os.environ.get("SLURM_JOB_NUM_NODES", "1") != "1"
        self._prefix, self._numbers = os.urandom(6).hex(), itertools.count()
        self._inherited = {os.fsencode(k): os.fsencode(v) for k, v in environment.for_jobs(os.environ).items()}
        self._outer_marks = os.environ.get(processes.MARKS, "")
        if os.environ.keys() & environment.RANK_MARKS and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, range(os.cpu_count() or 1))  # the caller's mpiexec may have bound it to a core

    def new_mark(self) -> str:
        return f"{self._prefix}-{next(self._numbers)}"

    def environment(self, job: Job, mark: str) -> dict[bytes, bytes]:
        variables = self._inherited.copy()
        variables[b"PWD"] = os.fsencode(job.cwd or "")
        for name, value in job.env.items():
            variables[os.fsencode(name)] = os.fsencode(value)
        variables[processes.MARKS.encode()] = f"{self._outer_marks} {mark}".lstrip().encode()
        return variables

    def needs_all(self, group: Sequence[Job]) -> bool:
        """Whether Slurm could make some of a group wait for other jobs, although the cores add up."""
        lumpy = (job.memory or job.gpus or (self._many_nodes and job.cores > 1) for job in group)
        return self._steps and len(group) > 1 and any(lumpy)

    def find(self, job: Job) -> str:
        """The job's program, on the job's own PATH. Called in its working folder."""
        import shutil

        if not (path := shutil.which(os.fspath(job.command[0]), path=job.env.get("PATH"))):
            raise LaunchError(f"cannot start {job.command[0]}: there is no such program, or it is not executable")
        return path

    def command(self, job: Job, mark: str) -> tuple[Sequence[StrPath], dict[bytes, bytes], bool]:
        """The command line, its environment, and whether that makes a Slurm step."""
        command, variables = job.command, self.environment(job, mark)
        placed = job.ranks or self._many_nodes or (self._steps and job.gpus)
        if placed or "PATH" in job.env:
            command = [self.find(job), *command[1:]]
        if not placed:
            return command, variables, False
        import shlex

        from synchro.launchers import mpiexec, slurm

        if ":" in command:  # mpiexec and srun would take it for the start of another program
            command = ["/bin/sh", "-c", "exec " + shlex.join(map(os.fsdecode, command))]
        if job.ranks:
            variables[b"SYNCHRO_WORLD_SIZE"] = b"%d" % job.ranks
        chosen = job.env.get("SYNCHRO_MPIEXEC", os.environ.get("SYNCHRO_MPIEXEC", ""))
        if self._steps and not (job.ranks and (chosen or slurm.mpi_type() is None)):
            if job.ranks and (kind := slurm.mpi_type()):
                variables.setdefault(b"SLURM_MPI_TYPE", kind.encode())
            return [*slurm.step(job, mark), *command], variables, True
        launcher = mpiexec.launcher(job.ranks or 1, chosen)
        if not chosen and not self._many_nodes and not launcher[0].endswith("srun"):
            for name in _NODE_LISTS:
                variables.pop(name, None)
        return [*launcher, *command], variables, False

    def blocked_signals(self, command: Sequence[StrPath]) -> tuple[int, ...]:
        """At Slurm's TERM, Open MPI's launcher would kill the ranks within a second. They do not inherit the block."""
        return (signal.SIGTERM,) if self._steps and not self._many_nodes and "--oversubscribe" in command[1:2] else ()

    def signal_step(self, mark: str, number: int) -> bool:
        from synchro.launchers import slurm

        return slurm.signal_step(os.environ["SLURM_JOB_ID"], mark, signal.Signals(number))
