"""`synchro flow cancel`: returns when no job of the run is left, whether or not its engine was alive."""

import argparse


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN")


def main(options: argparse.Namespace) -> int:
    from synchro.flow.running import cancel

    print(f"the run is {cancel(options.folder)}, and none of its jobs is left")
    return 0
