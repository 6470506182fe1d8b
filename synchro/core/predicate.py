"""A predicate: a user's function, and the terms on which it is called."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, overload

from synchro.core.errors import SynchroError, suggest

if TYPE_CHECKING:
    from synchro.core.control import Control
    from synchro.core.rows import Array
    from synchro.core.state import Changes, State

Function = Callable[["State", "Control"], object]
Watch = Callable[["Changes"], "Array"]
Region = str | Iterable[Any] | None

KINDS = ("consistent", "observed", "step")
TERMS = ("name", "on", "region", "once", "latest", "settle", "every", "watch", "fields", "signals")


@dataclass(frozen=True, eq=False)
class Predicate:
    """Made by `@synchro.predicate`, which describes the terms."""

    function: Function
    name: str
    on: str = "consistent"
    region: Region = None
    once: bool = False
    latest: bool = False
    settle: bool = False
    every: float | None = None
    watch: Watch | None = None
    fields: Mapping[str, str] = field(default_factory=dict)
    signals: Mapping[str, str] = field(default_factory=dict)
    takes: str | None = None
    """The signal from the hub on which it is called, if `@synchro.on_signal` made it."""
    copy: bool = False
    """Whether `using` made it."""

    def __post_init__(self) -> None:
        if self.on not in KINDS:
            raise ValueError(f'the predicate {self.name} has on="{self.on}"{suggest(self.on, KINDS)}')
        if self.every is not None and not 0.001 <= self.every < math.inf:
            raise ValueError(f"the predicate {self.name} has every={self.every}; give seconds, 0.001 or more")
        if not isinstance(self.region, str | None):
            object.__setattr__(self, "region", tuple(self.region))
        function = self.function
        if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise TypeError(f"the predicate {self.name} must be a plain function, without async or yield")
        try:
            signature = inspect.signature(function)
            if signature.return_annotation in (Predicate, "Predicate"):
                raise SynchroError(f"{self.name} makes a predicate; call it, as in {self.name}(...)")
            if [*signature.bind("state", "control").arguments] == ["control", "state"]:
                raise TypeError
        except TypeError:
            raise TypeError(f"the predicate {self.name} must be a function of (state, control)") from None

    def __call__(self, state: "State", control: "Control") -> object:
        return self.function(state, control)

    def using(self, **changes: Any) -> "Predicate":
        """A copy with other terms, or under another program's names.

        `fields` and `signals` map the names that the function uses to the program's. Any other keyword that
        is not a term maps one name, of either sort: `converged.using(region="ocean", residual="error")`.
        """
        terms = {key: changes.pop(key) for key in TERMS if key in changes}
        for key, value in changes.items():
            if not isinstance(value, str) or key in ("field", "signal"):
                raise TypeError(f'using() got "{key}", which is not a term{suggest(key, TERMS)}')
        for sort in ("fields", "signals"):
            terms[sort] = {**getattr(self, sort), **changes, **terms.get(sort, {})}
        return replace(self, **terms, copy=True)


@overload
def predicate(function: Function, /) -> Predicate: ...
@overload
def predicate(
    on: str = ...,
    region: Region = ...,
    once: bool = ...,
    *,
    latest: bool = ...,
    settle: bool = ...,
    every: float | None = ...,
    watch: Watch | None = ...,
    name: str | None = ...,
) -> Callable[[Function], Predicate]: ...
def predicate(
    on: Any = "consistent",
    region: Region = None,
    once: bool = False,
    *,
    latest: bool = False,
    settle: bool = False,
    every: float | None = None,
    watch: Watch | None = None,
    name: str | None = None,
) -> Any:
    """Makes `function(state, control)` a predicate, to be called on every new state of one kind.

    on      "consistent", "observed" or "step"
    region  the members whose states it sees: a region's name, or members; by default all
    once    retire it after the first call that signals
    latest  skip to the newest state that has arrived
    settle  skip states that predate the handling of its own last signals
    every   also call it on a timer, every so many seconds, with the newest state
    watch   `watch(changes)` gives one value for each state; call it only when that value changes
    """
    if callable(on):
        return predicate()(on)

    def decorate(function: Function) -> Predicate:
        label = name or str(getattr(function, "__name__", type(function).__name__))
        return Predicate(function, label, on, region, once, latest, settle, every, watch)

    return decorate


def on_signal(name: str) -> Callable[[Callable[[Any, "Control"], object]], Predicate]:
    """Makes `function(data, control)` take that signal from the hub, which then does not go on to the ranks."""
    if not isinstance(name, str):
        raise TypeError('name the signal, as in @synchro.on_signal("stop")')
    return lambda function: replace(predicate("observed")(function), takes=name)


def as_predicate(function: Function) -> Predicate:
    return function if isinstance(function, Predicate) else predicate(function)
