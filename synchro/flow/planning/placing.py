"""Lays tasks on the resources one after another. Every scheduler makes its plans here, so every plan is valid."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from synchro.flow.bulk import in_bulk
from synchro.flow.planning.problem import Option, Plan, Problem
from synchro.flow.planning.timeline import Timeline

_UNPLACED = Option(-1, 0)


@in_bulk()
def place(problem: Problem, turns: Sequence[float], choices: Sequence[Option | None] = (), thrift: float = 1) -> Plan:
    """Gives each task the first gap that holds it, lowest turn first, but never before its parents.

    A task takes its choice if it has one that its groups allow, and otherwise what serves the objective best,
    with its cost counted `thrift` times.
    """
    placing = _Placing(problem, choices or [None] * len(problem.tasks), thrift)
    for unit in _in_turn(problem, turns):
        if len(unit) == 1:
            placing.alone(unit[0])
        else:
            placing.together(unit)
    return Plan(problem, placing.options, placing.starts, placing.ends)


def _in_turn(problem: Problem, turns: Sequence[float]) -> list[list[int]]:
    tasks, turns = problem.tasks, list(turns)
    for unit in problem.units:
        turn = -math.inf if tasks[unit[0]].running else turns[unit[0]]
        for member in unit:
            for parent in tasks[member].parents:
                if turns[parent] > turn:
                    turn = turns[parent]
        for member in unit:
            turns[member] = turn
    return sorted(problem.units, key=lambda unit: turns[unit[0]])


class _Placing:
    def __init__(self, problem: Problem, choices: Sequence[Option | None], thrift: float) -> None:
        self._problem = problem
        self._choices = choices
        self._price = thrift * problem.objective.cost / problem.objective.time
        self._free_transfers = not any(problem.slowness)
        self._lines = [
            Timeline(resource.cores or 1, resource.memory, opens)
            for resource, opens in zip(problem.resources, problem.opens, strict=True)
        ]
        self._homes: dict[str, int] = {}
        self.options = [_UNPLACED] * len(choices)
        self.starts = [0.0] * len(choices)
        self.ends = [0.0] * len(choices)

    def alone(self, index: int) -> None:
        task, choice, lines, price = self._problem.tasks[index], self._choices[index], self._lines, self._price
        options = task.options if choice is None else [choice]
        if task.affinity is not None:
            home = self._home(task.affinity, index, options)
            options = (
                [choice] if choice and choice.resource == home else [o for o in task.options if o.resource == home]
            )
        ready = self._ready(index)
        best, chosen, when = math.inf, options[0], 0.0
        for option in options:
            resource, seconds, cores, memory, cost, _ = option
            burden = seconds + price * cost
            if ready + burden < best:
                start = ready if self._free_transfers else self._arrival(index, resource)
                start = lines[resource].earliest(start, seconds, cores, memory, best - burden + 1)
                if start + burden < best:
                    best, chosen, when = start + burden, option, start
        self._book(index, chosen, when)

    def together(self, gang: list[int]) -> None:
        def score(chosen: Mapping[int, Option]) -> float:
            departures = sum(self._choices[member] not in (None, option) for member, option in chosen.items())
            end = self._common_start(chosen) + max(option.seconds for option in chosen.values())
            return 1e30 * departures + end + self._price * sum(option.cost for option in chosen.values())

        chosen = self._problem.pack(gang, score)
        start = self._common_start(chosen)
        # Shortest first: one of no length comes and goes before its companions start.
        for member, option in sorted(chosen.items(), key=lambda pair: pair[1].seconds):
            self._book(member, option, start)

    def _ready(self, index: int) -> float:
        ready, ends = 0.0, self.ends
        for parent in self._problem.tasks[index].parents:
            if ends[parent] > ready:
                ready = ends[parent]
        return ready

    def _arrival(self, index: int, resource: int) -> float:
        """When the last input is there. This is `Problem.transfer`, written out for the innermost loop."""
        arrival, slowness = 0.0, self._problem.slowness
        here = slowness[resource]
        for parent, data in self._problem.tasks[index].parents.items():
            time, source = self.ends[parent], self.options[parent].resource
            if source != resource:
                time += data * (here if here > slowness[source] else slowness[source])
            if time > arrival:
                arrival = time
        return arrival

    def _home(self, group: str, first: int, options: Sequence[Option]) -> int:
        """The first member to be placed settles the resource, with the work of the others in mind."""
        if group not in self._homes:
            rest: dict[int, float] = defaultdict(float)
            for member in self._problem.groups[group]:
                least: dict[int, float] = {}
                for each in self._problem.tasks[member].options if member != first else ():
                    burden = each.seconds + self._price * each.cost
                    least[each.resource] = min(burden, least.get(each.resource, math.inf))
                for resource, burden in least.items():
                    rest[resource] += burden

            def total(option: Option) -> float:
                own = self._common_start({first: option}) + option.seconds + self._price * option.cost
                return own + rest[option.resource]

            self._homes[group] = min(options, key=total).resource
        return self._homes[group]

    def _common_start(self, chosen: Mapping[int, Option]) -> float:
        # While a task runs, so do all the longer ones beside it: it needs room for their sum.
        demands = []
        taken: dict[int, tuple[int, float]] = {}
        for option in sorted(chosen.values(), key=lambda option: -option.seconds):
            cores, memory = taken.get(option.resource, (0, 0))
            taken[option.resource] = cores + option.cores, memory + option.memory
            demands.append((self._lines[option.resource], (option.seconds, *taken[option.resource])))
        start = max(self._arrival(member, option.resource) for member, option in chosen.items())
        while (later := max(line.earliest(start, *demand) for line, demand in demands)) > start:
            start = later
        return start

    def _book(self, index: int, option: Option, start: float) -> None:
        self.options[index], self.starts[index] = option, start
        self.ends[index] = end = start + option.seconds
        if option.cores:
            self._lines[option.resource].book(start, end, option.cores, option.memory)
