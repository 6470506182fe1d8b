"""One run of one App, on a worker."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from mpi4py import MPI

from synchro.core import codec
from synchro.core.errors import Cancelled, HubError, SynchroError, closest, listed, suggest
from synchro.core.events import Tell
from synchro.core.inbox import Inbox, Letter, Listeners
from synchro.runtime import board, messages
from synchro.runtime.delivery import LOCK, Wait
from synchro.runtime.guard import guarded
from synchro.runtime.link import Message
from synchro.runtime.reporter import Reporter
from synchro.runtime.safepoints import Safepoints
from synchro.runtime.worker import Worker
from synchro.system import failure, interrupts
from synchro.system.hosts import now

MAX_ROW_BACKLOG = 128 << 10
MAX_SEND_BACKLOG = 64 << 20
EAGER = 4096
"""About the most bytes that MPI sends without first hearing from the receiver."""
LONG_WAIT = 10.0


class Run:
    def __init__(self, worker: Worker, reporter: Reporter, listeners: Listeners, private: MPI.Intracomm) -> None:
        self.worker = worker
        self.rank = worker.rank
        self.batching = worker.meeting.threads
        self.reporter = reporter
        self.number = worker.opened
        worker.opened += 1
        self.slot = board.unshared() if self.number else worker.meeting.slots.get(self.rank, board.unshared())
        self.inbox = Inbox(listeners, f"rank {self.rank}", self._acknowledge)
        self.cancelled: Cancelled | None = None
        self.statistics: dict[str, Any] | None = None
        self.membership: dict[str, Any] | None = None
        self._synchronizer = worker.meeting.workers
        self._safepoints = Safepoints(worker, self.inbox, private)
        self._wants_steps: bool | None = None
        self._silent: Sequence[int] = ()
        self._sent: Counter[str] = Counter()
        self._ctrl_cs = 0
        self._untaken: set[str] = set()
        self._reviewed: set[str] = set()

    def execute(
        self, main: Callable[[Any], Any], comm: MPI.Intracomm, opening: Message, os_signals: dict[int, str]
    ) -> Any:
        """Collective over the workers. Any exception but Cancelled and SystemExit ends the job."""
        worker, result, exiting = self.worker, None, None
        with ExitStack() as stack:
            with LOCK:
                worker.runs[self.number] = self
                self.reporter.open(self)
            stack.callback(self._close)
            interrupts.handle_all(stack, os_signals, self._on_os_signal)
            try:
                worker.tell(messages.OPEN, self.number, *opening)
                worker.sleep_until(lambda: self._wants_steps is not None)
                try:
                    result = self._call_main(main, comm)
                except Cancelled as cancelled:
                    self.cancelled = cancelled
                except SystemExit as error:
                    if self.number:
                        raise
                    exiting = error
                self._leave(exiting)
            except SystemExit:
                raise
            except BaseException as error:
                worker.fail(error)
            if exiting:
                raise exiting
        return result

    def _call_main(self, main: Callable[[Any], Any], comm: MPI.Intracomm) -> Any:
        """The stack above this frame is the program's."""
        delivery = self.worker.delivery
        delivery.inboxes.append(self.inbox)
        try:
            delivery.deliver()
            result = main(guarded(comm))
            self.worker.sleep_until(lambda: True)  # runs the handlers of what has already arrived
        finally:
            with LOCK:
                delivery.inboxes.remove(self.inbox)
        return result

    def _leave(self, exiting: SystemExit | None) -> None:
        worker, inbox, how = self.worker, self.inbox, None
        if exiting and not worker.meeting.alone:
            if exiting.code not in (None, 0, failure.CHECKPOINTED):
                worker.fail(exiting)
            failure.flush_output()
            how = (exiting.code or 0, *failure.describe(exiting, f"rank {self.rank}"))
        worker.finished = not self.number
        self.reporter.leave()
        worker.tell(messages.LEFT, self.number, how, self._sent, inbox.taken, sorted(inbox.listeners.names))
        self._safepoints.leave()
        worker.sleep_until(lambda: self.statistics is not None)

    def _close(self) -> None:
        with LOCK:
            del self.worker.runs[self.number]
            self.reporter.close()

    def take(self, source: int, message: Message) -> None:
        """Acts on a message, in either thread, with the lock held."""
        kind = message[0]
        if kind == messages.SIGNAL:
            _, _, name, sequence, number, encoded = message
            self.inbox.put(Letter(name, encoded, sequence, number, source != self._synchronizer))
            self.reporter.prompt()
        elif kind == messages.ASK:
            # First the time, since another thread may report at any moment; less one, since it may read the same.
            time = now() - 1
            self.reporter.flush()
            self.worker.send(source, (messages.CONFIRMED, self.number, time, message[2]))
        elif kind == messages.QUIET:
            self.reporter.keep_quiet(*message[2:])
        elif kind == messages.SILENT:
            self._silent = message[2]
        elif kind == messages.START:
            self._wants_steps, self.membership = message[2], codec.decode(message[3])
        elif kind == messages.END:
            self.statistics = codec.decode(message[2])

    def send_rows(self, rows: bytes, bulk: list[tuple[int, int, bytes]], has_steps: bool) -> int:
        if not self.batching:
            self.require_main_thread("report(), where MPI lacks THREAD_MULTIPLE,")
        return self.worker.send(self._synchronizer, (messages.ROWS, self.number, rows, bulk, has_steps))

    def expect_tail(self) -> None:
        self.worker.background.alert()

    def throttle(self) -> None:
        # With no thread to send them later, no rows may be left in our queue.
        self._drain(self._synchronizer, MAX_ROW_BACKLOG * self.batching)

    def _drain(self, rank: int, limit: int) -> None:
        link = self.worker.link
        if link.backlog(rank) <= limit:
            return
        if threading.current_thread() is threading.main_thread():
            self.worker.sleep_until(lambda: link.backlog(rank) <= limit)
        while link.backlog(rank) > limit:
            time.sleep(0.001)
            with LOCK:
                self.worker.pump()
                self.worker.nudge()

    def send(self, name: str, data: Any, ranks: Sequence[int]) -> None:
        if not self.batching:
            self.require_main_thread("send(), where MPI lacks THREAD_MULTIPLE,")
        message = (messages.SIGNAL, self.number, name, 0, 0, encoded := codec.encode(data))
        with LOCK:
            self._sent[name] += len(ranks)
            behind = [rank for rank in ranks if rank != self.rank and self.worker.send(rank, message)]
            if len(encoded) > EAGER:
                self.worker.link.see_off()
            if self.rank in ranks:
                self.take(self.rank, message)
                self.worker.wake()
                self.worker.retry()
        for rank in behind:
            self._drain(rank, MAX_SEND_BACKLOG)

    def tell(self, told: Tell) -> None:
        if not self.batching:
            self.require_main_thread("tell(), where MPI lacks THREAD_MULTIPLE,")
        if self.membership and self.worker.tell(messages.TELL, self.number, told.name, told.encoded):
            self._drain(self._synchronizer, MAX_SEND_BACKLOG * self.batching)

    def wait(self, name: str, timeout: float | None) -> Any:
        worker, inbox = self.worker, self.inbox
        delivery = worker.delivery
        result: list[Any] = []

        def arrived() -> bool:
            if not result and name in inbox.kept:
                with LOCK:
                    if delivery.due():
                        worker.wake()  # it came just now, and handlers go first
                        return False
                    letter = inbox.take(name)
                    inbox.done(letter)
                result.append(letter.data())
            return bool(result)

        self._check_wait()
        delivery.wait = Wait(inbox, name, result)
        try:
            self.wait_until(arrived, timeout, f'"{name}"')
        finally:
            delivery.wait = None
        return result[0]

    def wait_until(self, done: Callable[[], object], timeout: float | None, what: str) -> None:
        self._check_wait()
        began, told, worker = time.monotonic(), "", self.worker
        worker.stuck = None

        def over() -> object:
            if not (result := done()) and worker.stuck:
                raise HubError(worker.stuck)
            return result

        while not worker.sleep_until(over, _remaining(began, timeout)):
            hint = self._hint(what)
            if _remaining(began, timeout) <= 0:
                raise TimeoutError(f"rank {self.rank} waited {timeout} s for {what}{hint}")
            if hint not in ("", told):
                failure.say(f"rank {self.rank} is still waiting for {what}{(told := hint)}")

    def _check_wait(self) -> None:
        self.require_main_thread("wait()")
        if handling := self.worker.delivery.handling:
            raise SynchroError(
                f'rank {self.rank} called wait() inside the handler of "{handling}"; '
                "no signal is delivered until a handler returns"
            )

    def _hint(self, name: str) -> str:
        if self._silent:
            return f"; consistent states are waiting for {listed(self._silent)}, which is silent"
        with LOCK:
            strays = self.inbox.kept.keys() - self.inbox.listeners.names
        return f", and holds signals that nothing takes{suggest(name, strays)}" if strays else ""

    def review(self) -> Iterator[str]:
        """Likely misspellings among the signals that nothing took since the last review. Call with the lock held."""
        names = self.inbox.listeners.names
        earlier, self._untaken = self._untaken, self.inbox.kept.keys() - names
        for name in (earlier & self._untaken) - self._reviewed:
            self._reviewed.add(name)
            if meant := closest(name, names.copy()):
                yield f'nothing has taken the signal "{name}"; the program listens for "{meant}"'

    def safepoint(self, names: Sequence[str]) -> dict[str, Any]:
        delivery = self.worker.delivery
        self.require_main_thread("safepoint()")
        delivery.check_collective("safepoint()")
        if self._wants_steps and self.reporter.mark_step():
            self.throttle()
        if self.inbox.kept:
            delivery.deliver()
        return self._safepoints.step(names)

    def watch_flag(self, name: str) -> None:
        if not self.worker.meeting.threads:
            raise SynchroError(
                "app.flag needs a thread that calls MPI while the kernel runs, and this MPI was not "
                "initialised with THREAD_MULTIPLE, or SYNCHRO_THREADS is 0"
            )
        self.worker.background.listen_at_front_door()
        with LOCK:
            self.inbox.listeners.flags[name][0] |= name in self.inbox.kept

    def require_main_thread(self, what: str) -> None:
        if threading.current_thread() is not threading.main_thread():
            raise SynchroError(f"{what} works only in the main thread")

    def _acknowledge(self, number: int) -> None:
        self.reporter.flush()
        self.worker.tell(messages.HANDLED, self.number, now(), number)

    def _on_os_signal(self, number: int, frame: object) -> None:
        if number == signal.SIGINT:
            self._ctrl_cs += 1
            if self._ctrl_cs > 1:
                raise KeyboardInterrupt
        self.worker.note(messages.OS_SIGNAL, self.number, number)


def _remaining(began: float, timeout: float | None) -> float:
    return LONG_WAIT if timeout is None else min(LONG_WAIT, began + timeout - time.monotonic())
