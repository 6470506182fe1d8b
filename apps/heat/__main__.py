"""The command line of the heat solver."""

import argparse
import io
import math
import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NoReturn

from mpi4py import MPI

from synchro.apps.heat.solver import solve


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"heat: {message}\n")


def _positive(kind: Callable[[str], float], noun: str) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            if 0 < (number := kind(text)) < math.inf:
                return number
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not a {noun} above 0")

    return convert


def _options() -> argparse.Namespace:
    whole, real = _positive(int, "whole number"), _positive(float, "number")
    parser = _Parser(
        prog="synchro.apps.heat",
        description="Heats a plate from its top edge until it is steady. Status 75 means: run it again.",
    )
    add = parser.add_argument
    add("--rows", type=whole, default=64, metavar="N", help="of the plate (default: 64)")
    add("--columns", type=whole, default=64, metavar="N", help="of the plate (default: 64)")
    add("--tolerance", type=real, default=1e-6, metavar="T", help="of a cell's change (default: 1e-6)")
    add("--max-steps", type=whole, default=math.inf, metavar="N", help="stop at this step at the latest")
    add("--output", type=Path, metavar="FILE", help="write the final plate in NumPy's .npy format")
    add("--checkpoint", type=Path, metavar="FILE", help="resume from it; save on SIGTERM and time limits")
    add("--time-limit", type=real, metavar="S", help="checkpoint before S seconds, or Slurm's limit")
    add("--margin", type=real, metavar="S", help="how long before (default: a tenth, at most 300)")
    add("--json", action="store_true", help="print the result as JSON")
    options = parser.parse_args()
    if (options.time_limit or options.margin) and not options.checkpoint:
        parser.error("--time-limit and --margin need --checkpoint FILE")
    if options.time_limit and options.margin and options.margin >= options.time_limit:
        parser.error("--margin must be less than --time-limit")
    if options.checkpoint and options.output and options.checkpoint.resolve() == options.output.resolve():
        parser.error("--checkpoint and --output name the same file")
    return options


def main() -> int:
    first = MPI.COMM_WORLD.rank == 0
    with ExitStack() as stack:
        if not first:  # every rank finds the same mistake, and one says so
            stack.enter_context(redirect_stdout(io.StringIO()))
            stack.enter_context(redirect_stderr(io.StringIO()))
        options = _options()
    failure = solve(options)
    if failure and first:
        print(f"heat: {failure}", file=sys.stderr)
    return 2 if failure else 0


if __name__ == "__main__":
    sys.exit(main())
