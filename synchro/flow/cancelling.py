"""Makes the transitions of `first` and `cancel`, which end a region of other activities."""

from functools import partial

from synchro.flow.net import DONE, Binding, Route
from synchro.flow.refs import RESULT, SKIPPED, is_mark
from synchro.flow.stages import CANCELLED, Stages
from synchro.flow.work import Outcome


def add_canceller(stages: Stages, cancels: list[str], marks: list[str]) -> None:
    """The marks keep the members of the region from starting later."""
    decided = f"{stages.name}: decided"
    if stages.activity.kind == "first":
        _add_race(stages, decided)
    else:
        assert stages.activity.make
        stages.net.failures[stages.failed] = stages.ready
        action, route = partial(stages.work, stages.activity.make, "", True), partial(stages.route, "pre", False)
        stages.add("", [stages.ready], stages.ends | {"go": [decided]}, route, action, reads=stages.reads)
    stages.net.ends.update(marks)
    stages.add("cancel", [decided], {DONE: [stages.result, *marks]}, _carried, cancels=cancels)


def _add_race(stages: Stages, won: str) -> None:
    """A transition for each rival takes "ready" when its result comes, and gives it back if it was skipped."""
    rivals, passed = stages.activity.region, f"{stages.name}: passed"
    stages.net.ends.add(passed)
    for rival in rivals:
        stages.net.places[awaits := f"{stages.name}: awaits {rival.name}"] = (None,)
        stages.net.ends.add(awaits)
        routes, result = {"go": [won], "pass": [stages.ready, passed]}, rival.name + RESULT
        route = partial(_arrived, result, stages.name + CANCELLED)
        stages.add(f"by {rival.name}", [stages.ready, awaits], routes, route, reads=[result], activity=None)
    stages.add("none", [stages.ready, *[passed] * len(rivals)], {"skipped": [stages.result]}, _skipped)


def _arrived(result: str, cancelled: str, binding: Binding, _: Outcome) -> Route:
    token = binding.tokens(result)[0]
    return ("pass", None) if is_mark(token, SKIPPED) or binding.tokens(cancelled) else ("go", {"value": token})


def _skipped(_: Binding, __: Outcome) -> Route:
    return "skipped", SKIPPED


def _carried(binding: Binding, _: Outcome) -> Route:
    return DONE, binding.taken[0].get("value")
