"""Planning: the quality of the plans, HEFT's speed beside anrg-saga's, composition, and a second run.

python benchmarks/planning.py

SAGA_PYTHON names the Python of an environment with anrg-saga, by default this one. Every plan is checked by the
tests' checker, and compared with the tests' own HEFT; neither shares code with synchro. Our HEFT is timed from plain
data to a schedule, and the peer only from its finished graph. Times are the median of three.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from statistics import mean, median
from typing import Any

from table import row, table, target

from synchro import Flow
from synchro.flow.graph import activities
from synchro.flow.planning import Catalogue
from synchro.flow.planning.schedulers import SCHEDULERS, default, heft, upward_ranks

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
sys.path.insert(0, str(ROOT / "tests" / "flow" / "planning"))
cases, checker = import_module("plan_cases"), import_module("plan_checker")

SPEEDS = {f"r{number}": 1 + number / 4 for number in range(8)}
SAGA = """
import itertools, json, sys, time
from saga import Network, TaskGraph
from saga.schedulers.heft import HeftScheduler
speeds, work, edges = json.load(sys.stdin)
runs = []
for _ in range(3):
    network = Network.create(speeds.items(), [(*pair, 1.0) for pair in itertools.combinations(speeds, 2)])
    graph = TaskGraph.create(work.items(), map(tuple, edges))
    start = time.perf_counter()
    makespan = HeftScheduler().schedule(network, graph).makespan
    runs.append((time.perf_counter() - start, makespan))
print(json.dumps(sorted(runs)[1]))
"""


def show(what: str, figure: str, peer: str = "", wanted: str = "", met: bool | None = None) -> None:
    row(what, figure, peer, wanted if met is None else target(wanted, met))


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result


def valid_makespan(scheduler: Callable[[Any], Any], tasks: Any, resources: Any) -> float:
    return float(checker.check(cases.rows(scheduler(cases.problem(tasks, resources))), tasks, resources))


def paper() -> None:
    tasks, resources, data = cases.paper(SHARED)
    ranks = [round(rank, 3) for rank in upward_ranks(cases.problem(tasks, resources))]
    spans = {name: valid_makespan(scheduler, tasks, resources) for name, scheduler in SCHEDULERS.items()}
    met = ranks == list(data["expected_upward_rank"].values()) and (spans["heft"], spans["default"]) == (80, 73)
    figures = ", ".join(f"{name} {span:g}" for name, span in spans.items())
    show("the HEFT paper's example", figures, "", "its ranks; heft 80, default 73", met)


def gains(title: str, problems: list[tuple[Any, Any]]) -> None:
    runs = [(timed(valid_makespan, default, *each), checker.textbook_heft(*each)) for each in problems]
    gained = [1 - ours / theirs for (_, ours), theirs in runs]
    figure = f"{mean(gained):.1%} shorter on average, {max(gained):.1%} at most; {max(run[0][0] for run in runs):.2f} s"
    show(f"the default on {len(runs)} {title}", figure, "HEFT", "all valid, never longer", min(gained) > -1e-9)


def graph(count: int) -> tuple[Any, Any, dict[str, float]]:
    """Run times are work over speed, which is all that the peer can express."""
    tasks, _ = cases.generated(1, count)
    work = {name: task["ways"][0][1] for name, task in tasks.items()}
    for name, task in tasks.items():
        task["ways"] = [(where, work[name] / speed, 1, 0) for where, speed in SPEEDS.items()]
    return tasks, {name: {"bandwidth": 1} for name in SPEEDS}, work


def speed(python: str) -> None:
    def ours(tasks: Any, resources: Any, repeats: int = 3) -> float:
        return median(timed(lambda: heft(cases.problem(tasks, resources)))[0] for _ in range(repeats))

    tasks, resources, work = graph(1000)
    took, span = ours(tasks, resources), valid_makespan(heft, tasks, resources)
    what, figure = "HEFT, 1,000 tasks on 8 resources", f"{took * 1000:.1f} ms, makespan {span:,.0f}"
    edges = [(parent, name, data) for name, task in tasks.items() for parent, data in task["parents"].items()]
    peer = subprocess.run([python, "-c", SAGA], input=json.dumps([SPEEDS, work, edges]), capture_output=True, text=True)
    if peer.returncode:
        show(what, figure, "anrg-saga did not run: " + peer.stderr.strip().rpartition("\n")[2], "10x")
    else:
        theirs, their_span = json.loads(peer.stdout)
        beside = f"anrg-saga {theirs * 1000:,.0f} ms, makespan {their_span:,.0f}"
        show(what, f"{figure}; {theirs / took:.0f}x", beside, "10x", theirs >= 10 * took)
    took = ours(*graph(10_000)[:2])
    show("HEFT, 10,000 tasks", f"{took:.2f} s", "", "2 s", took < 2)
    show("HEFT, 100,000 tasks, once", f"{ours(*graph(100_000)[:2], repeats=1):.1f} s")


def composition() -> None:
    """40 operations lead to the result. The other 960 make the same things more slowly, so all must be weighed."""
    chance = random.Random(1)
    kinds = [type(f"Data{number}", (), {}) for number in range(41)]
    catalogue = Catalogue()
    for number in range(1000):

        def function(first: Any, second: Any) -> Any:
            raise NotImplementedError

        made = number % 40 + 1
        function.__name__ = f"operation{number}"
        function.__annotations__ = {"first": kinds[made - 1], "second": chance.choice(kinds[:made])}
        function.__annotations__["return"] = kinds[made]
        catalogue.operation(function, seconds=1 + number // 40)

    flows = [Flow() for _ in range(3)]
    took = median(timed(catalogue.compose, flow, kinds[40], [kinds[0]()])[0] for flow in flows)
    assert len(activities(flows[0].net())) == 40
    show("composing 40 operations out of 1,000", f"{took * 1000:.1f} ms", "the paper: 10 s", "50 ms", took < 0.05)


def second_run(folder: Path) -> None:
    example = ROOT / "examples" / "planning"
    command = [sys.executable, "-m", "synchro", "flow", "run", example / "learning.py", "--quiet"]
    command += ["--resources", example / "unequal.toml"]
    environment = os.environ | {"SYNCHRO_HISTORY": str(folder / "history.sqlite")}
    first, second = (
        timed(lambda: subprocess.run(command, check=True, cwd=folder, env=environment))[0] for _ in range(2)
    )
    show("a second run on unequal resources", f"{second:.2f} s", f"the first: {first:.2f} s", "shorter", second < first)


def main() -> None:
    table("what", "synchro", "beside", "target")
    if SHARED.is_dir():
        paper()
        traces = sorted((SHARED / "wfformat").rglob("*.json"))
        for name, resources in [("4 equal", cases.EQUAL), ("4 unequal", cases.UNEQUAL)]:
            gains(f"traces, {name} resources", [(cases.trace(path, resources), resources) for path in traces])
    for count in (20, 100, 500):
        gains(f"random graphs of {count} tasks", [cases.generated(seed, count, width=4) for seed in range(100, 110)])
    speed(os.environ.get("SAGA_PYTHON", sys.executable))
    composition()
    with tempfile.TemporaryDirectory() as folder:
        second_run(Path(folder))


if __name__ == "__main__":
    main()
