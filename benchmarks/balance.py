"""Measures `map` on two workers beside MPIPoolExecutor, and simulates the policy on 1,024 workers."""

import random
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from problems import burn, serve, start, timed, verdict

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
    for name in ("no-op", *ORDERS):
        ours = start(__file__, 3, "run_synchro", name)()
        peer, chunk = start(__file__, 3, "run_executor", name)()
        if name == "no-op":
            figures = f"{NO_OPS / ours:,.0f} tasks/s; MPIPoolExecutor {NO_OPS / peer:,.0f}"
            target = f"as fast: {verdict(ours <= peer)}"
        else:
            ideal = HEAVY * 0.001 / 2
            figures = f"{ideal / ours:.1%} efficient; MPIPoolExecutor {ideal / peer:.1%}"
            target = f"95%: {verdict(ideal / ours >= 0.95)}"
            name = f"heavy-tailed 1 ms, {name}"
        print(f"map, {name}: {figures} with chunks of {chunk:,}  target {target}", flush=True)
    run = start(__file__, 1, "run_simulation", 1024, 10_000_000)()
    print(
        f"simulated, 1,024 workers, {run['nodes']:,} nodes of 1 ms in {run['seconds']:.1f} s: "
        f"{run['busy']:.1%} busy, {run['transfers']:,} transfers  target 90%: {verdict(run['busy'] > 0.9)}"
    )


if __name__ == "__main__":
    serve(globals()) if len(sys.argv) > 1 else main()
