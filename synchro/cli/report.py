"""`synchro report`: writes a page, or a trace, of what a run did."""

import argparse
import sys
from pathlib import Path

from synchro.cli import CommandError

_RUNS = 12


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a folder given to --record, a file in it, or a flow's")
    parser.add_argument(
        "-o",
        "--output",
        metavar="PAGE",
        type=Path,
        default=Path("report.html"),
        help="an HTML page, by default report.html; or with the suffix .json, a Chrome trace for Perfetto",
    )


def main(options: argparse.Namespace) -> int:
    from synchro.storage import replacing
    from synchro.view import page, text, trace
    from synchro.view.folder import UNREADABLE, Folder

    output: Path = options.output
    if output.is_dir() or not output.parent.is_dir():
        raise CommandError(f"{output} is a folder" if output.is_dir() else f"there is no folder {output.parent}")
    try:
        _spare_stored_file(output)
        runs, notes = Folder(options.run).read_some(_RUNS)
        notes = [text.printable(note, 1000) for note in notes]
        content = trace.trace(runs) if output.suffix.lower() == ".json" else page.page(runs, notes)
        # A rename would put a file in the place of a device or a link, such as /dev/stdout.
        special = output.is_symlink() or (output.exists() and not output.is_file())
        with output.open("wb") if special else replacing(output) as file:
            file.write(content.encode(errors="backslashreplace"))
    except UNREADABLE as error:
        raise CommandError(text.printable(str(error), 1000)) from None
    except OSError as error:
        raise CommandError(f"{str(error.filename or output).removesuffix('.partial')}: {error.strerror}") from None
    for note in [*notes, f"wrote {output}"]:
        print(f"synchro: {note}", file=sys.stderr)
    return 0


def _spare_stored_file(output: Path) -> None:
    if output.is_file():
        with output.open("rb") as file:
            if file.read(8) == b"synchro ":
                raise CommandError(f"{output} is one of synchro's own files; name another for the report")
