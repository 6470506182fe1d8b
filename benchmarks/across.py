"""Measures a search in two programs of one worker, beside one program of two workers.

Every program is an mpiexec job with a synchronizer of its own, and the hub runs in this process. A run is timed from
the moment at which all programs have started and warmed up, to the last return from `solve`, so it includes joining
the search, the first spreading of the work and the global termination. The two layouts take turns, and the figure is
the median. The fixed trees have the same nodes in any order; the other problems are pruned by shared solutions.
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from problems import FixedTree, serve, start
from search import PROBLEMS, ours
from table import row, table, target

REPEATS = 3
TREE_SECONDS = 4
TARGET = 1.10


class Figures(NamedTuple):
    seconds: float
    idle: float
    """The fraction of the workers' time in which they had no work."""
    nodes: int
    value: Any


def run(problem: list[Any], folder: str, name: str, programs: int) -> tuple[float, float, float, int, Any]:
    """In a program: when it began and ended, its workers' idle time, the nodes, and the value."""
    from synchro.search import solve

    made = ours(*PROBLEMS[problem[0]]) if problem[0] in PROBLEMS else ours(FixedTree, *problem)
    solve(ours(FixedTree, 1, 0))
    Path(folder, f"ready-{name}").touch()
    while len(list(Path(folder).glob("ready-*"))) < programs:
        time.sleep(0.001)
    began = time.monotonic()
    result = solve(made)
    assert len(result.apps) == (programs if programs > 1 else 0)
    return began, time.monotonic(), sum(worker.idle for worker in result.workers), result.nodes, result.value


def rate(cost: float) -> float:
    """Nodes for a second of one worker's CPU time."""
    from search import run_tree

    return run_tree(10**9, cost, 0.5)[2]


def measure(problem: list[Any], programs: int) -> Figures:
    from synchro import Hub, search

    with tempfile.TemporaryDirectory() as folder:
        if programs == 1:
            runs = [start(__file__, 3, "run", problem, folder, "alone", 1)()]
        else:
            hub = Hub({}, members=["a", "b"], file=Path(folder, "hub.json"))
            search.serve(hub)
            with hub:
                settings = {name: {"SYNCHRO_HUB": str(hub.file), "SYNCHRO_NAME": name} for name in "ab"}
                jobs = [start(__file__, 2, "run", problem, folder, name, 2, env=env) for name, env in settings.items()]
                with ThreadPoolExecutor(2) as pool:
                    outputs = [pool.submit(job) for job in jobs]
                    hub.run(until=lambda: all(output.done() for output in outputs))
            runs = [output.result() for output in outputs]
    began, ended, idle, nodes, values = zip(*runs, strict=True)
    seconds = max(ended) - min(began)
    return Figures(seconds, sum(idle) / (2 * seconds), nodes[0], values[0])


def compare(label: str, problem: list[Any], fixed: bool) -> None:
    pairs = [(measure(problem, 1), measure(problem, 2)) for _ in range(REPEATS)]
    assert len({(each.value, each.nodes * fixed) for pair in pairs for each in pair}) == 1, pairs
    one, two = (sorted(side)[REPEATS // 2] for side in zip(*pairs, strict=True))
    verdict = target(f"{TARGET:.2f}x", two.seconds <= TARGET * one.seconds) if fixed else ""
    layouts = (f"{each.seconds:.2f} s, {each.nodes:,} nodes, {each.idle:.1%} idle" for each in (one, two))
    row(label, *layouts, f"{two.seconds / one.seconds:.2f}x", verdict)


def main() -> None:
    table("problem", "one program of two workers", "two programs of one", "ratio", "target")
    for label, cost in (("cheap nodes", 0.0), ("1 ms nodes", 0.001), ("20 ms nodes", 0.02)):
        size = int(2 * TREE_SECONDS * start(__file__, 1, "rate", cost)())
        compare(f"fixed tree, {label}", [size, cost], fixed=True)
    for name in PROBLEMS:
        compare(name, [name], fixed=False)


if __name__ == "__main__":
    serve(globals()) if len(sys.argv) > 1 else main()
