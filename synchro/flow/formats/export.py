"""Writes a workflow file of any kind for Graphviz or Mermaid, or as PNML."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from synchro.flow import formats
from synchro.flow.formats import drawing, pnml
from synchro.flow.formats.drawing import Arrow, Picture, Shape
from synchro.flow.formats.structure import Structure, structure
from synchro.flow.graph import Node, activities
from synchro.flow.loading import load


def export(path: str | os.PathLike[str], form: str, as_net: bool = False) -> str:
    """`form` is "dot", "mermaid" or "pnml". A picture shows the activities, or with `as_net` the net behind them."""
    if form == "pnml":
        return pnml.write(structure(load(path).net))
    if as_net or formats.kind_of(path) == "pnml":
        picture = _of_net(structure(load(path).net))
    else:
        picture = drawing.of_dependencies(Path(path).stem, _order(path))
    return drawing.dot(picture) if form == "dot" else drawing.mermaid(picture)


def _order(path: str | os.PathLike[str]) -> Mapping[str, Iterable[str]]:
    if formats.kind_of(path) == "dagman":
        return formats.read_dag(path).order()
    if formats.kind_of(path) == "wfformat":
        return {name: task.parents for name, task in formats.task_graph(path).tasks.items()}
    return _nested_order(activities(load(path).net))


def _nested_order(nodes: Mapping[str, Node]) -> dict[str, list[str]]:
    """The members of a sub-flow lie between the activity that opens it and those that wait for that."""
    awaited = {name for node in nodes.values() for name in node.after}
    last_members: dict[str | None, list[str]] = {}
    for name in (name for name in nodes if name not in awaited):
        last_members.setdefault(nodes[name].parent, []).append(name)

    def ends(name: str) -> list[str]:
        return [end for member in last_members.get(name, ()) for end in ends(member)] or [name]

    return {
        name: [end for each in node.after for end in ends(each)] or ([node.parent] if node.parent else [])
        for name, node in nodes.items()
    }


def _of_net(net: Structure) -> Picture:
    picture = Picture(net.name)
    for name, tokens in zip(net.places, net.tokens, strict=True):
        marks = "●" * tokens if tokens <= 3 else f"{tokens} ●"
        picture.shapes.append(Shape(f"{name}\n{marks}" if tokens else name, place=True))
    for number, move in enumerate(net.moves, len(net.places)):
        picture.shapes.append(Shape(move.name))
        picture.arrows += [Arrow(place, number, str(n) * (n > 1)) for place, n in move.takes.items()]
        picture.arrows += [Arrow(number, place, str(n) * (n > 1)) for place, n in move.gives.items()]
        picture.arrows += [Arrow(place, number, kind="inhibitor") for place in move.unless]
        picture.arrows += [Arrow(place, number, kind="reset") for place in move.resets]
    return picture
