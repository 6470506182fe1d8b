"""`synchro doctor`: names the MPI in use, and runs the self-test under a deadline."""

import argparse
import os
import shlex
import subprocess

from synchro.cli import count
from synchro.cli.run import job
from synchro.launchers import mpiexec
from synchro.launchers.supervision import supervise

DEADLINE = 60


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", type=count, default=2, metavar="N", help="workers to test with")


def main(options: argparse.Namespace) -> int:
    files = mpiexec.library_files()
    print(f"library   {mpiexec.library()}", *files, flush=True)
    print(f"launcher  {shlex.join(mpiexec.launcher(options.n + 1))}", flush=True)
    if mpiexec.wheel():
        on_cluster = any(name in os.environ for name in ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "LOADEDMODULES"))
        print(
            f"{'warning' if on_cluster else 'note':10}this MPI is part of the Python environment, and hides any "
            "other; on a cluster, uninstall it to use the site's",
            flush=True,
        )
    try:
        status = supervise(job(options, "-m", "synchro.cli.selftest"), DEADLINE, stdin=subprocess.DEVNULL)
    except subprocess.TimeoutExpired:
        print(f"failed    no end after {DEADLINE} s; if it stopped at threads, set SYNCHRO_THREADS=0")
        return 1
    print("failed    see above" if status else "ok")
    return min(status, 1)
