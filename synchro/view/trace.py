"""Runs in Chrome's trace event format, for Perfetto: a process for each run, and a thread for each member."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from synchro.core.fields import MAX_FIELDS
from synchro.view import text
from synchro.view.flow import FlowRun
from synchro.view.gantt import bars, slots
from synchro.view.history import STEP_TIME, Budget, History
from synchro.view.program import Program, cause, cells

Event = dict[str, Any]

# For a whole trace, whose runs share them. Perfetto holds a trace in the browser's memory.
_POINTS, _SIGNALS, _SPANS, _ARROWS = 400_000, 50_000, 200_000, 100_000
_STATE_CELLS = 1_000_000
_as_json = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def _micro(seconds: float) -> float:
    return round(seconds * 1e6, 3)


def _named(what: str, name: str, thread: int = 0) -> Iterator[Event]:
    yield {"ph": "M", "name": f"{what}_name", "tid": thread, "args": {"name": name}}
    yield {"ph": "M", "name": f"{what}_sort_index", "tid": thread, "args": {"sort_index": thread}}


def _span(name: str, category: str, thread: int, start: float, end: float, **details: Any) -> Event:
    """Its `ts` is in seconds, and `dur` an end, until it is placed."""
    return {"ph": "X", "name": name, "cat": category, "tid": thread, "ts": start, "dur": end, "args": details}


def trace(runs: list[Program | FlowRun]) -> str:
    lines: list[str] = []
    first = min(run.began for run in runs)
    for number, run in enumerate(runs, 1):
        if isinstance(run, FlowRun):
            lines += (_placed(event, number, run.began - first) for event in _flow_events(run))
        else:
            with run.recording.parsing():
                lines += (_placed(event, number, run.began - first) for event in _program_events(run, len(runs)))
    return '{"displayTimeUnit": "ms", "traceEvents": [\n' + ",\n".join(lines) + "\n]}\n"


def _placed(event: Event, process: int, began: float) -> str:
    event["pid"] = process
    if "tid" in event:  # Perfetto takes thread 0 for the kernel's, and equal numbers for one thread
        event["tid"] += 100_000 * process
    if "id" in event:
        event["id"] += process << 32
    if "ts" in event:
        event["ts"] = _micro(began + event["ts"])
    if "dur" in event:  # from the rounded ends, or neighbours would overlap
        event["dur"] = max(0, round(_micro(began + event["dur"]) - event["ts"], 3))
    return _as_json(event)


def _flow_events(flow: FlowRun) -> Iterator[Event]:
    """A thread for each slot of a resource."""
    yield from _named("process", text.printable(flow.run.name))
    for thread, (label, row) in enumerate(slots(bars(flow)).items()):
        yield from _named("thread", text.printable(label), thread)
        for bar in row:
            yield _span(text.printable(bar.name), bar.state, thread, bar.start, bar.end, attempt=bar.attempt)


def _program_events(program: Program, parts: int) -> Iterator[Event]:
    """Thread 0 is the synchronizer."""
    size = len(program.tally.members)
    history = History(program, Budget(_POINTS // parts, size, 0, _SIGNALS // parts, MAX_FIELDS, _SPANS // parts))
    yield from _named("process", f"{program.name} ({text.printable(program.recording.path.name)})")
    yield from _named("thread", "synchronizer")
    for index in range(size):
        yield from _named("thread", program.title(index), index + 1)
    for stay in history.stays:
        yield _span("running", "member", stay.member + 1, stay.start, stay.end, end_state=stay.state)
    for member, start, end, step in history.steps.kept.tolist():
        yield _span("step", "step", int(member) + 1, start, end, step=int(step))
    for member, start, end, _ in history.rests.kept.tolist():
        if end > start:
            yield _span("idle", "balance", int(member) + 1, start, end)
    yield from _signals(history, _ARROWS // parts, _STATE_CELLS // parts)
    yield from _counters(history)


def _signals(history: History, arrows: int, room: int) -> Iterator[Event]:
    program = history.program
    for fired in history.fired.values():
        name, details = text.printable(fired.name), dict[str, Any](predicate=cause(fired.predicate))
        details |= {"to": program.targets(fired.to.tolist()), "data": text.printable(fired.data)}
        if (room > 0 or fired.ordinal == 1) and (rows := history.state(fired)):
            members = map(program.title, rows.records["member"].tolist())
            columns = {text.printable(field): cells(rows, field, 17) for field in rows.schema.fields}
            details["state"] = {"members": list(members), "fields": columns}
            room -= len(rows) * (1 + len(columns))
        yield _span(name, "signal", 0, fired.time, fired.time, **details)
        handled = np.flatnonzero(~np.isnan(fired.delays)).tolist()
        for member in handled[: max(0, arrows) if fired.ordinal > 1 else None]:
            time = fired.time + float(fired.delays[member])
            yield _span(name, "handled", member + 1, time, time, delay=text.duration(fired.delays[member]))
            yield from _arrow(name, arrows := arrows - 1, (0, fired.time), (member + 1, time))
        if fired.transfer and arrows > 0:
            giver, taker = fired.transfer
            time = fired.handled(giver)
            yield _span("work", "transfer", taker + 1, time, time, giver=program.title(giver))
            yield from _arrow("work", arrows := arrows - 1, (giver + 1, time), (taker + 1, time))


def _arrow(name: str, number: int, *ends: tuple[int, float]) -> Iterator[Event]:
    for phase, (thread, time) in zip("sf", ends, strict=True):
        yield {
            "ph": phase,
            "name": name,
            "cat": "arrow",
            "id": number % (1 << 32),
            "tid": thread,
            "ts": time,
            "bp": "e",
        }


def _counters(history: History) -> Iterator[Event]:
    titles = [history.program.title(member) for member in range(history.size)]
    for field, series in history.series.items():
        if field is STEP_TIME:
            continue
        name, finite = text.printable(field), np.isfinite(series.values)
        held: dict[int, float] = {}
        points = (each.tolist() for each in (series.times, series.members, series.values, finite))
        for time, member, value, is_finite in zip(*points, strict=True):
            if str(held.get(member)) == str(value):
                continue
            held[member] = value
            if is_finite:
                yield {"ph": "C", "name": name, "ts": time, "args": {titles[member]: value}}
            else:  # JSON has no such number
                yield _span(f"{name} = {value}", "field", member + 1, time, time)
