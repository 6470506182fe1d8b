"""The charts of a recorded run: its timeline, its fields, and a search's best value and bound."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from synchro.core.rows import Array
from synchro.view import kinds, text
from synchro.view.extremes import Series, bins_of, least
from synchro.view.figures import COLOURS, INK, PALETTE, Json, lanes, packed, panel, scale, segments, ticks, words
from synchro.view.history import STEP_TIME, Fired, History
from synchro.view.program import cause

_SYMBOLS = ("diamond", "circle", "square", "triangle-up", "star", "cross")
_SIGNAL_COLOURS = ("#db2777", "#9333ea", "#ea580c", "#0891b2", "#059669", "#ca8a04", "#64748b")
_MAX_TARGETS = 8
_MAX_FAILURES = 2000
_BAND_BINS = 400


def timeline(history: History) -> Json:
    """Each member is a row. Every mark of a signal has its number as `customdata`."""
    program, size = history.program, history.size
    above = -0.5 - max(0.5, size / 30)  # the row of the signals themselves
    data = [_shading(history), *_transfers(history), *_signals(history, above), *_failures(history)]
    axis = lanes([program.title(member) for member in range(size)], 2 * above + 0.5)
    axis |= {"tickvals": [above, *axis["tickvals"]], "ticktext": ["signals", *axis["ticktext"]]}
    shading = "Blue is at work, amber is idle." if program.balanced else "Darker is more reports."
    sent = sum(firing.count for firing in program.tally.firings.values())
    sample = f" {len(history.fired):,} of the {sent:,} signals are drawn." * (len(history.fired) < sent)
    note = shading + " Click a signal to see why it fired." * bool(sent) + sample
    return panel("Timeline", data, history.duration, note, min(620, 130 + 34 * size), yaxis=axis, showlegend=True)


def _shading(history: History) -> Json:
    activity, balanced = history.activity, history.program.balanced
    levels = 1 - activity.resting() if balanced else _density(activity.reports())
    present = np.zeros(levels.shape, bool)
    for stay in history.stays:
        first, last = bins_of(np.array([stay.start, stay.end]), history.duration, activity.bins)
        present[stay.member, first : last + 1] = True
    low, high = ("#fcd34d", "#93c5fd") if balanced else ("#e6ecf5", "#7db4fb")
    width = history.duration / activity.bins
    return {
        "type": "heatmap",
        "z": packed(np.where(present, 1 + np.round(254 * levels), 0), "u1"),
        "x0": width / 2,
        "dx": width,
        "zmin": 0,
        "zmax": 255,
        "colorscale": [[0, "#ffffff"], [0.003, low], [1, high]],
        "ygap": 6 if history.size <= 16 else int(history.size <= 100),
        "showscale": False,
        "hoverinfo": "skip",
    }


def _density(reports: Array) -> Array:
    """Against a high pace, not the highest, which one burst would set."""
    high = np.quantile(reports[reports > 0], 0.95) if reports.any() else 1
    levels: Array = np.sqrt((reports / high).clip(0, 1))
    return levels


def _transfers(history: History) -> Iterator[Json]:
    if orders := [(fired, *fired.transfer) for fired in history.fired.values() if fired.transfer]:
        times = [fired.handled(giver) for fired, giver, _ in orders]
        yield {
            "name": "giver to taker",
            "x": segments(times, times),
            "y": segments([giver for _, giver, _ in orders], [taker for _, _, taker in orders]),
            "mode": "lines+markers",
            "line": {"color": INK, "width": 1},
            "marker": {
                "symbol": "arrow",
                "angleref": "previous",
                "size": [0, 9, 0] * len(orders),
                "line": {"width": 0},
            },
            "opacity": 0.8 if len(orders) < 200 else 0.35,
            "hoverinfo": "skip",
        }


def _signals(history: History, above: float) -> Iterator[Json]:
    by_name: defaultdict[str, dict[int, Fired]] = defaultdict(dict)
    for number, fired in history.fired.items():
        by_name[fired.kind[1]][number] = fired
    # The rare ones are drawn last, so that they can be seen.
    for index, name in reversed(list(enumerate(sorted(by_name, key=lambda name: len(by_name[name]))))):
        signals = by_name[name]
        colour = _SIGNAL_COLOURS[index % len(_SIGNAL_COLOURS)]
        marker = {"color": colour, "symbol": _SYMBOLS[index % len(_SYMBOLS)], "size": 10 if len(signals) < 50 else 6}
        shared = {"mode": "markers", "legendgroup": str(index), "hoverinfo": "text"}
        yield shared | {
            "name": words(name, 24),
            "showlegend": index < 12,
            "x": packed([fired.time for fired in signals.values()]),
            "y": [above] * len(signals),
            "customdata": list(signals),
            "hovertext": [f"{words(cause(each.predicate), 30)}: {words(each.name, 30)}" for each in signals.values()],
            "marker": marker,
        }
        handled = [
            (number, fired.time + float(fired.delays[member]), member)
            for number, fired in signals.items()
            if not fired.transfer and len(fired.to) <= max(_MAX_TARGETS, 2000 // len(history.fired))
            for member in np.flatnonzero(~np.isnan(fired.delays)).tolist()
        ]
        if handled:
            numbers, times, members = zip(*handled, strict=True)
            yield shared | {
                "showlegend": False,
                "x": packed(times),
                "y": members,
                "customdata": numbers,
                "hovertext": f"{words(name, 30)} was handled",
                "marker": marker
                | {"symbol": "line-ns-open", "size": min(18, 300 / history.size + 2), "line": {"width": 2}},
            }


def _failures(history: History) -> Iterator[Json]:
    if failed := [stay for stay in history.stays if stay.state == "failed"][-_MAX_FAILURES:]:
        yield _crosses("failed", [stay.end for stay in failed], [stay.member for stay in failed])


def _crosses(name: str, times: object, places: object) -> Json:
    marker = {"symbol": "x", "size": 10, "color": COLOURS["bad"]}
    return {"name": name, "x": packed(times), "y": packed(places), "mode": "markers", "marker": marker}


def search(history: History) -> Iterator[Json]:
    if not history.bounds:
        return
    sign, found, end = history.program.sign, history.series["best"], history.duration
    order = found.times.argsort(kind="stable")
    times, best = found.times[order], np.minimum.accumulate(sign * found.values[order])
    edges, bound = history.bounds.proved()
    held = np.append(np.inf, best)[bins_of(times, end, len(edges)).searchsorted(np.arange(len(edges)), "right")]
    bound = np.minimum(bound, held)
    data = [
        _line("best value", *_changes(np.append(times, end), sign * np.append(best, held[-1])), PALETTE[0], 2),
        _line("bound", *_changes(edges, sign * bound), PALETTE[1], 2),
    ]
    axis = ticks(best[np.isfinite(best)])
    yield panel("Best value and bound", data, end, "The optimum lies between the two.", 280, yaxis=axis)
    gap = _line("gap", *_changes(edges, 100 * kinds.gaps(held, bound)), PALETTE[3], 2) | {
        "fill": "tozeroy",
        "fillcolor": "rgba(147, 51, 234, 0.1)",
    }
    yield panel("Gap", [gap], end, "", 280, yaxis={"ticksuffix": "%", "rangemode": "tozero"})


def fields(history: History) -> Iterator[Json]:
    schema = history.program.recording.schema
    for name, series in history.series.items():
        if not len(series.times) or (history.bounds and name in ("best", "bound")):
            continue
        is_array = name in schema.places
        finite = np.isfinite(series.values)
        data = list(_lines(history, series, is_array) if history.apart else _band(history, series, finite))
        axis = scale(series.values[finite])
        if not finite.all():
            data.append(_not_finite(history, series, finite))
        notes = ["Least and greatest element."] * is_array + ["Thinned; extremes are kept."] * series.thinned
        if "range" in axis:
            notes.append("The very lowest values are below the chart.")
        title = "seconds for each step" if name is STEP_TIME else name
        strip = {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True}
        yield panel(title, data, history.duration, " ".join(notes), yaxis=axis, yaxis2=strip) | {"scales": True}


def _changes(times: Array, values: Array) -> tuple[Array, Array]:
    """Without the repeats, which a line of steps does not need."""
    kept = np.ones(len(values), bool)
    kept[1:-1] = values[1:-1] != values[:-2]
    return times[kept], values[kept]


def _line(name: str, times: Array, values: Array, colour: str, width: float = 1.25) -> Json:
    return {
        "name": words(name, 24),
        "x": packed(times),
        "y": packed(np.where(np.isfinite(values), values, np.nan)),
        "mode": "lines+markers" if np.isfinite(values).sum() < 40 else "lines",
        "marker": {"size": 4},
        "line": {"color": colour, "width": width, "shape": "hv"},
        "hovertemplate": "%{y:.10~g} at %{x:.6~f} s",
    }


def _lines(history: History, series: Series, is_array: bool) -> Iterator[Json]:
    for member in np.unique(series.members).tolist():
        mine, colour = series.members == member, PALETTE[member % len(PALETTE)]
        times, values, name = series.times[mine], series.values[mine], history.program.title(member)
        if is_array and not series.thinned:  # its points are the least and the greatest element in turn
            shared = {"legendgroup": str(member)}
            yield _line(name, times[::2], values[::2], colour) | shared | {"showlegend": False}
            yield _line(name, times[1::2], values[1::2], colour) | shared
        else:
            yield _line(name, *_changes(times, values), colour)


def _band(history: History, series: Series, finite: Array) -> Iterator[Json]:
    """With many members: the lowest and highest value reported in each bin of time, and by whom."""
    times, members, values = series.times[finite], series.members[finite], series.values[finite]
    count = min(_BAND_BINS, max(50, len(times) // 20))
    bins = bins_of(times, history.duration, count)
    for name, sign, colour in (("lowest reported", 1, PALETTE[0]), ("highest reported", -1, PALETTE[1])):
        chosen = least(bins, sign * values, count)
        line = _line(name, times[chosen], values[chosen], colour)
        line["line"]["shape"] = "linear"
        yield line | {
            "text": [words(history.program.title(member), 24) for member in members[chosen].tolist()],
            "hovertemplate": line["hovertemplate"] + "<br>%{text}",
            "fill": "tonexty" if sign < 0 else "none",
            "fillcolor": "rgba(100, 116, 139, 0.12)",
        }


def _not_finite(history: History, series: Series, finite: Array) -> Json:
    """Crosses along the top, since such values have no place on the axis."""
    odd = np.flatnonzero(~finite)
    odd = odd[least(bins_of(series.times[odd], history.duration, 100), series.times[odd], 100)]
    who = [words(history.program.title(member), 24) for member in series.members[odd].tolist()]
    return _crosses("NaN or infinite", series.times[odd], [0.95] * len(odd)) | {
        "yaxis": "y2",
        "hoverinfo": "text+x",
        "hovertext": [f"{text.value(value)} on {name}" for value, name in zip(series.values[odd], who, strict=True)],
    }
