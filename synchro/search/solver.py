"""`solve`: sets up a search, and runs it in phases between which the ranks take stock."""

import math
import os
import pickle
import sys
from collections.abc import Callable, Iterable
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

from synchro import App, balance
from synchro.predicates import best_value
from synchro.search import progress as watching
from synchro.search.checkpoint import Checkpoint
from synchro.search.explorer import HALTS, Explorer
from synchro.search.frontier import Key, frontier_for
from synchro.search.goal import Goal, as_float
from synchro.search.problem import Problem
from synchro.search.result import Checkpointed, Result, WorkerResult


def solve(
    problem: Any,
    strategy: Any = None,
    predicates: Iterable[Any] = (),
    *,
    start: Any = None,
    absolute_gap: float = 0,
    relative_gap: float = 0,
    target: float | None = None,
    time_limit: float | None = None,
    node_limit: int | None = None,
    memory_limit: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float = 600,
    progress: bool | float = False,
    share: bool = True,
    policy: Any = balance.feed_idle,
    app: App | None = None,
) -> Result:
    """Collective. Searches a `Problem` or a `pybnb.Problem`, and gives every rank the result.

    strategy      "depth", "best", "breadth", or `key(node, bound)`, of which the smallest goes first;
                  by default "depth", and for a pybnb problem "best", as in pybnb
    predicates    see the search's fields, and may signal "stop", "checkpoint" or "bound"
    start         a node that is a solution
    absolute_gap  prune what cannot beat the best value by more than this,
    relative_gap  or than this fraction of its magnitude (taken as at least 1)
    target        stop at a solution as good as this
    memory_limit  bytes for each rank's open nodes, past which it searches depth first
    checkpoint    a file to resume from, and to save to: on a timer, at the end, on SIGTERM and on Ctrl-C
    progress      print a table to standard error: every second, or every so many
    share         spread a better solution at once, and not only when the ranks take stock
    policy        the predicate that judges imbalance, as in `balance.map`
    app           the running App, when its workers call this
    """
    problem, strategy, explorer_type = _adapt(problem, strategy)
    limits = {"absolute_gap": absolute_gap, "relative_gap": relative_gap, "time_limit": time_limit}
    limits |= {"node_limit": node_limit, "memory_limit": memory_limit, "checkpoint_every": checkpoint_every}
    for name, limit in limits.items():
        if limit is not None and not limit >= 0:
            raise ValueError(f"{name} must be 0 or more, not {limit!r}")
    goal = Goal(1 if problem.sense == "min" else -1, absolute_gap, relative_gap, target)
    frontier = frontier_for(strategy, goal.sign, memory_limit)

    steering = [*balance.steering(policy), *predicates]
    if share:
        steering.insert(0, best_value("best", problem.sense))
    if time_limit is not None and time_limit < math.inf:
        steering.append(watching.alarm(time_limit, "stop", "time_limit", once=True))
    if checkpoint and checkpoint_every < math.inf:
        steering.append(watching.alarm(checkpoint_every, "checkpoint", "timer"))
    if progress:
        steering.append(watching.table(problem.sense, float(progress)))
    fields = {"best": goal.sign * math.inf, "bound": -goal.sign * math.inf, "nodes": 0, "open": 0}
    os_signals = {"SIGTERM": "terminate", "SIGINT": "interrupt"} if checkpoint else None
    inner = App(balance.FIELDS | fields, steering, name="search", os_signals=os_signals)

    def main(comm: Any) -> Result:
        search = _Search(inner, comm, partial(explorer_type, inner, problem, frontier, goal), goal, node_limit)
        return search.run(start, Path(checkpoint) if checkpoint else None)

    outcome = inner.run(main, inside=app)
    result = outcome if app else inner.share(outcome)
    assert result is not None
    result = _decoded(result, problem)
    if result.status == "terminated":
        raise Checkpointed(replace(result, status="interrupted"))
    return result


def _adapt(problem: Any, strategy: Any) -> tuple[Problem[Any], str | Key, type[Explorer]]:
    if (pybnb := sys.modules.get("pybnb")) and isinstance(problem, pybnb.Problem):
        from synchro.search.pybnb_problem import PybnbExplorer, PybnbProblem

        adapted = PybnbProblem(problem)
        return adapted, adapted.order(strategy or "bound"), PybnbExplorer
    if not isinstance(problem, Problem):
        raise TypeError(f"solve() takes an instance of synchro.search.Problem or pybnb.Problem, not {problem!r:.80}")
    if problem.sense not in ("min", "max"):
        raise ValueError(f'the sense of a problem is "min" or "max", not {problem.sense!r}')
    return problem, "depth" if strategy is None else strategy, Explorer


def _decoded(result: Result, problem: Problem[Any]) -> Result:
    return replace(result, solution=problem.decode(pickle.loads(result.solution)) if result.solution else None)


class _Search:
    """On one worker."""

    def __init__(
        self, app: App, comm: Any, explorer: Callable[..., Explorer], goal: Goal, node_limit: int | None
    ) -> None:
        self._app = app
        self._comm = comm
        self._goal = goal
        self._node_limit = math.inf if node_limit in (None, math.inf) else int(node_limit or 0)
        self._began = perf_counter()
        self._requests: list[str] = []
        self._earlier_nodes = 0
        self._timer_from = math.inf
        with app.shielded():
            self._explorer = explorer(self._request)
            self._balancer = balance.Balancer(app, comm, self._explorer)
            app.on("checkpoint")(self._on_checkpoint)
            for name, status in HALTS.items():
                app.on(name)(partial(self._on_halt, status))

    def _on_halt(self, status: str, data: object) -> None:
        self._request("time_limit" if str(data) == "time_limit" else status)

    def _on_checkpoint(self, data: object) -> None:
        if str(data) != "timer" or perf_counter() >= self._timer_from:
            self._request("checkpoint")

    def _request(self, what: str) -> None:
        """Has the ranks take stock, to save a checkpoint or to end with this status."""
        self._requests.append(what)
        self._explorer.halting |= what != "checkpoint"
        self._balancer.pause()

    def run(self, start: Any, path: Path | None) -> Result:
        comm, explorer = self._comm, self._explorer
        explorer.begin(comm)
        with closing(Checkpoint(path, comm, explorer)) if path else nullcontext() as checkpoint:
            self._begin(start, checkpoint)
            result = self._search(checkpoint)
            explorer.end(comm, _decoded(result, explorer.problem))
        return result

    def _search(self, checkpoint: Checkpoint | None) -> Result:
        while True:
            self._timer_from, began = math.inf, perf_counter()
            result, quota = self._take_stock(checkpoint)
            if result:
                return result
            # A timer that is quicker than the disk must still leave half of the time to the search.
            self._timer_from = 2 * perf_counter() - began
            self._balancer.run(quota)

    def _begin(self, start: Any, checkpoint: Checkpoint | None) -> None:
        explorer, problem, first = self._explorer, self._explorer.problem, self._comm.rank == 0
        resumed = checkpoint.load() if checkpoint else None
        self._earlier_nodes = resumed or 0
        if start is not None and first:
            if (value := explorer.value_of(start)) is None:
                raise ValueError(f"the starting node is not a solution: value() gave None for {start!r:.200}")
            explorer.offer(value, start)
        if resumed is None:
            guess = problem.guess(self._comm.rank)
            if guess is not None and (value := explorer.value_of(guess)) is not None:
                explorer.offer(value, guess)
            if first:
                explorer.frontier.add([(-math.inf, problem.root())])

    def _take_stock(self, checkpoint: Checkpoint | None) -> tuple[Result | None, Callable[[], float]]:
        """Collective, with no node in flight. Gives the result, or else this rank's quota of nodes."""
        comm, explorer, sign = self._comm, self._explorer, self._goal.sign
        with self._app.shielded():
            requests, self._requests = self._requests, []
        mine = (explorer.found[0], explorer.bound(), explorer.floor, explorer.nodes, len(explorer))
        everyone = comm.allgather((*mine, self._balancer.idle_time, requests))
        values, bounds, floors, nodes, sizes, idle, asked = zip(*everyone, strict=True)
        value, bound = min(values), min(bounds)
        found = (value, comm.bcast(explorer.found[1], root=values.index(value)))
        with self._app.shielded():
            explorer.tighten(value)
        total, room = self._earlier_nodes + sum(nodes), self._node_limit - sum(nodes)
        reasons = {request for each in asked for request in each}
        status = _status(self._goal, value, bound, any(sizes), room, reasons)
        if checkpoint:
            checkpoint.save(found, min(floors), total)
        self._app.report(**explorer.fields(), best=sign * as_float(value, math.inf))
        until = explorer.nodes + _quota(room, sizes, comm.rank)
        workers = [WorkerResult(*pair) for pair in zip(nodes, idle, strict=True)]
        best = None if value == math.inf else sign * value
        seconds = comm.bcast(perf_counter() - self._began)
        result = Result(status, best, found[1], sign * bound, total, seconds, workers) if status else None
        return result, lambda: until - explorer.nodes


def _status(goal: Goal, value: Any, bound: Any, unfinished: bool, room: float, requests: set[str]) -> str | None:
    """How the search ends, or None if it goes on."""
    if bound >= value:
        return "infeasible" if value == math.inf else "unbounded" if value == -math.inf else "optimal"
    if bound >= goal.cutoff(value):
        return "gap"
    if not unfinished:
        return "exhausted"
    if room <= 0:
        requests.add("node_limit")
    order = ("terminated", "interrupted", "target", "time_limit", "node_limit", "stopped")
    return next((status for status in order if status in requests), None)


def _quota(room: float, sizes: tuple[int, ...], rank: int) -> float:
    """A rank's part of the nodes that may still be visited. The last few go to ranks that have work."""
    if room == math.inf:
        return room
    ranks = [each for each, size in enumerate(sizes) if size or room >= 100 * len(sizes)]
    return room // len(ranks) + (ranks.index(rank) < room % len(ranks)) if rank in ranks else 0
