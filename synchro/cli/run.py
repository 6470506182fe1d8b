"""`synchro run`: starts a script on the workers and the synchronizer."""

import argparse
import os
from pathlib import Path

from synchro.cli import CommandError, job_arguments, mpiexec
from synchro.launchers.mpiexec import is_open_mpi
from synchro.launchers.supervision import command_line, supervise


def arguments(parser: argparse.ArgumentParser) -> None:
    job_arguments(parser)
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT is the name of a module")
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="...", help="passed on to the script")


def main(options: argparse.Namespace) -> int:
    if not options.module and not Path(options.script).exists():
        raise CommandError(f"there is no script {options.script}")
    job = mpiexec.job(options, *["-m"] * options.module, options.script, *options.arguments)
    if not is_open_mpi():  # that launcher does not let the ranks handle Ctrl-C or SIGTERM
        command, environment = command_line(job)
        os.execvpe(command[0], command, environment)
    return supervise(job)
