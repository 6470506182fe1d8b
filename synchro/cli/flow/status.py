"""`synchro flow status`: a run's state, and those of its activities."""

import argparse
import dataclasses
import json

_ROWS = 40
_FIRST = ("failed", "running", "suspended", "queued", "interrupted")


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="RUN")
    parser.add_argument("--all", action="store_true", help=f"list every activity, not at most {_ROWS}")
    parser.add_argument("--json", action="store_true", help="print every activity and attempt as JSON")


def main(options: argparse.Namespace) -> int:
    from synchro.flow.reader import Run

    run = Run(options.folder)
    activities, counts = list(run.activities.values()), run.counts()
    if options.json:
        facts = {name: getattr(run, name) for name in ("name", "state", "error", "started", "ended")}
        print(json.dumps(facts | {"counts": counts, "activities": list(map(dataclasses.asdict, activities))}))
        return 0
    lines = [f"{run.name}: {run.state}" + "".join(f", {count:,} {state}" for state, count in counts.most_common())]
    if not options.all and len(activities) > _ROWS:
        activities.sort(key=lambda each: _FIRST.index(each.state) if each.state in _FIRST else len(_FIRST))
        del activities[_ROWS:]
    width = max((len(each.name) for each in activities), default=0)
    for each in activities:
        folder = f"{run.path}/{each.attempts[-1].folder}" if each.attempts else ""
        lines.append(f"  {each.name:{width}}  {each.state:11} {folder}  {each.error or ''}".rstrip())
    if more := len(run.activities) - len(activities):
        lines.append(f"  and {more:,} more; --all lists them")
    if run.error and not counts["failed"]:
        lines.append(run.error)
    if run.state not in ("running", "done"):
        lines.append(f"go on with `synchro flow resume {run.path}`")
    for line in lines:
        print("".join(each if each.isprintable() else " " for each in line))
    return 0
