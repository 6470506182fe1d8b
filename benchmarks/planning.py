"""Measures the schedulers, composition and a second run, with HEFT beside anrg-saga's.

The peer may live in another environment: give its Python as the argument.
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

from problems import timed, verdict

from synchro import Flow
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
for _ in range(3):
    network = Network.create(speeds.items(), [(*pair, 1.0) for pair in itertools.combinations(speeds, 2)])
    graph = TaskGraph.create(work.items(), map(tuple, edges))
    start = time.perf_counter()
    makespan = HeftScheduler().schedule(network, graph).makespan
    print(time.perf_counter() - start, makespan)
"""


def seconds(function: Callable[..., Any], *arguments: Any) -> float:
    return median(timed(function, *arguments)[0] for _ in range(3))


def valid_makespan(scheduler: Callable[[Any], Any], tasks: Any, resources: Any) -> float:
    return float(checker.check(cases.rows(scheduler(cases.problem(tasks, resources))), tasks, resources))


def paper() -> None:
    tasks, resources, data = cases.paper(SHARED)
    ranks = [round(rank, 3) for rank in upward_ranks(cases.problem(tasks, resources))]
    spans = {name: valid_makespan(scheduler, tasks, resources) for name, scheduler in SCHEDULERS.items()}
    met = ranks == list(data["expected_upward_rank"].values()) and (spans["heft"], spans["default"]) == (80, 73)
    figures = ", ".join(f"{name} {span:g}" for name, span in spans.items())
    print(f"the HEFT paper's example: {figures}  target its ranks, 80 and 73: {verdict(met)}", flush=True)


def gains(title: str, problems: list[tuple[Any, Any]]) -> None:
    runs = [(timed(valid_makespan, default, *each), checker.textbook_heft(*each)) for each in problems]
    gained = [1 - ours / theirs for (_, ours), theirs in runs]
    print(
        f"{len(runs)} {title}: all valid; the default is {mean(gained):.1%} shorter than HEFT on average, "
        f"{max(gained):.1%} at most, in {max(run[0][0] for run in runs):.2f} s at most  "
        f"target never longer: {verdict(min(gained) > -1e-9)}",
        flush=True,
    )


def graph(count: int) -> tuple[Any, Any, dict[str, float]]:
    """Run times are work over speed, which is all that the peer can express."""
    tasks, _ = cases.generated(1, count)
    work = {name: task["ways"][0][1] for name, task in tasks.items()}
    for name, task in tasks.items():
        task["ways"] = [(where, work[name] / speed, 1, 0) for where, speed in SPEEDS.items()]
    return tasks, {name: {"bandwidth": 1} for name in SPEEDS}, work


def speed(python: str) -> None:
    def ours(tasks: Any, resources: Any) -> float:
        return median(timed(heft, cases.problem(tasks, resources))[0] for _ in range(3))

    tasks, resources, work = graph(1000)
    took, span = ours(tasks, resources), valid_makespan(heft, tasks, resources)
    edges = [(parent, name, data) for name, task in tasks.items() for parent, data in task["parents"].items()]
    peer = subprocess.run([python, "-c", SAGA], input=json.dumps([SPEEDS, work, edges]), capture_output=True, text=True)
    beside = "anrg-saga did not run: " + peer.stderr.strip().rpartition("\n")[2]
    if peer.returncode == 0:
        theirs, their_span = map(
            float, sorted(map(str.split, peer.stdout.splitlines()), key=lambda run: float(run[0]))[1]
        )
        beside = f"anrg-saga {theirs * 1000:,.0f} ms for {their_span:,.0f}; {theirs / took:.0f}x"
        beside += f"  target 10x: {verdict(theirs >= 10 * took)}"
    print(f"HEFT, 1,000 tasks on 8 resources: {took * 1000:.1f} ms for a makespan of {span:,.0f}; {beside}", flush=True)
    took = ours(*graph(10_000)[:2])
    print(f"HEFT, 10,000 tasks: {took:.2f} s  target 2 s: {verdict(took < 2)}", flush=True)
    print(f"HEFT, 100,000 tasks: {timed(heft, cases.problem(*graph(100_000)[:2]))[0]:.1f} s", flush=True)


def composition() -> None:
    """40 operations lead to the result. The other 960 make the same things from more, so all must be weighed."""
    chance = random.Random(1)
    kinds = [type(f"Data{number}", (), {}) for number in range(41)]
    catalogue = Catalogue()
    for number in range(1000):

        def function(first, second):  # type: ignore[no-untyped-def]
            raise NotImplementedError

        made = number % 40 + 1
        function.__name__ = f"operation{number}"
        function.__annotations__ = {"first": kinds[made - 1], "second": chance.choice(kinds[:made])}
        function.__annotations__["return"] = kinds[made]
        catalogue.operation(seconds=1 + number // 40)(function)

    def compose() -> Flow:
        flow = Flow()
        catalogue.compose(flow, kinds[40], given=[kinds[0]()])
        return flow

    took = seconds(compose)
    assert len({each.activity for each in compose().net().transitions.values()} - {None}) == 40
    print(f"composing 40 operations out of 1,000: {took * 1000:.1f} ms  target 50 ms: {verdict(took < 0.05)}")


def second_run(folder: Path) -> None:
    example = ROOT / "examples" / "planning"
    took = []
    for run in ("first", "second"):
        command = [
            "flow",
            "run",
            example / "learning.py",
            "--resources",
            example / "unequal.toml",
            "--dir",
            folder / run,
        ]
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "synchro", *map(str, command)], check=True, capture_output=True)
        took.append(time.perf_counter() - start)
    print(f"unequal resources: first run {took[0]:.2f} s, second {took[1]:.2f} s  target: {verdict(took[1] < took[0])}")


def main() -> None:
    if SHARED.is_dir():
        paper()
        traces = sorted((SHARED / "wfformat").rglob("*.json"))
        for name, resources in [("4 equal", cases.EQUAL), ("4 unequal", cases.UNEQUAL)]:
            gains(f"traces on {name} resources", [(cases.trace(path, resources), resources) for path in traces])
    for count in (20, 100, 500):
        gains(f"random graphs of {count} tasks", [cases.generated(seed, count, width=4) for seed in range(100, 110)])
    speed(sys.argv[1] if len(sys.argv) > 1 else sys.executable)
    composition()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SYNCHRO_HISTORY"] = os.path.join(folder, "history.sqlite")
        second_run(Path(folder))


if __name__ == "__main__":
    main()
