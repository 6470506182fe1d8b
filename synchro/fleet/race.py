"""The hub's side of a race: hands out parameters, and stops the simulations that fall behind."""

import math
import uuid
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, pairwise
from typing import Any, TypeVar

from synchro.core import codec
from synchro.fleet import runner
from synchro.fleet.program import FleetError
from synchro.hub import Hub
from synchro.system.failure import say

Watcher = TypeVar("Watcher", bound=Callable[["Entry"], object])
MAX_ATTEMPTS = 2
"""An entry under which so many programs have died is taken to be the cause."""


@dataclass(eq=False)
class Entry:
    """One simulation of a race."""

    number: int
    parameters: Any
    """The latest, if it has been retuned."""
    status: str = "waiting"
    """One of waiting, running and stopping; then finished, stopped or failed."""
    member: str | None = None
    """The program that has it, or had it last."""
    scores: list[float] = field(default_factory=list)
    """One for each milestone that it has passed."""
    progress: float = 0
    score: float = math.nan
    """Like `progress`, as of its last milestone or its end."""
    result: Any = None
    """What the simulation returned on rank 0."""
    attempts: int = 0


class Race:
    """Every program of the hub that calls `compete` takes part, whenever it joins.

    candidates  the parameters of each simulation; the next is drawn only when a program is free for it
    milestones  the values of progress at which scores are compared
    keep        the share of those at a milestone that go on
    sense       whether the best score is the "min" or the "max"
    """

    def __init__(
        self,
        hub: Hub,
        candidates: Iterable[Any] = (),
        milestones: Iterable[float] = (),
        keep: float = 0.5,
        sense: str = "min",
    ) -> None:
        self._milestones = [float(each) for each in milestones]
        if not isinstance(hub, Hub):
            raise TypeError("a Race takes a hub first, such as fleet.hub")
        if not all(a < b for a, b in pairwise([-math.inf, *self._milestones, math.inf])):
            raise ValueError(f"milestones are finite numbers in rising order, not {self._milestones!r:.100}")
        if not 0 < keep <= 1:
            raise ValueError(f"keep is a share above 0 and up to 1, not {keep!r}")
        if sense not in ("min", "max"):
            raise ValueError(f'sense is "min" or "max", not {sense!r}')
        self.entries: list[Entry] = []
        self.running: dict[str, Entry] = {}
        """By member."""
        self.best: Entry | None = None
        """Of those that have finished so far."""
        self.done = False
        self._hub, self._candidates, self._keep = hub, iter(candidates), keep
        self._sign = 1 if sense == "min" else -1
        self._tables: list[list[float]] = [[] for _ in self._milestones]
        self._waiting: deque[Entry] = deque()
        self._free: dict[str, None] = {}
        self._at_end: list[Callable[[Entry], object]] = []
        self._at_milestone: list[Callable[[Entry], object]] = []
        self._id = hub.services[runner.READY] = uuid.uuid4().hex[:12]
        for name, act in (runner.READY, self._ready), (runner.PASSED, self._passed), (runner.ENDED, self._ended):
            hub.on(name)(partial(self._hear, act))
        hub.on_status(self._left)
        hub.on_status(self._recall)

    def add(self, parameters: Any) -> Entry:
        """A further simulation, which starts before the candidates that are left."""
        if self.done:
            raise FleetError("the race is over; add entries before that, as from an on_end function")
        self._waiting.append(entry := self._enter(parameters))
        self._deal()
        return entry

    def stop(self, entry: Entry | int) -> None:
        """Stops a simulation in mid-run, or drops one that waits. One that has ended stays as it is."""
        entry = self._entry(entry)
        if entry.status == "waiting":
            entry.status = "stopped"
            self._waiting.remove(entry)
            _call(self._at_end, entry)
        elif entry.status == "running":
            self._signal(entry.member, runner.STOP, entry.number)
            entry.status = "stopping"

    def retune(self, entry: Entry | int, parameters: Any) -> None:
        """Gives a simulation new parameters, with which it goes on from where it is."""
        entry = self._entry(entry)
        if entry.status in ("waiting", "running"):
            entry.parameters = codec.decode(codec.encode(parameters))
        if entry.status == "running":
            self._signal(entry.member, runner.RETUNE, entry.number, parameters)

    def on_milestone(self, watcher: Watcher) -> Watcher:
        """Calls `watcher(entry)` when a simulation has passed a milestone, and may go on."""
        self._at_milestone.append(watcher)
        return watcher

    def on_end(self, watcher: Watcher) -> Watcher:
        """Calls `watcher(entry)` when a simulation has ended, before its program gets the next."""
        self._at_end.append(watcher)
        return watcher

    def winner(self) -> Entry:
        """`best`, or a FleetError if the race was cut short or nothing finished with a score."""
        if not self.done:
            raise FleetError("the race is not over: no program that calls compete() has stayed until its end")
        if self.best is None:
            raise FleetError(f"none of the race's {len(self.entries)} entries has finished with a score")
        return self.best

    def _enter(self, parameters: Any) -> Entry:
        self.entries.append(Entry(len(self.entries), codec.decode(codec.encode(parameters))))
        return self.entries[-1]

    def _entry(self, entry: Entry | int) -> Entry:
        if isinstance(entry, Entry):
            return entry
        if not 0 <= entry < len(self.entries):
            raise FleetError(f"the race has no entry {entry}; it has {len(self.entries)}, numbered from 0")
        return self.entries[entry]

    def _deal(self) -> None:
        while self._free:
            if not self._waiting and not self.done:
                self._waiting.extend(map(self._enter, islice(self._candidates, 1)))
            if not self._waiting and self.running:  # an entry may yet be added, or come back
                return
            del self._free[member := next(iter(self._free))]
            if self._waiting:
                entry = self.running[member] = self._waiting.popleft()
                entry.status, entry.member, entry.attempts = "running", member, entry.attempts + 1
                self._signal(member, runner.ORDER, runner.START, entry.number, entry.parameters, self._milestones)
            else:
                self.done = True
                self._signal(member, runner.ORDER, runner.OVER)

    def _signal(self, member: str | None, name: str, *parts: Any) -> None:
        self._hub.signal(name, (self._id, *parts), to=member)

    def _hear(self, act: Callable[..., None], member: str, data: tuple[Any, ...]) -> None:
        if data[0] == self._id:
            act(member, *data[1:])

    def _recall(self, member: str, status: str) -> None:
        """One that has outlived an earlier hub still works for the race that was there, or waits for it."""
        if status == "running" and member in self._hub.returned:
            self._signal(member, runner.STOP, None)
            self._signal(member, runner.ORDER, runner.CALL)

    def _ready(self, member: str) -> None:
        if member not in self.running:
            self._free[member] = None
            self._deal()

    def _cost(self, score: float) -> float:
        """Lower is better, and NaN is worst."""
        return math.inf if math.isnan(score) else self._sign * score

    def _passed(self, member: str, progress: float, score: float) -> None:
        if (entry := self.running.get(member)) is None:
            return
        entry.progress, entry.score = progress, score
        entry.scores.append(entry.score)
        table = self._tables[len(entry.scores) - 1]
        insort(table, self._cost(entry.score))
        # The newcomer may also push out one that passed this milestone earlier.
        for other in self.running.values():
            if len(other.scores) == len(entry.scores):
                cost = self._cost(other.scores[-1])
                if cost == math.inf or bisect_left(table, cost) >= math.ceil(round(self._keep * len(table), 9)):
                    self.stop(other)
        if entry.status == "running":
            _call(self._at_milestone, entry)

    def _ended(self, member: str, whole: bool, *outcome: Any) -> None:
        if entry := self.running.pop(member, None):
            entry.progress, entry.score, entry.result = outcome
            entry.status = "finished" if whole else "stopped"
            if whole and self._cost(entry.score) < (self._cost(self.best.score) if self.best else math.inf):
                self.best = entry
            _call(self._at_end, entry)
        self._ready(member)

    def _left(self, member: str, status: str) -> None:
        """Also on joining, since a new attempt may take the place of one that was out of reach."""
        self._free.pop(member, None)
        if entry := self.running.pop(member, None):
            entry.attempts -= status == "checkpointed"
            if entry.status == "running" and entry.attempts < MAX_ATTEMPTS:
                # Its earlier scores would count twice, and against itself.
                for table, score in zip(self._tables, entry.scores, strict=False):
                    table.remove(self._cost(score))
                entry.status, entry.scores, entry.progress, entry.score = "waiting", [], 0, math.nan
                self._waiting.appendleft(entry)
            else:
                if entry.status == "running":
                    say(f"entry {entry.number} of the race has failed: {MAX_ATTEMPTS} programs ended while they ran it")
                entry.status = "failed" if entry.status == "running" else "stopped"
                _call(self._at_end, entry)
        self._deal()


def _call(watchers: list[Callable[[Entry], object]], entry: Entry) -> None:
    for watcher in watchers:
        watcher(entry)
