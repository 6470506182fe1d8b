"""The activities of a net and the order among them, for plans and pictures."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os.path import basename
from typing import Any

from synchro.flow.bulk import in_bulk
from synchro.flow.net import Net, Transition
from synchro.flow.work import Call, Command, Process


@dataclass(slots=True)
class Node:
    """An activity. The members of a sub-net follow it, named "it/member"; its successors wait for them all."""

    name: str
    kind: str
    cores: int
    hints: Mapping[str, Any]
    parent: str | None = None
    after: list[str] = field(default_factory=list)


def origin_of(name: str) -> str:
    """The activity of the definition that one in a numbered case comes from: "relax/cheap" for "relax/3/cheap"."""
    return "/".join(part for part in name.split("/") if not part.isdecimal())


def kind_of(work: object) -> str:
    """Its program or its function."""
    if isinstance(work, Command):
        return basename(work.argv[0])
    return str(getattr(work.function, "__qualname__", "")) if isinstance(work, Call) else ""


@in_bulk()
def activities(net: Net, parent: str | None = None) -> dict[str, Node]:
    """Each activity after those that it waits for. An arc that closes a cycle is left out."""
    prefix = f"{parent}/" if parent else ""
    givers: dict[str, list[Transition]] = {}
    groups: dict[str, list[Transition]] = {}
    for transition in net.transitions.values():
        for place in {place for places in transition.routes.values() for place in places}:
            givers.setdefault(place, []).append(transition)
        if name := _activity(transition):
            groups.setdefault(name, []).append(transition)
    failures = net.failures.keys()  # what takes a failure away waits for something that comes later
    before = {
        name: _before([each for each in group if failures.isdisjoint(each.takes)], givers)
        for name, group in groups.items()
    }
    nodes: dict[str, Node] = {}
    for name in _ordered(before):
        group = groups[name]
        hints = {key: value for transition in group for key, value in (transition.hints or {}).items()}
        work = next((each.action for each in group if isinstance(each.action, Process)), None)
        cores = hints.get("cores", work.cores * (work.ranks or 1) if work else 1)
        after = [prefix + each for each in before[name] if prefix + each in nodes]
        nodes[prefix + name] = Node(prefix + name, hints.get("kind") or kind_of(work), cores, hints, parent, after)
        for inner in (inner for transition in group for inner in transition.nets):
            nodes |= activities(inner, prefix + name)
    return nodes


def _activity(transition: Transition) -> str | None:
    return transition.activity or (transition.name if transition.action else None)


def _before(group: list[Transition], givers: Mapping[str, list[Transition]]) -> list[str]:
    """The nearest activities upstream, looking through transitions that belong to none."""
    found: dict[str, None] = {}
    pending, seen, visited = list(group), set(group), set[str]()
    for transition in pending:
        for place in (*transition.takes, *transition.reads):
            if place in visited:
                continue
            if transition.routes and all(place in places for places in transition.routes.values()):
                continue  # it only borrows the token, as from a semaphore
            visited.add(place)
            for giver in givers.get(place, ()):
                if giver not in seen:
                    seen.add(giver)
                    if other := _activity(giver):
                        found[other] = None
                    else:
                        pending.append(giver)
    return list(found)


def _ordered(before: Mapping[str, list[str]]) -> list[str]:
    """Depth first and without recursion, since a chain may be long. Unlike graphlib, it bears cycles."""
    order: list[str] = []
    seen: set[str] = set()
    stack = [("", iter(before))]
    while stack:
        if (name := next((each for each in stack[-1][1] if each not in seen), None)) is None:
            order.append(stack.pop()[0])
        else:
            seen.add(name)
            stack.append((name, iter(before[name])))
    return order[:-1]
