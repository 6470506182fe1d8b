"""Keeps from the plan the tasks of a category that has reached its limit."""

from collections import Counter, OrderedDict, defaultdict

from synchro.flow.policy import Task


class Throttle:
    def __init__(self) -> None:
        self._through: Counter[str] = Counter()
        self._held: dict[str, OrderedDict[Task, int]] = defaultdict(OrderedDict)

    def passes(self, task: Task, running: bool = False) -> bool:
        """One that does not is held, until `leave` hands it on."""
        if category := task.work.category:
            name, limit = category
            if self._through[name] >= limit and not running:
                self._held[name][task] = limit
                return False
            self._through[name] += 1
        return True

    def leave(self, task: Task) -> Task | None:
        """Returns the task that passes in its place."""
        if not task.work.category:
            return None
        held = self._held[name := task.work.category[0]]
        if held.pop(task, None) is None:
            if held and self._through[name] <= next(iter(held.values())):
                return held.popitem(last=False)[0]
            self._through[name] -= 1
        return None
