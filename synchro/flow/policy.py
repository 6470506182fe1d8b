"""The hook by which the engine asks what to start, where and when; and the plain answer, by slots and priority."""

import heapq
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

from synchro.flow.net import Net
from synchro.flow.planning.history import Ledger
from synchro.flow.work import Outcome, Process
from synchro.system.failure import CHECKPOINTED

if TYPE_CHECKING:
    from synchro.launchers import Launcher


@dataclass(slots=True, eq=False)
class Task:
    """An activity that is ready.

    name    in full, such as "relax/3/cheap"
    origin  the activity of the static graph that it comes from, such as "relax/cheap"
    kind    its program or its function
    free    it takes no slot, and must not be kept waiting for one: a suspended job may be waiting for it
    """

    name: str
    origin: str
    kind: str
    work: Process
    hints: Mapping[str, Any]
    free: bool = False


@dataclass(slots=True, eq=False)
class Start:
    """Start `task` now, as `work`. The journal keeps `resource` and `choice`, which the codec must carry.

    Starts of one answer that have the same label `together` begin together, or not at all.
    """

    task: Task
    work: Process
    resource: str
    choice: Any = None
    together: str | None = None


@dataclass(slots=True)
class Refuse:
    """Fail a task that is waiting."""

    task: Task
    reason: str


@dataclass(slots=True)
class Recall:
    """Stop a task that was started. It is `ended` as cancelled and is then `ready` again, with no retry spent."""

    task: Task


class Policy:
    """Starts activities in order of priority, then of readiness, while slots are free. Subclass it to do better.

    Every method is called in the engine's thread. Times are seconds since the epoch.
    """

    wake_at = inf
    """`choose` is called by then, and after every change."""

    def __init__(self, slots: int = 1, launcher: str = "local") -> None:
        self.slots = slots
        self.lookahead = max(64, 2 * slots)
        """A sweep opens further cases while fewer of its tasks than this are waiting."""
        self.far = launcher != "local"
        """Whether jobs may run on other hosts."""
        self.ledger: Ledger | None = None
        self._launcher = launcher
        self._used = 0
        self._order = count()
        self._waiting: set[Task] = set()
        self._queue: list[tuple[float, int, Task]] = []
        self._urgent: list[tuple[float, int, Task]] = []
        self._running: Counter[str] = Counter()
        self._held: dict[str, list[tuple[float, int, Task]]] = {}

    def check(self, net: Net) -> None:
        """Raises SynchroError if the net cannot be run. Nothing has been written or changed yet."""

    def begin(self, net: Net, run_folder: Path) -> None:
        """The run starts, or resumes, or has a new net."""
        self.ledger = self.ledger or Ledger(net.name)

    def close(self) -> None:
        if self.ledger:
            self.ledger.write()

    def stuck(self) -> Sequence[Refuse]:
        """Tasks are waiting, and nothing is in progress that could make another one ready."""
        return ()

    def launcher(self, resource: str) -> "Launcher | str":
        """The launcher for a resource, or the name of one. The engine asks once, and closes it at the end."""
        return resource

    def ready(self, task: Task) -> None:
        self._waiting.add(task)
        heapq.heappush(self._urgent if task.free else self._queue, (-task.work.priority, next(self._order), task))

    def withdrawn(self, task: Task) -> None:
        """A task that was waiting is no longer wanted."""
        self._waiting.discard(task)

    def choose(self, now: float) -> Sequence[Start | Refuse | Recall]:
        """What to do now. The starts of one answer are journalled in one record, and made together."""
        answer = []
        for queue in (self._urgent, self._queue):
            while queue:
                task = queue[0][2]
                category = task.work.category
                if task not in self._waiting:
                    heapq.heappop(queue)
                    self._release(category)  # it may have been let out of its category's queue
                elif category and self._running[category[0]] >= category[1]:
                    heapq.heappush(self._held.setdefault(category[0], []), heapq.heappop(queue))
                elif task.free or self._used + self._size(task, task.work) <= self.slots:
                    heapq.heappop(queue)
                    answer.append(self._start(task))
                else:  # nothing overtakes it, or a wide job could wait for ever
                    break
        return answer

    def adopted(self, task: Task, resource: str, choice: Any) -> Start:
        """A resume has found the task started. It was not `ready` in this process, and will be `ended`."""
        self._count(task, task.work, 1)
        return Start(task, task.work, resource, choice)

    def ended(self, start: Start, outcome: Outcome, seconds: float) -> bool:
        """An attempt is over. True means that it does not count: the task is made `ready` again."""
        self.remember(start, outcome, seconds)
        self._count(start.task, start.work, -1)
        self._release(start.work.category)
        return False

    def _release(self, category: tuple[str, int] | None) -> None:
        if category and (held := self._held.get(category[0])):
            entry = heapq.heappop(held)
            heapq.heappush(self._urgent if entry[2].free else self._queue, entry)

    def remember(self, start: Start, outcome: Outcome, seconds: float) -> None:
        """Adds an attempt to the history, if it says how long the activity takes or how reliable the resource is."""
        if self.ledger and not (outcome.cancelled or outcome.status == CHECKPOINTED or start.work.here):
            self.ledger.add(start.task.origin, start.resource, seconds, outcome.ok)

    def _start(self, task: Task) -> Start:
        self._waiting.remove(task)
        work = task.work
        self._count(task, work, 1)
        return Start(task, work, "local" if work.here else work.launcher or self._launcher)

    def _size(self, task: Task, work: Process) -> int:
        """A job that is wider than all slots runs alone."""
        return 0 if task.free else min(work.width, self.slots)

    def _count(self, task: Task, work: Process, change: int) -> None:
        self._used += change * self._size(task, work)
        if work.category:
            self._running[work.category[0]] += change
