"""How numbers, times and users' words are spelt in every view."""

import math
from typing import Any

import numpy as np

LONGEST = 200


def printable(text: str, longest: int = LONGEST) -> str:
    """One line that no terminal takes for a command, and that UTF-8 can hold."""
    if len(text) > longest:
        text = text[: longest - 1] + "…"
    return text if text.isprintable() else "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def label(name: str, longest: int) -> str:
    """Printable, and cut in the middle, since long names often differ only in their ends."""
    head = longest // 4
    return printable(name if len(name) <= longest else f"{name[:head]}…{name[head + 1 - longest :]}", longest)


def value(item: Any, digits: int = 6) -> str:
    if isinstance(item, np.generic):
        item = item.item()
    if isinstance(item, float):
        return f"{item:,.0f}" if item.is_integer() and abs(item) < 1e15 else f"{item:.{digits}g}"
    return f"{item:,}" if type(item) is int else printable(str(item))


def rate(count: float) -> str:
    for size, unit in ((1e6, " M"), (1e3, " k")):
        if count >= size * 0.9995:
            return f"{count / size:.3g}{unit}"
    return f"{count:.3g}" if count >= 0.1 else f"{count:.2g}"


def duration(seconds: float) -> str:
    if not 0 < seconds < math.inf:
        return "0 s" if seconds <= 0 else "-"
    for size, unit in ((1e-9, "ns"), (1e-6, "µs"), (1e-3, "ms")):
        if seconds < size * 999.5:
            return f"{seconds / size:.3g} {unit}"
    if seconds < 99.95:
        return f"{seconds:.3g} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24} d {hours % 24} h"
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min {rest:02} s"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
