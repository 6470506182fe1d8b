"""`synchro flow export`: writes a workflow for Graphviz or Mermaid, or as PNML."""

import argparse
import contextlib
import os
import sys
from pathlib import Path

from synchro.cli import CommandError

_ENDINGS = {".dot": "dot", ".gv": "dot", ".mmd": "mermaid", ".mermaid": "mermaid", ".pnml": "pnml", ".xml": "pnml"}


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a Python flow, a DAGMan file, a WfFormat trace or a PNML net")
    parser.add_argument("-o", "--output", metavar="OUT", type=Path, help="write there, not to standard output")
    parser.add_argument("--format", choices=["dot", "mermaid", "pnml"], help="by default from OUT's ending, or dot")
    parser.add_argument("--net", action="store_true", help="draw places and transitions, not activities")


def main(options: argparse.Namespace) -> int:
    from synchro.flow.formats.export import export
    from synchro.storage import replacing

    output: Path | None = options.output
    form = options.format or (_ENDINGS.get(output.suffix.lower()) if output else "dot")
    if not form:
        raise CommandError(f"the ending of {output} is none of {', '.join(_ENDINGS)}; give --format")
    if output and os.path.realpath(output) == os.path.realpath(options.file):
        raise CommandError(f"{output} is the file to read; write to another")
    with contextlib.redirect_stdout(sys.stderr):  # a Python flow may print
        text = export(options.file, form, options.net).encode()
    if not output:
        sys.stdout.buffer.write(text)
        return 0
    try:
        # A device or a pipe is written to, never replaced.
        special = output.exists() and not output.is_file()
        with output.open("wb") if special else replacing(Path(os.path.realpath(output))) as file:
            file.write(text)
    except OSError as error:
        raise CommandError(f"cannot write {output}: {error.strerror}") from None
    return 0
