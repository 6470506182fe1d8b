"""A flow's Gantt chart: its attempts, beside its plan."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from synchro.view import text
from synchro.view.figures import COLOURS, INK, Json, lanes, packed, panel, words
from synchro.view.flow import FEW, FlowRun, family
from synchro.view.sheet import tone

MAX_BARS = 6000
PLANNED = "planned"
_STAGE_COLOURS = ("#3b82f6", "#0d9488", "#7e22ce", "#1e3a8a", "#22d3ee", "#a16207")
"""None is like the colour of another state."""
_OTHER_STAGES = "#64748b"


@dataclass(slots=True)
class Bar:
    name: str
    resource: str
    state: str
    start: float
    end: float
    attempt: int = 1
    others: int = 0
    """How many further ones it stands for."""


def bars(flow: FlowRun) -> list[Bar]:
    elapsed = flow.elapsed
    return [
        Bar(activity.name, attempt.resource or "slot", attempt.state, *flow.span(attempt, elapsed), attempt.number)
        for activity in flow.run.activities.values()
        for attempt in activity.attempts
    ] + [Bar(each.task, each.resource, PLANNED, each.start, each.end) for each in flow.plan]


def slots(everything: list[Bar]) -> dict[str, list[Bar]]:
    """For each resource as few rows as it takes for no two bars to overlap, and likewise for its plan."""
    rows: defaultdict[tuple[str, bool, int], list[Bar]] = defaultdict(list)
    ends: defaultdict[tuple[str, bool], list[tuple[float, int]]] = defaultdict(list)
    for bar in sorted(everything, key=lambda bar: (bar.start, bar.end)):
        busy = ends[group := (bar.resource, bar.state == PLANNED)]
        slot = heapq.heappop(busy)[1] if busy and busy[0][0] <= bar.start + 1e-9 else len(busy)
        heapq.heappush(busy, (bar.end, slot))
        rows[*group, slot].append(bar)
    return {
        f"{resource}{f' #{slot + 1}' * (len(ends[resource, plan]) > 1)}{' (plan)' * plan}": row
        for (resource, plan, slot), row in sorted(rows.items())
    }


def gantt(flow: FlowRun) -> Json | None:
    if not (everything := bars(flow)):
        return None
    duration, notes = max(1e-3, *(bar.end for bar in everything)), ["Outlines are the plan."] * bool(flow.plan)
    rows: dict[str, list[Bar]] = defaultdict(list)
    if by_name := len({bar.name for bar in everything}) <= FEW and len(everything) <= MAX_BARS:
        for bar in sorted(everything, key=lambda bar: (bar.state == PLANNED, bar.start)):
            rows[bar.name].append(bar)
    else:
        rows = slots(everything)
    if len(everything) > MAX_BARS:
        rows = _thinned(rows, duration)
        notes.append("Short neighbours are drawn as one.")
    data = list(_traces(rows, by_name, 0.5 if by_name and flow.plan else 0.75, duration))
    height = min(760, 80 + 24 * max(3, len(rows)))
    return panel("Gantt chart", data, duration, " ".join(notes), height, yaxis=lanes(list(rows)), barmode="overlay")


def _thinned(rows: dict[str, list[Bar]], duration: float) -> dict[str, list[Bar]]:
    """At most about MAX_BARS. Only bars of one state are joined, so that a failure stays in sight."""
    labels, states = list(rows), len({bar.state for row in rows.values() for bar in row})
    group = 1 + len(rows) // 200
    width = duration * states * (len(rows) / group) / MAX_BARS
    thinned = {}
    for first in range(0, len(labels), group):
        joined: dict[tuple[str, int], Bar] = {}
        for bar in (bar for label in labels[first : first + group] for bar in rows[label]):
            if (host := joined.setdefault((bar.state, int(bar.start / width)), bar)) is not bar:
                host.start, host.end, host.others = min(host.start, bar.start), max(host.end, bar.end), host.others + 1
        thinned[labels[first]] = list(joined.values())
    return thinned


def _traces(rows: dict[str, list[Bar]], by_name: bool, thickness: float, duration: float) -> Iterator[Json]:
    """Where the rows are slots, the colour of a bar that is done or planned tells its stage."""
    seconds: defaultdict[str, float] = defaultdict(float)
    for bar in () if by_name else chain.from_iterable(rows.values()):
        seconds[family(bar.name)] += bar.end - bar.start
    colours = dict(zip(sorted(seconds, key=lambda stage: -seconds[stage]), _STAGE_COLOURS, strict=False))
    groups: defaultdict[tuple[str, str], list[tuple[int, Bar]]] = defaultdict(list)
    for place, row in enumerate(rows.values()):
        for bar in row:
            stage = family(bar.name) if bar.state in ("done", PLANNED) else ""
            groups[bar.state, stage * (stage in colours)].append((place, bar))
    # Rare states are drawn last, so that a failure can be seen.
    for state, stage in sorted(groups, key=lambda key: (key[0] != PLANNED, key[0] != "done", -len(groups[key]))):
        placed, rest = groups[state, stage], _OTHER_STAGES if colours and state == "done" else COLOURS[tone(state)]
        colour = colours.get(stage, rest)
        # The edge keeps the shortest bar in sight, and a dark one parts neighbours.
        parted = state == "done" and len(placed) < 1000
        marker = {"color": colour, "line": {"color": INK if parted else colour, "width": 0.5 if parted else 1}}
        if state == PLANNED:
            marker = {"color": "rgba(0,0,0,0)", "line": {"color": colours.get(stage, INK), "width": 1}}
        yield {
            "type": "bar",
            "orientation": "h",
            "name": words(stage, 24) or ("other stages" if colour == _OTHER_STAGES else state),
            "legendrank": 1 + min(bar.start for _, bar in placed) / duration if stage else 3,
            "legendgroup": stage or state,
            "showlegend": not (stage and state == PLANNED and ("done", stage) in groups),
            "y": [place for place, _ in placed],
            "base": [round(bar.start, 6) for _, bar in placed],
            "x": packed([max(bar.end - bar.start, 1e-6) for _, bar in placed]),
            "width": 0.8 if state == PLANNED else thickness,
            "marker": marker,
            "hoverinfo": "text",
            "hovertext": [_hover(bar) for _, bar in placed],
        }


def _hover(bar: Bar) -> str:
    which = f" and {bar.others:,} more" if bar.others else f", attempt {bar.attempt}" * (bar.attempt > 1)
    when = f"{text.duration(bar.end - bar.start)} from {text.duration(bar.start)}"
    return f"{words(bar.name)}{which}<br>{bar.state} on {words(bar.resource, 30)}, {when}"
