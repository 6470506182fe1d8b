"""Measures `solve` on two workers, beside pybnb and two independent processes, and what sharing gains."""

import math
import sys
import time
from statistics import median
from typing import Any

from problems import Assignment, Clique, FixedTree, Knapsack, serve, start, timed
from table import row, table, target

PROBLEMS = {"knapsack": (Knapsack, 50, 13), "clique": (Clique, 125, 1), "assignment": (Assignment, 14, 28)}
REPEATS = 3
TREE_SECONDS = 5.5
PERIODS = (0.01, 0.1)


def ours(kind: Any, *arguments: Any) -> Any:
    from synchro.search import Problem

    return type(kind.__name__, (kind, Problem), {})(*arguments)


def theirs(name: str, last_first: bool = False) -> Any:
    """The same functions as a pybnb.Problem. `last_first` makes pybnb's "lifo" search in the same order."""
    import pybnb

    kind, *arguments = PROBLEMS[name]
    problem = kind(*arguments)
    bound, value, branch, new = problem.bound, problem.value, problem.branch, pybnb.Node
    sense, worst = (pybnb.minimize, math.inf) if problem.sense == "min" else (pybnb.maximize, -math.inf)

    class Twin(pybnb.Problem):  # type: ignore[misc]
        state = problem.root()

        def sense(self) -> Any:
            return sense

        def bound(self) -> Any:
            return bound(self.state)

        def objective(self) -> Any:
            return worst if (found := value(self.state)) is None else found

        def save_state(self, node: Any) -> None:
            node.state = self.state

        def load_state(self, node: Any) -> None:
            self.state = node.state

        def branch(self) -> Any:
            for state in reversed(branch(self.state)) if last_first else branch(self.state):
                child = new()
                child.state = state
                yield child

    return Twin()


def solved(problem: Any, **options: Any) -> tuple[float, int, Any]:
    """The median seconds and nodes, and the value."""
    from synchro.search import solve

    solve(problem, "depth", node_limit=0)  # imports, and the ranks' first meeting, are part of the launch
    runs = [timed(solve, problem, "depth", **options) for _ in range(REPEATS)]
    return median(each[0] for each in runs), median(each[1].nodes for each in runs), runs[0][1].value


def run_synchro(name: str) -> dict[str, Any]:
    from synchro.search.progress import alarm

    problem = ours(*PROBLEMS[name])
    results = {"pybnb": solved(theirs(name)), "asynchronous": solved(problem)}
    for period in PERIODS:
        results[f"every {period} s"] = solved(problem, share=False, predicates=[alarm(period, "checkpoint")])
    return results | {"no sharing": solved(problem, share=False)}


def run_pybnb(name: str, record: float | None) -> tuple[float, Any] | None:
    """At its fastest strategy, or None if none beats `record`. A trial ends once it cannot win."""
    import pybnb
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    solver = pybnb.Solver(comm=world if world.size > 1 else None)

    def attempt(strategy: str, limit: float | None) -> tuple[float, Any]:
        problem = theirs(name, last_first=strategy == "lifo")
        world.Barrier()
        options = {"queue_strategy": strategy, "log": None, "track_bound": False, "time_limit": limit}
        seconds, results = timed(solver.solve, problem, **options)
        return world.bcast(seconds), results

    fastest = None
    for strategy in ("lifo", "depth", "bound") if world.size == 1 else ("depth",):
        seconds, results = attempt(strategy, record)
        if results.termination_condition != "time_limit" and seconds < (record or math.inf):
            record, fastest = seconds, strategy
    if fastest is None:
        return None
    runs = [attempt(fastest, None) for _ in range(REPEATS)]
    return median(seconds for seconds, _ in runs), runs[0][1].objective


def run_tree(size: int, cost: float, limit: float | None = None) -> tuple[float, float, float]:
    """Nodes a second, seconds, and nodes for a second of this process's CPU time."""
    from synchro.search import solve

    solve(ours(FixedTree, 1, 0))
    began = time.process_time()
    seconds, result = timed(solve, ours(FixedTree, size, cost), time_limit=limit)
    return result.nodes / seconds, seconds, result.nodes / (time.process_time() - began)


def against_pybnb() -> None:
    table("time to optimum", "pybnb", "the same `pybnb.Problem`", "a `search.Problem`")
    sharing = {}
    for name in PROBLEMS:
        peer, optimum = start(__file__, 1, "run_pybnb", name, None)()
        parallel = start(__file__, 3, "run_pybnb", name, peer)()
        peer = parallel[0] if parallel else peer
        results = start(__file__, 3, "run_synchro", name)()
        assert all(value == optimum for _, _, value in results.values()), (optimum, results)
        cells = [
            f"{seconds:.3f} s, {peer / seconds:.1f}x; {target(f'{wanted}x', peer >= wanted * seconds)}"
            for seconds, wanted in ((results.pop("pybnb")[0], 8), (results["asynchronous"][0], 15))
        ]
        row(name, f"{peer:.2f} s, {'on two workers' if parallel else 'serial'}", *cells)
        sharing[name] = [f"{nodes / 1000:.0f} k, {seconds:.3f} s" for seconds, nodes, _ in results.values()]
    table("nodes and time, by how a better solution is shared", *results)
    for name, cells in sharing.items():
        row(name, *cells)


def against_independent_processes() -> None:
    table("fixed tree, two workers", "nodes a second", "of two independent processes", "target")
    for label, cost in (("cheap nodes", 0.0), ("1 ms nodes", 0.001)):
        size = int(start(__file__, 1, "run_tree", 10**9, cost, 0.5)()[2] * TREE_SECONDS)
        alone, together = [], []
        for _ in range(REPEATS):
            pair = [start(__file__, 1, "run_tree", size, cost) for _ in range(2)]
            alone.append(sum(result()[0] for result in pair))
            together.append(start(__file__, 3, "run_tree", 2 * size, cost)())
        rate, seconds, _ = sorted(together)[REPEATS // 2]
        share = rate / median(alone)
        row(f"{label}, for {seconds:.1f} s", f"{rate:,.0f}", f"{share:.1%}", target("93%", share >= 0.93))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        serve(globals())
    else:
        against_pybnb()
        against_independent_processes()
