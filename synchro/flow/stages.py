"""Makes the transitions of one activity: its steps, retries and handlers are all structure of the net.

An activity takes the token in "name: ready", reads the results of those that it waits for, and ends by putting a
token in "name: result" or "name: failed". On the way its token is its state: a dict of what has happened so far.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from synchro.flow import processes
from synchro.flow.activity import Activity, Make, Now
from synchro.flow.handlers import FAILURE, VIOLATION, Step, fail
from synchro.flow.jobs import explain
from synchro.flow.net import DONE, FAILED, Binding, Net, Transition
from synchro.flow.refs import RESULT, SKIPPED, Scope, is_mark, plain
from synchro.flow.values import fingerprint
from synchro.flow.work import Cases, Outcome, Pause, Sleep, Value, Work
from synchro.system.failure import CHECKPOINTED

MAX_CHECKPOINTS = 1000
"""A job that asks to be run again more often than this has failed."""
READY, CANCELLED = ": ready", ": cancelled"
_VIOLATED, _DROPPED = "\0violated", "\0dropped"
_Route = tuple[str, Any]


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
        self._ends = {DONE: [self.result], "skipped": [self.result], "cancelled": [self.result], FAILED: [self.failed]}

    def _add(self, part: str, takes: list[str], routes: Any, route: Any, action: Any = None, **more: Any) -> None:
        name = f"{self.name}: {part}" if part else self.name
        more.setdefault("activity", self.name)
        self.net.add(Transition(name, takes, routes, action, route, signature=self.signature, **more))
        self.signature = ""
        if action:
            self.working.append(name)

    def _now(self, binding: Binding) -> Now:
        return Now(Scope(binding, self.activity.flow.depth), binding.taken[0] or {}, self.activity)

    # The work

    def add(self) -> None:
        activity, name, options = self.activity, self.name, self.activity.options
        assert activity.make
        stages: dict[str, Make] = {"choose": activity.choose} if activity.choose else {}
        stages |= {"pre": partial(processes.step, "pre")} if "pre" in options else {}
        stages[""] = activity.make
        stages |= {"post": partial(processes.step, "post")} if "post" in options else {}
        self._places = places = [f"{name}: before {part or 'work'}" for part in stages]
        handled = bool(activity.handlers)
        if not handled:
            places[0] = self.ready
        self.net.failures[self.failed] = self.ready
        self._ended, self._event, self._idle = (f"{name}: {part}" for part in ("ended", "event", "idle"))
        ends = {"ended": [self._ended]} if handled else self._ends
        if "retries" in options:
            ends = ends | {"retry": [f"{name}: delayed" if "retry_delay" in options else places[0]]}
        events = {each.event: self._event for each in activity.handlers if each.event not in (FAILURE, VIOLATION)}
        for position, (part, make) in enumerate(stages.items()):
            routes, last = dict(ends), position + 1 == len(places)
            more: dict[str, Any] = {"reads": self.reads} if places[position] == self.ready else {}
            if not last:
                routes["go"] = [places[position + 1]]
            if not part:
                routes["again"] = [places[position]]
                more |= {
                    "events": events,
                    "hints": activity.hints,
                    "nets": [activity.nets[each] for each in activity.inner],
                }
            action, route = partial(self._work, make, not position), partial(self._route, part, last)
            self._add(part, [places[position]], routes, route, action, **more)
        if "retries" in options and "retry_delay" in options:
            self._add("delay", ends["retry"], {"go": places[:1]} | ends, self._delayed, self._delay)
            places.append(ends["retry"][0])
        if handled:
            self._add_handlers()
        if self.cancellable:
            self._add("forgive", [self.failed], {"cancelled": [self.result]}, _dropped, reads=[name + CANCELLED])

    def _work(self, make: Make, first: bool, binding: Binding) -> Work:
        now, options = self._now(binding), self.activity.options
        if self.cancellable and binding.tokens(self.name + CANCELLED):
            return Value(_DROPPED)
        if first and not binding.started:  # the job's own files may have changed what a condition says
            missing = [is_mark(binding.tokens(place)[0], SKIPPED) for place in self.reads]
            if (all if self.activity.kind == "taken" else any)(missing):
                return Value(SKIPPED)
            if "begun" not in now.state and not now.get(options.get("when", True)):
                return Value(SKIPPED)
            if not now.get(options.get("require", True)):
                return Value(_VIOLATED)
        return make(now)

    def _route(self, part: str, last: bool, binding: Binding, outcome: Outcome) -> _Route:
        now = self._now(binding)
        if binding.started:
            now = now._replace(state={**now.state, "begun": True})
        try:
            label, value = self._judge(part, last, now, outcome)
        except Exception as error:
            outcome.error = explain(error)
            label, value = self._failure(now)
        return self._onward(label, value, outcome)

    def _onward(self, label: str, value: Any, outcome: Outcome) -> _Route:
        if not self.activity.handlers or label not in self._ends:
            return label, value
        outcome.cancelled = False  # it may have been a handler that stopped it
        return "ended", {
            "label": label,
            "value": value,
            "error": outcome.error,
            "status": outcome.status,
            "event": outcome.event,
        }

    def _judge(self, part: str, last: bool, now: Now, outcome: Outcome) -> _Route:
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
            return self._failure(now)
        if part == "post":
            return DONE, state["value"]
        if part:
            return "go", {**state, "choice": value} if part == "choose" else state
        if activity.kind == "command":
            value = processes.output_token(now, outcome)
            if parse := activity.options.get("parse"):
                value = parse(plain(value, now.scope.binding.run_folder))
        elif activity.kind in ("subflow", "select", "loop"):
            (value,) = value
        if activity.repeat and (changes := activity.repeat(now, value)):
            return "again", {**state, **changes}
        if (ensure := activity.options.get("ensure")) and not ensure(plain(value, now.scope.binding.run_folder)):
            outcome.error, outcome.event = "its condition `ensure` does not hold", VIOLATION
            return self._failure(now)
        return (DONE, value) if last else ("go", {**state, "value": value})

    def _failure(self, now: Now) -> _Route:
        if (tries := now.state.get("tries", 0)) < now.option("retries", 0):
            return "retry", {**now.state, "tries": tries + 1}
        return FAILED, {key: value for key, value in now.state.items() if key not in ("tries", "checkpoints")}

    def _delay(self, binding: Binding) -> Work:
        return Sleep(self._now(binding).option("retry_delay"))

    def _delayed(self, binding: Binding, outcome: Outcome) -> _Route:
        return self._onward("cancelled", SKIPPED, outcome) if outcome.cancelled else ("go", binding.taken[0])

    # Handlers. The token in "idle" has the state; a handler holds it, so that only one runs at a time.

    def _add_handlers(self) -> None:
        chains = {str(number): each.steps for number, each in enumerate(self.activity.handlers)}
        chains |= {"default": [fail()], "drop": [Step("drop")]}
        heads = {key: [f"{self.name}: handler {key}.0"] for key in chains}
        working, onward = list(self.working), [self._places[0], self._idle]
        self._add("enter", [self.ready], {"go": onward}, self._entered, reads=self.reads)
        late = {str(n) for n, each in enumerate(self.activity.handlers) if each.event in (FAILURE, VIOLATION)}
        after_end = {key: heads[key] for key in heads if key in late or key == "default"}
        during = {key: heads[key] for key in heads if key not in late and key != "drop"}
        self._add("settle", [self._idle, self._ended], self._ends | after_end, self._settled, unless=[self._event])
        self._add("handle", [self._idle, self._event], during, self._handled)
        for key, steps in chains.items():
            for position, step in enumerate(steps):
                part = f"handler {key}.{position}"
                here, following = [f"{self.name}: {part}"], [f"{self.name}: handler {key}.{position + 1}"]
                if step.kind in ("suspend", "continue"):
                    last = position + 1 == len(steps)
                    route = partial(self._paused, last)
                    pause = Pause(self.name, step.kind == "suspend")
                    self._add(f"{part} {step.kind}", here, {"go": [self._idle] if last else following}, route, pause)
                elif step.kind == "compensate":
                    inner = self.activity.nets[self.activity.compensations[int(key), position]]
                    routes = {DONE: following, "broken": heads["default"], "cancelled": heads["drop"]}
                    action, named = partial(self._compensation, inner), f"{self.name}/compensation"
                    self._add(
                        f"{part} compensate", here, routes, self._compensated, action, activity=named, nets=[inner]
                    )
                else:
                    resets, route = [*self._places, self._ended, self._event], partial(self._last_step, step)
                    routes = self._ends | ({"go": onward} if step.kind == "restart" else {})
                    self._add(f"{part} {step.kind}", here, routes, route, cancels=working, resets=resets)

    def _entered(self, binding: Binding, _: Outcome) -> _Route:
        return "go", {key: value for key, value in self._now(binding).state.items() if key != "counts"}

    def _settled(self, binding: Binding, outcome: Outcome) -> _Route:
        ended = binding.taken[1]
        if ended["label"] != FAILED:
            return ended["label"], ended["value"]
        state = {**ended["value"], "counts": binding.taken[0].get("counts", {})}
        events = [VIOLATION, FAILURE] if ended["event"] == VIOLATION else [FAILURE]
        context = {"event": events[0], "data": None, "error": ended["error"], "status": ended["status"]}
        return self._choose_handler(events, state, context, binding)

    def _handled(self, binding: Binding, _: Outcome) -> _Route:
        state, befallen = {**binding.taken[0], "begun": True}, binding.taken[1]
        error = (
            "it timed out" if befallen["event"] == "timeout" else f'it was stopped by the event "{befallen["event"]}"'
        )
        return self._choose_handler([befallen["event"]], state, {**befallen, "error": error, "status": None}, binding)

    def _choose_handler(
        self, events: list[str], state: dict[str, Any], context: dict[str, Any], binding: Binding
    ) -> _Route:
        counts, scope = state.get("counts", {}), self._now(binding).scope
        defaults = {each.name: each.resolve(scope) for each in self.activity.flow.parameters_of(self.activity)}
        context |= {"parameters": defaults | self._keywords(scope) | state.get("parameters", {}), "compensation": None}
        for event in events:
            for number, handler in enumerate(self.activity.handlers):
                context["count"] = count = counts.get(number, 0) + 1
                if handler.event == event and count <= handler.times and (not handler.when or handler.when(context)):
                    return str(number), {**state, "counts": {**counts, number: count}, "context": context}
        return "default", {**state, "context": context}

    def _keywords(self, scope: Scope) -> dict[str, Any]:
        return dict(Now(scope, {}, self.activity).option("keywords", {}))

    def _paused(self, last: bool, binding: Binding, _: Outcome) -> _Route:
        return "go", _without_context(binding.taken[0]) if last else binding.taken[0]

    def _compensation(self, inner: Net, binding: Binding) -> Work:
        return Cases(inner, [(binding.taken[0]["context"],)], [""], free=True)

    def _compensated(self, binding: Binding, outcome: Outcome) -> _Route:
        state = binding.taken[0]
        if outcome.ok:
            return DONE, {**state, "context": state["context"] | {"compensation": outcome.value[0]}}
        error = f"{state['context']['error']}, and its compensation failed: {outcome.error}"
        return "cancelled" if outcome.cancelled else "broken", {**state, "context": state["context"] | {"error": error}}

    def _last_step(self, step: Step, binding: Binding, outcome: Outcome) -> _Route:
        now = self._now(binding)
        context, state = now.state["context"], _without_context(now.state)

        def given(value: Any) -> Any:
            return value(context) if callable(value) else now.get(value)

        try:
            if step.kind == "restart":
                parameters = state.get("parameters", {}) | (given(step.value) or {})
                options = state.get("options", {}) | {key: given(each) for key, each in (step.options or {}).items()}
                return "go", {**state, "parameters": parameters, "options": options}
            if step.kind != "fail":
                return (DONE, given(step.value)) if step.kind == "complete" else ("cancelled", SKIPPED)
            outcome.error = str(given(step.value) or context["error"])
        except Exception as error:
            outcome.error = f"{context['error']}, and its handler failed: {explain(error)}"
        return FAILED, state

    # Joins and regions

    def add_canceller(self, cancels: list[str], marks: list[str]) -> None:
        """For `first` and `cancel`. The marks keep the members of the region from starting later."""
        decided = f"{self.name}: decided"
        if self.activity.kind == "first":
            self._add_race(decided)
        else:
            assert self.activity.make
            self.net.failures[self.failed] = self.ready
            action, route = partial(self._work, self.activity.make, True), partial(self._route, "pre", False)
            self._add("", [self.ready], self._ends | {"go": [decided]}, route, action, reads=self.reads)
        self.net.ends.update(marks)
        self._add("cancel", [decided], {DONE: [self.result, *marks]}, _carried, cancels=cancels)

    def _add_race(self, won: str) -> None:
        """A transition for each rival takes "ready" when its result comes, and gives it back if it was skipped."""
        rivals, passed = self.activity.region, f"{self.name}: passed"
        self.net.ends.add(passed)
        for rival in rivals:
            self.net.places[awaits := f"{self.name}: awaits {rival.name}"] = (None,)
            self.net.ends.add(awaits)
            routes, result = {"go": [won], "pass": [self.ready, passed]}, rival.name + RESULT
            route = partial(_arrived, result)
            self._add(f"by {rival.name}", [self.ready, awaits], routes, route, reads=[result], activity=None)
        self._add("none", [self.ready, *[passed] * len(rivals)], {"skipped": [self.result]}, _skipped)


def _arrived(result: str, binding: Binding, _: Outcome) -> _Route:
    token = binding.tokens(result)[0]
    return ("pass", None) if is_mark(token, SKIPPED) else ("go", {"value": token})


def _skipped(_: Binding, __: Outcome) -> _Route:
    return "skipped", SKIPPED


def _carried(binding: Binding, _: Outcome) -> _Route:
    return DONE, binding.taken[0].get("value")


def _without_context(state: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if key != "context"}


def _dropped(_: Binding, __: Outcome) -> _Route:
    return "cancelled", SKIPPED
