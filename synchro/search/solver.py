"""`solve`: sets up a search, and runs it in phases between which the ranks take stock."""

import math
import os
import pickle
import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

import synchro
from synchro import HubError, balance
from synchro.balance.across.partner import is_served, relays
from synchro.predicates import best_value
from synchro.search import progress as watching
from synchro.search.checkpoint import Checkpoint
from synchro.search.explorer import Explorer
from synchro.search.frontier import Key, frontier_for
from synchro.search.goal import Goal, as_float
from synchro.search.identity import identified
from synchro.search.ledger import TOPIC
from synchro.search.partner import SearchPartner
from synchro.search.problem import Problem
from synchro.search.requests import Requests, foremost, quota, status
from synchro.search.result import AppResult, Checkpointed, Disconnected, Result, WorkerResult

if TYPE_CHECKING:
    from synchro import App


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
    across: bool = True,
    app: "App | None" = None,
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
    across        search together with the other programs of the hub, if there is one that serves searches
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

    steering = [*balance.steering(policy, app is not None), *predicates]
    if across:
        steering += relays(TOPIC)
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
    inner = synchro.App(balance.FIELDS | fields, steering, name="search", os_signals=os_signals)

    def main(comm: Any) -> tuple[Result, str | None]:
        search = _Search(inner, comm, partial(explorer_type, inner, problem, frontier, goal), node_limit)
        return search.run(start, Path(checkpoint) if checkpoint else None, across and is_served(inner, TOPIC), share)

    outcome = inner.run(main, inside=app)
    outcome = outcome if app else inner.share(outcome)
    assert outcome is not None
    result, trouble = _decoded(outcome[0], problem), outcome[1]
    if result.status == "hub_lost":
        raise Disconnected(f"the search is unfinished here, since {trouble}", result)
    if trouble:
        raise HubError(trouble)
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
    """On one worker. Its results hold the solution as a pickle."""

    def __init__(self, app: "App", comm: Any, explorer: Callable[..., Explorer], node_limit: int | None) -> None:
        self._app = app
        self._comm = comm
        self._node_limit = math.inf if node_limit in (None, math.inf) else int(node_limit or 0)
        self._began = perf_counter()
        self._earlier_nodes = 0
        with app.shielded():
            self._requests = Requests(app, self._pause)
            self._explorer = explorer(self._requests.add)
            self._balancer = balance.Balancer(app, comm, self._explorer)

    def _pause(self, request: str) -> None:
        self._explorer.halting |= request != "checkpoint"
        self._balancer.pause()

    def run(self, start: Any, path: Path | None, across: bool, share: bool) -> tuple[Result, str | None]:
        """Gives the result, and what went wrong at the hub."""
        comm, explorer = self._comm, self._explorer
        explorer.begin(comm, across)
        with ExitStack() as stack:
            needed = comm.rank == 0 and (path or across)
            marks = stack.enter_context(identified(explorer.problem, explorer.subject)) if needed else {}
            result, trouble = self._across(start, path, marks, share) if across else self._alone(start, path, marks)
            explorer.end(comm, _decoded(result, explorer.problem))
        return result, trouble

    def _alone(self, start: Any, path: Path | None, marks: dict[str, str]) -> tuple[Result, None]:
        explorer = self._explorer
        checkpoint = Checkpoint(path, self._comm, explorer, marks) if path else None
        resumed = checkpoint.load() if checkpoint else None
        self._earlier_nodes = resumed or 0
        self._offer_start(start)
        if resumed is None:
            explorer.guess(self._comm.rank)
            if self._comm.rank == 0:
                explorer.frontier.add([(-math.inf, explorer.problem.root())])
        while True:
            result, allowance = self._take_stock(checkpoint)
            if result:
                return result, None
            self._requests.resume()
            self._balancer.run(allowance)

    def _across(self, start: Any, path: Path | None, marks: dict[str, str], share: bool) -> tuple[Result, str | None]:
        explorer = self._explorer
        self._offer_start(start)
        partner = SearchPartner(
            self._app, self._comm, self._balancer, explorer, self._requests, self._node_limit, share
        )
        ending, found, bound, nodes = partner.search(marks, path)
        self._report(found[0])
        ended = ending.reason
        if ending.facts:
            ended = status(explorer.goal, found[0], bound, ending.unfinished, ended)
        result = self._result(str(ended), found, bound, nodes)
        return replace(result, apps=[AppResult(*each) for each in sorted(ending.done.items())]), ending.error

    def _offer_start(self, start: Any) -> None:
        if start is not None and self._comm.rank == 0:
            if (value := self._explorer.value_of(start)) is None:
                raise ValueError(f"the starting node is not a solution: value() gave None for {start!r:.200}")
            self._explorer.offer(value, start)

    def _take_stock(self, checkpoint: Checkpoint | None) -> tuple[Result | None, Callable[[], float]]:
        """Collective, with no node in flight. Gives the result, or else this rank's quota of nodes."""
        comm, explorer, requests = self._comm, self._explorer, self._requests.take()
        mine = (explorer.found[0], explorer.bound(), explorer.floor, explorer.nodes, len(explorer), requests)
        values, bounds, floors, nodes, sizes, asked = zip(*comm.allgather(mine), strict=True)
        value, bound = min(values), min(bounds)
        found = (value, comm.bcast(explorer.found[1], root=values.index(value)))
        with self._app.shielded():
            explorer.tighten(value)
        total, room = self._earlier_nodes + sum(nodes), self._node_limit - sum(nodes)
        reasons = {request for each in asked for request in each} | ({"node_limit"} if room <= 0 else set())
        ended = status(explorer.goal, value, bound, any(sizes), foremost(reasons))
        if checkpoint:
            checkpoint.save(found, min(floors), total)
        self._report(value)
        until = explorer.nodes + quota(room, sizes, comm.rank)
        return self._result(ended, found, bound, total) if ended else None, lambda: until - explorer.nodes

    def _report(self, value: Any) -> None:
        self._app.report(**self._explorer.fields(), best=self._explorer.goal.sign * as_float(value, math.inf))

    def _result(self, ended: str, found: tuple[Any, bytes], bound: Any, nodes: int) -> Result:
        """Collective."""
        comm, sign = self._comm, self._explorer.goal.sign
        workers = comm.allgather(WorkerResult(self._explorer.nodes, self._balancer.idle_time))
        best = None if found[0] == math.inf else sign * found[0]
        return Result(ended, best, found[1], sign * bound, nodes, comm.bcast(perf_counter() - self._began), workers)
