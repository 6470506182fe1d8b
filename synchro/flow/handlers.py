"""The steps of an exception handler, as in `solve.on("timeout", suspend(), compensate(tidy), restart())`.

A function in place of a value is called with the context: a dict of "event", "data", "error", "status", "count"
(1 the first time that this handler runs), "parameters", and "compensation" (the value of the last one).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from synchro.flow.net import FlowError
from synchro.flow.refs import scan

EVENTS = FAILURE, TIMEOUT, VIOLATION = "failure", "timeout", "violation"
ENDINGS = ("restart", "complete", "fail")


@dataclass(frozen=True)
class Step:
    kind: str
    value: Any = None
    options: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Handler:
    event: str
    steps: Sequence[Step]
    when: Callable[[dict[str, Any]], object] | None
    times: int


def suspend() -> Step:
    """Stops the activity's processes where they are."""
    return Step("suspend")


def proceed() -> Step:
    """Continues a suspended activity. A handler that ends without it, and does not end the activity, does so too."""
    return Step("continue")


def compensate(work: Any = None, *, flow: Any = None) -> Step:
    """Runs a command, or `function(context)`; or a sub-flow, given as `body(flow, context)` or as Rules.

    It takes no slot. If it fails, so does the activity.
    """
    if (work is None) == (flow is None):
        raise FlowError("give compensate a command or a function, or else flow=")
    return Step("compensate", scan(work), {"flow": flow})


def restart(parameters: Any = None, **options: Any) -> Step:
    """Ends the attempt and starts another, with these parameters and options, such as launcher="slurm"."""
    return Step("restart", scan(parameters), {key: scan(value) for key, value in options.items()})


def complete(value: Any = None) -> Step:
    """Ends the activity as done, with this value."""
    return Step("complete", scan(value))


def fail(reason: Any = None) -> Step:
    """Ends the activity as failed, with no retry."""
    return Step("fail", scan(reason))


def chain(event: str, steps: Sequence[Step]) -> list[Step]:
    """With the last step that is understood."""
    if not steps or not all(isinstance(step, Step) for step in steps):
        raise FlowError("a handler is one or more steps from synchro.flow.handlers, such as restart()")
    if early := [step.kind for step in steps[:-1] if step.kind in ENDINGS]:
        raise FlowError(f"{early[0]}() ends a handler, so no step can follow it")
    if steps[-1].kind in ENDINGS:
        return list(steps)
    if event in (FAILURE, VIOLATION):
        return [*steps, fail()]
    return list(steps) if steps[-1].kind == "continue" else [*steps, proceed()]
