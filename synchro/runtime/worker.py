"""A worker's end of the link: who reads it and when, and how the main thread sleeps."""

import _thread
import os
import signal
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from time import monotonic
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from synchro.runtime import frames, messages
from synchro.runtime.background import Background
from synchro.runtime.delivery import LOCK, Delivery
from synchro.runtime.link import Message, Ready
from synchro.runtime.standstill import Whereabouts
from synchro.runtime.world import Meeting
from synchro.system import failure, interrupts
from synchro.system.doorbell import Sleeper, backoff, interrupt_with, stop_interrupting

if TYPE_CHECKING:
    from synchro.runtime.run import Run

BRIEF = 0.0003
"""Longer than the shortest sleep takes. Else two ranks that wait for each other would take turns to sleep."""
REPEATS = 64
"""How many of the interpreter's next checks are tried for a safe place, before a pause."""


class Unwind(BaseException):
    """Carries a failure out of `main` in a single process, past the program's own `except` clauses."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Worker:
    def __init__(self, meeting: Meeting) -> None:
        self.meeting = meeting
        self.rank = meeting.rank
        self.link = meeting.link
        self.runs: dict[int, Run] = {}
        self.opened = 0
        self.delivery = Delivery(self.rank, self.fail, self.retry)
        self.finished = False
        self.error: BaseException | None = None
        """To be raised in the main thread, as soon as that is outside our frames."""
        self.stuck: str | None = None
        """Why the present wait can never end."""
        self._whereabouts = Whereabouts()
        self._number = interrupts.doorbell_signal()
        self._repeat = interrupts.repeater(self._number)
        self._repeats = 0
        self._busy = self._rung_again = self._sleeping = False
        self._main = threading.get_ident()
        self._notes: deque[Message] = deque()
        self._ctrl_c_here = self._ctrl_c_there = self._ctrl_c_seen = 0
        self._sleeper = Sleeper(self.link.descriptors)
        self.background = Background(self)

    def listen(self, stack: ExitStack) -> None:
        """Starts to take messages, until `stack` is closed."""
        stack.callback(self._sleeper.close)
        self._ours = (self._on_ring, self._on_ctrl_c)
        stack.enter_context(interrupts.handling(self._number, self._on_ring))
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            stack.enter_context(interrupts.handling(signal.SIGINT, self._on_ctrl_c))
        stack.callback(stop_interrupting, self.link.descriptors)  # before the earlier handler is back
        if not interrupt_with(self._number, self.link.descriptors):
            self.background.listen_at_front_door()
        self.background.start()
        stack.callback(self.background.stop)

    def send(self, rank: int, message: Message) -> int:
        """Call with the lock held. Returns the bytes that wait for credit."""
        # With no thread to send it later, a message to a worker must not be left in our queue.
        backlog = self.link.send(rank, message, self.meeting.threads or rank == self.meeting.workers)
        if self.link.unsettled:
            self.background.alert()
        return backlog

    def tell(self, *message: Any) -> int:
        """Sends to the synchronizer."""
        with LOCK:
            return self.send(self.meeting.workers, message)

    def pump(self, ready: Ready | None = None) -> None:
        """Takes in what has arrived, in any thread. Call with the lock held."""
        for source, message in self.link.receive(ready):
            if message[0] == messages.INTERRUPT:
                self._ctrl_c_there += 1
                self._check_ctrl_c()
            elif message[0] == messages.WHERE:
                self._notes.append((messages.WAITING, 0, *self._whereabouts()))
            elif message[0] == messages.STUCK:
                self.stuck = message[2]
            elif run := self.runs.get(message[1]):
                run.take(source, message)
        while self._notes:
            self.tell(*self._notes.popleft())
        self.link.grant()
        if self.link.unsettled:
            self.background.alert()

    def nudge(self, always: bool = False) -> None:
        """From another thread: has the main thread look at what has changed. Call with the lock held."""
        if self._sleeping:
            self._sleeper.wake()
        elif always or self.error or self.delivery.due():
            signal.pthread_kill(self._main, self._number)

    def wake(self) -> None:
        self._sleeper.wake()

    def retry(self) -> None:
        _thread.interrupt_main(self._number)  # type: ignore[arg-type]

    def handler_replaced(self) -> bool:
        return signal.getsignal(self._number) not in self._ours

    def _on_ring(self, number: int, frame: FrameType | None) -> object:
        if self._busy:
            self._rung_again = True
            return None
        if LOCK._is_owned():
            return self._later()
        self._busy, self._rung_again = True, False
        try:
            with LOCK:
                if not self._repeats & 7:  # most repeats are only looking for a safe place
                    self.pump()
                due = self.delivery.due()
            if self.error:
                if frames.is_ours(frame):
                    return self._later()
                self._raise_error()
            if due:
                if not frames.interruptible(frame):
                    return self._later()
                self.delivery.deliver()
            if self._repeats & 7:
                self._rung_again = True  # a ring may have merged with a repeat
            self._repeats = 0
        except BaseException:
            self._repeats, self._busy = 0, False
            self.retry()
            raise
        finally:
            self._busy = False
        return self._repeat() if self._rung_again else None

    def _later(self) -> object:
        self._repeats += 1
        if self._repeats < REPEATS:
            return self._repeat()
        self._repeats = 0
        self.background.nudge_soon()
        return None

    def _raise_error(self) -> None:
        error, self.error = self.error, None
        if isinstance(error, KeyboardInterrupt):
            self.note(messages.INTERRUPTED, 0)
        if error:
            raise error

    def note(self, *message: Any) -> None:
        """Sends to the synchronizer from a signal handler, which may have interrupted the link."""
        self._notes.append(message)
        self._sleeper.wake()
        self.background.nudge_soon()

    def _on_ctrl_c(self, number: int, frame: FrameType | None) -> object:
        """Like Python's own handler, but it never raises in the middle of our bookkeeping."""
        self._ctrl_c_here += 1
        self._check_ctrl_c()
        if self.error and not frames.is_ours(frame) and not LOCK._is_owned():
            self._raise_error()
        self._sleeper.wake()
        return self._repeat()

    def _check_ctrl_c(self) -> None:
        """One Ctrl-C comes both from the launcher and through the synchronizer, in either order."""
        count = max(self._ctrl_c_here, self._ctrl_c_there)
        if count > self._ctrl_c_seen:
            self._ctrl_c_seen = count
            if signal.getsignal(signal.SIGINT) in self._ours and not (self.finished and count == 1):
                self.error = KeyboardInterrupt()
        if not self.error:
            self.note(messages.INTERRUPTED, 0)

    def sleep_until(
        self,
        done: Callable[[], object],
        timeout: float | None = None,
        rings: bool = True,
        deliver: bool = True,
    ) -> bool:
        """Sleeps the main thread until `done()`; False after `timeout`. `rings`: a message will end the wait."""
        began = monotonic()
        was = self._busy, self._sleeping
        self._busy = self._sleeping = True
        try:
            with LOCK:
                for run in self.runs.values():
                    run.reporter.flush()
            ready = None
            while True:
                with LOCK:
                    self.pump(ready)
                    patience = self.link.patience()
                if deliver:
                    self._raise_error()
                    self.delivery.deliver()
                if done():
                    return True
                waited = monotonic() - began
                if timeout is not None and waited >= timeout:
                    return False
                if timeout is not None:
                    patience = min(patience, timeout - waited)
                ready = self._sleeper.sleep(patience if rings else min(patience, backoff(waited)))
        finally:
            self._busy, self._sleeping = was
            with LOCK:
                # A ring that came meanwhile was not acted on, and will not raise its signal again.
                missed = self.error or self.delivery.due() or self._sleeper.sleep(0)
            if missed:
                self.retry()

    def await_request(self, test: Callable[[], bool], deliver: bool = True) -> None:
        """Waits for an MPI request, which rings no bell. Most are a few microseconds from done."""
        end = monotonic() + BRIEF
        while not test():
            if monotonic() > end:
                self.sleep_until(test, rings=False, deliver=deliver)
                return
            os.sched_yield()

    def fail(self, error: BaseException) -> NoReturn:
        """Ends the job. The synchronizer prints the first failure that it hears of, so there is one."""
        if self.meeting.alone:
            raise error if isinstance(error, Unwind) else Unwind(error)
        text, status = failure.describe(error, f"rank {self.rank}")
        self._busy = True
        failure.flush_output()
        try:
            self.tell(messages.FAILED, 0, text, status)
        finally:
            failure.abort_in_turn(text, status, self.rank, delay=1.5)

    def fail_from_thread(self, error: BaseException) -> None:
        if not self.meeting.alone:
            self.fail(error)
        with LOCK:
            self.error = Unwind(error)
            self.nudge()
