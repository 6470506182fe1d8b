"""`synchro run`: starts a script on the workers and the synchronizer."""

import argparse
import os
import re
import sys
import warnings
from importlib.util import find_spec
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
    (_check_module if options.module else _check_script)(options.script)
    started = job(options, *["-m"] * options.module, options.script, *options.arguments)
    if not mpiexec.is_open_mpi():  # that launcher does not let the ranks handle Ctrl-C or SIGTERM
        command, environment = command_line(started)
        os.execvpe(command[0], command, environment)
    return supervise(started)


def _check_module(name: str) -> None:
    """Its first part only: importing a package could initialise MPI here."""
    sys.path.append(os.getcwd())
    try:
        if not (package := name.partition(".")[0]) or not find_spec(package):
            raise CommandError(f"there is no module {name}")
    finally:
        sys.path.pop()


def _check_script(name: str) -> None:
    """Says once what every rank would say."""
    if re.fullmatch(r"python[\d.]*", Path(name).name) and not os.path.isdir(name):
        raise CommandError(f'leave out "{name}"; synchro run starts the script with its own Python')
    path = Path(name, "__main__.py") if os.path.isdir(name) else Path(name)
    if not os.path.exists(path):
        raise CommandError(f"there is no script {path}")
    if path.is_file() and path.suffix not in (".pyc", ".pyz", ".zip"):
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(path.read_bytes(), path, "exec", dont_inherit=True)
        except OSError as error:
            raise CommandError(f"cannot read {path}: {error.strerror}") from None
        except (SyntaxError, ValueError) as error:
            if isinstance(error, SyntaxError) and error.lineno:
                raise CommandError(f"{path}, line {error.lineno}: {error.msg}") from None
            raise CommandError(f"{path} is not a Python script") from None
