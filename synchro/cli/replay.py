"""`synchro replay`: prints the signals that predicates send over a recording."""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from synchro import recording
from synchro.cli import CommandError
from synchro.core.errors import SynchroError, listed
from synchro.core.fields import UnknownField
from synchro.recording import Decision, Recording
from synchro.storage import StorageError


def arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a folder given to --record, or one file in it")
    parser.add_argument("--predicates", metavar="FILE", action="append", help="without it, list the recorded signals")
    parser.add_argument("--json", action="store_true", help="print the signals as JSON")


def main(options: argparse.Namespace) -> int:
    decisions = _decisions(options.run, options.predicates)
    try:
        if options.json:
            folder = options.run if options.run.is_dir() else options.run.parent
            rows = [{"run": str(run.path.relative_to(folder)), **_as_json(vars(each))} for run, each in decisions]
            print(json.dumps(rows))
        else:
            for run, each in decisions:
                data = "" if each.data is None else f" {each.data!r}"
                cause = each.predicate or ("from outside" if run.is_hub else "OS signal")
                targets = listed(each.to, "member" if run.is_hub else "rank") if each.to else "no one"
                line = f"{each.time:12.6f} s  {cause}: {each.name}{data} to {targets}"
                print(line.encode(errors="backslashreplace").decode())
    except (StorageError, FileNotFoundError, SynchroError, UnknownField) as error:
        raise CommandError(_one_line(error)) from None
    return 0


def _decisions(path: Path, predicates: list[str] | None) -> Iterator[tuple[Recording, Decision]]:
    runs, unfit = recording.read_all(path), 0
    for run in runs:
        note = "" if run.complete else "; it was cut short, and is read to its last whole record"
        note = "; the run failed" if run.failure else note
        members = f"{run.members} {'member' if run.is_hub else 'worker'}{'s' * (run.members != 1)}"
        print(f"{run.path}: {run.name}, {members}{note}", file=sys.stderr)
        try:
            for decision in recording.replay(run, predicates) if predicates else run.signals:
                yield run, decision
        except UnknownField as error:
            # A folder may hold the runs of several Apps, and the predicates be meant for one.
            unfit += 1
            if unfit == len(runs):
                raise
            print(f"{run.path} is passed over: {_one_line(error)}", file=sys.stderr)


def _one_line(error: Exception) -> str:
    return " ".join([str(error), *(f"({note})" for note in getattr(error, "__notes__", ()))])


def _as_json(value: Any) -> Any:
    """What JSON cannot hold, such as NaN or a tuple as a key, becomes its Python spelling."""
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist() if value.size else []
    if isinstance(value, dict):
        return {key if isinstance(key, str) else repr(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_as_json(item) for item in value]
    plain = isinstance(value, str | int | None) or (isinstance(value, float) and math.isfinite(value))
    return value if plain else repr(value)
