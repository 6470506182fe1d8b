"""Finds a size of the world that a program's module has kept, and that counts the synchronizer."""

import ast
import dis
import inspect
import os
from collections.abc import Iterator
from itertools import pairwise
from numbers import Number
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from synchro.core.errors import SynchroError
from synchro.runtime.strays import holds_synchronizer, parse, value_of
from synchro.runtime.world import WORLD

_SHARES = (Number, range, slice, list, tuple, dict, np.ndarray)
"""What a division of work can be."""
_LOADS, _STORES = ("LOAD_GLOBAL", "LOAD_NAME"), ("STORE_GLOBAL", "STORE_NAME")


def check_main(main: object) -> None:
    function = inspect.unwrap(getattr(main, "__func__", main))  # type: ignore[arg-type]
    if isinstance(function, FunctionType):
        check_code(function.__code__, function.__globals__)


def check_code(main: CodeType, names: dict[str, Any]) -> None:
    """Raises if `main`, or a function that it names, reads such a size or a value that was computed from it."""
    if WORLD.size == 1 or not (stale := _stale_names(names)):
        return
    reached = {code: list(dis.get_instructions(code)) for code in _reached(main, names)}
    renewed = {step.argval for steps in reached.values() for step in steps if step.opname in _STORES}
    for code, steps in reached.items():
        for name in _reads(steps):
            if name in stale and name not in renewed:
                raise SynchroError(
                    f'{code.co_qualname} uses "{name}", but {ast.unparse(stale[name])} at '
                    f"{os.path.basename(code.co_filename)}, line {stale[name].lineno}, counts the synchronizer, so "
                    "work that is divided by it would miss a share; use app.workers, or read the size from the comm "
                    "that main is given, or after app.run_rest()"
                )


def _stale_names(names: dict[str, Any]) -> dict[str, ast.expr]:
    """For each, the expression that read the size."""
    stale: dict[str, ast.expr] = {}

    def source(node: ast.AST) -> ast.expr | None:
        match node:
            case ast.BinOp(op=ast.Sub(), right=ast.Constant(value=1)) | ast.Compare():
                return None  # it allows for the synchronizer, or divides nothing
            case ast.Name(id=name):
                return stale.get(name)
            case ast.Attribute(attr="size") | ast.Call(func=ast.Attribute(attr="Get_size")):
                owner: Any = node.func if isinstance(node, ast.Call) else node
                if holds_synchronizer(value_of(owner.value, names)):
                    return node
        return next(filter(None, map(source, ast.iter_child_nodes(node))), None)

    for target, value in _assignments(parse(str(names.get("__file__"))).body):
        size = source(value)
        stale.pop(target, None)
        if size and isinstance(names.get(target), _SHARES):
            stale[target] = size
    return stale


def _assignments(statements: list[ast.stmt]) -> Iterator[tuple[str, ast.expr]]:
    """Each name that is assigned at module level, with its expression, in order."""
    for statement in statements:
        match statement:
            case ast.If(body=body) | ast.With(body=body) | ast.Try(body=body):
                yield from _assignments(body)
            case ast.AugAssign(target=ast.Name(id=name) as target, op=sign, value=value):
                yield name, ast.BinOp(target, sign, value)
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                yield from ((it.id, each) for it, each in zip(targets, values, strict=False) if type(it) is ast.Name)
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=value) | ast.Assign(targets=targets, value=value):
                yield from ((it.id, value) for it in targets if type(it) is ast.Name)


def _reached(main: CodeType, names: dict[str, Any]) -> Iterator[CodeType]:
    """The code of `main`, and of the functions and classes of its module that it can get to by name."""
    seen, pending = {main}, [main]
    while pending:
        yield (code := pending.pop())
        found = [each for each in code.co_consts if isinstance(each, CodeType)]
        for value in (names[name] for name in code.co_names if name in names):
            kind = value if isinstance(value, type) else type(value)
            own = kind.__module__ == names.get("__name__")
            for each in vars(kind).values() if own else [value]:
                if type(each) is FunctionType and getattr(each := inspect.unwrap(each), "__globals__", None) is names:
                    found.append(each.__code__)
        pending += set(found) - seen
        seen.update(found)


def _reads(steps: list[dis.Instruction]) -> Iterator[str]:
    """The globals that are read, other than to subtract 1."""
    for (step, operand), (_, operator) in pairwise(pairwise([*steps, steps[-1]])):
        if step.opname in _LOADS and not (operand.argval == 1 and operator.argrepr == "-"):
            yield step.argval
