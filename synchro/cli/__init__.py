"""The `synchro` command. Each command is a module with `arguments` and `main`, imported only when it is chosen."""

import argparse
import os
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module

from synchro.core.errors import SynchroError

COMMANDS = {
    "run": "start a program under the right MPI launcher",
    "solve": "solve a TSPLIB or knapsack file",
    "hub": "run a synchronizer whose members are programs",
    "signal": "send a signal to the programs of a hub",
    "flow": "run, resume, check and plan workflows",
    "top": "watch a program, a hub or a flow in the terminal",
    "report": "write a page, or a trace, that shows what a run did",
    "replay": "run predicates over a recording",
    "doctor": "name the MPI in use, and test threads, doorbell and clocks",
}


class CommandError(Exception):
    """Ends a command with one line."""


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def amount(text: str) -> float:
    try:
        if (number := float(text)) >= 0:
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number, 0 or more")


def job_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-n", type=count, metavar="N", help="workers; the synchronizer is one more process")
    parser.add_argument("--record", metavar="DIR", help="record reports and signals there")
    parser.add_argument("--predicates", metavar="FILE", action="append", default=[], help="attach those in FILE too")


def _offer(parser: argparse.ArgumentParser, package: str, commands: Mapping[str, str], words: Sequence[str]) -> None:
    """Lists `commands`, and fills in the one that `words` start with. One that has COMMANDS lists those in turn."""
    choices = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, purpose in commands.items():
        command = choices.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        if name in words[:1]:
            module = import_module(f"{package}.{name}")
            if hasattr(module, "COMMANDS"):
                _offer(command, module.__name__, module.COMMANDS, words[1:])
            else:
                module.arguments(command)
                command.set_defaults(command=module.__name__)


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="synchro", description="Steer MPI programs by their global state.")
    try:
        _offer(parser, __name__, COMMANDS, words)
        options = parser.parse_args(words)
        status: int = import_module(options.command).main(options)
        sys.stdout.flush()
    except (CommandError, SynchroError) as error:
        print(f"synchro: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # as into `head`; Python would try once more at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    return status
