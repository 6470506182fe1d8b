"""`synchro run`: becomes the launcher, so that signals and the exit status need no go-between."""

import argparse
import os
from pathlib import Path

from synchro.cli import CommandError, mpiexec


def main(options: argparse.Namespace) -> int:
    if not options.module and not Path(options.script).exists():
        raise CommandError(f"there is no script {options.script}")
    command, environment = mpiexec.job(options, *["-m"] * options.module, options.script, *options.arguments)
    os.execvpe(command[0], command, environment)
