"""`synchro run`: becomes the launcher, so that signals and the exit status need no go-between."""

import argparse
import os
from pathlib import Path

from synchro.cli import CommandError, mpiexec


def main(options: argparse.Namespace) -> int:
    if not Path(options.script).exists():
        raise CommandError(f"there is no script {options.script}")
    command, environment = mpiexec.job(options, options.script, *options.arguments)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        raise CommandError(f"cannot start {command[0]}: {error.strerror}") from None
