"""What all charts share: colours, axes, and the way in which values and users' words reach plotly.js."""

import base64
import html
from typing import Any

import numpy as np

from synchro.core.rows import Array
from synchro.view import text

Json = dict[str, Any]

PALETTE = ("#2563eb", "#ea580c", "#059669", "#9333ea", "#db2777", "#0891b2", "#ca8a04", "#64748b")
COLOURS = {
    "bad": "#dc2626",
    "warning": "#f59e0b",
    "active": "#16a34a",
    "pending": "#cbd5e1",
    "done": "#3b82f6",
    "dropped": "#a78bfa",
}
INK = "#0f172a"


def words(plain: str, longest: int = 60) -> str:
    """plotly.js takes a few HTML tags in any text, links among them."""
    return html.escape(text.label(plain, longest), quote=False)


def packed(values: Any, dtype: str = "f8") -> Json:
    """A typed array, which is smaller than digits and can hold NaN."""
    array = np.ascontiguousarray(values, f"<{dtype}")
    shape = ",".join(map(str, array.shape))
    return {"dtype": dtype, "shape": shape, "bdata": base64.b64encode(array.tobytes()).decode()}


def segments(starts: Any, ends: Any) -> Json:
    """One coordinate of separate lines."""
    return packed(np.column_stack([starts, ends, np.full(len(starts), np.nan)]).ravel())


def lanes(labels: list[str], top: float = -0.5) -> Json:
    """An axis with a row for each label, of which some are written."""
    step = next(each for each in (1, 2, 5, 10, 20, 50, 100, 200, 500, len(labels)) if len(labels) <= 64 * each)
    step *= 1 if step == 1 else 5
    written = list(range(0, len(labels), step))
    return {
        "tickvals": written,
        "ticktext": [words(labels[tick], 32) for tick in written],
        "range": [len(labels) - 0.5, top],
        "showgrid": False,
        "fixedrange": len(labels) <= 32,
    }


def ticks(values: Array) -> Json:
    """Ordinary numbers are written out, where plotly.js would make 21,400 into 2.14e+4."""
    return {"exponentformat": "none", "separatethousands": True} if 1 <= np.abs(values).max(initial=0) < 1e9 else {}


def scale(values: Array) -> Json:
    """An axis for finite values: logarithmic if most would lie flat on the floor, as a residual does."""
    positive = values[values > 0]
    if len(positive) < 0.75 * len(values) + 1 or values.min() < 0:
        return ticks(values)
    lowest, low, median, highest = np.quantile(np.log10(positive), [0, 0.05, 0.5, 1]).tolist()
    if highest - median < 1.5:
        return ticks(values)
    # A few values that are far lower still, as at the start of a diffusion, would squeeze all the others.
    floor = min(low, float(np.log10(positive[-max(1, len(positive) // 20) :].min()))) - 1
    return {"type": "log"} | ({"range": [floor, highest + 0.2]} if floor - lowest > highest - floor else {})


def panel(title: str, data: list[Json], duration: float, note: str = "", height: int = 240, **layout: Any) -> Json:
    """A chart over time. The page zooms all of a run's together."""
    axis = {"gridcolor": "#eef2f7", "zeroline": False, "automargin": True, "exponentformat": "e"}
    axis |= {"ticks": "outside", "tickcolor": "#eef2f7"}
    whole = {
        "height": height,
        "margin": {"l": 64, "r": 12, "t": 26, "b": 28},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#475569"},
        "hovermode": "closest",
        "hoverlabel": {"align": "left", "namelength": -1},
        "showlegend": sum(trace.get("showlegend", True) for trace in data) > 1,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        **layout,
        "xaxis": axis | {"range": [-0.005 * duration, 1.01 * duration], "ticksuffix": " s", "exponentformat": "none"},
        "yaxis": axis | layout.get("yaxis", {}),
    }
    return {"title": text.printable(title), "note": note, "data": data, "layout": whole}
