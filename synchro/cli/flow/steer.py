"""`synchro flow steer`: does by hand what a flow's predicates can do."""

import argparse
from pathlib import Path

from synchro.cli import CommandError
from synchro.cli.signal import value


def arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", metavar="RUN")
    add("order", choices=["open", "block", "cancel", "throw"])
    add("activity", metavar="ACTIVITY", help="its full name, as `status` shows it")
    add("--event", metavar="NAME", help="the event to throw")
    add("--data", default="null", help="the value of a gate, or the data of an event: JSON, or plain text")


def main(options: argparse.Namespace) -> int:
    from synchro.flow.requests import ask

    if (options.order == "throw") != bool(options.event):
        raise CommandError("--event goes with throw, and throw needs it")
    ask(Path(options.folder), options.order, activity=options.activity, event=options.event, data=value(options.data))
    return 0
