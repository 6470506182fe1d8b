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
    if (hopeless or _PAIRED.match(method.attr)) and _holds_synchronizer(_value(method.value, frame)):
        return Stray(where, hopeless)
    return None


def _method(frame: FrameType) -> ast.Attribute | None:
    _, line, _, column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except (SyntaxError, ValueError, RecursionError):  # the file has changed since it was loaded
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == (line, column):
            return node.func if isinstance(node.func, ast.Attribute) else None
    return None


def _value(node: ast.expr, frame: FrameType) -> object:
    """Of a dotted name. It runs none of the program's code."""
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(_value(node.value, frame), node.attr, None)
    return frame.f_locals.get(node.id, frame.f_globals.get(node.id)) if isinstance(node, ast.Name) else None


def _holds_synchronizer(value: object) -> bool:
    if not issubclass(type(value), MPI.Intracomm) or MPI.COMM_WORLD.size == 1 or not value:
        return False
    assert isinstance(value, MPI.Intracomm)
    world, group = MPI.COMM_WORLD.group, value.group
    try:
        return world.Translate_ranks([world.size - 1], group) != [MPI.UNDEFINED]
    finally:
        world.Free()
        group.Free()
