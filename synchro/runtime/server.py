"""The synchronizer rank's loop: sleep, read the link, feed the runs, and end the job if anything fails."""

import os
import pickle
import signal
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from math import inf
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from synchro.core.errors import SynchroError, listed
from synchro.core.events import NEVER, SECOND
from synchro.runtime import messages, relay
from synchro.runtime.link import Message, Ready
from synchro.runtime.plan import Plan, layout
from synchro.runtime.served import Served
from synchro.runtime.standstill import LONGEST, Standstill
from synchro.runtime.world import Meeting
from synchro.system import failure, interrupts
from synchro.system.doorbell import SHORTEST_POLL, Sleeper
from synchro.system.hosts import now

if TYPE_CHECKING:
    from synchro.runtime.uplink import Uplink

MAX_BACKLOG = 4 << 30
CTRL_C_GRACE = 3
EXIT_GRACE = 2


class Server:
    def __init__(self, meeting: Meeting, plan: Plan) -> None:
        self._meeting = meeting
        self._link = meeting.server_link
        self._plans = {0: plan}
        self._layouts: dict[int, dict[int, str]] = {}
        self._runs: dict[int, Served] = {}
        self._handlers: dict[int, ExitStack] = {}
        self._arrived: deque[tuple[int, Message, int]] = deque()
        self._sleeper = Sleeper(self._link.descriptors)
        self._os_signals: deque[tuple[int, int]] = deque()
        self._ctrl_cs = 0
        self._unaware: set[int] = set()
        self._exits: list[tuple[int, str, int]] = []
        self._doom = NEVER
        self._stopping = False
        self._above: Uplink | None = None
        self._standstill = Standstill(meeting.workers, now())
        self._told: set[str] = set()
        self.statistics: dict[str, Any] = {}

    def serve(self, fail: Callable[[BaseException], object]) -> None:
        """Returns when every worker has left, or alone when stopped. Raises SystemExit if all called sys.exit."""
        with ExitStack() as stack:
            stack.callback(self._close)
            self._catch(stack, 0, {signal.SIGINT: ""} | self._plans[0].os_signals)
            try:
                self._join(stack)
                ready = None
                while not self._stopping:
                    ready = self._turn(ready)
            except BaseException as error:
                fail(error)
            if self._exits:
                raise SystemExit(self._exits[0][0])

    def _join(self, stack: ExitStack) -> None:
        if above := relay.join(self._plans[0].name):
            above.unpark()
            stack.callback(above.park)
            self._above = above
            self._sleeper.listen([above.fd])

    def stop(self) -> None:
        """From another thread."""
        self._stopping = True
        self._sleeper.wake()

    def _close(self) -> None:
        self._sleeper.close()
        for stack in reversed(self._handlers.values()):
            stack.close()
        self._close_recordings()

    def _turn(self, ready: Ready | None) -> Ready | None:
        self._receive(ready)
        while self._arrived:
            self._route(*self._arrived.popleft())
        while self._os_signals and 0 in self._runs:
            self._take_os_signal(*self._os_signals.popleft())
        time, leisure = now(), inf
        for number, run in list(self._runs.items()):
            if run.events or time >= run.core.deadline:
                run.advance(time)
            if run.left == self._meeting.workers:
                self._end(number)
        if above := self._above:
            leisure = relay.relay(above, self._runs)
        # Only now, so that a slow predicate, or hub, slows its reporters.
        if not self._arrived and not (above and above.crowded):
            self._link.grant()
        if time >= self._standstill.due or (above and above.trouble):
            self._ask_where(time)
        if time >= self._doom:
            self._give_up()
        return None if self._arrived or self._stopping else self._sleep(leisure)

    def _sleep(self, leisure: float) -> Ready:
        deadline = self._doom
        for run in self._runs.values():
            if run.core.deadline < deadline:
                deadline = run.core.deadline
            if run.recorder:
                run.recorder.flush()
        left = (deadline - now()) / SECOND
        return self._sleeper.sleep(min(leisure, self._link.patience(), max(left, SHORTEST_POLL)) if left > 0 else 0)

    def _ask_where(self, time: int) -> None:
        above, standstill = self._above, self._standstill
        longest = round(above.patience / 4 * SECOND) if above and above.trouble else LONGEST
        if not (0 in self._runs and self._runs[0].started):
            standstill.heard(time)
        elif time >= standstill.due or standstill.due > time + longest:
            if time >= standstill.due and longest == LONGEST:
                self._say_once(standstill.muteness)
            standstill.ask(time, longest)
            for rank in range(self._meeting.workers):
                self._send(rank, (messages.WHERE, 0))

    def _note_waiting(self, rank: int, waiting: str | None, stray: bool) -> None:
        if verdict := self._standstill.answer(rank, waiting, stray):
            if self._above and (trouble := self._above.trouble):
                for each in range(self._meeting.workers):
                    self._send(each, (messages.STUCK, 0, f"{trouble}, and {verdict}"))
            elif not self._above or self._standstill.strayed:  # from a hub that is there, a signal may yet come
                self._say_once(verdict)

    def _say_once(self, text: str | None) -> None:
        if text and text not in self._told:
            failure.say(text)
            self._told.add(text)

    def _receive(self, ready: Ready | None = None) -> None:
        if arrived := self._link.receive(ready):
            time = now()
            for source, message in arrived:
                if message[0] == messages.FAILED:
                    self.abort(*message[2:])
                self._arrived.append((source, message, time))

    def _send(self, rank: int, message: Message) -> None:
        link = self._link
        if link.send(rank, message) > MAX_BACKLOG:
            raise SynchroError(f"rank {rank} is not reading its signals, and {MAX_BACKLOG >> 30} GiB of them wait")
        if link.crowded(rank):
            self._receive()  # for the credit: a long run of predicate calls must not hold up its signals

    def _route(self, source: int, message: Message, time: int) -> None:
        kind, number = message[0], message[1]
        if kind == messages.OPEN:
            self._open(source, number, *message[2:])
        elif kind == messages.WAITING:
            self._note_waiting(source, *message[2:])
        elif kind == messages.NOTICE:
            self._say_once(message[2])
        elif kind == messages.INTERRUPTED:
            self._unaware.discard(source)
            if not self._unaware and not self._exits:
                self._doom = NEVER
        elif run := self._runs.get(number):
            run.take(source, message, time)
            if kind != messages.CONFIRMED:
                self._standstill.heard(time)
            if kind == messages.LEFT and message[2]:
                self._note_exit(message[2])
        elif kind == messages.OS_SIGNAL and number in self._plans:
            self._os_signals.append((number, message[2]))

    def _open(self, source: int, number: int, fields: str, pickled: bytes | None) -> None:
        layouts = self._layouts.setdefault(number, {})
        layouts[source] = fields
        if pickled:
            self._plans[number] = pickle.loads(pickled)
        if len(layouts) < self._meeting.workers:
            return
        plan = self._plans[number]
        run = self._runs[number] = Served(number, plan, self._meeting, self._send, self._above)
        for rank, theirs in self._layouts.pop(number).items():
            if theirs != (ours := layout(run.core.schema)):
                raise SynchroError(f"all ranks must have the same fields, but rank {rank} has {theirs}, not {ours}")
        if number:
            self._catch(self._handlers.setdefault(number, ExitStack()), number, plan.os_signals)
        run.advance(now())

    def _end(self, number: int) -> None:
        if not number:
            codes = [code for code, _, _ in self._exits]
            everyone = len(codes) == self._meeting.workers or failure.CHECKPOINTED in codes
            if codes and not (everyone and len(set(codes)) == 1):
                self.abort(*self._exits[0][1:])
            # Alone, it goes on until the worker has its last message, which may be queued behind large signals.
            self._stopping |= not self._meeting.alone
        self.statistics = self._runs.pop(number).end()
        del self._plans[number]
        self._handlers.pop(number, ExitStack()).close()

    def _note_exit(self, how: tuple[int, str, int]) -> None:
        """A rank called sys.exit with 0 or 75. That is a clean end only if the others follow."""
        self._exits.append(how)
        grace: float = EXIT_GRACE
        if how[0] == failure.CHECKPOINTED:  # the others may still be writing their checkpoints
            grace = float(os.environ.get("SYNCHRO_CHECKPOINT_GRACE", "300"))
        self._doom = now() + int(grace * SECOND)

    def _catch(self, stack: ExitStack, number: int, os_signals: dict[int, str]) -> None:
        def handler(os_signal: int, frame: FrameType | None) -> None:
            if os_signal == signal.SIGINT:
                self._ctrl_cs += 1
                if self._ctrl_cs > 1:
                    self._abort_interrupted("a second Ctrl-C")
            self._os_signals.append((number, os_signal))
            self._sleeper.wake()

        if not self._meeting.alone:
            interrupts.handle_all(stack, os_signals, handler)

    def _take_os_signal(self, number: int, os_signal: int) -> None:
        run = self._runs.get(number)
        if run and os_signal in run.plan.os_signals:
            run.translate(self._meeting.workers, os_signal)
        elif os_signal == signal.SIGINT:
            # The program may handle it. But a rank in native code never sees it, and would hang the job.
            self._unaware = set(range(self._meeting.workers))
            self._doom = min(self._doom, now() + CTRL_C_GRACE * SECOND)
            for rank in self._unaware:
                self._send(rank, (messages.INTERRUPT, 0))

    def _give_up(self) -> NoReturn:
        if self._unaware:
            self._abort_interrupted(f"a Ctrl-C, which {listed(sorted(self._unaware))} did not see in native code")
        self.abort(*self._exits[0][1:])

    def _abort_interrupted(self, cause: str) -> NoReturn:
        self.fail(KeyboardInterrupt(cause))

    def fail(self, error: BaseException) -> NoReturn:
        self.abort(*failure.describe(error, f"rank {self._meeting.rank} (the synchronizer)"))

    def abort(self, text: str, status: int) -> NoReturn:
        try:
            self._close_recordings(text)
            relay.leave("failed", hurry=True)
        finally:
            failure.abort(text, status)

    def _close_recordings(self, failed: str = "") -> None:
        for run in self._runs.values():
            if run.recorder:
                run.recorder.close(failed)
