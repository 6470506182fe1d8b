"""`synchro flow run`: exit status 0 if the flow is done, 1 or its own if it failed, and 130 if it was stopped."""

import argparse
import contextlib
import gc
from typing import TYPE_CHECKING

from synchro.cli import count
from synchro.cli.flow.plan import planning_arguments

if TYPE_CHECKING:
    from synchro.flow.running import Settings


def engine_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--slots", type=count, metavar="N", help="cores in use at once (default: this host's; 100 on a cluster)")
    add("--launcher", metavar="NAME", help="local (the default), slurm, pilot, ...")
    add("--bind", metavar="ADDRESS", help="where the hub listens (default: loopback, or on a cluster every address)")
    add("--advertise", metavar="HOST", help="where jobs reach the hub (default on a cluster: this host's name)")
    add("--quiet", action="store_true", help="print no progress")
    planning_arguments(parser)


def settings(options: argparse.Namespace) -> "Settings":
    from synchro.flow.running import Settings

    return Settings(**{name: getattr(options, name) for name in Settings.__dataclass_fields__})


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a Python flow, a DAGMan file, a WfFormat trace or a PNML net")
    parser.add_argument("--dir", metavar="RUN", help="the run's folder (default: a new one, named after FILE)")
    parser.add_argument("--arg", action="append", default=[], metavar="WORD", help="add WORD to the file's sys.argv")
    engine_arguments(parser)


def main(options: argparse.Namespace) -> int:
    from synchro.flow.bulk import in_bulk

    with in_bulk():
        from synchro.launchers.local import ahead

    with ahead() if options.launcher in (None, "local") else contextlib.nullcontext():
        with in_bulk():
            from synchro.flow.loading import load
            from synchro.flow.running import run

        gc.freeze()  # the modules stay, so no collection need go through them
        return run(load(options.file, options.arg), options.dir, settings(options)).status
