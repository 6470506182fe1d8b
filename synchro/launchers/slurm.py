"""What PSI/J does not offer on Slurm: job steps, and finding a job by its name."""

import math
import os
import signal
import subprocess

from synchro.launchers import environment
from synchro.launchers.job import Job


def ask(*command: str, timeout: float = 60) -> str:
    """Raises SubprocessError or OSError if Slurm does not answer."""
    clean = environment.for_submission(os.environ)  # a user's SQUEUE_STATES and the like would hide jobs
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout, env=clean, check=True
    ).stdout


def step(job: Job, name: str) -> list[str]:
    """The start of a command line that takes the job's share of the allocation, and no more."""
    memory = f"--mem-per-cpu={math.ceil(job.memory / job.width / 2**20)}M" if job.memory else "--mem=0"
    shape = [f"--ntasks={job.ranks or 1}", f"--cpus-per-task={job.cores}", memory]
    nodes = min(job.ranks or 1, int(os.environ.get("SLURM_JOB_NUM_NODES", 1)))
    shape += [f"--nodes=1-{nodes}", f"--gpus={job.gpus}" if job.gpus else "--gres=none"]
    return ["srun", "--exact", "--kill-on-bad-exit", "--export=ALL", "--input=0", f"--job-name={name}", *shape]


def signal_step(allocation: str, name: str, number: signal.Signals) -> bool:
    """Reaches the tasks on every node; srun itself would kill them on TERM. False if there is no such step."""
    try:
        for line in ask(
            "squeue", "--noheader", "--steps", f"--jobs={allocation}", "--format=%i %j", timeout=10
        ).splitlines():
            if line.split()[1:] == [name]:
                ask("scancel", f"--signal={number.name}", line.split()[0], timeout=10)
                return True
    except (OSError, subprocess.SubprocessError):
        pass
    return False
