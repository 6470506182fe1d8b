"""What an activity asks of the resource that runs it."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from synchro.core.errors import suggest
from synchro.flow.planning.values import PlanningError, caseless_names, checked, names, size, text


def _number(wanted: str, most: float = 1e15) -> Callable[[Any], Any]:
    return checked(wanted, lambda value: isinstance(value, int | float) and 0 <= value <= most)


_KEYS: dict[str, Callable[[Any], Any]] = {
    "memory": size,
    "software": caseless_names,
    "resource": names,
    "seconds": _number("a number of seconds"),
    "within": _number("a number of seconds"),
    "reliability": _number("a share from 0 to 1", most=1),
    "output": size,
    "affinity": text,
    "together": text,
}


class Needs:
    """Every one is optional.

    memory       such as "4 GB"
    software     names that the resource must list
    resource     the name of the resource to use, or several to choose from
    seconds      an estimate of the duration at speed 1, until the history knows better
    within       a resource that is predicted to take more seconds is ruled out
    reliability  a resource on which a smaller share of the last 72 hours' attempts succeeded is ruled out
    output       the size of what it hands to each activity that follows
    affinity     activities with the same label run on the same resource
    together     activities with the same label start at the same time, or not at all
    """

    memory: float = 0
    software: frozenset[str] = frozenset()
    resource: frozenset[str] | None = None
    seconds: float | None = None
    within: float | None = None
    reliability: float = 0
    output: float = 0
    affinity: str | None = None
    together: str | None = None

    def __init__(self, **needs: str | float | Iterable[str] | None) -> None:
        for key, value in needs.items():
            if key not in _KEYS:
                raise PlanningError(f'"{key}" is not a need{suggest(key, _KEYS)}')
            try:
                if value is not None:
                    setattr(self, key, _KEYS[key](value))
            except ValueError as error:
                raise PlanningError(f"the need {key} is {value!r}; give {error}") from None

    @property
    def bind(self) -> bool:
        """Whether any of them is more than an estimate."""
        return bool(vars(self).keys() - {"seconds", "output"})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Needs) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(frozenset(vars(self).items()))

    def __or__(self, other: "Needs") -> "Needs":
        """Where both name a need, the other's stands."""
        both = Needs()
        vars(both).update(vars(self) | vars(other))
        return both


class Way(NamedTuple):
    """One way to do an activity: its command, or one implementation of its operation."""

    kind: str
    """What its durations are filed under."""
    family: str
    """The program or function. Its other uses give a first guess of the duration."""
    cores: int
    needs: Needs
    implementation: str | None = None
    traced: bool = False
    """Its seconds come from a trace. The history neither overrules them nor learns from a replay."""
