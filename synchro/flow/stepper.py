"""Fires the transitions of all cases, opens and closes cases, and does the work that needs no process."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from synchro.core.errors import listed
from synchro.flow.attempts import Attempts
from synchro.flow.case import Case, Firing, wiring
from synchro.flow.groups import Groups
from synchro.flow.mistakes import OF_USERS, summary
from synchro.flow.net import DONE, FlowError, Net, Transition
from synchro.flow.state import State
from synchro.flow.timers import Timers
from synchro.flow.values import store
from synchro.flow.work import Cases, Gate, Inline, Outcome, Pause, Process, Sleep, Value, Work

SKIPPED = "skipped"
_BROKEN = "\0broken"
"""A case gets a token here if a route fails. The firing's tokens go back, and nothing fires until a resume."""


def work_of(firing: Firing, transition: Transition) -> Work | None:
    action = transition.action
    return action if action is None or isinstance(action, Work) else action(firing)


class Stepper:
    def __init__(self, state: State, attempts: Attempts) -> None:
        self.state, self.attempts = state, attempts
        attempts.stepper = self
        self.parked: dict[Firing, None] = {}
        """Gates, and work that is blocked."""
        self.live: dict[str, dict[Firing, None]] = {}
        """The firings that have work, by activity."""
        self._commit = state.commit
        self._agenda: deque[Case] = deque()
        self.timers, self.groups = Timers(state), Groups(self)

    @property
    def busy(self) -> bool:
        return bool(self._agenda or self.groups.due)

    def step(self, most: int) -> None:
        """Further cases are opened last, and the innermost first, so that few are open at once."""
        agenda, openers = self._agenda, self.groups.due
        for _ in range(most):
            if agenda:
                (case := agenda.popleft()).listed = False
                self._advance(case)
            elif openers:
                self.groups.open_next(openers.popitem()[0])
            else:
                return

    def touch(self, case: Case) -> None:
        if not case.listed:
            case.listed = True
            self._agenda.append(case)

    def note(self, firing: Firing, state: str, error: str | None = None) -> None:
        self.state.notes.append(["state", firing.activity, firing.origin, state, error])

    # Cases

    def open(self, net: Net, opener: Firing | None = None, index: int = 0) -> Case:
        tokens = {place: [*map(store, values)] for place, values in wiring(net).initial.items()}
        self._commit("open", opener and opener.case.number, opener.name if opener else "", index, tokens)
        (case := self.state.cases[self.state.opened - 1]).bind(net)
        self.touch(case)
        return case

    def bind(self, case: Case, net: Net) -> None:
        """For a case that began earlier, perhaps with another net."""
        case.bind(net)
        initial = wiring(net).initial
        if new := {place: [*map(store, initial[place])] for place in initial if place not in case.seeded}:
            self._commit("seed", case.number, new)
        self.touch(case)

    def retry(self, case: Case) -> None:
        """Has a case go on from what failed."""
        net, number = case.net, case.number
        self._commit("reopen", number)
        for failure, place in net.failures.items():
            if tokens := case.marking.get(failure):
                self._commit("fill", number, failure, [])
                for value in tokens:
                    self._commit("put", number, place, store(value))
        for place in (*net.rearm, _BROKEN):
            self._commit("fill", number, place, [*map(store, net.places.get(place, ()))])

    def freeze(self) -> None:
        """No case that is open now fires again, until a resume. Their jobs must have ended."""
        for firing in [each for firings in self.live.values() for each in firings]:
            self.retire(firing)
        self._agenda.clear()
        self.groups.due.clear()

    def _advance(self, case: Case) -> None:
        if case.closed:
            return None
        for firing, names in case.cancellers.items():
            if not firing.acting and names.isdisjoint(case.firings):
                self.touch(case)
                return self.act(firing)
        if not (case.stopping or _BROKEN in case.marking) and (transition := case.next()):
            self._commit("begin", case.number, transition.name, list(transition.takes))
            self.touch(case)
            self.attach(firing := case.firings[transition.name], transition)
            self.proceed(firing)
        elif not case.firings:
            self._close(case)
        return None

    def _close(self, case: Case) -> None:
        status: int | None = None
        value = None
        if not case.stopping:
            try:
                status, value = self._verdict(case)
            except OF_USERS as error:
                status, value = 1, summary(error)
        self._commit("close", case.number, status, value)
        if case.opener:
            self.groups.due[case.opener] = None

    def _verdict(self, case: Case) -> tuple[int, Any]:
        net, marking, binding = case.net, case.marking, Firing(case)
        if _BROKEN in marking:
            return 1, case.error or marking[_BROKEN][0]
        failed = not net.failures.keys().isdisjoint(marking)
        if status := net.verdict(binding) if net.verdict else int(failed):
            return status, case.error or ("an activity failed" if failed else f"it ended with status {status}")
        if not net.verdict and net.ends and (left := [p for p in marking if p not in net.ends and p in net.places]):
            return 1, f"a dead end: nothing can fire, and tokens are left in {listed(left, 'the place')}"
        return 0, store(net.result(binding)) if net.result else None

    # Firings

    def is_open(self, firing: Firing) -> bool:
        return firing.case.firings.get(firing.name) is firing

    def attach(self, firing: Firing, transition: Transition) -> None:
        firing.transition, firing.activity = transition, firing.case.prefix + (transition.activity or transition.name)
        if transition.cancels:
            firing.case.cancellers[firing] = frozenset(transition.cancels) - {transition.name}
        if transition.action:
            self.live.setdefault(firing.activity, {})[firing] = None

    def proceed(self, firing: Firing) -> None:
        if names := firing.case.cancellers.get(firing):  # `_advance` goes on when they have ended
            self.state.decided = True
            for other in [each for name, each in firing.case.firings.items() if name in names]:
                self.stop(other)
        else:
            self.act(firing)

    def act(self, firing: Firing) -> None:
        firing.acting = True
        try:
            firing.work = work_of(firing, firing.transition)
        except OF_USERS as error:
            self.conclude(firing, Outcome(None, error=summary(error)))
        else:
            self.offer(firing)

    def offer(self, firing: Firing) -> None:
        """Sets the firing's work going, as far as the orders for its activity allow."""
        work = firing.work
        order, data = self.state.orders.get(firing.activity, (None, None))
        self.timers.disarm(firing)
        if work is None:
            self.conclude(firing, Outcome())
        elif isinstance(work, Pause):
            for each in self.beneath(firing.case.firings.get(work.transition)):
                self.attempts.pause(each, work.suspend)
            self.conclude(firing, Outcome())
        elif isinstance(work, Value):
            self.state.decided = True
            self.conclude(firing, Outcome(value=work.value))
        elif isinstance(work, Cases) and firing.group:
            self.groups.gather(firing, work)
        elif order == "cancel":
            self.conclude(firing, Outcome.stopped())
        elif isinstance(work, Gate) and order == "open":
            self.conclude(firing, Outcome(value=data))
        elif isinstance(work, Gate) or order == "block":
            self.parked[firing] = None
            self.note(firing, "waiting")
            self.timers.arm(firing, work.timeout if isinstance(work, Gate) else None)
        elif isinstance(work, Inline):
            self.state.decided = True
            self.conclude(firing, _called(work))
        elif isinstance(work, Process):
            self.note(firing, "ready")
            self.attempts.ready(firing)
        elif isinstance(work, Sleep):
            self.note(firing, "running")
            self.timers.arm(firing, work.seconds)
        elif isinstance(work, Cases):
            self.groups.gather(firing, work)
        else:
            self.conclude(firing, Outcome(None, error=f"its action gave {work!r:.80}, which is not work"))

    def beneath(self, firing: Firing | None) -> Iterator[Firing]:
        """It, and those in the cases that it has opened."""
        if firing:
            yield firing
            for case in firing.group.open.values() if firing.group else ():
                for inner in case.firings.values():
                    yield from self.beneath(inner)

    def stop(self, firing: Firing, how: str = "cancel", event: str | None = None, error: str | None = None) -> None:
        if not self.is_open(firing) or (firing.stop and event):
            return
        self.state.decided = True
        if firing.attempt or firing.group:
            self._commit("stop", firing.case.number, firing.name, how, event, error)
            if firing.attempt:
                self.attempts.cancel(firing)
            else:
                self.groups.due[firing] = None
        else:
            self.conclude(firing, Outcome.stopped(event, error))

    def befall(self, firing: Firing, event: str, data: Any, error: str) -> None:
        if firing.stop:
            return
        if place := (firing.transition.events or {}).get(event):
            self.state.decided = True
            self._commit("put", firing.case.number, place, store({"event": event, "data": data}))
            self.touch(firing.case)
        else:
            self.stop(firing, "cancel", event, error)

    def release(self, firing: Firing) -> None:
        """Forgets its work, which is not running."""
        self.attempts.withdraw(firing)
        self.parked.pop(firing, None)
        self.timers.disarm(firing)

    def retire(self, firing: Firing) -> None:
        self.release(firing)
        self.touch(firing.case)
        if others := self.live.get(firing.activity):
            others.pop(firing, None)
            if not others:
                del self.live[firing.activity]

    def conclude(self, firing: Firing, outcome: Outcome) -> None:
        case, transition = firing.case, firing.transition
        self.retire(firing)
        if case.stopping and outcome.cancelled:
            self._commit("undo", case.number, firing.name)
            return self.note(firing, "cancelled") if transition.action else None
        try:
            label, value = transition.route(firing, outcome)
            if (gives := transition.routes.get(label)) is None:
                raise FlowError(outcome.error or f'it has no route "{label}"')
            self._commit("end", case.number, firing.name, list(transition.resets), list(gives), store(value))
        except OF_USERS as error:
            self._break(firing, summary(error))
            return self.note(firing, "failed", summary(error))
        if transition.action or transition.activity:
            if not case.net.failures.keys().isdisjoint(gives) and not outcome.cancelled:
                case.error = case.error or f"{firing.activity}: {outcome.error or 'it failed'}"
                self.note(firing, "failed", outcome.error or "it failed")
            elif outcome.cancelled or label in (SKIPPED, "cancelled"):
                self.note(firing, SKIPPED if label == SKIPPED and not outcome.cancelled else "cancelled")
            elif label == DONE or not case.net.ends.isdisjoint(gives):
                self.note(firing, DONE)
            elif transition.action and not isinstance(firing.work, Pause):
                self.note(firing, "waiting", outcome.error)
        return None

    def _break(self, firing: Firing, error: str) -> None:
        if firing.group:
            self._commit("shelve", firing.case.number, firing.name, False)
        self._commit("undo", firing.case.number, firing.name)
        self._commit("put", firing.case.number, _BROKEN, f"{firing.activity}: {error}")

    def give_up_waiting(self) -> None:
        """For the innermost work that nothing can open any more. After a failure, a resume still might."""
        origin = max(self.parked, key=lambda each: each.case.origin.count("/")).origin
        failed = _has_failure(self.state.cases[0])
        for firing in [each for each in self.parked if each.origin == origin]:
            if failed:
                self.retire(firing)
                self._break(firing, "it was still waiting when the flow failed")
            else:
                self.stop(firing)

    def ring(self) -> None:
        for firing in self.timers.run_out():
            if isinstance(firing.work, Sleep):
                self.conclude(firing, Outcome())
            else:
                seconds = getattr(firing.work, "timeout", None) or 0
                self.befall(firing, "timeout", seconds, f"it timed out after {seconds:g} s")


def _has_failure(case: Case) -> bool:
    groups = [firing.group for firing in case.firings.values() if firing.group]
    return (
        _BROKEN in case.marking
        or not case.net.failures.keys().isdisjoint(case.marking)
        or any(group.failed or any(map(_has_failure, group.open.values())) for group in groups)
    )


def _called(work: Inline) -> Outcome:
    try:
        return Outcome(value=work.function())
    except OF_USERS as error:
        return Outcome(None, error=summary(error))
