"""Builds the activities that open inner flows: sub-flows, sweeps, loops, selections and compensations."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

from synchro.flow.activity import Activity, Make, Now, check_visible
from synchro.flow.handlers import Step
from synchro.flow.net import FlowError
from synchro.flow.refs import Derived, Item, Ref, leaves, scan
from synchro.flow.rules import Body, Rules
from synchro.flow.work import Cases, Value

if TYPE_CHECKING:
    from synchro.flow.builder import Flow

MAX_CASES = 5_000_000
MAX_NESTING = 50


def _inner(flow: "Flow", body: Body, arguments: Callable[["Flow"], tuple[Sequence[Any], Mapping[str, Any]]]) -> "Flow":
    if not callable(body):
        raise FlowError(f"{body!r:.80} is not the body of a flow: a function whose first parameter is the flow")
    if flow.depth >= MAX_NESTING:
        raise FlowError(f"flows are nested more than {MAX_NESTING} deep; use flow.loop to repeat one")
    inner = type(flow)(_name_of(body))
    inner.outer, inner.depth, inner.numbers = flow, flow.depth + 1, flow.numbers
    positional, named = arguments(inner)
    inner.returns = scan(body(inner, *positional, **named))
    check_visible(leaves(inner.returns), inner)
    return inner


def _of_one(flow: "Flow", body: Body) -> "Flow":
    return _inner(flow, body, lambda inner: ([Item(inner, 0)], {}))


def _opening(
    flow: "Flow", kind: str, inner: "Flow", make: Make, inputs: Any, options: dict[str, Any], *known: str
) -> Activity:
    activity = flow.add(kind, inner.name or kind, make, inputs, options, ("timeout", *known))
    activity.inner = [inner]
    return activity


def subflow(flow: "Flow", body: Body, arguments: Sequence[Any], options: dict[str, Any]) -> Activity:
    inner = _inner(flow, body, lambda _: (arguments, {}))

    def make(now: Now) -> Cases:
        return _cases(now, inner, [()], [""])

    activity = _opening(flow, "subflow", inner, make, arguments, options)
    activity.hints["labels"] = [""]
    return activity


def sweep(flow: "Flow", body: Body, axes: Mapping[str, Any], options: dict[str, Any]) -> Activity:
    if not isinstance(axes, Mapping) or not axes:
        raise FlowError('give a sweep its axes in a dict, such as {"size": [1, 2, 4]}')
    listed = {key: each if isinstance(each, Ref) else scan(_axis(key, each)) for key, each in axes.items()}
    # These may come out differently a second time, as a list of files does, so the journal must have them.
    derived = [key for key, each in listed.items() if isinstance(each, Derived)]
    inner = _inner(flow, body, lambda inner: ((), {key: Item(inner, place) for place, key in enumerate(axes)}))

    def make(now: Now) -> Cases:
        chosen = now.state["choice"] if derived else {}
        values = [chosen[key] if key in chosen else _axis(key, now.get(each)) for key, each in listed.items()]
        if (size := prod(map(len, values))) > MAX_CASES:
            raise FlowError(f"the sweep has {size:,} cases, and the limit is {MAX_CASES:,}")
        return _cases(now, inner, list(product(*values)))

    activity = _opening(flow, "sweep", inner, make, listed, options, "width", "eager")
    if derived:
        activity.choose = lambda now: Value({key: _axis(key, now.get(listed[key])) for key in derived})
    if type(width := activity.options.get("width")) is int:
        activity.hints["width"] = width
    if not isinstance(activity.inputs, Ref):
        activity.hints["labels"] = _Labels(prod(map(len, activity.inputs.values())))
    return activity


def loop(flow: "Flow", body: Body, start: Any, until: Callable[[Any], object], options: dict[str, Any]) -> Activity:
    inner = _of_one(flow, body)

    def make(now: Now) -> Cases:
        value = now.state["carried"] if "round" in now.state else now.get(now.activity.inputs)
        return _cases(now, inner, [(value,)], [str(now.state.get("round", 0))])

    def repeat(now: Now, value: Any) -> dict[str, Any] | None:
        if until(value):
            return None
        if (rounds := now.state.get("round", 0) + 1) >= now.option("limit", 1000):
            raise FlowError(f"it has not ended after {rounds:,} rounds; raise its limit if it needs more")
        return {"round": rounds, "carried": value}

    activity = _opening(flow, "loop", inner, make, start, {**options, "until": until}, "limit", "until")
    activity.repeat = repeat
    return activity


def select(flow: "Flow", rules: Rules, context: Any, options: dict[str, Any]) -> Activity:
    if not isinstance(rules, Rules):
        raise FlowError("select takes a synchro.flow.rules.Rules, and the context for its conditions")
    bodies: dict[str, Flow] = {}

    def expand() -> None:  # only now, since rules may have been added meanwhile
        conclusions = list(dict.fromkeys(rules.conclusions()))
        if len({*map(_name_of, conclusions)}) < len(conclusions):
            raise FlowError(f'the conclusions of the rules of "{activity.name}" need different names')
        bodies.update({_name_of(each): _of_one(flow, each) for each in conclusions if _name_of(each) not in bodies})
        activity.inner = list(bodies.values())

    def choose(now: Now) -> Value:
        if not (body := rules.choose(now.get(now.activity.inputs)[1])):
            raise FlowError("no rule applies, and the rules have no default")
        return Value(_name_of(body))

    def make(now: Now) -> Cases:
        item = (now.get(now.activity.inputs)[1], name := now.state["choice"])
        return _cases(now, bodies[name], [item], [name])

    activity = flow.add("select", "select", make, (rules, context), options, ["timeout"])
    activity.choose, activity.expand = choose, expand
    return activity


def compensating(flow: "Flow", step: Step) -> "Flow":
    def compensation(inner: "Flow", context: Ref) -> Any:
        if isinstance(body := (step.options or {})["flow"], Rules):
            return inner.select(body, context)
        if body:
            return body(inner, context)
        return inner.call(step.value, context) if callable(step.value) else inner.command(step.value)

    return _of_one(flow, compensation)


def _cases(now: Now, inner: "Flow", items: Sequence[Any], labels: Sequence[str] | None = None) -> Cases:
    """A retry goes on from what failed, while a handler's restart begins afresh."""
    net, width, eager = now.activity.nets[inner], now.option("width"), bool(now.option("eager"))
    return Cases(net, items, labels, width, eager, resumes="tries" in now.state, timeout=now.option("timeout"))


def _name_of(body: Body) -> str:
    return str(getattr(getattr(body, "func", body), "__name__", "")).strip("<>_")


def _axis(key: str, values: Any) -> Sequence[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise FlowError(f'the axis "{key}" is {values!r:.80}; give a list, such as `command.apply(str.split)`')
    if isinstance(values, set | frozenset):  # their order differs from one process to the next
        return sorted(values, key=repr)
    return values if isinstance(values, range) else list(values)


class _Labels(Sequence[str]):
    def __init__(self, size: int) -> None:
        self._numbers = range(size)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        return [*map(str, self._numbers[index])] if isinstance(index, slice) else str(self._numbers[index])
