"""Follows a plan: says which ready activities start now, and plans again when reality departs from it."""

import heapq
import math
import time
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from synchro.core.errors import listed
from synchro.flow.planning.matching import NOWHERE, Matcher, Step
from synchro.flow.planning.placing import place
from synchro.flow.planning.problem import Option, Plan, Problem
from synchro.flow.planning.resources import Resource
from synchro.flow.planning.schedulers import Scheduler, heft

LEAD = 60
"""Seconds before its start time at which a batch system is handed the first jobs."""
_THRIFT = 20
"""Planning again takes at most one part in this many of the time."""


class Slot(NamedTuple):
    """Where and when an activity is meant to run. `option.resource` means nothing once the resources have changed."""

    resource: Resource
    option: Option
    start: float

    @property
    def end(self) -> float:
        return self.start + self.option.seconds

    @property
    def tolerance(self) -> float:
        return _tolerance(self.option.seconds)


def _tolerance(seconds: float) -> float:
    """By how much something that was to take so long may miss its time, without a new plan."""
    return max(0.25, 0.1 * seconds)


@dataclass
class Decisions:
    starts: list[list[tuple[Step, Slot]]] = field(default_factory=list)
    """Each inner list starts together."""
    refusals: list[tuple[Step, str]] = field(default_factory=list)


class _Entry(NamedTuple):
    start: float
    number: int
    unit: list[tuple[Step, Slot]]


class Dispatcher:
    """A coupled group is one entry, in the queue of each of its resources, and takes all its cores at once.

    All queues have the same order. So the first entry of all heads every queue that it is in, and groups cannot
    wait for each other.
    """

    def __init__(self, matcher: Matcher, scheduler: Scheduler, below: Callable[[Sequence[str]], list[Step]]) -> None:
        self.waiting: dict[str, Step] = {}
        self.running: dict[str, Slot] = {}
        self.gangs: dict[str, set[str]] = defaultdict(set)
        """The members that each coupled group waits for."""
        self.plans = 0
        self.wake_at = math.inf
        self._matcher, self._scheduler, self._below = matcher, scheduler, below
        self._slots: dict[str, Slot] = {}
        self._arrived: list[Step] = []
        self._queues: dict[str, list[_Entry]] = defaultdict(list)
        self._numbers = count()
        # Ordered, because a plain dict is slow to find its first item after many have been taken from the front.
        self._expected: dict[str, OrderedDict[str, Slot]] = defaultdict(OrderedDict)
        self._deadlines: list[tuple[float, int, str, Slot]] = []
        self._cores: Counter[str] = Counter()
        self._memory: dict[str, float] = defaultdict(float)
        self._load: dict[str, float] = defaultdict(float)
        self._departed = False
        self._allowed = -math.inf

    def follow(self, plan: Plan, steps: Sequence[Step], now: float) -> None:
        self.plans += 1
        self._departed = False
        self._slots = self._slots_of(plan, now)
        self._queues.clear()
        self._load.clear()
        self._arrived = list(self.waiting.values())
        for slot in self.running.values():
            self._weigh(slot, 1)
        self._deadlines.clear()
        for name, slot in self._slots.items():
            self._watch(name, slot, slot.start + min(slot.tolerance, _tolerance(slot.start - now)))
        for name, slot in self.running.items():
            self._watch(name, slot, slot.end + slot.tolerance)
        self._expected.clear()
        # Cores are kept idle for an activity to come only if the plan rests on more than guesses.
        if all(self._matcher.predictor.knows(way) for step in steps for way in step.ways[:1]):
            for name, slot in sorted(self._slots.items(), key=lambda pair: pair[1].start):
                self._expected[slot.resource.name][name] = slot

    def upset(self) -> None:
        """The resources, the settings or the flow have changed, so nothing starts before there is a new plan."""
        self._departed, self._allowed = True, -math.inf

    def ready(self, step: Step, as_planned: bool = True) -> None:
        self.waiting[step.name] = step
        self._arrived.append(step)
        if not as_planned:
            self.forget(step.name)

    def withdrawn(self, name: str) -> None:
        self.forget(name)
        self._departed = True
        self.waiting.pop(name, None)

    def started(self, name: str, slot: Slot) -> None:
        self.forget(name)
        self.running[name] = slot
        self._cores[slot.resource.name] += slot.option.cores
        self._memory[slot.resource.name] += slot.option.memory
        self._watch(name, slot, slot.end + slot.tolerance)

    def ended(self, step: Step, finished: bool, now: float) -> None:
        slot = self.running.pop(step.name)
        self.forget(step.name)
        self._cores[slot.resource.name] -= slot.option.cores
        self._memory[slot.resource.name] -= slot.option.memory
        self._weigh(slot, -1)
        self._departed |= not finished or abs(now - slot.end) > min(slot.tolerance, slot.option.seconds / 2)

    def choose(self, now: float) -> Decisions:
        decisions = Decisions()
        while self._deadlines and self._deadlines[0][0] <= now:
            _, _, name, slot = heapq.heappop(self._deadlines)
            self._departed |= slot is (self._slots if name not in self.running else self.running).get(name)
        if self._departed and self.waiting and now >= self._allowed:
            self._plan_again(now)
        self._enqueue(now, decisions)
        self.wake_at = math.inf
        self._start_all(now, decisions)
        if self.waiting and not self.running and any(self._expected.values()):  # then none of them can be on its way
            self._expected.clear()
            self._start_all(now, decisions)
        if self.waiting and self._departed:
            self.wake_at = min(self.wake_at, max(now, self._allowed))
        elif self.waiting and self._deadlines:
            self.wake_at = min(self.wake_at, self._deadlines[0][0])
        return decisions

    def stranded(self) -> list[tuple[Step, str]]:
        """Gives up the members of groups that are incomplete. For when nothing else can happen."""
        found = []
        for step in self.waiting.values():
            if step.together and (missing := self.gangs[step.together] - self.waiting.keys()):
                who = listed((f'"{name}"' for name in sorted(missing)), "task")
                reason = f'"{step.name}" must start together with {who}, which will not start'
                found.append((step, f'{reason}; to run it alone, drop its need "together" and resume'))
        if len(found) < len(self.waiting):  # one that only waits for its time may yet lead to the missing members
            return []
        for step, _ in found:
            self.withdrawn(step.name)
        return found

    def _plan_again(self, now: float) -> None:
        began = time.thread_time()
        steps = self._below([*self.waiting, *self.running])
        names = {step.name for step in steps}
        steps = [s for s in steps if s.name in self.running or not s.together or self.gangs[s.together] <= names]
        self._matcher.refresh(steps, now)
        places = {resource.name: index for index, resource in enumerate(self._matcher.resources)}
        remaining = {}
        for step in steps:
            if slot := self.running.get(step.name):
                option = NOWHERE
                if slot.resource.name in places:
                    way, index = step.way(slot.option.implementation), places[slot.resource.name]
                    option = self._matcher.option(way, self._matcher.resources[index], index)
                # Of one that is overdue, we know only that it is long.
                spent = max(0, now - slot.start)
                left = option.seconds - spent if spent < option.seconds else max(spent / 2, slot.tolerance)
                remaining[step.name] = option._replace(seconds=left)
                self.running[step.name] = slot._replace(option=slot.option._replace(seconds=spent + left))
        problem, _ = self._matcher.problem(steps, now, remaining, self.waiting)
        plan = min(self._kept(problem, places), self._scheduler(problem), key=lambda plan: plan.value)
        self.follow(plan, steps, now)
        self._allowed = now + _THRIFT * (time.thread_time() - began)

    def _kept(self, problem: Problem, places: dict[str, int]) -> Plan:
        """The old plan under the new predictions. A new one must be better to replace it."""
        turns, choices = [], []
        for task in problem.tasks:
            slot = self._slots.get(task.name)
            turns.append(slot.start if slot else math.inf if task.options[0].cores else -math.inf)
            old = slot and (places.get(slot.resource.name), slot.option.implementation)
            choices.append(next((each for each in task.options if (each.resource, each.implementation) == old), None))
        return place(problem, turns, choices)

    def _enqueue(self, now: float, decisions: Decisions) -> None:
        arrived, self._arrived = self._arrived, []
        units: dict[tuple[bool, str], list[Step]] = {}
        for step in arrived:
            if step.name not in self.waiting:
                continue
            if not step.together:
                units[False, step.name] = [step]
            elif (True, step.together) not in units and self.gangs[step.together] <= self.waiting.keys():
                units[True, step.together] = [self.waiting[name] for name in sorted(self.gangs[step.together])]
        if new := [step for unit in units.values() if not all(map(self._planned, unit)) for step in unit]:
            # They go behind the work that each resource has already, until the next plan does better.
            self._departed = True
            self._matcher.meet(new, now)
            backlog = [self._load[resource.name] for resource in self._matcher.resources]
            problem, impossible = self._matcher.problem(new, now, {}, self.waiting, backlog)
            for step in new:
                self.forget(step.name)
            self._slots |= self._slots_of(heft(problem), now)
            for name, reason in impossible.items():
                decisions.refusals.append((self.waiting.pop(name), reason))
        for unit in units.values():
            if all(step.name in self.waiting for step in unit):
                slots = [self._slots[step.name] for step in unit]
                entry = _Entry(slots[0].start, next(self._numbers), list(zip(unit, slots, strict=True)))
                for name in {slot.resource.name for slot in slots}:
                    heapq.heappush(self._queues[name], entry)
                for slot in slots:
                    self._weigh(slot, 1)

    def _start_all(self, now: float, decisions: Decisions) -> None:
        before = None
        while before != (before := len(decisions.starts)):  # a group that starts frees the heads of other queues
            for queue in list(self._queues.values()):
                while self._start_first(queue, now, decisions):
                    pass

    def _start_first(self, queue: list[_Entry], now: float, decisions: Decisions) -> bool:
        if (entry := self._head(queue)) is None:
            return False
        unit = entry.unit
        if not all(self._planned(step) for step, _ in unit):  # its affinity group has begun elsewhere meanwhile
            self.upset()
            return False
        for resource in {slot.resource.name: slot.resource for _, slot in unit}.values():
            options = [slot.option for _, slot in unit if slot.resource is resource]
            if self._head(self._queues[resource.name]) is not entry or not self._fits(resource, options):
                return False
            if (due := self._due(resource, entry, options)) > now:
                self.wake_at = min(self.wake_at, due)
                return False
        start = max([now, *(slot.resource.start.timestamp() for _, slot in unit if slot.resource.start)])
        for step, slot in unit:
            self._departed |= abs(start - slot.start) > slot.tolerance
            del self.waiting[step.name]
            self.started(step.name, slot._replace(start=start))
            if step.affinity:
                self._matcher.settle(step.affinity, slot.resource.name)
        decisions.starts.append(unit)
        return True

    def _head(self, queue: list[_Entry]) -> _Entry | None:
        """Drops entries whose activities have started, left, or got another slot."""
        while queue:
            if all(self._slots.get(step.name) is slot for step, slot in queue[0].unit):
                return queue[0]
            heapq.heappop(queue)
        return None

    def _due(self, resource: Resource, entry: _Entry, options: list[Option]) -> float:
        """It waits for the resource to open; and if it would be in the way of one planned before it, for its time."""
        opens = resource.start.timestamp() - (0 if resource.local else LEAD) if resource.start else -math.inf
        options = list(options)
        for slot in self._expected[resource.name].values():
            if slot.start >= entry.start:
                break
            options.append(slot.option)
            if not self._fits(resource, options):
                return max(opens, entry.start)
        return opens

    def _fits(self, resource: Resource, options: list[Option]) -> bool:
        cores = self._cores[resource.name] + sum(option.cores for option in options)
        memory = self._memory[resource.name] + sum(option.memory for option in options)
        return cores <= (resource.cores or 1) and memory <= resource.memory

    def _planned(self, step: Step) -> bool:
        slot = self._slots.get(step.name)
        home = self._matcher.homes.get(step.affinity) if step.affinity else None
        return slot is not None and home in (None, slot.resource.name)

    def forget(self, name: str) -> None:
        """Gives up the slot that the plan has for it."""
        if slot := self._slots.pop(name, None):
            self._expected[slot.resource.name].pop(name, None)

    def _weigh(self, slot: Slot, sign: int) -> None:
        self._load[slot.resource.name] += sign * slot.option.seconds * slot.option.cores / (slot.resource.cores or 1)

    def _watch(self, name: str, slot: Slot, time: float) -> None:
        heapq.heappush(self._deadlines, (time, next(self._numbers), name, slot))

    def _slots_of(self, plan: Plan, now: float) -> dict[str, Slot]:
        placed = zip(plan.problem.tasks, plan.options, plan.starts, strict=True)
        resources = plan.problem.resources
        return {
            task.name: Slot(resources[option.resource], option, now + start)
            for task, option, start in placed
            if option.cores and task.name not in self.running
        }
