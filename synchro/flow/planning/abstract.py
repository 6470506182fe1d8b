"""An abstract activity: the implementations that it may become, and how each is called."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from synchro.flow.planning.needs import Needs


@dataclass(frozen=True)
class Invocation:
    """Takes the arguments of the activity, and gives its result, in the same form whichever implementation it calls.

    sources   for a parameter, the position of its argument
    settings  values of other parameters; where both have one, these stand
    kept      the positions of the outputs that make up the result
    """

    function: Callable[..., Any]
    sources: Mapping[str, int]
    settings: Mapping[str, Any]
    outputs: tuple[type, ...]
    kept: tuple[int, ...]

    def __call__(self, *arguments: Any) -> Any:
        keywords = {key: arguments[position] for key, position in self.sources.items()}
        returned = self.function(**keywords | dict(self.settings))
        values = [returned] if len(self.outputs) == 1 or not isinstance(returned, tuple) else returned
        if self.outputs and (len(values) != len(self.outputs) or not all(map(_is_a, values, self.outputs))):
            found = ", ".join(type(value).__name__ for value in values)
            promised = ", ".join(output.__name__ for output in self.outputs)
            raise TypeError(f'"{self.function.__name__}" returned {found}, and its operation promises {promised}')
        kept = tuple(values[position] for position in self.kept)
        return kept if len(kept) > 1 else kept[0] if kept else None


class Abstraction:
    """The function of an abstract activity, until a plan puts one of these in its place."""

    def __init__(self, name: str, invocations: Sequence[Invocation]) -> None:
        self.__name__ = name
        self._invocations = invocations

    def __call__(self, *arguments: Any) -> Any:
        return self._invocations[0](*arguments)

    def __fingerprint__(self) -> Sequence[Invocation]:
        return self._invocations


class Candidate(NamedTuple):
    cores: int
    ranks: int | None
    needs: Needs
    invocation: Invocation
    settings: frozenset[str]
    """The parameters that a user may set until it starts."""


def _is_a(value: object, kind: type) -> bool:
    """Also by name: a class that was pickled before a resume is another object than the one defined after it."""
    names = {each.__qualname__ for each in type(value).__mro__}
    return isinstance(value, kind) or kind.__qualname__ in names or (kind is float and isinstance(value, int))
