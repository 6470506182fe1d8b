"""`synchro replay`: prints the signals that predicates send over a recording."""

import argparse
import json
import sys
from typing import Any

from synchro import recording
from synchro.cli import CommandError
from synchro.core.errors import SynchroError, listed
from synchro.core.fields import UnknownField
from synchro.storage import StorageError


def main(options: argparse.Namespace) -> int:
    rows = []
    try:
        for run in recording.read_all(options.run):
            note = "" if run.complete else "; it was cut short, and is read to its last whole record"
            print(f"{run.path}: {run.name}, {run.members} workers{note}", file=sys.stderr)
            for signal in recording.replay(run, options.predicates) if options.predicates else run.signals:
                if options.json:
                    rows.append({"run": run.path.name, **vars(signal)})
                else:
                    data = "" if signal.data is None else f" {signal.data!r}"
                    print(
                        f"{signal.time:12.6f} s  {signal.predicate}: {signal.name}{data} to {listed(signal.to)}"
                    )
    except (StorageError, FileNotFoundError, SynchroError, UnknownField) as error:
        raise CommandError(" ".join([str(error), *getattr(error, "__notes__", ())])) from None
    if options.json:
        print(json.dumps(rows, default=_as_json))
    return 0


def _as_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)
