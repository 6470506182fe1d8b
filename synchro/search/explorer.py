"""One rank's part of a search: the loop over nodes, and the best solution. Values here are minimised."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter
from typing import TYPE_CHECKING, Any

from synchro import Cancelled
from synchro.search.frontier import MAX_SHARE, Entry, Stack
from synchro.search.goal import Goal, as_float, exact
from synchro.search.problem import Problem
from synchro.search.result import Result

if TYPE_CHECKING:
    from synchro import App

HALTS = {"stop": "stopped", "interrupt": "interrupted", "terminate": "terminated"}
"""The signals that end a search, each with its status."""


class Explorer:
    """The Work of a search. `halt(status)` ends the search early."""

    def __init__(
        self, app: "App", problem: Problem[Any], frontier: Stack, goal: Goal, halt: Callable[[str], None]
    ) -> None:
        self.problem = problem
        self.subject: object = problem
        """The user's own object."""
        self.frontier = frontier
        self.nodes = 0
        self.best: Any = math.inf
        """Of all ranks."""
        self.found: tuple[Any, bytes] = (math.inf, b"")
        """This rank's own best value, and its pickled solution."""
        self.floor: Any = math.inf
        """The least bound of the nodes that were pruned."""
        self.cutoff: Any = math.inf
        self.halting = False
        self.elsewhere: Any = math.inf
        """A bound of what other programs hold."""
        self.publish: Callable[[], None] | None = None
        """Offers `found` to other programs."""
        self._app = app
        self.goal = goal
        self._halt = halt
        self._open_bound: Any = math.inf
        self._bound_due = 0.0
        self._inherited: Any = -math.inf
        self._pop, self._bound = frontier.pop, problem.bound
        problem.best = goal.sign * math.inf
        app.on("bound")(lambda value: self.tighten(goal.sign * exact(value)))
        if problem.interruptible:
            self._cancellable = app.cancellable("bound", when=self._is_pointless)(self._bound_if_wanted)
            for name in HALTS:
                self._cancellable = app.cancellable(name)(self._cancellable)
            self._pop, self._bound = self._remembering_pop, self._interruptible_bound

    def __len__(self) -> int:
        return len(self.frontier)

    def begin(self, comm: Any, across: bool) -> None:
        """Collective, before the first call of the problem."""

    def end(self, comm: Any, result: Result) -> None:
        """Collective, after the last."""

    def run(self, ticks: Iterator[None]) -> None:
        problem, sign, flip = self.problem, self.goal.sign, self.goal.sign < 0
        pop, push = self._pop, self.frontier.push
        bound_of, value_of, branch = self._bound, problem.value, problem.branch
        visited = 0
        for _ in ticks:
            try:
                bound, node = pop()
            except IndexError:  # no test beforehand would do: a handler may take the last node after it
                break
            if bound < self.cutoff:
                visited += 1
                own = bound_of(node)
                try:
                    if not (signed := sign * own if flip else own) <= bound:  # written so that NaN goes through
                        bound = signed
                except TypeError:
                    raise TypeError(f"bound() gave {own!r:.80}, not a number, for {node!r:.200}") from None
                if bound < self.cutoff:
                    if (value := value_of(node)) is not None and not sign * value >= self.best:
                        self.offer(value, node)
                    if bound < self.cutoff:
                        push(bound, branch(node))
                        continue
            if not bound >= self.floor:
                self._lower_floor(bound, node)
        self.nodes += visited
        self.frontier.check_memory()

    def _lower_floor(self, bound: Any, node: Any) -> None:
        if bound != bound:
            raise ValueError(f"bound() gave NaN for the node {node!r:.200}")
        self.floor = bound

    def value_of(self, node: Any) -> Any:
        """Of a node from outside the tree."""
        self.problem.bound(node)  # `value` may rely on what this leaves
        return self.problem.value(node)

    def guess(self, worker: int) -> None:
        if (guess := self.problem.guess(worker)) is not None and (value := self.value_of(guess)) is not None:
            self.offer(value, guess)

    def offer(self, value: Any, node: Any) -> None:
        """Takes a solution, whose `value` is in the problem's own sense."""
        if value != value:
            raise ValueError(f"value() gave NaN for the node {node!r:.200}")
        sign = self.goal.sign
        if (value := sign * exact(value)) < self.found[0]:
            # A copy, since the problem may go on to change the node.
            self.found = (value, pickle.dumps(self.problem.encode(node), pickle.HIGHEST_PROTOCOL))
            with self._app.shielded():
                self.tighten(value)
            self._app.report(best=sign * as_float(value, math.inf))
            if self.publish:
                self.publish()

    def tighten(self, best: Any) -> None:
        """Prunes by a value from any rank."""
        goal = self.goal
        if best < self.best:
            # Another rank's value comes as a float, and Python compares those with ints several times slower.
            if type(best) is float and best.is_integer() and (type(self.floor) is int or self.floor == math.inf):
                best = int(best)
            self.best = best
            self.cutoff = min(self.cutoff, goal.cutoff(best))
            self.problem.best = goal.sign * best
            if goal.target is not None and best <= goal.sign * goal.target:
                self._halt("target")

    def bound(self) -> Any:
        """Of all that is left, was pruned or was found on this rank."""
        return min(self.found[0], exact(self.floor), exact(self.frontier.bound()))

    def recent_bound(self) -> Any:
        """Finding the bound may mean looking at every open node. One that is out of date is only weaker."""
        if (began := perf_counter()) >= self._bound_due or len(self.frontier) < 100:
            self._open_bound = self.bound()
            self._bound_due = began + 100 * (perf_counter() - began)
        return self._open_bound

    def fields(self) -> dict[str, Any]:
        size = len(self.frontier)
        if self.publish:  # what a burst of solutions held back
            self.publish()
        bound = self.goal.sign * as_float(min(self.recent_bound(), self.elsewhere), -math.inf)
        return {"load": float(max(0, size - 1)), "open": size, "nodes": self.nodes, "bound": bound}

    def split(self, running: bool, most: int = MAX_SHARE) -> list[Entry] | None:
        share = self.frontier.split(len(self.frontier) - (not running), most)
        return list(self.encoded(share)) or None

    def merge(self, share: list[Entry]) -> None:
        self.frontier.add((bound, self.problem.decode(data)) for bound, data in share)
        self._open_bound = min(self._open_bound, *(exact(bound) for bound, _ in share))

    def encoded(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        return ((exact(bound), self.problem.encode(node)) for bound, node in entries)

    def _remembering_pop(self) -> Entry:
        entry = self.frontier.pop()
        self._inherited = entry[0]
        return entry

    def _known_bound(self) -> Any:
        so_far = self.problem.bound_so_far
        return self._inherited if so_far is None else max(self._inherited, self.goal.sign * so_far)

    def _is_pointless(self, _: object = None) -> bool:
        return bool(self.halting or self._known_bound() >= self.cutoff)

    def _bound_if_wanted(self, node: Any) -> Any:
        if self._is_pointless():  # the signal came just too early to cancel this call
            raise Cancelled("bound")
        return self.problem.bound(node)

    def _interruptible_bound(self, node: Any) -> Any:
        self.problem.bound_so_far = None
        try:
            return self._cancellable(node)
        except Cancelled as cancelled:
            if cancelled.signal not in ("bound", *HALTS):
                raise
        if (known := self._known_bound()) >= self.cutoff:
            return self.goal.sign * known
        # The search is ending. The node stays open, and this visit leaves no trace.
        self.frontier.add([(known, node)])
        self.nodes -= 1
        return self.goal.sign * math.inf
