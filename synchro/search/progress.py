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


def table(sense: str, period: float) -> Predicate:
    """Prints a line to standard error every `period` seconds, and more often for new solutions."""
    better, worse = (min, max) if sense == "min" else (max, min)
    worst = math.inf if sense == "min" else -math.inf

    @predicate(latest=True, every=period)
    def progress(state: State, control: Control) -> None:
        memory = control.memory
        if not memory:
            print(_ROW.format("seconds", "nodes", "open", "best", "bound", "gap", "idle"), file=sys.stderr)
            memory.update(bound=-worst, best=worst, printed=0.0)
        # A bound that was valid once stays valid.
        if (bound := global_bound(state, sense)) is not None:
            memory["bound"] = worse(memory["bound"], bound)
        best = float(better(state["best"]))
        ended = bool(state.finished.all())
        wait = 0 if ended else period / 10 if best != memory["best"] else period * 0.9
        if control.now - memory["printed"] >= wait:
            memory.update(best=best, printed=control.now)
            gap = relative_gap(best, memory["bound"])
            cells = (f"{best:.10g}", f"{memory['bound']:.10g}", f"{gap:.2%}" if gap < 100 else "-")
            counts = (f"{state[field].sum():,}" for field in ("nodes", "open"))
            print(
                _ROW.format(f"{control.now:.1f}", *counts, *cells, state["idle"].sum()),
                file=sys.stderr,
                flush=True,
            )

    return progress


def alarm(seconds: float, signal: str, data: str | None = None, once: bool = False) -> Predicate:
    """Signals every so many seconds."""

    @predicate(on="observed", latest=True, every=max(0.001, seconds), once=once, name=data or signal)
    def ring(state: State, control: Control) -> None:
        if (count := int(control.now / max(0.001, seconds) + 1e-6)) > control.memory.get("count", 0):
            control.memory["count"] = count
            control.signal(signal, data, repeat=True)

    return ring
