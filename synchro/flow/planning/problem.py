"""What a scheduler is given, and what it returns."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from synchro.core.errors import listed
from synchro.flow.bulk import in_bulk
from synchro.flow.planning.resources import Resource
from synchro.flow.planning.values import PlanningError

PACKING_STEPS = 20_000


class GroupError(PlanningError):
    """The tasks of a group, given by position, cannot be placed as the group demands."""

    def __init__(self, message: str, tasks: Sequence[int]) -> None:
        super().__init__(message)
        self.tasks = tasks


class Option(NamedTuple):
    """One way to run a task. With no cores it takes no place on its resource, as a join or a timer does not."""

    resource: int
    seconds: float
    cores: int = 1
    memory: float = 0
    cost: float = 0
    implementation: str | None = None


@dataclass(slots=True)
class Task:
    name: str
    options: Sequence[Option]
    parents: Mapping[int, float] = field(default_factory=dict)
    """The bytes that each parent, by its position, hands over."""
    affinity: str | None = None
    together: str | None = None
    running: bool = False
    """Then its one option has the seconds that remain."""


class Objective(NamedTuple):
    """The weights of a second of makespan and of a unit of cost."""

    time: float = 1
    cost: float = 0

    @classmethod
    def parse(cls, text: str | float) -> "Objective":
        """From "time", "cost", or what an hour less of waiting is worth."""
        try:
            worth = float({"time": math.inf, "cost": 0}.get(str(text).lower(), text))
        except ValueError:
            worth = math.nan
        if not worth >= 0:
            raise PlanningError(f'the objective is "{text}"; give "time", "cost", or the price of an hour of waiting')
        # Time always has some weight: of two plans at one cost, the shorter is better.
        return cls() if worth == math.inf else cls(max(worth / 3600, 1e-12), 1)


class Problem:
    """Tasks and resources, both known by position. `opens` gives the time at which each resource can first be used."""

    @in_bulk()
    def __init__(
        self,
        tasks: Sequence[Task],
        resources: Sequence[Resource],
        objective: Objective = Objective(),  # noqa: B008
        opens: Sequence[float] | None = None,
    ) -> None:
        self.tasks = list(tasks)
        self.resources = resources
        self.objective = objective
        self.opens = opens or [0] * len(resources)
        self.slowness = [1 / resource.bandwidth for resource in resources]
        self.children: list[dict[int, float]] = [{} for _ in tasks]
        for index, task in enumerate(tasks):
            for parent, data in task.parents.items():
                self.children[parent][index] = data
        self.groups = _grouped(task.affinity for task in tasks)
        for name in self.groups:
            self._confine(name, range(len(resources)))
        gangs = _grouped(task.together for task in tasks)
        self.units = self._sorted(gangs)
        """Tasks that start together, most often one alone; parents come first."""
        for gang in gangs.values():
            # An affinity group settles now, or it could later go where its coupled member has no room.
            for member, option in self.pack(gang).items():
                if (affinity := tasks[member].affinity) is not None:
                    self._confine(affinity, [option.resource])

    def transfer(self, data: float, source: int, target: int) -> float:
        return 0 if source == target else data * max(self.slowness[source], self.slowness[target])

    @cached_property
    def mean_seconds(self) -> list[float]:
        return [sum([option.seconds for option in task.options]) / len(task.options) for task in self.tasks]

    @cached_property
    def size(self) -> int:
        """In proportion to the work of making one plan."""
        return sum(8 + len(task.options) + len(task.parents) for task in self.tasks)

    def pack(self, gang: Sequence[int], score: Callable[[dict[int, Option]], float] = len) -> dict[int, Option]:
        """Options with which coupled tasks fit side by side: a search that first takes the lowest `score`."""
        members = sorted(gang, key=lambda member: -min(option.cores for option in self.tasks[member].options))
        partial: list[dict[int, Option]] = [{}]
        for _ in range(PACKING_STEPS):
            if not partial:
                break
            chosen = partial.pop()
            if len(chosen) == len(members):
                return chosen
            member = members[len(chosen)]
            fitting = [each for each in self.tasks[member].options if self._fits(member, each, chosen)]
            partial += sorted((chosen | {member: option} for option in fitting), key=score)[::-1]
        if score is not len:
            return self.pack(gang)
        who = listed((f'"{self.tasks[member].name}"' for member in gang), "task")
        found = "no way was found to fit them" if partial else "they do not fit"
        raise GroupError(f"{who} must start together, and {found} on one resource, or on several local ones", gang)

    def _fits(self, member: int, option: Option, chosen: dict[int, Option]) -> bool:
        affinity, resource = self.tasks[member].affinity, self.resources[option.resource]
        cores, memory = option.cores, option.memory
        for other, taken in chosen.items():
            if taken.resource == option.resource:
                cores, memory = cores + taken.cores, memory + taken.memory
            elif not (resource.local and self.resources[taken.resource].local):
                return False  # only one launcher can start them all or none
            elif affinity is not None and self.tasks[other].affinity == affinity:
                return False
        return cores <= (resource.cores or 1) and memory <= resource.memory

    def _confine(self, group: str, resources: Iterable[int]) -> None:
        members = [self.tasks[member] for member in self.groups[group]]
        common = set(resources).intersection(*({option.resource for option in task.options} for task in members))
        if not common:
            who = listed((f'"{task.name}"' for task in members), "task")
            raise GroupError(f'no one resource can run all of the affinity group "{group}": {who}', self.groups[group])
        for member, task in zip(self.groups[group], members, strict=True):
            self.tasks[member] = replace(task, options=[each for each in task.options if each.resource in common])

    def _sorted(self, gangs: Mapping[str, list[int]]) -> list[list[int]]:
        leaders = {member: gang[0] for gang in gangs.values() for member in gang}
        members = {gang[0]: gang for gang in gangs.values()}
        sorter: TopologicalSorter[int] = TopologicalSorter()
        for index, task in enumerate(self.tasks):
            sorter.add(leaders.get(index, index), *[leaders.get(parent, parent) for parent in task.parents])
        try:
            return [members.get(leader) or [leader] for leader in sorter.static_order()]
        except CycleError as error:
            cycle = [" + ".join(self.tasks[each].name for each in members.get(one, [one])) for one in error.args[1]]
            note = " (tasks joined by + start together)" if members.keys() & error.args[1] else ""
            message = f"these tasks wait for each other{note}: {' -> '.join(cycle[:20])}"
            raise GroupError(message, [member for each in error.args[1] for member in members.get(each, ())]) from None


def _grouped(labels: Iterable[str | None]) -> dict[str, list[int]]:
    groups = defaultdict(list)
    for index, label in enumerate(labels):
        if label is not None:
            groups[label].append(index)
    return dict(groups)


class Plan:
    """For each task of the problem, how it runs, and when."""

    def __init__(self, problem: Problem, options: list[Option], starts: list[float], ends: list[float]) -> None:
        self.problem = problem
        self.options = options
        self.starts = starts
        self.ends = ends
        self.makespan = max(ends, default=0)
        self.cost = sum([option.cost for option in options])
        self.value = problem.objective.time * self.makespan + problem.objective.cost * self.cost
        """What a scheduler makes small."""

    def critical_path(self) -> list[int]:
        """The chain that ends last. Each task in it waited for the one before: for its result, or for its place."""
        problem, options, ends = self.problem, self.options, self.ends
        leaving = defaultdict(list)
        for each, option in enumerate(options):
            if option.cores:
                leaving[option.resource, ends[each]].append(each)
        gangs = {member: unit for unit in problem.units if len(unit) > 1 for member in unit}

        def causes(task: int) -> Iterable[int]:
            start = self.starts[task]
            for member in gangs.get(task, [task]):
                here = options[member].resource
                for parent, data in problem.tasks[member].parents.items():
                    if ends[parent] + problem.transfer(data, options[parent].resource, here) >= start:
                        yield parent
                if options[member].cores and start:
                    yield from leaving.get((here, start), ())

        path: dict[int, None] = {}
        task = max((each for unit in reversed(problem.units) for each in unit), key=ends.__getitem__, default=None)
        while task is not None:
            path[task] = None
            task = min((each for each in causes(task) if each not in path), key=self.starts.__getitem__, default=None)
        return list(reversed(path))
