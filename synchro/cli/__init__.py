"""The `synchro` command. Each command imports what it needs only when it runs."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module


class CommandError(Exception):
    """Ends a command with one line."""


def _workers(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of workers, 1 or more")
    return int(text)


def _amount(text: str) -> float:
    try:
        if (number := float(text)) >= 0:
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number, 0 or more")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="synchro", description="Steer MPI programs by their global state.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    job = argparse.ArgumentParser(add_help=False)
    job.add_argument("-n", type=_workers, metavar="N", help="workers; the synchronizer is one more process")
    job.add_argument("--record", metavar="DIR", help="record reports and signals there")
    job.add_argument("--predicates", metavar="FILE", action="append", default=[], help="attach those in FILE too")

    run = commands.add_parser("run", parents=[job], help="start a program under the right MPI launcher")
    run.add_argument("-m", dest="module", action="store_true", help="SCRIPT is the name of a module")
    run.add_argument("script", metavar="SCRIPT")
    run.add_argument("arguments", nargs=argparse.REMAINDER, metavar="...", help="passed on to the script")

    solve = commands.add_parser("solve", parents=[job], help="solve a TSPLIB or knapsack file")
    solve.add_argument("kind", choices=["tsp", "knapsack"])
    solve.add_argument("file", metavar="FILE")
    solve.add_argument("--time-limit", type=_amount, metavar="S", help="stop after S seconds, with a bracket")
    solve.add_argument("--gap", type=_amount, default=0, metavar="G", help="stop within this fraction of the optimum")
    solve.add_argument("--checkpoint", metavar="FILE", help="resume from FILE, and save to it")
    solve.add_argument("--instance", type=_workers, metavar="K", help="of a file with several, solve the K-th only")
    solve.add_argument("--tour", metavar="FILE", help="write the tour as a TSPLIB .tour file")
    solve.add_argument("--json", action="store_true", help="print the result as JSON")

    replay = commands.add_parser("replay", help="run predicates over a recording")
    replay.add_argument("run", metavar="RUN", help="a folder given to --record, or one file in it")
    replay.add_argument("--predicates", metavar="FILE", action="append", help="without it, list the recorded signals")
    replay.add_argument("--json", action="store_true", help="print the signals as JSON")

    doctor = commands.add_parser("doctor", help="name the MPI in use, and test threads, doorbell and clocks")
    doctor.add_argument("-n", type=_workers, default=2, metavar="N", help="workers to test with")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        status: int = import_module(f"synchro.cli.{options.command}").main(options)
    except CommandError as error:
        print(f"synchro: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return status
