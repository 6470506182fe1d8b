"""Makes the transitions of an activity's handlers.

The token in "name: idle" has the activity's state. A handler holds it, so that only one runs at a time.
"""

from functools import partial
from typing import Any

from synchro.core.errors import suggest
from synchro.flow.activity import Now
from synchro.flow.handlers import FAILURE, VIOLATION, Step, fail
from synchro.flow.keeping import KEPT
from synchro.flow.mistakes import OF_USERS, summary
from synchro.flow.net import DONE, FAILED, Binding, FlowError, Net, Route
from synchro.flow.refs import SKIPPED, Parameter, Scope
from synchro.flow.stages import Stages, progress, without
from synchro.flow.work import Cases, Outcome, Pause, Work


class Handling:
    def __init__(self, stages: Stages) -> None:
        self._stages, self._activity, self._name = stages, stages.activity, stages.name
        self._idle = f"{stages.name}: idle"

    def add(self) -> None:
        stages = self._stages
        chains = {str(number): each.steps for number, each in enumerate(self._activity.handlers)}
        chains |= {"default": [fail()], "drop": [Step("drop")]}
        heads = {key: [f"{self._name}: handler {key}.0"] for key in chains}
        working, onward = list(stages.working), [stages.places[0], self._idle]
        stages.add("enter", [stages.ready], {"go": onward}, self._entered, reads=stages.reads)
        late = {str(n) for n, each in enumerate(self._activity.handlers) if each.event in (FAILURE, VIOLATION)}
        after_end = {key: heads[key] for key in heads if key in late or key == "default"}
        during = {key: heads[key] for key in heads if key not in late and key != "drop"}
        stages.add("settle", [self._idle, stages.ended], stages.ends | after_end, self._settled, unless=[stages.event])
        stages.add("handle", [self._idle, stages.event], during, self._handled)
        for key, steps in chains.items():
            for position, step in enumerate(steps):
                part = f"handler {key}.{position}"
                here, following = [f"{self._name}: {part}"], [f"{self._name}: handler {key}.{position + 1}"]
                if step.kind in ("suspend", "continue"):
                    last = position + 1 == len(steps)
                    route = partial(self._paused, last)
                    pause = Pause(self._name, step.kind == "suspend")
                    stages.add(f"{part} {step.kind}", here, {"go": [self._idle] if last else following}, route, pause)
                elif step.kind == "compensate":
                    inner = self._activity.nets[self._activity.compensations[int(key), position]]
                    routes = {DONE: following, "broken": heads["default"], "cancelled": heads["drop"]}
                    action, named = partial(self._compensation, inner), f"{self._name}/compensation"
                    stages.add(
                        f"{part} compensate", here, routes, self._compensated, action, activity=named, nets=[inner]
                    )
                else:
                    resets, route = [*stages.places, stages.ended, stages.event], partial(self._last_step, step)
                    routes = stages.ends | ({"go": onward} if step.kind == "restart" else {})
                    stages.add(f"{part} {step.kind}", here, routes, route, cancels=working, resets=resets)

    def _entered(self, binding: Binding, _: Outcome) -> Route:
        return "go", without(self._stages.now(binding).state, "counts")

    def _settled(self, binding: Binding, outcome: Outcome) -> Route:
        ended = binding.taken[1]
        if ended["label"] != FAILED:
            return ended["label"], ended["value"]
        state = {**ended["value"], "counts": binding.taken[0].get("counts", {})}
        events = [VIOLATION, FAILURE] if ended["event"] == VIOLATION else [FAILURE]
        context = {"event": events[0], "data": None, "error": ended["error"], "status": ended["status"]}
        return self._choose_handler(events, state, context, binding)

    def _handled(self, binding: Binding, _: Outcome) -> Route:
        state, befallen = {**without(binding.taken[0], KEPT), "begun": True}, binding.taken[1]
        error = (
            "it timed out" if befallen["event"] == "timeout" else f'it was stopped by the event "{befallen["event"]}"'
        )
        return self._choose_handler([befallen["event"]], state, {**befallen, "error": error, "status": None}, binding)

    def _choose_handler(
        self, events: list[str], state: dict[str, Any], context: dict[str, Any], binding: Binding
    ) -> Route:
        counts, scope = state.get("counts", {}), self._stages.now(binding).scope
        defaults = {each.name: each.resolve(scope) for each in self._activity.uses() if isinstance(each, Parameter)}
        context |= {"parameters": defaults | self._keywords(scope) | state.get("parameters", {}), "compensation": None}
        for event in events:
            for number, handler in enumerate(self._activity.handlers):
                context["count"] = count = counts.get(number, 0) + 1
                if handler.event == event and count <= handler.times and (not handler.when or handler.when(context)):
                    return str(number), {**state, "counts": {**counts, number: count}, "context": context}
        return "default", {**state, "context": context}

    def _keywords(self, scope: Scope) -> dict[str, Any]:
        return dict(Now(scope, {}, self._activity).option("keywords", {}))

    def _paused(self, last: bool, binding: Binding, _: Outcome) -> Route:
        return "go", without(binding.taken[0], "context") if last else binding.taken[0]

    def _compensation(self, inner: Net, binding: Binding) -> Work:
        return Cases(inner, [(binding.taken[0]["context"],)], [""], free=True)

    def _compensated(self, binding: Binding, outcome: Outcome) -> Route:
        state = without(binding.taken[0], KEPT)  # it may have undone the work
        if outcome.ok:
            return DONE, {**state, "context": state["context"] | {"compensation": outcome.value[0]}}
        error = f"{state['context']['error']}, and its compensation failed: {outcome.error}"
        return "cancelled" if outcome.cancelled else "broken", {**state, "context": state["context"] | {"error": error}}

    def _last_step(self, step: Step, binding: Binding, outcome: Outcome) -> Route:
        now = self._stages.now(binding)
        context, state = now.state["context"], without(now.state, "context")

        def given(value: Any) -> Any:
            return value(context) if callable(value) else now.get(value)

        try:
            if step.kind == "restart":
                parameters, known = state.get("parameters", {}) | (given(step.value) or {}), context["parameters"]
                for key in parameters.keys() - known.keys():
                    raise FlowError(f'it has no parameter or keyword "{key}"{suggest(str(key), known)}')
                options = state.get("options", {}) | {key: given(each) for key, each in (step.options or {}).items()}
                return "go", {**without(state, KEPT), "parameters": parameters, "options": options}
            if step.kind != "fail":
                return (DONE, given(step.value)) if step.kind == "complete" else ("cancelled", SKIPPED)
            outcome.error = str(given(step.value) or context["error"])
        except OF_USERS as error:
            outcome.error = f"{context['error']}, and its handler failed: {summary(error)}"
        for place in (*self._stages.places, self._stages.ended):  # the work has gone on since "idle" got its token
            for token in binding.tokens(place):
                state |= progress(token)
        return FAILED, state
