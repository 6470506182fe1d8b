"""The engine's loop: fire, write the journal, tell the launchers, sleep."""

import contextlib
import os
import select
import signal
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, Any

from synchro.core.errors import SynchroError, suggest
from synchro.flow import requests, winding
from synchro.flow.attempts import Attempts
from synchro.flow.case import Case, Firing
from synchro.flow.graph import origin_of
from synchro.flow.journal import HEARTBEAT, Journal
from synchro.flow.net import FlowError
from synchro.flow.policy import Policy
from synchro.flow.progress import Progress
from synchro.flow.state import State
from synchro.flow.stepper import Stepper
from synchro.flow.values import store
from synchro.flow.work import Gate
from synchro.launchers import Launcher

if TYPE_CHECKING:
    from synchro.flow.steering import Steering

TICK = 0.25
"""Seconds between looks at the requests and the queues, and between syncs of the journal."""
_STEPS = 2000
_PATIENCE = 3
"""Seconds for which starts are put off while transitions keep firing, so that priorities can be compared."""


class Engine:
    """`update()` loads the flow again, and returns what has changed."""

    update: Callable[[], str]

    def __init__(self, journal: Journal, state: State, policy: Policy, base: Path, progress: Progress) -> None:
        self.journal, self.state, self.policy, self._progress = journal, state, policy, progress
        self.steering: Steering | None = None
        self.graph: dict[str, list[str]] = {}
        self.attempts = Attempts(state, policy, base, self._listen_to)
        self.stepper = Stepper(state, self.attempts)
        self._poll = select.poll()
        self._listeners: dict[int, Callable[[], object]] = {}
        self._halt: str | None = None
        self._winding_up = False
        self._interrupts = self._heeded = 0
        self._answers: list[Callable[[], None]] = []

    def _listen_to(self, launcher: Launcher) -> None:
        self._listen(launcher.fileno(), partial(self.attempts.collect, launcher))

    def _listen(self, descriptor: int, act: Callable[[], object]) -> None:
        self._listeners[descriptor] = act
        self._poll.register(descriptor, select.POLLIN)
        if self.steering:
            self.steering.hub.wake_on(descriptor, act)

    def steer_by(self, steering: "Steering") -> None:
        self.steering = self.attempts.steering = steering
        for descriptor, act in self._listeners.items():
            steering.hub.wake_on(descriptor, act)

    def run(self) -> str:
        """Returns how the run has ended."""
        root = self.state.cases[0]
        with self._interruptible():
            self._loop([root])
            if self._halt == "cancelled" and not root.closed:
                self._wind_up()
        ending = ("failed" if root.status else "done") if root.closed else self._halt
        assert ending
        self.state.commit("outcome", ending)
        self.state.notes.append(["ended", ending, time.time(), root.error])
        self.write()
        self.journal.sync()
        self.journal.publish(ending)
        return ending

    def _wind_up(self) -> None:
        self._winding_up = True
        for cases in winding.rounds(self.stepper):
            self._halt = None
            self._progress.say("running what follows a cancel; a further cancel or Ctrl-C stops it")
            self._loop(cases)
            if self._halt:
                break
        self._halt = "cancelled"

    def _loop(self, cases: list[Case]) -> None:
        """Until they have closed, or a halt has ended every job."""
        stepper, attempts, state = self.stepper, self.attempts, self.state
        chosen = beat = time.monotonic()
        tick = chosen + TICK
        while True:
            if self._interrupts > self._heeded:
                self._heeded = self._interrupts
                self.halt("interrupted", grace=0 if self._halt else None)
            now = time.monotonic()
            if now >= tick:
                tick = now + TICK
                self._look_around()
                if now >= beat + HEARTBEAT:
                    beat = now
                    self.journal.publish("running", running=len(attempts.running), waiting=len(attempts.waiting))
            if not self._halt:
                stepper.ring()
                stepper.step(_STEPS)
                if not stepper.busy or now > chosen + _PATIENCE:
                    chosen = now
                    attempts.obey(self.policy.choose(time.time()))
            self.write()
            if all(case.closed for case in cases) or (self._halt and not attempts.running):
                return
            if self._halt:
                self._sleep(TICK)
            elif stepper.busy or state.records or (not attempts.running and self._break_standstill()):
                self._sleep(0)
            else:
                self._sleep(min(min(tick, stepper.timers.due()) - time.monotonic(), self.policy.wake_at - time.time()))

    def write(self) -> None:
        state, attempts = self.state, self.attempts
        if state.records or state.notes:
            self.journal.write(state.records, state.notes)
            self._progress.take(state.notes)
            state.records, state.notes = [], []
        if attempts.no_room:  # every further job would fail
            raise self.journal.no_room(attempts.no_room)
        if attempts.pending or self._answers:
            self.journal.check_place()
            # A start that is lost with the power is made again in the same way, and finds its job. A decision is not.
            if state.decided:
                self.journal.sync()
                state.decided = False
            attempts.dispatch()
            while self._answers:
                self._answers.pop()()

    def _sleep(self, seconds: float) -> None:
        if self.steering:
            self.steering.hub.turn(max(0, seconds))
        else:
            for descriptor, _ in self._poll.poll(max(0, seconds) * 1000):
                self._listeners[descriptor]()

    def _look_around(self) -> None:
        self.journal.sync()
        self.journal.check_place()
        self.attempts.look_at_queues()
        for request, answer in requests.take(self.journal.folder):
            try:
                self._answers.append(partial(answer, self._obey(request), None))
            except SynchroError as error:
                self._answers.append(partial(answer, None, str(error)))

    def _obey(self, request: dict[str, Any]) -> str:
        if request["do"] == "halt":
            self.halt("cancelled")
            return ""
        if self._winding_up:
            raise FlowError("the run is being cancelled; resume it when it has ended")
        if request["do"] == "update":
            return self.update()
        if request["do"] != "throw":
            self.order(request["activity"], request["do"], request["do"] == "block" or request["data"])
        elif not self.throw(request["activity"], request["event"], request["data"]):
            raise FlowError(f'"{request["activity"]}" is not running')
        return ""

    def _break_standstill(self) -> bool:
        """With no job and no timer, only a person can still open a gate."""
        stepper = self.stepper
        if stepper.timers.due() < inf or any(map(self._awaits_a_person, stepper.parked)):
            return False
        if self.attempts.waiting:
            self.attempts.obey(refusals := self.policy.stuck())
            return bool(refusals)
        self._sleep(0)  # the last reports of a job may still open one
        if stepper.parked and not stepper.busy and not self.attempts.waiting:
            stepper.give_up_waiting()
        return stepper.busy or bool(self.attempts.waiting)

    def _awaits_a_person(self, firing: Firing) -> bool:
        order, by_hand = self.state.orders.get(firing.activity, (None, None))
        return (order == "block" and by_hand) or (isinstance(firing.work, Gate) and firing.work.manual)

    def halt(self, ending: str, grace: float | None = None) -> None:
        """Stops every job. A resume starts those again, with no retry spent."""
        if self.attempts.running and not self._halt:
            self._progress.say("stopping the jobs; a further Ctrl-C kills them at once")
        self._halt = self._halt or ending
        for firing in self.attempts.running:
            self.attempts.recall(firing, grace)

    def check_name(self, activity: str) -> None:
        """Cases that are still to be opened are known only by their origin."""
        if not isinstance(activity, str):
            raise FlowError(f"{activity!r:.80} is not an activity or the name of one")
        if not (activity in self.stepper.live or activity in self.graph or origin_of(activity) in self.graph):
            raise FlowError(f'the flow has no activity "{activity}"{suggest(activity, self.graph)}')

    def order(self, activity: str, order: str, data: Any = None) -> None:
        """Opens, blocks or cancels an activity, also one that has not begun."""
        self.check_name(activity)
        earlier = self.state.orders.get(activity, (None, None))[0]
        if earlier in (order, "cancel"):
            return
        self.state.commit("order", activity, order, store(data))
        self.state.decided = True
        for firing in list(self.stepper.live.get(activity, ())):
            if order == "cancel":
                self.stepper.stop(firing)
            elif firing in self.stepper.parked or firing in self.attempts.waiting:
                self.stepper.release(firing)
                self.stepper.offer(firing)

    def throw(self, activity: str, event: str, data: Any = None) -> bool:
        """Has an event befall the activity. False if it is not running."""
        self.check_name(activity)
        running = [each for each in self.stepper.live.get(activity, ()) if each.attempt or each.group]
        for firing in running:
            self.stepper.befall(firing, event, data, f'it was stopped by the event "{event}"')
        return bool(running)

    @contextlib.contextmanager
    def _interruptible(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        readable, writable = os.pipe()

        def interrupt(*_: object) -> None:
            self._interrupts += 1
            if self._interrupts > self._heeded + 2:  # a function that runs inside the engine does not return
                raise KeyboardInterrupt
            os.write(writable, b"\0")

        self._listen(readable, partial(os.read, readable, 64))
        earlier = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
            os.close(readable)
            os.close(writable)
