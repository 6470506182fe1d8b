"""Measures `map` on two workers beside MPIPoolExecutor, and simulates the policy on 1,024 workers."""

import random
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from problems import burn, serve, start, timed
from table import row, table, target

REPEATS = 3
NO_OPS = 1_000_000
HEAVY = 3000
ORDERS = ("shuffled", "heaviest first", "heaviest last")


def nothing(item: int) -> int:
    return item


def workload(name: str) -> tuple[Callable[[Any], Any], list[Any], tuple[int, ...]]:
    """The function, its items, and the chunk sizes that the peer may choose from."""
    if name == "no-op":
        return nothing, list(range(NO_OPS)), (1000, 3000, 10_000, 30_000, 100_000, NO_OPS // 2)
    chance = random.Random(1)
    costs = [chance.paretovariate(1.5) for _ in range(HEAVY)]
    scale = 0.001 * HEAVY / sum(costs)
    if name != "shuffled":
        costs.sort(reverse=name == "heaviest first")
    return burn, [cost * scale for cost in costs], (4, 16, 64)


def run_synchro(name: str) -> float:
    from synchro import balance

    function, items, _ = workload(name)
    balance.map(nothing, [0])  # imports, and the ranks' first meeting, are part of the launch
    return median(timed(balance.map, function, items)[0] for _ in range(REPEATS))


def run_executor(name: str) -> tuple[float, int] | None:
    from mpi4py.futures import MPICommExecutor

    function, items, chunks = workload(name)
    with MPICommExecutor() as executor:  # an MPIPoolExecutor over ranks that are already running
        if executor is None:
            return None

        def seconds(chunk: int) -> float:
            return timed(lambda: list(executor.map(function, items, chunksize=chunk)))[0]

        list(executor.map(nothing, range(10)))
        best = min(chunks, key=seconds)
        return median(seconds(best) for _ in range(REPEATS)), best


def run_simulation(workers: int, nodes: int) -> Any:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "balance"))
    from cluster_model import Cluster

    return Cluster(workers, nodes, seed=1).run()


def main() -> None:
    table("`map`", "synchro", "`MPIPoolExecutor`", "target")
    for name in ("no-op", *ORDERS):
        ours = start(__file__, 3, "run_synchro", name)()
        peer, chunk = start(__file__, 3, "run_executor", name)()
        chunks, ideal = f"with chunks of {chunk:,}", HEAVY * 0.001 / 2
        if name == "no-op":
            rates = f"{NO_OPS / ours / 1e6:.1f} M", f"{NO_OPS / peer / 1e6:.1f} M, {chunks}"
            row("no-op tasks a second", *rates, target("as fast", ours <= peer))
        else:
            shares = f"{ideal / ours:.1%}", f"{ideal / peer:.1%}, {chunks}"
            row(f"efficiency on heavy-tailed 1 ms tasks, {name}", *shares, target("95%", ideal / ours >= 0.95))
    run = start(__file__, 1, "run_simulation", 1024, 10_000_000)()
    label = f"simulated: 1,024 workers on {run['nodes']:,} nodes of 1 ms, for {run['seconds']:.1f} s"
    row(label, f"{run['busy']:.1%} busy", "", target("90%", run["busy"] > 0.9))


if __name__ == "__main__":
    serve(globals()) if len(sys.argv) > 1 else main()
