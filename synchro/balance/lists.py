"""One rank's waiting tasks and results, as the Work of `pool` and of `map`."""

from collections.abc import Callable, Iterable, Iterator
from itertools import compress, pairwise
from operator import itemgetter
from typing import Any

import numpy as np

Load = Callable[[list[Any]], float]
Split = Callable[[list[Any]], slice | Iterable[int]]


class Tasks:
    """The pool's work. The next task is the last of the list."""

    call = "pool"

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

    def listed(self, share: Any = None) -> Iterable[Any]:
        """The tasks of a share, or else all that wait, as they go to another program."""
        return self.waiting if share is None else share

    def admit(self, listed: list[Any]) -> None:
        self.merge(listed)

    def hand_in(self) -> Iterable[Any]:
        """Removes the results so far, as they go to another program."""
        results, self.results = self.results, []
        return results

    def in_order(self, handed_in: list[Any]) -> list[Any]:
        return handed_in

    def clear(self) -> None:
        self.waiting.clear()
        self.results.clear()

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


class Numbered(Tasks):
    """The work of `map`. `_numbers` are the positions of this rank's items, done and waiting, in order."""

    call = "map"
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

    def listed(self, share: Any = None) -> Iterable[Any]:
        items, numbers = share or (self.waiting, self._numbers[len(self._numbers) - len(self.waiting) :])
        return map(list, zip(numbers.tolist(), reversed(items), strict=True))

    def admit(self, listed: list[Any]) -> None:
        self.merge(([item for _, item in reversed(listed)], np.array([number for number, _ in listed], np.int64)))

    def hand_in(self) -> Iterable[Any]:
        numbers, self._numbers = np.split(self._numbers, [len(self.results)])
        return map(list, zip(numbers.tolist(), super().hand_in(), strict=True))

    def in_order(self, handed_in: list[Any]) -> list[Any]:
        return [result for _, result in sorted(handed_in, key=itemgetter(0))]

    def clear(self) -> None:
        super().clear()
        self._numbers = self._numbers[:0]

    def _half(self, spare: int) -> slice:
        return slice(0, (spare + 1) // 2)

    def _remove(self, chosen: Any) -> Any:
        begun = len(self._numbers) - len(chosen)
        waiting = self._numbers[begun:]
        self._numbers = np.concatenate([self._numbers[:begun], waiting[~chosen[::-1]]])
        return super()._remove(chosen), waiting[chosen[::-1]]
