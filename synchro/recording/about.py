"""What a recording says of a predicate, so that a reader can tell why it signalled."""

import inspect
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from synchro.core.predicate import Predicate

_MAX_SETTINGS = 8
_MAX_FUNCTIONS = 20


def about(predicate: Predicate, fields: Container[str]) -> dict[str, str]:
    function = predicate.function
    if not inspect.isfunction(function):
        return {"name": predicate.name}
    code, settings = function.__code__, dict(_settings([function, predicate.watch], fields))
    return {
        "name": predicate.name,
        "source": f"{Path(code.co_filename).name}:{code.co_firstlineno}",
        "purpose": " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split()),
        "settings": ", ".join(f"{name}={value!r}" for name, value in sorted(settings.items())[:_MAX_SETTINGS]),
    }


def _settings(functions: list[Any], fields: Container[str]) -> Iterator[tuple[str, object]]:
    """The numbers and field names that they take from around them. Any other text might be a secret."""
    for function in functions:
        if inspect.isfunction(function):
            with suppress(ValueError):  # a variable that is not yet assigned
                variables = inspect.getclosurevars(function)
                for name, value in {**variables.globals, **variables.nonlocals}.items():
                    small = type(value) is float or (type(value) is int and abs(value) < 2**64)
                    if small or (type(value) is str and value in fields):
                        yield name, value
                if len(functions) < _MAX_FUNCTIONS:
                    functions += filter(inspect.isfunction, variables.nonlocals.values())
