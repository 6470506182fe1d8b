"""The MPI program behind `synchro solve`. It writes its results, or what went wrong at its hub, as JSON."""

import json
import math
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from mpi4py import MPI

from synchro import HubError, search
from synchro.cli.solve import instances
from synchro.storage import replacing

PROBLEMS = {"tsp": "TravellingSalesman", "knapsack": "Knapsack"}


def _solve(task: dict[str, Any], instance: Any, progress: bool) -> dict[str, Any]:
    problem = getattr(import_module(f"synchro.apps.{task['kind']}.problem"), PROBLEMS[task["kind"]])(instance)
    try:
        result = search.solve(
            problem,
            problem.strategy,
            relative_gap=task["gap"],
            time_limit=task["time_limit"],
            checkpoint=task["checkpoint"],
            checkpoint_every=60,
            progress=progress,
        )
    except search.Checkpointed as stopped:
        result = stopped.result
    apps = {"apps": [vars(app) for app in result.apps]} if result.apps else {}
    return {
        "name": instance.name,
        "value": _number(result.value),
        "bound": _number(result.bound),
        "status": result.status,
        "solution": None if result.solution is None else problem.describe(result.solution),
        "nodes": result.nodes,
        "seconds": result.seconds,
        "workers": [vars(worker) for worker in result.workers],
    } | apps


def _number(value: Any) -> Any:
    """JSON has no infinity."""
    return None if value is None or math.isinf(value) else value


def main(task: dict[str, Any]) -> None:
    found = instances(task["kind"], task["file"], task["instance"])
    results: list[dict[str, Any]] = []
    try:
        for instance in found:
            results.append(_solve(task, instance, progress=len(found) == 1 and not task["apps"]))
        answer: Any = results
    except HubError as error:
        answer = str(error)
    if MPI.COMM_WORLD.rank == 0:
        with replacing(Path(task["answers"])) as file:
            file.write(json.dumps(answer).encode())


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
