"""One worker's loop: work, give when told to, take what comes, and rest until all are done."""

import pickle
from collections import deque
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from synchro import App, Control, Predicate, State, predicate
from synchro.predicates import terminated

FIELDS: dict[str, Any] = {
    "load": 0.0,  # the work that the rank could spare
    "idle": False,  # it wants work
    "resting": False,  # it is idle, or has paused
    "sent": 0,  # parcels, empty ones included
    "received": 0,
    "phase": 0,
    "pause": 0,  # the last phase that it wanted to end early
}

SLICE = 0.004
"""Seconds of work between two looks at the clock."""
REPORT_PERIOD = 0.1
_PIECE = 32 << 20


class Work(Protocol):
    """What one rank has to do."""

    def __len__(self) -> int: ...

    def run(self, ticks: Iterator[None]) -> None:
        """Does one piece of work for each tick, or until there is none."""

    def fields(self) -> dict[str, Any]:
        """What to report, between pieces: `load` and any fields of its own."""

    def split(self, running: bool) -> Any:
        """Removes and returns a picklable share, or None. If `running`, this has interrupted `run` at any line."""

    def merge(self, share: Any) -> None: ...


@predicate(on="observed", latest=True)
def _spread_pause(state: State, control: Control) -> None:
    if phase := int(state["pause"].max()):
        control.signal("pause", phase)


def steering(
    policy: Callable[[State, Control], object],
) -> list[Predicate | Callable[[State, Control], object]]:
    """The predicates that a Balancer needs. `policy` signals "give" to a giver, with the taker as the data."""
    done = terminated(idle="resting", data=lambda state: int(state["phase"].min()))
    # Termination lasts once it holds, so the states in between need no look.
    return [policy, _spread_pause, done.using(latest=True)]


class Balancer:
    """Make one on every worker, in an App with FIELDS and `steering`."""

    def __init__(self, app: App, comm: Any, work: Work) -> None:
        self._app = app
        self._comm = comm
        self._work = work
        self._ticks: list[None] = []
        self._count = 1
        self._parcels: deque[bytes] = deque()
        self._pieces: dict[int, list[bytes]] = {}
        self._sent_to = np.zeros(comm.size, np.int64)
        self._sent = self._received = 0
        self._phase = self._done = self._paused = 0
        self._running = self._resting = self._spare = False
        self.idle_time = 0.0
        with app.shielded():
            app.on("give")(self._give)
            app.on("work")(self._take)
            app.on("done")(self._end_phase)
            app.on("pause")(self._pause)

    def run(self, quota: Callable[[], float] = lambda: np.inf) -> None:
        """Collective. Works until every rank is out of work, or of `quota()` further pieces, or `pause` is called.

        When it returns, no work is in flight, so the ranks can take stock together and run it again.
        """
        self._phase += 1
        self._report()
        due = perf_counter() + REPORT_PERIOD
        while self._done < self._phase:
            if self._parcels:
                self._merge()
            elif len(self._work) and self._paused < self._phase and (room := quota()) > 0:
                if self._run_slice(room) > due or (not self._spare and len(self._work) > 1):
                    self._report()
                    due = perf_counter() + REPORT_PERIOD
            else:
                self._rest(idle=self._paused < self._phase and quota() > 0)
        self._report()
        self._collect_parcels()

    def pause(self) -> None:
        """Ends this phase on every rank, after the piece that each is at. A handler may call it."""
        phase = self._phase + (self._done >= self._phase)
        self._pause(phase)
        self._app.report(pause=phase)

    def _run_slice(self, room: float) -> float:
        began = perf_counter()
        self._ticks += [None] * int(min(self._count, room))
        if self._paused >= self._phase:  # it came before there were ticks to clear
            self._ticks.clear()
        self._running = True
        try:
            self._work.run(iter(self._ticks))
        finally:
            self._running = False
            self._ticks.clear()
        ended = perf_counter()
        self._count = max(1, min(2 * self._count, int(self._count * SLICE / (ended - began + 1e-9))))
        return ended

    def _rest(self, idle: bool) -> None:
        began = perf_counter()
        self._report(idle=idle, resting=True)
        self._app.wait_until(lambda: self._parcels or self._done >= self._phase)
        self.idle_time += perf_counter() - began

    def _report(self, idle: bool = False, resting: bool = False) -> None:
        with self._app.shielded():
            fields = self._work.fields()
            self._spare, self._resting = fields["load"] > 0, resting
            self._app.report(**fields, idle=idle, resting=resting, received=self._received, phase=self._phase)

    def _merge(self) -> None:
        with self._app.shielded():
            while self._parcels:
                if parcel := self._parcels.popleft():
                    self._work.merge(pickle.loads(parcel))
                self._received += 1
            self._count = 1
            self._report()

    def _give(self, taker: int) -> None:
        comm, taker = self._comm, int(taker)
        willing = max(self._done, self._paused) < self._phase and not self._resting and taker != comm.rank
        share = self._work.split(self._running) if willing else None
        self._sent += 1
        self._sent_to[taker] += 1
        has_more = share is not None and len(self._work) > (not self._running)
        # Before sending, so that no state shows a parcel received and not yet sent.
        self._app.report(sent=self._sent, **({} if has_more else {"load": 0.0}))
        parcel = b"" if share is None else pickle.dumps(share, pickle.HIGHEST_PROTOCOL)
        for start in range(0, len(parcel) or 1, _PIECE):
            self._app.send("work", (comm.rank, parcel[start : start + _PIECE], len(parcel) - start), to=taker)
        # The load is reported again after this piece, or as soon as there is any.
        self._ticks.clear()
        self._spare = False
        self._count = self._count if has_more else 1

    def _take(self, data: tuple[int, bytes, int]) -> None:
        giver, piece, left = data
        self._pieces.setdefault(giver, []).append(piece)
        if left == len(piece):
            self._parcels.append(b"".join(self._pieces.pop(giver)))
            self._ticks.clear()

    def _pause(self, phase: int) -> None:
        self._paused = max(self._paused, phase)
        if self._paused >= self._phase:
            self._ticks.clear()

    def _end_phase(self, phase: int) -> None:
        self._done = max(self._done, phase)

    def _collect_parcels(self) -> None:
        """An order that was given just before the end may be answered after it."""
        totals = self._sent_to.copy()
        self._comm.Allreduce(self._sent_to.copy(), totals)
        self._app.wait_until(lambda: self._received + len(self._parcels) >= totals[self._comm.rank])
        if self._parcels:
            self._merge()
