"""`synchro run`: starts a script on the workers and the synchronizer."""

import argparse
import os
from pathlib import Path

from synchro.cli import CommandError, job_arguments
from synchro.launchers import Job, mpiexec, program
from synchro.launchers.supervision import command_line, supervise


def arguments(parser: argparse.ArgumentParser) -> None:
    job_arguments(parser)
    parser.add_argument("-m", dest="module", action="store_true", help="SCRIPT is the name of a module")
    parser.add_argument("script", metavar="SCRIPT")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="...", help="passed on to the script")


def job(options: argparse.Namespace, *arguments: str) -> Job:
    """Runs Python with `arguments` as `options` ask. It is for `supervise`, which writes no logs."""
    return program(
        *arguments,
        workers=options.n or mpiexec.default_workers(),
        folder=".",
        predicates=getattr(options, "predicates", []),
        record=getattr(options, "record", None),
    )


def main(options: argparse.Namespace) -> int:
    if not options.module and not Path(options.script).exists():
        raise CommandError(f"there is no script {options.script}")
    started = job(options, *["-m"] * options.module, options.script, *options.arguments)
    if not mpiexec.is_open_mpi():  # that launcher does not let the ranks handle Ctrl-C or SIGTERM
        command, environment = command_line(started)
        os.execvpe(command[0], command, environment)
    return supervise(started)
