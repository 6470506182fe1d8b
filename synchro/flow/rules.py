"""Ripple-down rules, which choose a sub-flow from the context in which it is needed."""

from collections.abc import Callable, Iterator
from typing import Any

from synchro.flow.net import FlowError

Body = Callable[..., Any]


class Rules:
    """A conclusion, and the exceptions to it. The first exception whose condition holds overrides it, and so on down.

    A conclusion is the body of a sub-flow: `body(flow, context)`. Since a new rule goes after all others of its
    parent, it changes the choice only for contexts that ended at that parent.
    """

    def __init__(self, default: Body | None = None) -> None:
        self.body = default
        self._exceptions: list[tuple[Callable[[Any], object], Rules]] = []

    def add(self, condition: Callable[[Any], object], body: Body) -> "Rules":
        """Returns the new rule, which can be given exceptions of its own."""
        if not (callable(condition) and callable(body)):
            raise FlowError("a rule is a condition, `condition(context)`, and a conclusion, `body(flow, context)`")
        self._exceptions.append((condition, rule := Rules(body)))
        return rule

    def choose(self, context: Any) -> Body | None:
        rule = self
        while exception := next((each for condition, each in rule._exceptions if condition(context)), None):
            rule = exception
        return rule.body

    def conclusions(self) -> Iterator[Body]:
        if self.body:
            yield self.body
        for _, rule in self._exceptions:
            yield from rule.conclusions()

    def __fingerprint__(self) -> tuple[Any, ...]:
        return getattr(self.body, "__name__", None), self._exceptions
