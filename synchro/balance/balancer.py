"""One worker's loop: work, give when told to, take what comes, and rest until all are done."""

import pickle
from collections import deque
from collections.abc import Callable, Iterator
from time import perf_counter
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from synchro import Cancelled, SynchroError
from synchro.balance.phases import REPORT_PERIOD

if TYPE_CHECKING:
    from synchro import App

SLICE = 0.004
"""Seconds of work between two looks at the clock."""
_PIECE = 32 << 20


class Work(Protocol):
    """What one rank has to do."""

    def __len__(self) -> int: ...

    def run(self, ticks: Iterator[None]) -> None:
        """Does one piece of work for each tick, or until there is none."""

    def fields(self) -> dict[str, Any]:
        """What to report, between pieces: `load` and any fields of its own."""

    def split(self, running: bool) -> Any:
        """Removes and returns a picklable share, or None. If `running`, `run` is interrupted at any line."""

    def merge(self, share: Any) -> None: ...


class Balancer:
    """Make one on every worker, in an App with FIELDS and `steering`."""

    def __init__(self, app: "App", comm: Any, work: Work) -> None:
        self._app = app
        self._comm = comm
        self.work = work
        self._ticks: list[None] = []
        self._count = 1
        self._parcels: deque[bytes] = deque()
        self._pieces: dict[int, list[bytes]] = {}
        self._late_orders: list[int] = []
        self._sent_to = np.zeros(comm.size, np.int64)
        self._sent = self._received = 0
        self._phase = self._done = self._paused = 0
        self._running = self._resting = self._spare = False
        self._stopped = 0.0
        self.idle_time = 0.0
        self.held = 0.0
        """For how long the pause that ended the last `run` kept this rank from its work."""
        with app.shielded():
            app.on("give")(self._give)
            app.on("balance.work")(self._take)
            app.on("balance.done")(self._end_phase)
            app.on("balance.pause")(self._pause)
            app.on("balance.prompt")(self._prompt)

    def run(self, quota: Callable[[], float] = lambda: np.inf) -> None:
        """Collective. Works until each rank is out of work or of `quota()` further pieces, or one pauses.

        When it returns, no work is in flight, so the ranks can take stock together and run it again.
        """
        while True:
            self._run_phase(quota)
            self._collect_parcels()
            mine = np.array([self._paused >= self._phase, len(self.work) > 0 and quota() > 0], np.int64)
            paused, unfinished = self._summed(mine)
            if paused or not unfinished:
                self.held = perf_counter() - self._stopped if paused else 0.0
                return

    def _run_phase(self, quota: Callable[[], float]) -> None:
        with self._app.shielded():
            self._phase += 1
            self._report()
            while self._late_orders:
                self._give(self._late_orders.pop())
        due = perf_counter() + REPORT_PERIOD
        while self._done < self._phase:
            if self._parcels:
                self._merge()
            elif len(self.work) and self._paused < self._phase and (room := quota()) > 0:
                if self._run_slice(room) > due or (not self._spare and len(self.work) > 1):
                    self._report()
                    due = perf_counter() + REPORT_PERIOD
            else:
                self._rest(idle=self._paused < self._phase and quota() > 0)
        self._report()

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
            self.work.run(iter(self._ticks))
        except Cancelled as cancelled:  # it would end this rank quietly, with the others waiting for its work
            raise SynchroError(f"a piece of work was cancelled {cancelled}, and did not catch it") from cancelled
        finally:
            self._running = False
            self._ticks.clear()
        ended = self._stopped = perf_counter()
        self._count = max(1, min(2 * self._count, int(self._count * SLICE / (ended - began + 1e-9))))
        return ended

    def _rest(self, idle: bool) -> None:
        began = perf_counter()
        self._report(idle=idle, resting=True)
        self._app.wait_until(lambda: self._parcels or self._done >= self._phase)
        self.idle_time += perf_counter() - began

    def _report(self, idle: bool = False, resting: bool = False) -> None:
        with self._app.shielded():
            fields = self.work.fields()
            self._spare, self._resting = fields["load"] > 0, resting
            self._app.report(**fields, idle=idle, resting=resting, received=self._received, phase=self._phase)

    def _merge(self) -> None:
        with self._app.shielded():
            while self._parcels:
                if parcel := self._parcels.popleft():
                    self.work.merge(pickle.loads(parcel))
                self._received += 1
            self._count = 1
            self._report()

    def _give(self, taker: int) -> None:
        comm, taker = self._comm, int(taker)
        if self._done >= self._phase:  # the parcels of this phase may have been counted already
            self._late_orders.append(taker)
            return
        willing = self._paused < self._phase and not self._resting and taker != comm.rank
        share = self.work.split(self._running) if willing else None
        self._sent += 1
        self._sent_to[taker] += 1
        has_more = share is not None and len(self.work) > (not self._running)
        # Before sending, so that no state shows a parcel received and not yet sent.
        self._app.report(sent=self._sent, **({} if has_more else {"load": 0.0}))
        parcel = b"" if share is None else pickle.dumps(share, pickle.HIGHEST_PROTOCOL)
        for start in range(0, len(parcel) or 1, _PIECE):
            self._app.send("balance.work", (comm.rank, parcel[start : start + _PIECE], len(parcel) - start), to=taker)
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

    def _prompt(self, _: None) -> None:
        """Ends the slice, and offers what the running piece has added so far."""
        self._ticks.clear()
        self._count = 1
        if self._running and not self._spare and len(self.work):
            self._app.report(load=float(len(self.work)))
        else:
            self._app.report(phase=self._phase)

    def _pause(self, phase: int) -> None:
        if phase > self._paused:
            self._paused, self._stopped = phase, perf_counter()
        if self._paused >= self._phase:
            self._ticks.clear()

    def _end_phase(self, phase: int) -> None:
        self._done = max(self._done, phase)

    def _summed(self, counts: Any) -> Any:
        totals = np.empty_like(counts)
        self._comm.Allreduce(counts, totals)
        return totals

    def _collect_parcels(self) -> None:
        """Takes all that was sent to this rank in the phase. No rank sends once it has heard of the end."""
        totals = self._summed(self._sent_to)
        self._app.wait_until(lambda: self._received + len(self._parcels) >= totals[self._comm.rank])
        if self._parcels:
            self._merge()
