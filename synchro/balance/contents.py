"""Digests any graph of objects, alike in every process that has made it alike."""

import copyreg
import hashlib
from collections.abc import Callable, Iterable
from itertools import chain
from types import CodeType, MappingProxyType
from typing import Any

import numpy as np

from synchro.storage import encode

Parts = Callable[[Any], Iterable[Any]]

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, np.int64, np.float64})
_PIECE = 1 << 16


def is_leaf(value: Any) -> bool:
    return type(value) in _ATOMS or (type(value) is tuple and _ATOMS.issuperset(map(type, value)))


def graph_digest(root: Any, parts: Parts, names: dict[int, str]) -> bytes:
    """Visits each object once. One whose id is in `names` counts as its name, unless it is `root`."""
    if is_leaf(root):
        return hashlib.sha256(encode([root])).digest()
    whole, queue, places = hashlib.sha256(), [root], {id(root): 0}

    def link(part: Any) -> list[int | str]:
        if id(part) not in places:
            if id(part) in names:
                return [names[id(part)]]
            places[id(part)] = len(queue)
            queue.append(part)
        return [places[id(part)]]

    for value in queue:  # it grows, and keeps its objects alive, so that no id comes twice
        links = [part if is_leaf(part) else link(part) for part in parts(value)]
        whole.update(encode([type(value).__qualname__, links]))
    return whole.digest()


def parts_of(value: Any) -> list[Any] | None:
    """What it is made of, as pickle sees it but in a fixed order. None if it cannot tell."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=_order)
    if isinstance(value, np.ndarray) and type(value) in (np.ndarray, np.memmap):
        return [str(value.dtype), value.shape, *(value.flat if value.dtype.hasobject else [_digest(value)])]
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, *value.co_consts]
    if type(value) in (dict, MappingProxyType):
        # One that was filled from a set of strings has another order in each process.
        plain = all(is_leaf(key) or type(key) is frozenset for key in value)
        return [each for key in (sorted(value, key=_order) if plain else value) for each in (key, value[key])]
    if type(value) in (list, tuple):
        return list(value)
    try:
        reduce = copyreg.dispatch_table.get(type(value))
        recipe: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(recipe, str):
            return [recipe]
        _, arguments, state, items, pairs = [*recipe, None, None, None][:5]
        given = [each for each in arguments or () if each is not type(value)]
        return [*given, state, list(items or ()), dict(pairs or ())]
    except Exception:  # any object may be here, such as an open file or a solver's model
        return None


def attributes_of(value: object) -> dict[str, Any]:
    state = object.__getstate__(value)  # the dict, or a pair of it and the slots
    parts = state if isinstance(state, tuple) else [state]
    return dict(chain.from_iterable(part.items() for part in parts if isinstance(part, dict)))


def _digest(array: Any) -> bytes:
    """In pieces, since the array may be larger than the memory."""
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    whole = hashlib.sha256()
    for piece in np.nditer(array, flags, order="C", buffersize=_PIECE):
        whole.update(np.asarray(piece).tobytes())
    return whole.digest()


def _order(value: Any, depth: int = 2) -> bytes:
    """Sorts objects by the plain data nearest to them, since their addresses differ between processes."""
    if is_leaf(value):
        return encode(value)
    if not depth:
        return b""
    if isinstance(value, set | frozenset):
        return b"".join(sorted(_order(each, depth - 1) for each in value))
    return b"".join(_order(each, depth - 1) for each in parts_of(value) or ())
