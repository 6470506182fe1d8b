"""Finds the ways in which each activity can run on the resources, and says why when there is none."""

import getpass
import os
from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from synchro.core.errors import suggest
from synchro.flow.bulk import in_bulk
from synchro.flow.planning import history
from synchro.flow.planning.needs import Way
from synchro.flow.planning.predicting import Predictor
from synchro.flow.planning.problem import GroupError, Objective, Option, Problem, Task
from synchro.flow.planning.resources import Resource
from synchro.flow.planning.settings import Settings

NOWHERE = Option(0, 0, cores=0)


@dataclass(slots=True, eq=False)
class Step:
    """An activity as a plan sees it. With no ways it takes no place, as a join does not.

    origin   the activity of the flow's definition that it is a case of, if it is one
    seconds  how long it lasts if it has no ways
    barred   (resource, implementation) pairs that it may not use, each with the reason; None stands for all
    shunned  resources that it uses only if it has no other
    """

    name: str
    ways: tuple[Way, ...] = ()
    parents: dict[str, float] = field(default_factory=dict)
    affinity: str | None = None
    together: str | None = None
    origin: str = ""
    seconds: float = 0
    barred: dict[tuple[str | None, str | None], str] = field(default_factory=dict)
    shunned: frozenset[str] = frozenset()

    def way(self, implementation: str | None) -> Way:
        return next((way for way in self.ways if way.implementation == implementation), self.ways[0])


class Matcher:
    def __init__(self, resources: Sequence[Resource], objective: Objective) -> None:
        self.resources = resources
        self.objective = objective
        self.predictor = Predictor()
        self.homes: dict[str, str] = {}
        """The resource of each affinity group that has begun."""
        self.settings = Settings()
        self.suspect: dict[str, float] = {}
        """Resources that every activity shuns, and until when."""
        self._residents: Counter[str] = Counter()
        self._user = _user()
        self._matched: dict[tuple[Way, ...], list[Option]] = {}

    def settle(self, group: str, resource: str) -> None:
        self.homes[group] = resource
        self._residents[group] += 1

    def unsettle(self, group: str) -> None:
        """A member was refused. A group of which nothing else has started is free to go elsewhere."""
        self._residents[group] -= 1
        if self._residents[group] <= 0:
            self.homes.pop(group, None)

    def refresh(self, steps: Iterable[Step], now: float) -> None:
        """Brings the predictions up to date."""
        self.meet(steps, now)
        self.predictor.fit(self.resources)
        self._matched.clear()

    def meet(self, steps: Iterable[Step], now: float) -> None:
        if kinds := self.predictor.strangers(way for step in steps for way in step.ways if not way.traced):
            for tally in history.read(kinds):
                self.predictor.learn(tally, now)

    def options(self, step: Step) -> list[Option]:
        """All that the rules allow."""
        if (options := self._matched.get(step.ways)) is None:
            options = self._matched[step.ways] = [
                self.option(way, resource, index)
                for way in step.ways
                for index, resource in enumerate(self.resources)
                if not self._unmet(way, resource)
            ]
        if step.barred or self.settings.tables or step.affinity in self.homes:
            return [each for each in options if not self._barred(step, each.implementation, each.resource)]
        return options

    def option(self, way: Way, resource: Resource, index: int = 0) -> Option:
        seconds = self.predictor.seconds(way, resource)
        cost = seconds / 3600 * way.cores * resource.cost
        cores, memory = min(way.cores, resource.cores or 1), min(way.needs.memory, resource.memory)
        return Option(index, seconds, cores, memory, cost, way.implementation)

    @in_bulk()
    def problem(
        self,
        steps: Sequence[Step],
        now: float,
        running: Mapping[str, Option],
        ready: Container[str] = (),
        backlog: Sequence[float] = (),
    ) -> tuple[Problem, dict[str, str]]:
        """The problem, with a task for each step, and the reason for each step that cannot run and has no place."""
        positions = {step.name: index for index, step in enumerate(steps)}
        opens = [max(0, resource.start.timestamp() - now) if resource.start else 0 for resource in self.resources]
        opens = list(map(max, opens, backlog or opens))
        tasks, impossible = [], {}
        for step in steps:
            awaited = () if step.name in ready else step.parents.items()
            parents = {positions[name]: data for name, data in awaited if name in positions}
            if step.name in running:
                tasks.append(Task(step.name, [running[step.name]], running=True))
            elif step.ways and (options := self.options(step)):
                # A group may need the very resource that one member would shun.
                liked = options if step.affinity or step.together else self._liked(step, options, now)
                tasks.append(Task(step.name, liked, parents, step.affinity, step.together))
            else:
                tasks.append(Task(step.name, [NOWHERE._replace(seconds=step.seconds)], parents))
                if step.ways:
                    impossible[step.name] = self.explained(step)
        while True:
            try:
                return Problem(tasks, self.resources, self.objective, opens), impossible
            except GroupError as error:
                for index in error.tasks:
                    tasks[index] = Task(tasks[index].name, [NOWHERE], tasks[index].parents)
                    impossible[tasks[index].name] = str(error)

    def _liked(self, step: Step, options: list[Option], now: float) -> list[Option]:
        def trusted(option: Option) -> bool:
            resource = self.resources[option.resource]
            if resource.name in step.shunned or self.suspect.get(resource.name, 0) > now:
                return False
            return not self.predictor.distrusts(step.way(option.implementation), resource)

        if step.shunned or self.suspect or not self.predictor.failing.isdisjoint(way.kind for way in step.ways):
            return list(filter(trusted, options)) or options
        return options

    def _unmet(self, way: Way, resource: Resource) -> str | None:
        needs = way.needs
        if resource.described:
            if needs.resource is not None and resource.name not in needs.resource:
                return "it is not among those that the activity names"
            if resource.users is not None and self._user not in resource.users:
                return f"the user {self._user} may not use it"
            if missing := needs.software - resource.software:
                return f'it lacks the software "{min(missing)}"'
            if way.cores > (resource.cores or way.cores):
                return f"it has {resource.cores} of the {way.cores} cores needed"
            if needs.memory > resource.memory:
                return f"it has {resource.memory / 1e9:g} of the {needs.memory / 1e9:g} GB needed"
        seconds = self.predictor.seconds(way, resource) if needs.within and self.predictor.knows(way) else 0
        if needs.within and seconds > needs.within:
            return f"it would take {seconds:.3g} s, and the limit is {needs.within:g}"
        if needs.reliability and (share := self.predictor.reliability(way, resource)) < needs.reliability:
            return f"{share:.0%} of the recent attempts there succeeded, and {needs.reliability:.0%} must"
        return None

    def _barred(self, step: Step, implementation: str | None, index: int) -> str | None:
        name = self.resources[index].name
        if step.affinity and (home := self.homes.get(step.affinity, name)) != name:
            return f'the affinity group "{step.affinity}" is on {home}'
        chosen = self.settings.of(step.name, step.origin)
        for key, used in (("resource", name), ("implementation", implementation)):
            if (pinned := chosen.get(key, used)) != used:
                return f'the settings ask for "{pinned}"'
        return step.barred.get((name, implementation)) or step.barred.get((None, implementation))

    def explained(self, step: Step) -> str:
        known = [resource.name for resource in self.resources]
        reasons = []
        for way in step.ways:
            prefix = f"{way.implementation} " if len(step.ways) > 1 else ""
            if (wanted := way.needs.resource) and wanted.isdisjoint(known) and self.resources[0].described:
                reasons.append(f'{prefix}there is no resource "{min(wanted)}"{suggest(min(wanted), known)}')
                continue
            for index, resource in enumerate(self.resources):
                reason = self._unmet(way, resource) or self._barred(step, way.implementation, index)
                reasons.append(f"{prefix}on {resource.name}, {reason}")
        more = f"; and {len(reasons) - 8} more" if len(reasons) > 8 else ""
        return f'no resource can run "{step.name}": {"; ".join(reasons[:8])}{more}'


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # in a container, the number may have no name
        return str(os.getuid())
