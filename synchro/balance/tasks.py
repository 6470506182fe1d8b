"""`map`, and a pool whose tasks add tasks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, pairwise
from typing import Any, TypeVar

import numpy as np
from mpi4py.util import pkl5

from synchro import App
from synchro.balance.balancer import Balancer
from synchro.balance.failures import Failure
from synchro.balance.phases import FIELDS, steering
from synchro.balance.policy import Policy, feed_idle

Task = TypeVar("Task")
Result = TypeVar("Result")
Load = Callable[[list[Any]], float]
Split = Callable[[list[Any]], slice | Iterable[int]]


def map(
    function: Callable[[Task], Result],
    items: Iterable[Task] | None,
    *,
    app: App | None = None,
    load: Load | None = None,
    policy: Policy = feed_idle,
    split: Split | None = None,
) -> list[Result] | None:
    """Collective. Rank 0 gets `function(item)` for each of its `items`, in order; other ranks get None.

    app     the running App, when its workers call this
    load    `load(waiting)` measures a rank's waiting items; by default their number
    policy  a predicate that judges imbalance, and signals "give" to a giver with the taker as the data
    split   `split(waiting)` gives the positions of the items to hand over; by default the second half

    If a task raises, the others stop, and every rank raises that exception, from a TaskError.
    """
    return _run(_Numbered(function, load, split), items, app, policy)


def pool(
    function: Callable[[Task, Callable[[Task], None]], Result | None],
    tasks: Iterable[Task] | None,
    *,
    app: App | None = None,
    load: Load | None = None,
    policy: Policy = feed_idle,
    split: Split | None = None,
) -> list[Result] | None:
    """Like `map`, but calls `function(task, add)`, where `add(task)` adds a task.

    Rank 0 gets the results that are not None, in no particular order. A rank runs its newest task first.
    """
    return _run(_Tasks(function, load, split), tasks, app, policy)


class _Tasks:
    """The pool's work. The next task is the last of the list."""

    def __init__(self, function: Callable[..., Any], load: Load | None, split: Split | None) -> None:
        self.function = function
        self.waiting: list[Any] = []
        self.results: list[Any] = []
        self.failed: Callable[[Any, Exception], None] = lambda task, error: None
        self._load = load
        self._split = split

    def __len__(self) -> int:
        return len(self.waiting)

    def start(self, tasks: list[Any]) -> None:
        self.waiting += reversed(tasks)

    def run(self, ticks: Iterator[None]) -> None:
        function, pop, add, keep = self.function, self.waiting.pop, self.waiting.append, self.results.append
        for _ in ticks:
            try:
                task = pop()
            except IndexError:  # no test beforehand would do: a handler may take the last task after it
                return
            try:
                if (result := function(task, add)) is not None:
                    keep(result)
            except Exception as error:
                self.failed(task, error)
                return

    def fields(self) -> dict[str, Any]:
        if len(self.waiting) < 2:
            return {"load": 0.0}
        return {"load": float(self._load(self.waiting[-2::-1]) if self._load else len(self.waiting) - 1)}

    def split(self, running: bool) -> Any:
        chosen = self._choose(running)
        return self._remove(chosen) if chosen.any() else None

    def merge(self, share: Any) -> None:
        self.waiting[:0] = share

    def combine(self, parts: list[Any]) -> list[Any]:
        return [result for part in parts for result in part]

    def outcome(self) -> Any:
        return self.results

    def _choose(self, running: bool) -> Any:
        """A mask over the waiting tasks. A rank that is between tasks keeps the next one."""
        chosen = np.zeros(len(self.waiting), bool)
        spare = len(chosen) - (not running)
        if spare > 0 and self._split:
            positions = self._split(self.waiting[spare - 1 :: -1])
            chosen[spare - 1 :: -1][positions if isinstance(positions, slice) else list(positions)] = True
        elif spare > 0:
            chosen[self._half(spare)] = True
        return chosen

    def _half(self, spare: int) -> slice:
        return slice(0, spare, 2)  # older tasks tend to add more, so each side gets some

    def _remove(self, chosen: Any) -> Any:
        count = int(chosen.sum())
        if chosen[:count].all():
            share = self.waiting[:count]
            del self.waiting[:count]
        else:
            share = list(compress(self.waiting, chosen.tobytes()))
            self.waiting[:] = compress(self.waiting, (~chosen).tobytes())
        return share


class _Numbered(_Tasks):
    """The work of `map`. `_numbers` are the positions of this rank's items, done and waiting, in order."""

    _numbers = np.zeros(0, np.int64)

    def start(self, tasks: list[Any]) -> None:
        super().start(tasks)
        self._numbers = np.arange(len(tasks))

    def run(self, ticks: Iterator[None]) -> None:
        function, pop, keep = self.function, self.waiting.pop, self.results.append
        for _ in ticks:
            try:
                item = pop()
            except IndexError:
                return
            try:
                keep(function(item))
            except Exception as error:
                self.failed(item, error)
                return

    def merge(self, share: Any) -> None:
        items, numbers = share
        super().merge(items)
        self._numbers = np.concatenate([self._numbers, numbers])

    def outcome(self) -> Any:
        return self._numbers, self.results

    def combine(self, parts: list[Any]) -> list[Any]:
        runs = []
        for numbers, results in parts:
            edges = [*np.flatnonzero(np.diff(numbers, prepend=-2) != 1).tolist(), len(numbers)]
            runs += [(numbers.item(start), results, start, end) for start, end in pairwise(edges)]
        ordered: list[Any] = []
        for _, results, start, end in sorted(runs, key=lambda run: run[0]):
            ordered += results[start:end]
        return ordered

    def _half(self, spare: int) -> slice:
        return slice(0, (spare + 1) // 2)

    def _remove(self, chosen: Any) -> Any:
        begun = len(self._numbers) - len(chosen)
        waiting = self._numbers[begun:]
        self._numbers = np.concatenate([self._numbers[:begun], waiting[~chosen[::-1]]])
        return super()._remove(chosen), waiting[chosen[::-1]]


def _run(work: _Tasks, tasks: Iterable[Any] | None, outer: App | None, policy: Policy) -> list[Any] | None:
    app = App(FIELDS, steering(policy), name="balance")
    results: list[list[Any]] = []

    def main(comm: Any) -> Sequence[Failure]:
        failures: list[Failure] = []

        def failed(task: Any, error: Exception) -> None:
            failures.append(Failure.of(task, error, comm.rank))
            balancer.pause()

        work.failed = failed
        if comm.rank == 0:
            if tasks is None:
                raise TypeError("rank 0 must give the tasks; only the other ranks may give None")
            work.start(list(tasks))
        balancer = Balancer(app, comm, work)
        balancer.run()
        everyones: list[Failure] = comm.allreduce(failures)
        if not everyones:
            large = pkl5.Intracomm(comm)  # it has no limit of 2 GiB
            parts = large.gather(None if comm.rank == 0 else work.outcome())
            if parts is not None:
                results.append(work.combine([work.outcome(), *parts[1:]]))
        return everyones[:1]

    failures = app.run(main, inside=outer)
    for failure in (failures if outer else app.share(failures)) or ():
        failure.raise_here()
    return results[0] if results else None
