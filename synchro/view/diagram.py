"""Lays out a flow's graph in columns, each activity to the right of all that it waits for."""

from collections import defaultdict
from statistics import fmean

from synchro.view import text
from synchro.view.figures import Json
from synchro.view.flow import FEW, FlowRun, Stage, family
from synchro.view.sheet import urgency

MAX_NODES, MAX_EDGES = 600, 3000
_HEIGHT, _ROW_GAP, _COLUMN_GAP = 42, 12, 44
_LETTER, _LONGEST = 7.4, 28

Node = tuple[int, str]
"""A column and a label."""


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
    boxes = _placed(drawn, edges)
    notes = ["A * stands for numbers."] * (len(stages) < len(graph))
    if len(drawn) < len(stages) or len(edges) > MAX_EDGES:
        notes.append(f"These are its first {len(drawn):,} boxes and {min(MAX_EDGES, len(edges)):,} arrows.")
    return {
        "width": max(box["x"] + box["width"] for box in boxes.values()) + 1,
        "height": max(box["y"] for box in boxes.values()) + _HEIGHT + 1,
        "nodes": list(boxes.values()),
        "edges": [_ends(boxes[before], boxes[after]) for before, after in edges[:MAX_EDGES]],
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


def _placed(stages: dict[Node, Stage], edges: list[tuple[Node, Node]]) -> dict[Node, Json]:
    """Each column is sorted by the mean height of what its boxes wait for, which keeps crossings few."""
    columns: defaultdict[int, list[Node]] = defaultdict(list)
    upstream: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in stages:
        columns[node[0]].append(node)
    for before, after in edges:
        upstream[after].append(before)
    boxes: dict[Node, Json] = {}
    x, tallest = 1.0, max(map(len, columns.values()))
    for column in columns.values():
        column.sort(key=lambda node: fmean([boxes[each]["y"] for each in upstream[node]] or [0]))
        contents = [_content(node[1], stages[node]) for node in column]
        width = round(16 + _LETTER * max(max(len(each["label"]), 0.85 * len(each["detail"])) for each in contents))
        for row, (node, content) in enumerate(zip(column, contents, strict=True)):
            y = 1 + (row + min(4, (tallest - len(column)) / 2)) * (_HEIGHT + _ROW_GAP)
            boxes[node] = content | {"x": x, "y": y, "width": width, "height": _HEIGHT}
        x += width + _COLUMN_GAP
    return boxes


def _content(name: str, stage: Stage) -> Json:
    total, states = stage.states.total(), sorted(stage.states, key=urgency)
    counts = [f"{stage.states[state]:,} {state}" if total > 1 else state for state in states]
    took = [stage.mean + " each" * (total > 1)] * bool(stage.timed)
    return {
        "label": text.printable(name, _LONGEST),
        "detail": ", ".join([*counts, *took][:2]) or "not begun",
        "title": f"{text.printable(name)}: {', '.join([*counts, *took]) or 'not begun'}",
        "shares": [(state, stage.states[state] / total) for state in states],
    }


def _ends(before: Json, after: Json) -> list[float]:
    return [before["x"] + before["width"], before["y"] + _HEIGHT / 2, after["x"], after["y"] + _HEIGHT / 2]
