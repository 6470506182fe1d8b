"""`synchro flow plan`: shows a schedule, and neither runs nor writes anything."""

import argparse
import os


def _resources(text: str) -> str:
    return text if text.lstrip("-").isdecimal() else os.path.abspath(text)


def _scheduler(text: str) -> str:
    return os.path.abspath(text) if ":" in text else text


def planning_arguments(parser: argparse.ArgumentParser) -> None:
    """Those that `run` and `resume` take too."""
    group = parser.add_argument_group("planning")
    group.add_argument("--resources", type=_resources, metavar="N|FILE", help="N equal resources, or a TOML file")
    names = "default, heft, random, best-of-n, annealing, game, or FILE.py:FUNCTION"
    group.add_argument("--scheduler", type=_scheduler, metavar="NAME", help=names)
    group.add_argument("--objective", metavar="AIM", help="time, cost, or what an hour less of waiting is worth")
