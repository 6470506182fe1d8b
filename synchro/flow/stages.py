"""Makes the transitions of one activity: its steps and retries are all structure of the net.

An activity takes the token in "name: ready", reads the results of those that it waits for, and ends by putting a
token in "name: result" or "name: failed". On the way its token is its state: a dict of what has happened so far.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from synchro.flow import keeping, processes
from synchro.flow.activity import Activity, Make, Now
from synchro.flow.handlers import FAILURE, VIOLATION
from synchro.flow.mistakes import OF_USERS, summary
from synchro.flow.net import DONE, FAILED, Binding, Net, Route, Transition
from synchro.flow.refs import RESULT, SKIPPED, Scope, inside, is_mark, leaves, plain
from synchro.flow.values import fingerprint, store
from synchro.flow.work import Outcome, Sleep, Value, Work
from synchro.system.failure import CHECKPOINTED

MAX_CHECKPOINTS = 1000
"""A job that asks to be run again more often than this has failed."""
READY, CANCELLED = ": ready", ": cancelled"
_VIOLATED, _DROPPED, _KEPT = "\0violated", "\0dropped", "\0kept"


class Stages:
    """`reads` are the places of the results that it waits for."""

    def __init__(self, net: Net, activity: Activity, reads: Sequence[str], cancellable: bool) -> None:
        self.net, self.activity, self.reads, self.cancellable = net, activity, reads, cancellable
        self.name = name = activity.name
        self.ready, self.result, self.failed = name + READY, name + RESULT, f"{name}: failed"
        self.working: list[str] = []
        """The transitions that have work."""
        net.places[self.ready] = (None,)
        net.ends.add(self.result)
        self.signature = fingerprint((activity.kind, activity.inputs, activity.options, activity.handlers))
        self.ends = {DONE: [self.result], "skipped": [self.result], "cancelled": [self.result], FAILED: [self.failed]}

    def add(self, part: str, takes: list[str], routes: Any, route: Any, action: Any = None, **more: Any) -> None:
        name = f"{self.name}: {part}" if part else self.name
        more.setdefault("activity", self.name)
        self.net.add(Transition(name, takes, routes, action, route, signature=self.signature, **more))
        self.signature = ""
        if action:
            self.working.append(name)

    def now(self, binding: Binding) -> Now:
        return Now(Scope(binding, self.activity.flow.depth), binding.taken[0] or {}, self.activity)

    def add_work(self) -> None:
        activity, name, options = self.activity, self.name, self.activity.options
        assert activity.make
        stages: dict[str, Make] = {"choose": activity.choose} if activity.choose else {}
        stages |= {"pre": partial(processes.step, "pre")} if "pre" in options else {}
        stages[""] = activity.make
        stages |= {"post": partial(processes.step, "post")} if "post" in options else {}
        self.places = places = [f"{name}: before {part or 'work'}" for part in stages]
        handled = bool(activity.handlers)
        if not handled:
            places[0] = self.ready
        self.net.failures[self.failed] = self.ready
        self.ended, self.event = f"{name}: ended", f"{name}: event"
        ends = {"ended": [self.ended]} if handled else self.ends
        if "retries" in options:
            ends = ends | {"retry": [f"{name}: delayed" if "retry_delay" in options else places[0]]}
        events = {each.event: self.event for each in activity.handlers if each.event not in (FAILURE, VIOLATION)}
        hints = activity.hints | ({"unnamed": (activity.stem, self.signature)} if activity.stem else {})
        for position, (part, make) in enumerate(stages.items()):
            routes, last = dict(ends), position + 1 == len(places)
            more: dict[str, Any] = {"reads": self.reads} if places[position] == self.ready else {}
            if not last:
                routes["go"] = [places[position + 1]]
            if part in ("", "post") and not options.keys().isdisjoint(keeping.CHECKS):
                routes["afresh"] = places[:1]
            if not part:
                routes["again"] = [places[position]]
                more |= {
                    "events": events,
                    "hints": hints,
                    "nets": [activity.nets[each] for each in activity.inner],
                }
            action, route = partial(self.work, make, part, not position), partial(self.route, part, last)
            self.add(part, [places[position]], routes, route, action, **more)
        if "retries" in options and "retry_delay" in options:
            self.add("delay", ends["retry"], {"go": places[:1]} | ends, self._delayed, self._delay)
            places.append(ends["retry"][0])
        if self.cancellable:
            self.add("forgive", [self.failed], {"cancelled": [self.result]}, _dropped, reads=[name + CANCELLED])

    def work(self, make: Make, part: str, first: bool, binding: Binding) -> Work:
        now, options = self.now(binding), self.activity.options
        if self.cancellable and binding.tokens(self.name + CANCELLED):
            return Value(_DROPPED)
        if part != "post" and not binding.started and keeping.holds(now):
            return Value(_KEPT)
        if first and not binding.started:  # the job's own files may have changed what a condition says
            if self._lacks_a_source(binding):
                return Value(SKIPPED)
            if "begun" not in now.state and not now.get(options.get("when", True)):
                return Value(SKIPPED)
            if not now.get(options.get("require", True)):
                return Value(_VIOLATED)
        return make(now)

    def _lacks_a_source(self, binding: Binding) -> bool:
        skipped = {place for place in self.reads if is_mark(binding.tokens(place)[0], SKIPPED)}
        if not skipped or self.activity.kind != "taken":
            return bool(skipped)
        branches = {each.name + RESULT for each in leaves(self.activity.inputs) if isinstance(each, Activity)}
        return branches <= skipped or not skipped <= branches

    def route(self, part: str, last: bool, binding: Binding, outcome: Outcome) -> Route:
        now = self.now(binding)
        if binding.started:
            now = now._replace(state={**now.state, "begun": True})
        if part != "post" and keeping.KEPT in now.state and not is_mark(outcome.value, _KEPT):
            now = now._replace(state=without(now.state, keeping.KEPT))
        return self._onward(*self._judge(part, last, now, outcome), outcome, now.state)

    def _onward(self, label: str, value: Any, outcome: Outcome, state: dict[str, Any]) -> Route:
        if not self.activity.handlers or label not in self.ends:
            return label, value
        outcome.cancelled = False  # it may have been a handler that stopped it
        return "ended", {
            "label": label,
            "value": value,
            "error": outcome.error,
            "status": outcome.status,
            "event": outcome.event,
            **progress(state),
        }

    def _judge(self, part: str, last: bool, now: Now, outcome: Outcome) -> Route:
        activity, state, value = self.activity, now.state, outcome.value
        if outcome.cancelled or is_mark(value, _DROPPED):
            return "cancelled", SKIPPED
        if is_mark(value, SKIPPED):
            return "skipped", SKIPPED
        if is_mark(value, _VIOLATED):
            outcome.error, outcome.event = "its condition `require` does not hold", VIOLATION
            return FAILED, state
        if not part and outcome.status == CHECKPOINTED and outcome.folder and not outcome.event:
            if (count := state.get("checkpoints", 0)) < MAX_CHECKPOINTS:
                outcome.error = None
                return "again", {**state, "checkpoints": count + 1}
            outcome.error = f"it asked to be run again, with exit status {CHECKPOINTED}, more than {count:,} times"
        if not outcome.ok:
            if part in ("pre", "post"):
                outcome.error = f"its {part} step failed: {outcome.error}"
            if part == "post":
                return self._rejected(now, state.get("output", state["value"]), outcome)
            return self._failure(now)
        if part == "post":
            return DONE, state["value"]
        if part:
            return "go", {**state, "choice": value} if part == "choose" and not is_mark(value, _KEPT) else state
        if is_mark(value, _KEPT):
            value = keeping.result(now)
        elif activity.kind == "command":
            value = processes.output_token(now, outcome)
        elif activity.kind in ("subflow", "select", "loop"):
            (value,) = value
        try:
            return self._check(last, now, value, outcome)
        except OF_USERS as error:
            outcome.error = summary(error)
            return self._rejected(now, value, outcome)

    def _check(self, last: bool, now: Now, result: Any, outcome: Outcome) -> Route:
        activity, state, value, folder = self.activity, now.state, result, now.scope.binding.run_folder
        if parse := activity.options.get("parse"):
            store(value := inside(parse, plain(result, folder)))  # a value that cannot be stored is a fault of `parse`
            state = {**state, "output": result}
        if activity.repeat and (changes := activity.repeat(now, value)):
            return "again", without(state, keeping.KEPT) | changes
        if (ensure := activity.options.get("ensure")) and not ensure(plain(value, folder)):
            outcome.error, outcome.event = "its condition `ensure` does not hold", VIOLATION
            return self._rejected(now, result, outcome)
        return (DONE, value) if last else ("go", {**state, "value": value})

    def _rejected(self, now: Now, result: Any, outcome: Outcome) -> Route:
        """The work has succeeded, and what follows it has not."""
        state = without(now.state, "value", "output", keeping.KEPT)
        if keeping.KEPT not in now.state:
            label, state = self._failure(now._replace(state=state))
            if label != FAILED:
                return label, state
        elif self.activity.inner:
            outcome.error = f"{outcome.error}; its activities are done, so rename it to have them run again"
        elif keeping.is_to_blame(now):
            return "afresh", state
        return FAILED, state | keeping.keep(self.activity, result)

    def _failure(self, now: Now) -> Route:
        if (tries := now.state.get("tries", 0)) < now.option("retries", 0):
            return "retry", {**now.state, "tries": tries + 1}
        return FAILED, without(now.state, "tries", "checkpoints")

    def _delay(self, binding: Binding) -> Work:
        return Sleep(self.now(binding).option("retry_delay"))

    def _delayed(self, binding: Binding, outcome: Outcome) -> Route:
        state = binding.taken[0]
        return self._onward("cancelled", SKIPPED, outcome, state) if outcome.cancelled else ("go", state)


def progress(state: dict[str, Any]) -> dict[str, Any]:
    """How far a loop has come."""
    return {key: state[key] for key in ("round", "carried") if key in state}


def without(state: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in state.items() if key not in keys}


def _dropped(_: Binding, __: Outcome) -> Route:
    return "cancelled", SKIPPED
