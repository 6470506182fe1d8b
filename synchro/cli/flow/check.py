"""`synchro flow check`: exit status 0 if it finds no problem, 1 if it does, and 2 if the file cannot be read."""

import argparse
import contextlib
import dataclasses
import json
import sys


def _limit(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 100_000_000:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of markings from 1 to 100000000")
    return int(text)


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a Python flow, a DAGMan file, a WfFormat trace or a PNML net")
    parser.add_argument("--limit", type=_limit, metavar="N", help="visit at most N markings")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def main(options: argparse.Namespace) -> int:
    from synchro.flow.check import check_file

    with contextlib.redirect_stdout(sys.stderr):  # a Python flow may print
        report = check_file(options.file, options.limit)
    facts = dataclasses.asdict(report)
    if options.json:
        print(json.dumps(facts))
    else:
        for name, value in facts.items():
            if isinstance(value, int):
                print(f"{name.replace('_', ' '):14}{('no', 'yes')[value] if isinstance(value, bool) else f'{value:,}'}")
    lines = [f"note: {note}" for note in report.notes] + [f"problem: {problem}" for problem in report.problems]
    text = "\n".join(lines if report.problems else [*lines, "no problem found"])
    stream = sys.stderr if options.json else sys.stdout
    print(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream)
    return 1 if report.problems else 0
