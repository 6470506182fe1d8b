"""`synchro solve`: checks the input, starts the job, and prints what it found."""

import argparse
import json
import os
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

from synchro.cli import CommandError, amount, count, job_arguments
from synchro.cli.run import job
from synchro.launchers.supervision import supervise


def arguments(parser: argparse.ArgumentParser) -> None:
    job_arguments(parser)
    parser.add_argument("kind", choices=["tsp", "knapsack"])
    parser.add_argument("file", metavar="FILE")
    parser.add_argument("--apps", type=count, metavar="K", help="search in K programs, of N workers each")
    parser.add_argument("--time-limit", type=amount, metavar="S", help="stop after S seconds, with a bracket")
    parser.add_argument("--gap", type=amount, default=0, metavar="G", help="stop within this fraction of the optimum")
    parser.add_argument("--checkpoint", metavar="FILE", help="resume from FILE, and save to it")
    parser.add_argument("--instance", type=count, metavar="K", help="of a file with several, solve the K-th only")
    parser.add_argument("--tour", metavar="FILE", help="write the tour as a TSPLIB .tour file")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def instances(kind: str, file: str, only: int | None) -> list[Any]:
    from synchro.apps.inputs import InputError

    try:
        read = import_module(f"synchro.apps.{kind}").read(file)
    except InputError as error:
        raise CommandError(str(error)) from None
    found: list[Any] = read if isinstance(read, list) else [read]
    if only and only > len(found):
        raise CommandError(f"{file} has no instance {only}; it holds {len(found)}")
    return [found[only - 1]] if only else found


def solving(options: argparse.Namespace, answers: Path) -> list[str]:
    """Python's arguments for one program."""
    return ["-m", "synchro.cli.solving", json.dumps(vars(options) | {"answers": str(answers)})]


def main(options: argparse.Namespace) -> int:
    found = instances(options.kind, options.file, options.instance)
    _check(options, len(found))
    # In the working folder, which the ranks share with us more surely than TMPDIR.
    folder = "." if "SLURM_JOB_ID" in os.environ and os.access(".", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix=".synchro-", dir=folder) as scratch:
        if options.apps:
            from synchro.cli.solving_across import run

            status, results = run(options, Path(scratch).resolve(), progress=len(found) == 1)
        else:
            answers = Path(scratch, "results.json").resolve()
            status = supervise(job(options, *solving(options, answers)), stdin=DEVNULL, stdout=2)
            results = json.loads(answers.read_text()) if answers.exists() else None
    if results is None:
        return status or 1
    if isinstance(results, str):
        raise CommandError(results)
    if options.json:
        print(json.dumps(results[0] if len(found) == 1 else results))
    else:
        for result in results:
            print(_summary(result, options.kind))
    if options.tour and results[0]["solution"]:
        import_module("synchro.apps.tsp").write_tour(options.tour, found[0], results[0]["solution"])
    return 75 if results[-1]["status"] == "interrupted" else status


def _check(options: argparse.Namespace, held: int) -> None:
    """Finds now what would otherwise fail after the search."""
    if not find_spec("numba"):
        raise CommandError("the solvers need Numba; install synchro-mpi[apps]")
    if options.tour and options.kind != "tsp":
        raise CommandError("--tour is for tsp")
    if options.checkpoint and held > 1:
        raise CommandError(f"{options.file} holds {held} instances, and a checkpoint one; choose it with --instance")
    for path in map(Path, filter(None, (options.tour, options.checkpoint))):
        if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
            raise CommandError(f"cannot write the file {path}")
        if path.exists() and path.samefile(options.file):
            raise CommandError(f"{path} is the input file")
    if options.checkpoint and Path(options.checkpoint).exists():
        from synchro.search import checkpoint_file
        from synchro.storage import StorageError

        try:
            next(checkpoint_file.FILE.records(Path(options.checkpoint)), None)
        except StorageError as error:
            raise CommandError(str(error)) from None


def _summary(result: dict[str, Any], kind: str) -> str:
    outcome = f"{result['value']} is optimal"
    if result["status"] == "infeasible":
        outcome = "there is no solution"
    elif result["status"] != "optimal":
        best = "no solution yet" if result["value"] is None else f"best {result['value']}"
        bound = "no bound yet" if result["bound"] is None else f"bound {result['bound']}"
        outcome = f"{best}, {bound} ({result['status'].replace('_', ' ')})"
    label = "tour" if kind == "tsp" else "items"
    solution = " ".join(map(str, result["solution"] or ()))
    shares = " + ".join(f"{app['nodes']:,}" for app in result.get("apps", ()))
    nodes = f"{result['nodes']:,} nodes" + f" ({shares})" * bool(shares)
    return f"{result['name']}: {outcome}; {nodes} in {result['seconds']:.2f} s\n{label}: {solution}"
