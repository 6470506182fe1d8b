"""Why each signal fired: its predicate, the state that it saw, and who handled it when."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from synchro.core.events import SECOND
from synchro.core.rows import Rows
from synchro.view import kinds, text
from synchro.view.figures import Json
from synchro.view.history import Fired, History
from synchro.view.program import FEW, cause, cells, is_private

_MANY = 64
"""A state of more members is whole only for the first signal of its kind."""
_MAX_COLUMNS = 100
_DIGITS = 10
_STATES = {
    "consistent": "A consistent state: all these values held at one instant.",
    "observed": "An observed state: the last report received from each.",
    "step": "A step state: the values at safepoint {step:,}.",
}


def reasons(history: History, room: int) -> list[Json]:
    """One for each signal of the sample. The states take about `room` bytes at most."""
    told = {number: _reason(history, number, fired) for number, fired in history.fired.items()}
    counts = {kind: firing.count for kind, firing in history.program.tally.firings.items()}
    # First the first and the last of each kind, then those of rare kinds.
    ranked = {n: (1 < each.ordinal < counts[each.kind], counts[each.kind]) for n, each in history.fired.items()}
    for number in sorted(ranked, key=ranked.__getitem__):
        fired = history.fired[number]
        if fired.predicate not in history.program.predicates:
            told[number]["caption"] = "It came from outside, not from a predicate on this run's state."
        elif room <= 0:
            told[number]["caption"] = "The page has no room for this state. It shows each kind's first and last."
        elif (rows := history.state(fired)) is None:
            told[number]["caption"] = "The recording did not keep the state for this signal."
        else:
            whole = len(rows) <= _MANY or (fired.ordinal == 1 and 16 * len(rows) * len(rows.schema.fields) < room)
            told[number] |= (state := _state(history, fired, rows, whole))
            room -= len(str(state).encode())
    return list(told.values())


def _reason(history: History, number: int, fired: Fired) -> Json:
    program = history.program
    return {
        "number": number,
        "kind": f"{cause(fired.kind[0])} → {text.printable(fired.kind[1], 60)}",
        "predicate": text.printable(cause(fired.predicate), 60),
        "name": text.printable(fired.name, 60),
        "private": is_private(fired.predicate),
        "ordinal": fired.ordinal,
        "count": program.tally.firings[fired.kind].count,
        "time": fired.time,
        "to": text.printable(program.targets(fired.to.tolist()), 80),
        "data": text.printable(fired.data),
        "delivery": _delivery(history, fired),
    }


def _delivery(history: History, fired: Fired) -> str:
    if not (handled := int(np.isfinite(fired.delays).sum())):
        return "by none"
    slowest = int(np.nanargmax(fired.delays))
    worst = f"{text.duration(fired.delays[slowest])} ({text.printable(history.program.title(slowest), 40)})"
    if len(fired.to) == 1:
        return f"after {worst}"
    return f"by {handled:,} of {len(fired.to):,}, after {text.duration(np.nanmin(fired.delays))} to {worst}"


def _state(history: History, fired: Fired, rows: Rows, whole: bool) -> Json:
    program, schema = history.program, rows.schema
    names = list(dict.fromkeys([*kinds.shown_fields(schema), *schema.fields]))[:_MAX_COLUMNS]
    extremes = dict(_extremes(rows, names))
    shown = np.arange(len(rows))
    if len(rows) > FEW:
        aimed = [*fired.to[: 8 * (len(fired.to) < len(rows))], *(fired.transfer or ())]
        concerned = np.flatnonzero(np.isin(rows.records["member"], aimed)).tolist()
        telling = list(dict.fromkeys([*concerned, *chain.from_iterable(extremes.values())]))[:_MANY] or [0]
        shown = np.array(list(dict.fromkeys([*telling, *range(len(rows) * whole)])))
    part, step = rows.take(shown), int(rows.records["mark"].max(initial=0))
    members = part.records["member"].tolist()
    left = [
        " (failed)" if failed else " (finished)" * gone
        for gone, failed in zip(part.finished.tolist(), part.failed, strict=True)
    ]
    columns = [
        [program.label(member) + note for member, note in zip(members, left, strict=True)],
        *(cells(part, name, _DIGITS) for name in names),
        [f"{(time - program.tally.start) / SECOND:.6f} s" for time in part.records["time"].tolist()],
        ["" if np.isnan(delay) else text.duration(delay) for delay in fired.delays[members].tolist()],
    ]
    # A hub has no steps, and gives consistent states in their place.
    on = {"step"} if step else {each.replace("step", "consistent") for each in program.predicates[fired.predicate]}
    caption = _STATES[on.pop()].format(step=step) if len(on) == 1 else ""
    if not all(part.has(name).all() for name in names):
        caption += " Brackets mark initial values."
    if len(shown) < len(rows):
        caption += f" Of its {len(rows):,} rows, these are the targets and the extremes."
    elif len(rows) > FEW:
        caption += " The targets and the extremes come first."
    if len(names) < len(schema.fields):
        caption += f" These are {len(names)} of its {len(schema.fields):,} fields."
    row_of = {place: row for row, place in enumerate(shown.tolist())}
    return {
        "caption": caption,
        "state": {
            "columns": [program.noun, *map(text.printable, names), "since", "handled after"],
            "rows": list(zip(*columns, strict=True)),
            "extremes": [[1 + names.index(name), *map(row_of.get, pair)] for name, pair in extremes.items()],
        },
    }


def _extremes(rows: Rows, names: list[str]) -> Iterator[tuple[str, tuple[int, int]]]:
    """The rows with the lowest and the highest value of each number that is not the same in all. NaN is highest."""
    for name in names:
        if rows.schema.fields[name].kind in (int, float) and len(rows) and (rows[name] != rows[name][0]).any():
            order = rows[name].argsort(kind="stable")
            yield name, (order.item(0), order.item(-1))
