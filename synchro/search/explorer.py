"""One rank's part of a search: the loop over nodes, and the best solution. All values here are minimised."""

import math
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from synchro import App, Cancelled
from synchro.search.frontier import Entry, Stack
from synchro.search.problem import Problem


@dataclass(frozen=True)
class Goal:
    sign: int
    """-1 turns a maximisation into a minimisation."""
    absolute_gap: float
    relative_gap: float
    target: float | None


def as_float(number: Any, toward: float) -> float:
    """A field holds a float. Rounding must never make a value look better, or a bound tighter, than it is."""
    try:
        rounded = float(number)
    except OverflowError:
        rounded = math.inf if number > 0 else -math.inf
    wrong_side = rounded < number if toward > 0 else rounded > number
    return math.nextafter(rounded, toward) if wrong_side else rounded


def _plain(number: Any) -> Any:
    """NumPy compares its integers with floats inexactly, and Python does not."""
    return number.item() if hasattr(number, "item") else number


class Explorer:
    """The Work of a search. `halt(status)` ends the search early."""

    def __init__(
        self, app: App, problem: Problem[Any], frontier: Stack, goal: Goal, halt: Callable[[str], None]
    ) -> None:
        self.problem = problem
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
        self._app = app
        self._goal = goal
        self._halt = halt
        self._open_bound: Any = math.inf
        self._bound_due = 0.0
        self._inherited: Any = -math.inf
        self._bound = problem.bound
        problem.best = goal.sign * math.inf
        app.on("bound")(lambda value: self.tighten(goal.sign * value))
        if problem.interruptible:
            stop = app.cancellable("pause", when=lambda _: self.halting)
            self._cancellable = stop(app.cancellable("bound", when=self._is_pointless)(problem.bound))
            self._bound = self._interruptible_bound

    def __len__(self) -> int:
        return len(self.frontier)

    def run(self, ticks: Iterator[None]) -> None:
        problem, sign = self.problem, self._goal.sign
        pop, push = self.frontier.pop, self.frontier.push
        bound_of, value_of, branch = self._bound, problem.value, problem.branch
        visited = 0
        for _ in ticks:
            try:
                self._inherited, node = pop()
            except IndexError:  # no test beforehand would do: a handler may take the last node after it
                break
            if (bound := self._inherited) < self.cutoff:
                visited += 1
                own = bound_of(node)
                try:
                    if not sign * own <= bound:  # written so that NaN goes through
                        bound = sign * own
                except TypeError:
                    raise TypeError(f"bound() gave {own!r:.80}, not a number, for {node!r:.200}") from None
                if bound < self.cutoff:
                    if (value := value_of(node)) is not None and not sign * value >= self.best:
                        self.offer(value, node)
                    if bound < self.cutoff:
                        push(bound, branch(node))
                        continue
            if not bound >= self.floor:
                if bound != bound:
                    raise ValueError(f"bound() gave NaN for the node {node!r:.200}")
                self.floor = bound
        self.nodes += visited
        self.frontier.check_memory()

    def offer(self, value: Any, node: Any) -> None:
        """Takes a solution, whose `value` is in the problem's own sense."""
        if value != value:
            raise ValueError(f"value() gave NaN for the node {node!r:.200}")
        sign = self._goal.sign
        if (value := sign * _plain(value)) < self.found[0]:
            # A copy, since the problem may go on to change the node.
            self.found = (value, pickle.dumps(self.problem.encode(node), pickle.HIGHEST_PROTOCOL))
            with self._app.shielded():
                self.tighten(value)
            self._app.report(best=sign * as_float(value, math.inf))

    def tighten(self, best: Any) -> None:
        """Prunes by a value from any rank."""
        goal = self._goal
        if best < self.best:
            self.best = cutoff = best
            if abs(best) != math.inf and (goal.absolute_gap or goal.relative_gap):
                cutoff -= max(goal.absolute_gap, goal.relative_gap * max(1, abs(best)))
            self.cutoff = min(self.cutoff, cutoff)
            self.problem.best = goal.sign * best
            if goal.target is not None and best <= goal.sign * goal.target:
                self._halt("target")

    def bound(self) -> Any:
        """Of all that is left or was pruned on this rank."""
        return min(_plain(self.floor), _plain(self.frontier.bound()))

    def fields(self) -> dict[str, Any]:
        size, began = len(self.frontier), perf_counter()
        # Finding the bound may mean looking at every open node. One that is out of date is only weaker.
        if began >= self._bound_due or size < 100:
            self._open_bound = self.bound()
            self._bound_due = began + 100 * (perf_counter() - began)
        bound = self._goal.sign * as_float(self._open_bound, -math.inf)
        return {"load": float(max(0, size - 1)), "open": size, "nodes": self.nodes, "bound": bound}

    def split(self, running: bool) -> list[Entry] | None:
        share = self.frontier.split(len(self.frontier) - (not running))
        return self.encoded(share) or None

    def merge(self, share: list[Entry]) -> None:
        self.frontier.add((bound, self.problem.decode(data)) for bound, data in share)
        self._open_bound = min(self._open_bound, *(_plain(bound) for bound, _ in share))

    def encoded(self, entries: Iterable[Entry]) -> list[Entry]:
        return [(_plain(bound), self.problem.encode(node)) for bound, node in entries]

    def _is_pointless(self, _: object) -> bool:
        so_far = self.problem.bound_so_far
        return bool(
            self._inherited >= self.cutoff or (so_far is not None and self._goal.sign * so_far >= self.cutoff)
        )

    def _interruptible_bound(self, node: Any) -> Any:
        problem, sign = self.problem, self._goal.sign
        problem.bound_so_far = None
        try:
            return self._cancellable(node)
        except Cancelled as cancelled:
            if cancelled.signal == "pause":
                self.frontier.add([(self._inherited, node)])
                return sign * math.inf
            if cancelled.signal != "bound":
                raise
            return sign * self._inherited if problem.bound_so_far is None else problem.bound_so_far
