"""`synchro flow update`: adds and replaces activities and rules of a running flow, as its file now has them."""

import argparse
from pathlib import Path


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN")


def main(options: argparse.Namespace) -> int:
    from synchro.flow.requests import ask

    print(ask(Path(options.folder), "update") or "nothing has changed")
    return 0
