"""Has all workers act on a signal at the same safepoint.

Each safepoint starts a reduction of how many signals to all have arrived, and the next one collects it, so
no rank waits for another. Only when a signal is due, or steps are slow, do the ranks agree at once.
"""

from array import array
from collections.abc import Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

from mpi4py import MPI

from synchro.core.errors import Cancelled, SynchroError
from synchro.core.events import NEVER
from synchro.core.inbox import Inbox, Letter
from synchro.runtime.delivery import LOCK

if TYPE_CHECKING:
    from synchro.runtime.worker import Worker

SLOW_STEP = 0.02


class Safepoints:
    def __init__(self, worker: "Worker", inbox: Inbox, comm: MPI.Intracomm) -> None:
        self._worker = worker
        self._inbox = inbox
        self._comm = self._given = comm
        self._votes = array("q", [0] * 5)
        self._pending: MPI.Request | None = None
        self._at_once = True
        self._leaving = self._announced = self._gone = False
        self._last = monotonic()

    def step(self, names: Sequence[str]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        slow = monotonic() - self._last > SLOW_STEP
        try:
            if self._pending is not None:
                self._collect(names, found)
            if not self._gone:
                self._start(slow)
                if self._at_once:
                    self._collect(names, found)
        finally:
            self._last = monotonic()
        return found

    def leave(self) -> None:
        """Goes on answering until the others have dropped this rank, which they do at their next safepoint."""
        self._leaving = True
        while not self._gone:
            self.step(())
        if self._comm is not self._given:
            self._comm.free()

    def _start(self, slow: bool) -> None:
        """Every vote is reduced by its minimum."""
        inbox = self._inbox
        with LOCK:
            aligned = inbox.listeners.aligned
            due = not (aligned.isdisjoint(inbox.kept) and aligned.isdisjoint(inbox.handled))
            votes = (NEVER, 0, 0, -1, 0) if self._leaving else (inbox.sequence, -due, -slow, 0, -1)
        self._announced = self._leaving
        self._votes[:] = array("q", votes)
        self._pending = self._comm.Iallreduce(MPI.IN_PLACE, self._votes, MPI.MIN)

    def _collect(self, names: Sequence[str], found: dict[str, Any]) -> None:
        assert self._pending is not None
        self._worker.await_request(self._pending.Test)
        self._pending = None
        arrived, due, slow, some_leave, some_stay = self._votes
        self._at_once = bool(slow) or self._comm.size == 1
        if some_leave and some_stay:
            self._agree(0)  # sleeps until all are here, as Split would spin
            earlier = self._comm
            self._comm = MPI.Intracomm(earlier.Split(MPI.UNDEFINED if self._announced else 0, earlier.rank))
            if earlier is not self._given:
                earlier.free()
        self._gone = self._announced
        if due and not self._gone:
            self._deliver(arrived, names, found)

    def _agree(self, *votes: int) -> "array[int]":
        result = array("q", votes)
        request = self._comm.Iallreduce(MPI.IN_PLACE, result, MPI.MIN)
        self._worker.await_request(request.Test, deliver=False)
        return result

    def _deliver(self, arrived: int, names: Sequence[str], found: dict[str, Any]) -> None:
        """Goes through the signals that every rank has, in order. A rank that is leaving abstains."""
        delivery, inbox = self._worker.delivery, self._inbox
        passed, held = 0, set(found)
        while True:
            letter = None if self._leaving else self._next(passed, arrived, names, held)
            name, sequence = (letter.name, letter.sequence) if letter else ("", NEVER)
            scopes = delivery.scopes_of(inbox, name, aligned=True)
            acts = bool(scopes) or name in inbox.listeners.aligned_handlers
            # A cancel would lose what this call has already found.
            hold = bool((acts and delivery.shields) or (scopes and found))
            first, last, hold_any = self._agree(sequence, NEVER if self._leaving else -sequence, -hold)
            if first == NEVER:
                return
            passed = first
            if first != -last:
                self._disagree(letter if sequence == first else None)
            elif hold_any:
                held.add(name)
            else:
                data = self._take(letter) if letter else None
                scope = delivery.choose(scopes, name, data)
                if self._agree(-bool(scope))[0]:
                    if self._leaving:
                        return
                    raise (delivery.cancel(scope or scopes[-1], name, data) if scopes else Cancelled(name, data))
                if name in names:
                    found[name] = data
                    held.add(name)

    def _next(self, passed: int, arrived: int, names: Sequence[str], held: set[str]) -> Letter | None:
        delivery, inbox = self._worker.delivery, self._inbox
        heads = []
        with LOCK:
            for name in inbox.listeners.aligned - held:
                cancels = delivery.scopes_of(inbox, name, aligned=True)
                if not (name in names or cancels):
                    inbox.handled.pop(name, None)
                    if name not in inbox.listeners.aligned_handlers:
                        continue
                if queue := inbox.handled.get(name) or inbox.kept.get(name):
                    heads.append(queue[0])
        for letter in heads:
            if not letter.sequence:
                raise SynchroError(
                    f'"{letter.name}" is an aligned signal, so a predicate must send it to all workers; '
                    f"rank {delivery.rank} got one that was sent to only some"
                )
        due = [letter for letter in heads if passed < letter.sequence <= arrived]
        return min(due, key=lambda letter: letter.sequence, default=None)

    def _take(self, letter: Letter) -> Any:
        delivery, inbox, name = self._worker.delivery, self._inbox, letter.name
        with LOCK:
            self._remove(letter)
        data = letter.data()
        if not letter.handled:
            delivery.run_handlers(name, inbox.listeners.handlers.get(name, ()), data, aligned=False)
        delivery.run_handlers(name, inbox.listeners.aligned_handlers.get(name, ()), data, aligned=True)
        with LOCK:
            inbox.done(letter)
        return data

    def _remove(self, letter: Letter) -> None:
        inbox = self._inbox
        if not letter.handled:
            inbox.take(letter.name)
            return
        inbox.handled[letter.name].popleft()
        if not inbox.handled[letter.name]:
            del inbox.handled[letter.name]

    def _disagree(self, letter: Letter | None) -> None:
        """Only some ranks hold the oldest signal; `letter` is given on those."""
        if letter and letter.handled:
            self._remove(letter)  # its handlers have run, so nothing is lost
        elif letter:
            raise SynchroError(
                f'rank {self._worker.rank} would take "{letter.name}" at this safepoint, and other ranks would not; '
                "all must name the same signals, be in the same aligned cancellables, and not wait() for it"
            )
