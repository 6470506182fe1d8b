"""`synchro flow plan`: shows a schedule, and neither runs nor writes anything."""

import argparse
import os
from collections.abc import Iterator
from typing import Any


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


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a Python flow, a DAGMan file or a WfFormat trace")
    parser.add_argument("--arg", metavar="WORD", action="append", default=[], help="for sys.argv of a Python flow")
    parser.add_argument("--json", action="store_true", help="print the plan as JSON")
    planning_arguments(parser)


def main(options: argparse.Namespace) -> int:
    import contextlib
    import json
    import sys

    from synchro.flow.planning.planner import Planner
    from synchro.flow.planning.sources import steps_of_file
    from synchro.flow.running import default_slots

    sys.dont_write_bytecode = True
    with contextlib.redirect_stdout(sys.stderr):  # a Python flow or a scheduler may print
        planner = Planner(default_slots("local"), "local", options.resources, options.scheduler, options.objective)
        plan = planner.preview(*steps_of_file(options.file, options.arg))
    print(json.dumps(plan) if options.json else "\n".join(_lines(plan)))
    return 0


def _lines(plan: dict[str, Any]) -> Iterator[str]:
    from synchro.view.text import duration, printable

    critical, rows = set(plan["critical_path"]), plan["schedule"]
    table = [("", "start", "end", "resource", "cores", "task")]
    for row in rows:
        task = row["task"] + (f" ({row['implementation']})" if row["implementation"] not in (None, row["task"]) else "")
        times = f"{row['start']:,.1f}", f"{row['end']:,.1f}"
        star = "*" * (row["task"] in critical)
        table.append((star, *times, row["resource"], str(row["cores"]), printable(task)))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        padded = (f"{cell:{side}{width}}" for cell, side, width in zip(cells, "<>><><", widths, strict=True))
        yield "  ".join(padded).rstrip()
    yield f"\nmakespan       {plan['makespan']:,.1f} s" + f" ({duration(plan['makespan'])})" * (plan["makespan"] >= 100)
    if plan["cost"]:
        yield f"cost           {plan['cost']:,.2f}"
    yield f"critical path  {' -> '.join(map(printable, plan['critical_path']))}"
    if plan["open_ended"]:
        yield f"counted once   {', '.join(map(printable, plan['open_ended']))}: only a run tells how often"
    if guessed := sum(row["guessed"] for row in rows):
        yield f"guessed        {guessed:,} of {len(rows):,} durations; a run teaches them"
