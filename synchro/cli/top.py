"""`synchro top`: watches a run's folder in the terminal, or prints it once."""

import argparse
import io
import sys
from pathlib import Path

from synchro.cli import CommandError

_RUNS, _WIDTH, _HEIGHT = 6, 132, 60


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a folder given to --record, a file in it, or a flow's")
    parser.add_argument("--once", action="store_true", help="print it and end, as when the output is no terminal")


def main(options: argparse.Namespace) -> int:
    from rich.console import Console

    from synchro.view import live, screen, text
    from synchro.view.folder import UNREADABLE, Folder

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    folder, console = Folder(options.run), Console(width=None if sys.stdout.isatty() else _WIDTH)
    try:
        if sys.stdout.isatty() and not console.is_dumb_terminal and not options.once:
            if not options.run.is_dir():  # a folder may be empty only as yet
                folder.read(options.run)
            live.watch(folder, console)
            return 0
        runs, notes = folder.read_some(_RUNS)
        for run in runs:
            if len(runs) > 1:
                console.print(("\n" * (run is not runs[0])) + text.printable(str(run.path)), markup=False, emoji=False)
            console.print(*screen.lines(run.sheet(), console.width, _HEIGHT)[0], sep="\n")
    except (*UNREADABLE, OSError) as error:
        raise CommandError(text.printable(str(error), 1000)) from None
    for note in notes:
        print(f"synchro: {text.printable(note, 1000)}", file=sys.stderr)
    return 0
