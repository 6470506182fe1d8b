"""The worker's second thread. It runs exactly when the main thread has let go of the GIL.

It sends the tail of a burst, confirms for a rank that is blocked, sets flags, and is the slow timer under
the doorbell. Where MPI allows no second thread, it only has the main thread do these things.
"""

import threading
from typing import TYPE_CHECKING

from synchro.core.events import SECOND
from synchro.runtime import messages
from synchro.runtime.delivery import LOCK
from synchro.system import failure
from synchro.system.doorbell import Sleeper
from synchro.system.hosts import now

if TYPE_CHECKING:
    from synchro.runtime.worker import Worker

TAIL = 0.004
"""The longest that it sleeps while rows may be waiting."""
REVIEW = 2 * SECOND


class Background(threading.Thread):
    def __init__(self, worker: "Worker") -> None:
        super().__init__(name="synchro", daemon=True)
        self._worker = worker
        self._sleeper = Sleeper([worker.meeting.back.fd])
        self._review_due = now() + REVIEW
        self._alert = self._must_nudge = self._stopping = self._warned = self._front = False

    def listen_at_front_door(self) -> None:
        """Wakes at every ring, and not only at reminders. That slows delivery to the main thread a little."""
        self._front = self._worker.meeting.threads
        self._sleeper.wake()

    def alert(self) -> None:
        """Something needs a look soon. Call with the lock held."""
        if not self._alert:
            self._alert = True
            self._sleeper.wake()

    def nudge_soon(self) -> None:
        self._must_nudge = True
        self._sleeper.wake()

    def stop(self) -> None:
        self._stopping = True
        self._sleeper.wake()
        self.join()
        self._sleeper.close()

    def run(self) -> None:
        try:
            while not self._stopping:
                self._sleeper.sleep(self._turn())
        except BaseException as error:
            self._worker.fail_from_thread(error)

    def _turn(self) -> float:
        worker = self._worker
        worker.meeting.back.drain()
        if self._front:
            self._sleeper.listen(worker.link.descriptors)
        with LOCK:
            must_nudge, self._must_nudge = self._must_nudge, False
            self._alert = True
            bursting = False
            if worker.meeting.threads:
                stamp = now()
                for run in worker.runs.values():
                    run.reporter.flush()
                    bursting |= run.reporter.gate > stamp - TAIL * 1e9
                # Credit comes in frames that hold no message, and a sleeping rank may be waiting for it.
                worker.pump()
                worker.nudge(must_nudge)
            else:
                worker.nudge(always=True)
            patience = min(TAIL, worker.link.patience()) if bursting else worker.link.patience()
            self._alert = patience <= TAIL
            if now() >= self._review_due:
                self._review_due = now() + REVIEW
                for run in worker.runs.values():
                    for mistake in run.review():
                        worker.note(messages.NOTICE, 0, mistake)
        if not self._warned and worker.handler_replaced():
            self._warned = True
            failure.say(
                f"on rank {worker.rank} something replaced the handler of the doorbell's signal, so handlers and "
                "cancels act only in wait() and safepoint(); set SYNCHRO_SIGNAL to a free signal"
            )
        return patience
