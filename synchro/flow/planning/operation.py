"""What an operation means, and the implementations that can carry it out."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, get_args, get_origin

from synchro.flow.planning.needs import Needs
from synchro.flow.planning.values import PlanningError, names

Goal = type | str
"""A value of a class, or an effect."""


@dataclass(frozen=True, eq=False)
class Implementation:
    name: str
    function: Callable[..., Any]
    cores: int
    ranks: int | None
    needs: Needs


@dataclass(eq=False)
class Operation:
    """Parameters without a default are its inputs, and the others its settings."""

    name: str
    inputs: dict[str, type]
    outputs: tuple[type, ...]
    settings: dict[str, Any]
    requires: tuple[str, ...]
    effects: tuple[str, ...]
    needs: Needs
    """Its groups, which all its implementations share."""
    implementations: list[Implementation] = field(default_factory=list)

    @classmethod
    def described_by(
        cls, function: Callable[..., Any], requires: Iterable[str], effects: Iterable[str], needs: Needs
    ) -> "Operation":
        if not inspect.isfunction(function):
            raise PlanningError(f"{function!r} is not a function; an operation takes its name from one")
        name = function.__name__
        try:
            signature = inspect.signature(function, eval_str=True)
        except NameError as error:
            raise PlanningError(f'an annotation of the operation "{name}" cannot be read: {error}') from None
        try:
            required, brought = sorted(names(requires)), sorted(names(effects))
        except ValueError as error:
            raise PlanningError(f'requires and effects of the operation "{name}" are each {error}') from None

        def a_class(annotation: Any, what: str) -> type:
            if annotation in (signature.empty, Any) or not isinstance(annotation, type):
                raise PlanningError(f'{what} of the operation "{name}" must be annotated with a class')
            return annotation

        inputs, settings = {}, {}
        for key, parameter in signature.parameters.items():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise PlanningError(f'the operation "{name}" must take its parameter "{key}" by name')
            if parameter.default is parameter.empty:
                inputs[key] = a_class(parameter.annotation, f'the input "{key}"')
            else:
                settings[key] = parameter.default
        returned = signature.return_annotation
        parts = get_args(returned) if get_origin(returned) is tuple else () if returned is None else (returned,)
        if not parts and not brought:
            raise PlanningError(f'the operation "{name}" has neither an output nor an effect')
        outputs = tuple(a_class(part, "each output") for part in parts)
        return cls(name, inputs, outputs, settings, tuple(required), tuple(brought), needs)

    @property
    def wants(self) -> list[Goal]:
        return list(dict.fromkeys([*self.inputs.values(), *self.requires]))

    @property
    def gives(self) -> set[Goal]:
        return {*(base for output in self.outputs for base in output.__mro__), *self.effects}

    @property
    def seconds(self) -> float:
        return min(
            (1 if each.needs.seconds is None else each.needs.seconds for each in self.implementations), default=1
        )

    def position_of(self, kind: type) -> int:
        """Of the output that is of this class; failing that, of the one that is of a subclass."""
        fitting = [position for position, output in enumerate(self.outputs) if kind in output.__mro__]
        fitting = [position for position in fitting if self.outputs[position] is kind] or fitting
        if len(fitting) > 1:
            raise PlanningError(f'{kind.__name__} is needed, and several outputs of "{self.name}" would do')
        return fitting[0]

    def implementation(
        self, function: Callable[..., Any] | None = None, /, *, cores: int = 1, ranks: int | None = None, **needs: Any
    ) -> Any:
        """Decorates another function that does the same, with the same parameters."""
        own = Needs(**needs)
        if own.affinity or own.together:
            raise PlanningError(f'affinity and together belong to the operation "{self.name}", not an implementation')

        def add(function: Callable[..., Any]) -> Callable[..., Any]:
            self.add(function, cores, ranks, own)
            return function

        return add(function) if function else add

    def add(self, function: Callable[..., Any], cores: int, ranks: int | None, needs: Needs) -> None:
        name = function.__name__
        for key, count in (("cores", cores), ("ranks", 1 if ranks is None else ranks)):
            if type(count) is not int or count < 1:
                raise PlanningError(f'"{name}" has {key}={count!r}; give a whole number, 1 or more')
        if any(each.name == name for each in self.implementations):
            raise PlanningError(f'the operation "{self.name}" has two implementations called "{name}"')
        try:
            inspect.signature(function).bind(**self.inputs, **self.settings)
        except TypeError as error:
            raise PlanningError(f'"{name}" must take the parameters of the operation "{self.name}": {error}') from None
        self.implementations.append(Implementation(name, function, cores, ranks, self.needs | needs))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """The first implementation, called here and now."""
        return self.implementations[0].function(*arguments, **keywords)


def label(goal: Goal) -> str:
    return f'the effect "{goal}"' if isinstance(goal, str) else goal.__name__
