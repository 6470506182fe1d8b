"""Recognises a call of the program's on COMM_WORLD, or on another communicator that holds the synchronizer."""

import ast
import inspect
import linecache
import os
import re
from itertools import islice
from types import FrameType
from typing import NamedTuple

from mpi4py import MPI

from synchro.runtime.world import WORLD

_COLLECTIVE = re.compile(
    r"(barrier|bcast|(all)?gatherv?|scatterv?|alltoall[vw]?|(all)?reduce|reduce_scatter\w*|(ex)?scan"
    r"|dup|clone|split|split_type|sub|create|create_cart|create_graph|create_dist_graph\w*)$",
    re.IGNORECASE,
)
_PAIRED = re.compile(r"(s?send|recv|sendrecv\w*|m?probe|neighbor_\w+)$", re.IGNORECASE)
_WAIT = re.compile(r"wait(all|any|some)?$", re.IGNORECASE)


class Stray(NamedTuple):
    where: str
    hopeless: bool
    """It is a collective, which the synchronizer will never join."""


def stray_call(frame: FrameType) -> Stray | None:
    """What `frame`, the innermost of a blocked thread, is calling. mpi4py's own objects cannot be wrapped."""
    code = frame.f_code
    if not any(kind.match(name) for name in code.co_names for kind in (_COLLECTIVE, _PAIRED, _WAIT)):
        return None
    if not (method := _method(frame)):
        return None
    where = f"in {ast.unparse(method)}() at {os.path.basename(code.co_filename)}, line {method.lineno}"
    if _WAIT.match(method.attr):  # a request does not tell its communicator
        known = [*frame.f_locals.values(), *frame.f_globals.values()]
        return Stray(where, False) if "COMM_WORLD" in code.co_names or any(map(_holds_synchronizer, known)) else None
    hopeless = bool(_COLLECTIVE.match(method.attr))
    if (hopeless or _PAIRED.match(method.attr)) and _holds_synchronizer(
        _value(method.value, frame.f_globals | dict(frame.f_locals))
    ):
        return Stray(where, hopeless)
    return None


def stale_size(function: object) -> str | None:
    """What to say if the function's module has kept the size of the world, and so counts the synchronizer."""
    names = getattr(inspect.unwrap(function), "__globals__", {})  # type: ignore[arg-type]
    if WORLD.size == 1 or not any(type(value) is int and value == WORLD.size for value in names.values()):
        return None
    for statement in _parse(file := str(names.get("__file__"))).body:
        match statement:
            case ast.Assign(value=ast.Tuple(elts=values)):
                pass
            case ast.Assign(value=value):
                values = [value]
            case _:
                continue
        for value in values:
            size = value.func if isinstance(value, ast.Call) else value
            if not (isinstance(size, ast.Attribute) and size.attr in ("size", "Get_size")):
                continue
            if _holds_synchronizer(_value(size.value, names)):
                return (
                    f"{ast.unparse(value)} at {os.path.basename(file)}, line {value.lineno}, counts the synchronizer, "
                    "so work that is divided by it misses a share; use comm.size in main, app.workers or app.run_rest()"
                )
    return None


def _parse(file: str) -> ast.Module:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, RecursionError):  # the file has changed since it was loaded
        return ast.Module([], [])


def _method(frame: FrameType) -> ast.Attribute | None:
    _, line, _, column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    for node in ast.walk(_parse(frame.f_code.co_filename)):
        if isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == (line, column):
            return node.func if isinstance(node.func, ast.Attribute) else None
    return None


def _value(node: ast.expr, names: dict[str, object]) -> object:
    """Of a dotted name. It runs none of the program's code."""
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(_value(node.value, names), node.attr, None)
    return names.get(node.id) if isinstance(node, ast.Name) else None


def _holds_synchronizer(value: object) -> bool:
    if not issubclass(type(value), MPI.Intracomm) or WORLD.size == 1 or not value:
        return False
    assert isinstance(value, MPI.Intracomm)
    world, group = WORLD.group, value.group
    try:
        return world.Translate_ranks([world.size - 1], group) != [MPI.UNDEFINED]
    finally:
        world.Free()
        group.Free()
