"""`synchro flow resume`: adopts the jobs that still run, and goes on. Its exit status is like that of `run`."""

import argparse

from synchro.cli.flow.run import engine_arguments, settings


def arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="RUN")
    add("--accept-changes", action="store_true", help="keep the results so far, and run the rest of a changed flow")
    add("--file", metavar="FILE", help="the flow's file, if it was moved")
    engine_arguments(parser)


def main(options: argparse.Namespace) -> int:
    from synchro.flow.running import resume

    return resume(options.folder, None, settings(options), None, options.accept_changes, options.file).status
