"""The activities of a flow as a plan sees them: those known beforehand, and those that turn up in the run."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from typing import Any

from synchro.core.errors import suggest
from synchro.flow.bulk import in_bulk
from synchro.flow.graph import Node, activities, origin_of
from synchro.flow.net import Net
from synchro.flow.planning.history import kind_of
from synchro.flow.planning.matching import Step
from synchro.flow.planning.needs import Needs, Way
from synchro.flow.planning.values import PlanningError


class Outline:
    """A sub-flow or a sweep "it" is two steps that take no place: "it" before its members, and "it/" after them."""

    @in_bulk()
    def __init__(self, net: Net, most: int) -> None:
        """A sweep that would bring the steps above `most` counts as one case, like one of unknown size."""
        self.flow = net.name
        self.open_ended: dict[str, None] = {}
        """The loops, choices and sweeps that count as one case."""
        self.abridged = False
        self._most = most
        self.steps: dict[str, Step] = {}
        self._nodes = activities(net)
        self._members: dict[str | None, list[Node]] = defaultdict(list)
        self._gangs: dict[str, list[str]] = defaultdict(list)
        for node in self._nodes.values():
            around, _, own = node.name.rpartition("/")
            if around == node.parent or around not in self._nodes:  # or it is a handler's, and will seldom run
                self._members[node.parent].append(node)
            step = self.step(node.name, node.name, node.kind, node.cores, node.hints)
            check_options(step, bool(node.hints.keys() & {"here", "launcher"}), "category" in node.hints)
            if step.together:
                self._gangs[step.together].append(own)
            if not node.kind and _needs(node.name, node.hints).bind:
                raise PlanningError(f'"{node.name}" has needs, and is no job; give them to the jobs that have them')
        self._expand(None, "", {})
        self._children: dict[str, list[str]] = defaultdict(list)
        for step in self.steps.values():
            for parent in step.parents:
                self._children[parent].append(step.name)

    def step(self, name: str, origin: str, family: str, cores: int, hints: Mapping[str, Any]) -> Step:
        """A label holds within the flow, the sub-flow or the case of a sweep in which it is written."""
        needs, kind = _needs(name, hints), kind_of(self.flow, origin)
        ways: tuple[Way, ...] = (Way(kind, family, cores, needs, traced="bytes" in hints),)
        if candidates := hints.get("operation"):
            ways = tuple(
                Way(f"{kind}:{key}", key, one.cores * (one.ranks or 1), one.needs | needs, key)
                for key, one in candidates.items()
            )
        groups = ways[0].needs.affinity, ways[0].needs.together
        affinity, together = (label and _scope(name) + label for label in groups)
        return Step(name, ways, {}, affinity, together, origin)

    def check_groups(self) -> None:
        """A member that is alone has a misspelt label, or was meant to start with the other cases of its sweep."""
        for label, members in self._gangs.items():
            if len(members) == 1:
                where = "a label holds only within one flow, sub-flow or case of a sweep"
                raise PlanningError(f'"{members[0]}" is the only activity that is together as "{label}"; {where}')

    def gang(self, step: Step) -> set[str]:
        """Those that start together with it, itself among them; none if the flow's definition does not tell."""
        scope = _scope(step.name)
        label = _scope(step.origin) + (step.together or "").removeprefix(scope)
        return {scope + member for member in self._gangs.get(label, ())}

    def affinity_of(self, name: str, origin: str) -> str | None:
        node = self._nodes.get(origin)
        return self.step(name, origin, node.kind, node.cores, node.hints).affinity if node else None

    def choices(self, name: str) -> dict[str, Collection[str]]:
        """What the settings of an activity, or of one of its cases, may name."""
        origin = self.steps[name].origin if name in self.steps else name if name in self._nodes else origin_of(name)
        if origin not in self._nodes:
            raise ValueError(f'the flow has no activity "{name}"{suggest(name, self._nodes)}')
        candidates = self._nodes[origin].hints.get("operation", {})
        return {
            "implementation": candidates,
            "settings": {key for each in candidates.values() for key in each.settings},
        }

    def below(self, live: Iterable[Step], finished: set[str]) -> list[Step]:
        """These steps, and all that wait for them."""
        found = {step.name: step for step in live}
        for name in [name for name in found if name not in self.steps]:
            if end := self._end_around(name):
                if end not in found:
                    found[end] = Step(end, parents=dict(self.steps[end].parents))
                found[end].parents[name] = 0
        names = list(found)
        for name in names:
            for child in self._children.get(name, ()):
                if child not in found and child not in finished:
                    found[child] = self.steps[child]
                    names.append(child)
        return list(found.values())

    def _end_around(self, name: str) -> str | None:
        while name := name.rpartition("/")[0]:
            for end in (f"{name}/", name):
                if end in self.steps:
                    return end
        return None

    def _expand(self, parent: str | None, prefix: str, first: dict[str, float]) -> list[str]:
        """Adds the members of `parent`, with `prefix` in front of their own names. Returns their ends."""
        ends: dict[str, str] = {}
        for node in self._members[parent]:
            name = prefix + (node.name.removeprefix(f"{parent}/") if parent else node.name)
            if node.name in self._members:
                step = self.steps[name] = Step(name, origin=node.name)
                ends[node.name] = self._expand_cases(node, name)
            else:
                step = self.steps[name] = self.step(name, node.name, node.kind, node.cores, node.hints)
                if not node.kind:
                    step.seconds = step.ways[0].needs.seconds or 0
                    step.ways = ()
                ends[node.name] = name
            sizes = node.hints.get("bytes", {})
            before = [each for each in node.after if each in ends]
            step.parents = {ends[each]: sizes.get(each) or self._output(ends[each]) for each in before} or first
        return list(ends.values())

    def _expand_cases(self, node: Node, name: str) -> str:
        labels, width = node.hints.get("labels"), node.hints.get("width")
        count = 0 if labels is None else len(labels)
        if count > 1 and len(self.steps) + count * len(self._members[node.name]) > self._most:
            self.abridged, labels = True, None
        if labels is None:
            self.open_ended[node.name] = None
        cases: list[list[str]] = []
        for label in [""] if labels is None else labels:
            first = cases[-width] if width and len(cases) >= width else ()
            prefix = f"{name}/{label}/" if label else f"{name}/"
            cases.append(self._expand(node.name, prefix, dict.fromkeys([name, *first], 0)))
        self.steps[f"{name}/"] = Step(f"{name}/", parents=dict.fromkeys(chain([name], *cases), 0))
        return f"{name}/"

    def _output(self, name: str) -> float:
        return max((way.needs.output for way in self.steps[name].ways), default=0)


def check_options(step: Step, placed: bool, limited: bool) -> None:
    """`placed` by `here` or `launcher`, and `limited` by a category."""
    if placed and step.ways[0].needs.bind:
        raise PlanningError(f'"{step.name}" has needs, and names its own place too; name a resource in its needs')
    if limited and step.together:  # members that wait would hold places that the others need
        raise PlanningError(f'"{step.name}" starts together with others, so it cannot be limited by a category')


def _needs(name: str, hints: Mapping[str, Any]) -> Needs:
    given = hints.get("needs") or {}
    try:
        if not isinstance(given, Mapping | Needs):
            raise PlanningError(f'its needs are {given!r}; give a dict, such as {{"memory": "4 GB"}}')
        return Needs(seconds=hints.get("seconds")) | (given if isinstance(given, Needs) else Needs(**given))
    except (PlanningError, TypeError) as error:
        raise PlanningError(f'activity "{name}": {error}') from None


def _scope(name: str) -> str:
    return name[: name.rfind("/") + 1]
