"""What a keeper needs of the Slurm allocation that it is in: its size, its end, and job steps."""

import math
import os
import re
import signal
import subprocess
import time
from functools import cache

from synchro.launchers import environment, mpiexec
from synchro.launchers.job import Job, LaunchError


def _ask(*command: str) -> str:
    """Raises SubprocessError or OSError if Slurm does not answer."""
    # A user's SQUEUE_STATES and the like would hide jobs.
    clean = environment.for_submission(os.environ) | {"SLURM_TIME_FORMAT": "%s"}
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=10, env=clean, check=True
    ).stdout


def cores_by_node() -> list[int]:
    """Empty outside an allocation."""
    counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    return [int(cores) for cores, nodes in counts for _ in range(int(nodes or 1))]


def seconds_left() -> float:
    """Infinite if there is no limit, or no answer."""
    try:
        return int(_ask("squeue", "--noheader", f"--jobs={os.environ['SLURM_JOB_ID']}", "--format=%e")) - time.time()
    except (KeyError, ValueError, OSError, subprocess.SubprocessError):
        return math.inf


@cache
def mpi_type() -> str | None:
    """The `--mpi` with which srun gives the ranks one world: "" for the site's default, or None if there is none."""
    if mpiexec.wheel() == "Open MPI":  # it lacks Slurm's PMI
        return None
    if "SLURM_MPI_TYPE" in os.environ:
        return ""
    if mpiexec.wheel():
        return "pmi2"
    try:
        if not re.search(r"(?m)^MpiDefault\s*= (none|\(null\))", _ask("scontrol", "show", "config")):
            return ""
        if mpiexec.vendor() == "Open MPI":
            return "pmix" if re.search(r"pmix_v\d", _ask("srun", "--mpi=list")) else None
    except (OSError, subprocess.SubprocessError):
        return ""
    return "pmi2"


def step(job: Job, name: str) -> list[str]:
    """The start of a command line that takes the job's share of the allocation, and no more."""
    if sum(cores // job.cores for cores in cores_by_node()) < (job.ranks or 1):
        raise LaunchError(f"it needs {job.cores} cores on one node, and the allocation's nodes have {cores_by_node()}")
    memory = "--mem=0"  # all that the allocation has, without taking it from other steps
    if job.memory and any(os.environ.get(f"SLURM_MEM_PER_{unit}", "0") not in ("0", "1") for unit in ("CPU", "NODE")):
        memory = f"--mem-per-cpu={math.ceil(job.memory / job.width / 2**20)}M"
    shape = [f"--ntasks={job.ranks or 1}", f"--cpus-per-task={job.cores}", memory]
    nodes = min(job.ranks or 1, int(os.environ.get("SLURM_JOB_NUM_NODES", 1)))
    shape += [f"--nodes=1-{nodes}", f"--gpus={job.gpus}" if job.gpus else "--gres=none"]
    return ["srun", "--exact", "--kill-on-bad-exit", "--export=ALL", "--input=0", f"--job-name={name}", *shape]


def signal_step(allocation: str, name: str, number: signal.Signals) -> bool:
    """Reaches the tasks on every node; srun itself would kill them on TERM. False if there is no such step."""
    try:
        for line in _ask("squeue", "--noheader", "--steps", f"--jobs={allocation}", "--format=%i %j").splitlines():
            if line.split()[1:] == [name]:
                _ask("scancel", f"--signal={number.name}", line.split()[0])
                return True
    except (OSError, subprocess.SubprocessError):
        pass
    return False
