"""Lays out a flow's graph in columns, each activity to the right of all that it waits for."""

from collections import defaultdict
from itertools import pairwise
from math import inf
from statistics import fmean

from rich.cells import cell_len

from synchro.view import text
from synchro.view.figures import Json
from synchro.view.flow import FEW, FlowRun, Stage, family
from synchro.view.sheet import urgency

MAX_NODES, MAX_LINKS = 600, 5000
_HEIGHT, _ROW_GAP, _COLUMN_GAP = 42, 12, 44
_LETTER, _LONGEST = 7.4, 28

Node = tuple[int, str]
"""A column and a label."""
Spot = tuple[int, str | Node]
"""A node, or the gap in a column through which a node's arrows pass."""


def diagram(flow: FlowRun) -> Json | None:
    graph = _with_members_inside(flow.run.graph)
    depths: dict[str, int] = {}
    for name, before in graph.items():
        depths[name] = 1 + max((depths[each] for each in before if each in depths), default=-1)
    nodes = _grouped(depths)
    stages: dict[Node, Stage] = {node: Stage() for node in sorted(dict.fromkeys(nodes.values()), key=lambda n: n[0])}
    for activity in flow.run.activities.values():
        if activity.origin in nodes:
            stages[nodes[activity.origin]].add(activity)
    drawn = dict(list(stages.items())[:MAX_NODES])
    if not drawn:
        return None
    pairs = dict.fromkeys((nodes[each], nodes[name]) for name in graph for each in graph[name] if each in nodes)
    edges = [(before, after) for before, after in pairs if after in drawn and before[0] < after[0]]
    links, linked = _links(edges)
    spots = _placed(drawn, links)
    notes = ["A * stands for numbers."] * (len(stages) < len(graph))
    if len(drawn) < len(stages) or linked < len(edges):
        notes.append(f"These are its first {len(drawn):,} boxes and {linked:,} arrows.")
    return {
        "width": max(spot["x"] + spot["width"] for spot in spots.values()) + 1,
        "height": max(spot["y"] + spot["height"] for spot in spots.values()) + 1,
        "nodes": [spots[node] for node in drawn],
        "edges": [_curve(spots[before], spots[after]) for before, after in links],
        "note": " ".join(notes),
    }


def _with_members_inside(graph: dict[str, list[str]]) -> dict[str, list[str]]:
    """The members of a sub-flow come after it, and before its successors."""
    members: defaultdict[str, list[str]] = defaultdict(list)
    for name in graph:
        if (parent := name.rpartition("/")[0]) in graph:
            members[parent].append(name)
    parents = {name: parent for parent, names in members.items() for name in names}
    awaited = {each for name in parents for each in graph[name]}

    def exits(name: str) -> list[str]:
        return [each for member in members.get(name, ()) if member not in awaited for each in exits(member)] or [name]

    return {
        name: [last for each in before for last in exits(each)] or ([parents[name]] if name in parents else [])
        for name, before in graph.items()
    }


def _grouped(depths: dict[str, int]) -> dict[str, Node]:
    """In a large graph, a column's activities whose names differ only in numbers share a box."""
    alike: defaultdict[Node, list[str]] = defaultdict(list)
    for name, depth in depths.items():
        alike[depth, family(name) if len(depths) > FEW else name].append(name)
    return {name: node if len(names) > 1 else (node[0], name) for node, names in alike.items() for name in names}


def _links(edges: list[tuple[Node, Node]]) -> tuple[list[tuple[Spot, Spot]], int]:
    """The edges in pieces between neighbouring columns, and how many of them there was room for."""
    links: dict[tuple[Spot, Spot], None] = {}
    for count, (before, after) in enumerate(edges):
        if len(links) >= MAX_LINKS:
            return list(links), count
        gaps = ((column, before) for column in range(before[0] + 1, after[0]))
        links |= dict.fromkeys(pairwise([before, *gaps, after]))
    return list(links), len(edges)


def _placed(stages: dict[Node, Stage], links: list[tuple[Spot, Spot]]) -> dict[Spot, Json]:
    """Each spot is as near as can be to the mean height of what it waits for, which keeps crossings few."""
    contents: dict[Spot, Json] = {node: _content(node[1], stage) for node, stage in stages.items()}
    columns: defaultdict[int, list[Spot]] = defaultdict(list)
    upstream: defaultdict[Spot, list[Spot]] = defaultdict(list)
    for before, after in links:
        upstream[after].append(before)
    for spot in dict.fromkeys([*stages, *upstream]):
        columns[spot[0]].append(spot)
    spots: dict[Spot, Json] = {}
    x = 1
    for _, column in sorted(columns.items()):
        wishes = {spot: fmean([_middle(spots[each]) for each in upstream[spot]] or [0]) for spot in column}
        boxes = [contents[spot] for spot in column if spot in contents]
        width = round(16 + _LETTER * max(max(_letters(each["label"]), 0.85 * len(each["detail"])) for each in boxes))
        bottom = -inf
        for spot in sorted(column, key=wishes.__getitem__):
            height = _HEIGHT * (spot in contents)
            y = max(bottom, wishes[spot] - height / 2)
            spots[spot] = contents.get(spot, {}) | {"x": x, "y": y, "width": width, "height": height}
            bottom = y + height + _ROW_GAP
        # A tall column is lifted only so far that the others stay in sight beside its top.
        pushed = min(4 * _HEIGHT, fmean(_middle(spots[spot]) - wishes[spot] for spot in column))
        for spot in column:
            spots[spot]["y"] = round(spots[spot]["y"] - pushed)
        x += width + _COLUMN_GAP
    top = min(spot["y"] for spot in spots.values()) - 1
    return {key: spot | {"y": spot["y"] - top} for key, spot in spots.items()}


def _content(name: str, stage: Stage) -> Json:
    total, states = stage.states.total(), sorted(stage.states, key=urgency)
    counts = [f"{stage.states[state]:,} {state}" if total > 1 else state for state in states]
    took = [stage.mean + " each" * (total > 1)] * bool(stage.timed)
    return {
        "label": text.label(name, _LONGEST),
        "detail": ", ".join([*counts, *took][:2]) or "not begun",
        "title": f"{text.printable(name)}: {', '.join([*counts, *took]) or 'not begun'}",
        "shares": [(state, stage.states[state] / total) for state in states],
    }


def _letters(label: str) -> float:
    return cell_len(label) + 0.25 * sum(map(str.isupper, label))


def _middle(spot: Json) -> float:
    return float(spot["y"] + spot["height"] / 2)


def _curve(before: Json, after: Json) -> str:
    """An SVG path, which ends in an arrowhead at a box, and goes on through a gap."""
    left, right, start, end = before["x"] + before["width"], after["x"], _middle(before), _middle(after)
    middle, tail = (left + right) // 2, "m0,-3 l6,3 l-6,3 z" if after["height"] else f"h{6 + after['width']}"
    return f"M{left},{start:g} C{middle},{start:g} {middle},{end:g} {right - 6},{end:g} {tail}"
