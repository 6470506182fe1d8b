"""The data that a problem's code reads from outside its own plain attributes, where an instance often lives."""

import dis
import inspect
import os
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType
from typing import Any

from synchro.search.problem import Problem

_RUNTIME = ("synchro", "mpi4py", "pybnb", "logging", "builtins", "abc", "typing")


def surroundings(subject: object) -> Iterator[tuple[str, Any]]:
    """By name: class attributes, the variables that methods read, and the attributes of objects among all these.

    Text is left out, since it is mostly a name or a path, which may differ between programs with one problem.
    """
    classes = [each for each in reversed(type(subject).__mro__) if not _is_runtime(each)]
    members = {name: value for each in classes for name, value in vars(each).items() if not name.startswith("__")}
    own = getattr(subject, "__dict__", {})
    found = {f"attribute {name}": value for name, value in (members | own).items()}
    functions = [each.__func__ if isinstance(each, classmethod | MethodType) else each for each in found.values()]
    for function in functions:  # it grows by the functions that these call
        if isinstance(function := inspect.unwrap(function) if callable(function) else None, FunctionType):
            for name, value in _variables(function):
                if f"variable {name}" not in found:
                    found[f"variable {name}"] = value
                    functions += [value] * (getattr(value, "__module__", None) == function.__module__)
    plain = {f"attribute {name}" for name in [*own, *dir(Problem)]}
    for name, value in found.items():
        if not (callable(value) or isinstance(value, str) or value is os.environ or inspect.ismodule(value)):
            parts = {} if _is_runtime(type(value)) else getattr(value, "__dict__", {})
            yield from ((f"{name}.{part}", each) for part, each in parts.items() if not isinstance(each, str))
            if name not in plain:
                yield name, value


def _is_runtime(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _RUNTIME


def _variables(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name in _globals_read(function.__code__):
        if name in function.__globals__:
            yield name, function.__globals__[name]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            yield name, cell.cell_contents


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_read(constant)
