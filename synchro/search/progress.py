"""What the synchronizer knows of a search: its global bound, the progress table, and its timers."""

import math
import sys

from synchro import Control, Predicate, State, predicate
from synchro.search.result import relative_gap

_ROW = "{:>9} {:>14} {:>12} {:>16} {:>16} {:>9} {:>5}"


def global_bound(state: State, sense: str) -> float | None:
    """In a consistent state of a search, a value that no solution beats; None while nodes are in flight."""
    if not state.has("bound").all() or state["sent"].sum() != state["received"].sum():
        return None
    extreme = min if sense == "min" else max
    return float(extreme(state["bound"]))


class Table:
    """Prints a line to standard error every `period` seconds, and more often for new solutions."""

    def __init__(self, period: float) -> None:
        self._period = period
        self._best: float | None = None
        self._printed = 0.0

    def show(self, now: float, nodes: int, open: int, best: float, bound: float, idle: int, ended: bool) -> None:
        if self._best is None:
            print(_ROW.format("seconds", "nodes", "open", "best", "bound", "gap", "idle"), file=sys.stderr)
            self._best = math.copysign(math.inf, best - bound)
        wait = 0 if ended else self._period / 10 if best != self._best else self._period * 0.9
        if now - self._printed >= wait:
            self._best, self._printed, gap = best, now, relative_gap(best, bound)
            cells = (f"{nodes:,}", f"{open:,}", f"{best:.10g}", f"{bound:.10g}", f"{gap:.2%}" if gap < 100 else "-")
            print(_ROW.format(f"{now:.1f}", *cells, idle), file=sys.stderr, flush=True)


def table(sense: str, period: float) -> Predicate:
    """Shows a program's search in a Table."""
    better, worse = (min, max) if sense == "min" else (max, min)

    @predicate(latest=True, every=period)
    def progress(state: State, control: Control) -> None:
        memory = control.memory
        if not memory:
            memory.update(table=Table(period), bound=-math.inf if sense == "min" else math.inf)
        # A bound that was valid once stays valid.
        if (bound := global_bound(state, sense)) is not None:
            memory["bound"] = worse(memory["bound"], bound)
        nodes, open, idle = (int(state[field].sum()) for field in ("nodes", "open", "idle"))
        best, ended = float(better(state["best"])), bool(state.finished.all())
        memory["table"].show(control.now, nodes, open, best, memory["bound"], idle, ended)

    return progress


def alarm(seconds: float, signal: str, data: str | None = None, once: bool = False) -> Predicate:
    """Signals every so many seconds."""

    @predicate(on="observed", latest=True, every=max(0.001, seconds), once=once, name=data or signal)
    def ring(state: State, control: Control) -> None:
        if (count := int(control.now / max(0.001, seconds) + 1e-6)) > control.memory.get("count", 0):
            control.memory["count"] = count
            control.signal(signal, data, repeat=True)

    return ring
