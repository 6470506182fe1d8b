"""Recognises a call of the program's on COMM_WORLD, or on another communicator that holds the synchronizer."""

import ast
import inspect
import linecache
import operator
import os
import re
from functools import lru_cache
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
_PARTNERS = {"send": [1], "ssend": [1], "recv": [1], "probe": [0], "mprobe": [0]}
_PARTNERS |= {"sendrecv": [1, 4], "sendrecv_replace": [1, 3]}
"""The places of `dest` and `source` among the arguments."""
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mod: operator.mod}


class Stray(NamedTuple):
    where: str
    hopeless: bool
    """It needs the synchronizer, which will never join it."""


def stray_call(frame: FrameType) -> Stray | None:
    """What `frame`, the innermost of a blocked thread, is calling. mpi4py's own objects cannot be wrapped."""
    code = frame.f_code
    if not any(kind.match(name) for name in code.co_names for kind in (_COLLECTIVE, _PAIRED, _WAIT)):
        return None
    if not (call := _call(frame)) or not isinstance(method := call.func, ast.Attribute):
        return None
    where = f"in {ast.unparse(method)}() at {os.path.basename(code.co_filename)}, line {method.lineno}"
    if _WAIT.match(method.attr):  # a request does not tell its communicator
        known = [*frame.f_locals.values(), *frame.f_globals.values()]
        return Stray(where, False) if "COMM_WORLD" in code.co_names or any(map(holds_synchronizer, known)) else None
    names = frame.f_globals | dict(frame.f_locals)
    if (synchronizer := _synchronizer_in(value_of(method.value, names))) is None:
        return None
    if _PAIRED.match(method.attr):
        return Stray(where, any(_whole(each, names) == synchronizer for each in _partners(call, method.attr)))
    return Stray(where, True) if _COLLECTIVE.match(method.attr) else None


def _partners(call: ast.Call, method: str) -> list[ast.expr]:
    named = [each.value for each in call.keywords if each.arg in ("source", "dest")]
    return named + [each for place, each in enumerate(call.args) if place in _PARTNERS.get(method.lower(), ())]


def _whole(node: ast.expr, names: dict[str, object]) -> int | None:
    """The value of simple arithmetic on ranks and sizes, or None."""
    match node:
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _ARITHMETIC:
            first, second = _whole(left, names), _whole(right, names)
            return None if first is None or not second else int(_ARITHMETIC[type(sign)](first, second))
        case ast.Attribute(value=owner, attr="rank" | "size" as what) if holds_synchronizer(value_of(owner, names)):
            return int(getattr(value_of(owner, names), what))
    value = node.value if isinstance(node, ast.Constant) else value_of(node, names)
    return value if type(value) is int else None


def parse(file: str) -> ast.Module:
    """The tree is shared, and must not be changed."""
    return _tree("".join(linecache.getlines(file)))


@lru_cache(maxsize=8)
def _tree(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):  # the file has changed since it was loaded
        return ast.Module([], [])


def _call(frame: FrameType) -> ast.Call | None:
    _, line, _, column = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    for node in ast.walk(parse(frame.f_code.co_filename)):
        if isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == (line, column):
            return node
    return None


def value_of(node: ast.expr, names: dict[str, object]) -> object:
    """Of a dotted name. It runs none of the program's code."""
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(value_of(node.value, names), node.attr, None)
    return names.get(node.id) if isinstance(node, ast.Name) else None


def holds_synchronizer(value: object) -> bool:
    return _synchronizer_in(value) is not None


def _synchronizer_in(value: object) -> int | None:
    """Its rank there, if this is a communicator that holds it."""
    if not issubclass(type(value), MPI.Intracomm) or WORLD.size == 1 or not value:
        return None
    assert isinstance(value, MPI.Intracomm)
    world, group = WORLD.group, value.group
    try:
        [rank] = world.Translate_ranks([world.size - 1], group)
        return None if rank == MPI.UNDEFINED else rank
    finally:
        world.Free()
        group.Free()
