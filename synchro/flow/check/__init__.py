"""Finds what is wrong with a workflow before anything runs: cycles, dead ends and unbounded places."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from synchro.flow import formats
from synchro.flow.check import partial
from synchro.flow.check.exploration import Space, Witness, explore
from synchro.flow.formats.source import quoted
from synchro.flow.formats.structure import Move, Structure, structure
from synchro.flow.formats.tasks import CycleError
from synchro.flow.net import Net

NET_LIMIT = 5_000_000
FLOW_LIMIT = 100_000
"""Lower, since a DAG or a flow is well formed by its construction, and its markings are only a count."""


@dataclass
class Report:
    """None stands for what is not known, or does not apply."""

    places: int | None = None
    transitions: int | None = None
    arcs: int | None = None
    markings: int | None = None
    dead_markings: int | None = None
    edges: int | None = None
    most_tokens: int | None = None
    bounded: bool | None = None
    sound: bool | None = None
    tasks: int | None = None
    dependencies: int | None = None
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def check_file(path: str | os.PathLike[str], limit: int | None = None) -> Report:
    """A Python file is executed, to build its flow. No activity runs."""
    kind = formats.kind_of(path)
    try:
        if kind == "pnml":
            return check_net(formats.load(path), limit or NET_LIMIT)
        if kind == "dagman":
            return _check_dag(path, limit or FLOW_LIMIT)
        if kind == "wfformat":
            return _check_trace(path, limit or FLOW_LIMIT)
        return _check_python(path, limit or FLOW_LIMIT)
    except CycleError as error:
        return Report(problems=[str(error)])


def _check_dag(path: str | os.PathLike[str], limit: int) -> Report:
    from synchro.flow.formats.dagman.nets import build

    dag = formats.read_dag(path)
    report = _check_built(build(dag), limit)
    report.tasks, report.dependencies = sum(node.kind != "JOIN" for node in dag.nodes.values()), dag.dependencies()
    report.problems += dag.missing
    report.notes += dag.awaited
    return report


def _check_trace(path: str | os.PathLike[str], limit: int) -> Report:
    from synchro.flow.formats.replay import build

    graph = formats.task_graph(path)
    report = _check_built(build(graph), limit)
    report.tasks, report.dependencies = len(graph.tasks), sum(len(task.parents) for task in graph.tasks.values())
    return report


def _check_python(path: str | os.PathLike[str], limit: int) -> Report:
    from synchro.flow.loading import load

    shape = structure(net := load(path).net)
    space = explore(shape, limit, must_end=False)
    # The builder makes no dead end. One that shows here lies behind routes that the values of the tokens rule out.
    space.dead_end = None
    return _report(net, shape, space)


def _check_built(net: Net, limit: int) -> Report:
    shape = structure(net)
    return _report(net, shape, explore(shape, limit, must_end=False))


def check_net(net: Net, limit: int = NET_LIMIT) -> Report:
    """For a net that a person drew, in which any enabled transition may fire."""
    shape = structure(net)
    workflow = _is_workflow_net(shape)
    space = explore(shape, limit, must_end=workflow)
    fed = space.fired
    if not space.complete:
        fed = partial.feedable(shape)
        if not (space.dead_end or space.pump):
            space.dead_end = partial.random_dead_end(shape)
    report = _report(net, shape, space)
    if report.bounded is None:
        cause = f"more than the limit of {limit:,}" if space.markings > limit else "too many for a net of this size"
        report.notes.append(f"the markings were not all visited: they are {cause}")
    if idle := [move.name for number, move in enumerate(shape.moves) if number not in fed]:
        (report.problems if workflow else report.notes).append(f"these transitions can never fire: {_names(idle)}")
    if workflow:
        if space.crowded_end and not space.dead_end:
            report.problems.append("the workflow can end more than once: its last place can get several tokens")
        report.sound = False if report.problems else True if space.complete else None
    return report


def _report(net: Net, shape: Structure, space: Space) -> Report:
    report = Report(len(net.places), len(net.transitions), problems=list(_problems(shape, space)))
    report.arcs = sum(len(move.takes) + len(move.gives) + len(move.unless) + len(move.resets) for move in shape.moves)
    if space.complete:
        report.markings, report.dead_markings, report.edges = space.markings, space.dead, space.edges
        report.most_tokens, report.bounded = space.most_tokens, True
    elif space.pump:
        report.bounded = False
    return report


def _problems(net: Structure, space: Space) -> Iterator[str]:
    if space.pump:
        places, loop = space.pump
        yield f"unbounded: tokens pile up in {_names(net.places[place] for place in places)} by repeating {_path(loop)}"
    if space.dead_end:
        count = f" (one of {space.dead_ends:,})" if space.complete and space.dead_ends > 1 else ""
        yield f"dead end{count}: nothing can fire {_situation(net, space.dead_end)}"
    if space.endless:
        yield f"endless loop: the net can never stop {_situation(net, space.endless)}"


def _situation(net: Structure, witness: Witness) -> str:
    stranded = [net.places[place] for place in witness.marking if place not in net.ends]
    return f"with tokens in {_names(stranded)}, " + (f"after {_path(witness.path)}" if witness.path else "at the start")


def _names(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(map(quoted, listed[:8])) + (f" and {len(listed) - 8:,} more" if len(listed) > 8 else "")


def _path(moves: list[Move]) -> str:
    start = f"{len(moves) - 12:,} steps and then " if len(moves) > 12 else ""
    return start + ", ".join(quoted(move.name) for move in moves[-12:])


def _is_workflow_net(net: Structure) -> bool:
    """One token on the only source, one sink, and everything on a path from the one to the other."""
    places = set(range(len(net.places)))
    sources = places.difference(*(move.gives for move in net.moves))
    sinks = places.difference(*(move.takes for move in net.moves))
    if (
        len(sources) != 1
        or sinks != net.ends
        or len(sinks) != 1
        or not sum(net.tokens) == net.tokens[min(sources)] == 1
    ):
        return False
    forward = [(move.takes, move.gives) for move in net.moves]
    for start, arcs in ((sources, forward), (sinks, [pair[::-1] for pair in forward])):
        onward: dict[int, list[int]] = {place: [] for place in places}
        for number, (inputs, _) in enumerate(arcs):
            for place in inputs:
                onward[place].append(number)
        reached, passed, pending = set(start), set[int](), list(start)
        for place in pending:
            for number in set(onward[place]) - passed:
                passed.add(number)
                pending += arcs[number][1].keys() - reached
                reached.update(arcs[number][1])
        if reached != places or len(passed) != len(arcs):
            return False
    return True
