"""Compares the data of two processes, or two runs, without having both at hand."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from types import SimpleNamespace
from typing import Any

from synchro.storage import encode

UNKNOWN = ""
"""In place of a mark, it agrees with any other, and with none."""


def difference(theirs: Mapping[Any, Any], ours: Mapping[Any, Any]) -> str | None:
    """The first key whose values differ."""
    pairs = {key: (theirs.get(key), ours.get(key)) for key in {*theirs, *ours}}
    return min((str(key) for key, pair in pairs.items() if pair[0] != pair[1] and UNKNOWN not in pair), default=None)


def digest(value: Any) -> str:
    return hashlib.sha256(encode(_canonical(value))).hexdigest()


def _canonical(value: Any) -> Any:
    """As plain data, in an order that is the same in every process; that of a set of strings is not."""
    if isinstance(value, (set, frozenset)):
        return sorted(encode(_canonical(each)) for each in value)
    if isinstance(value, Mapping):
        return sorted(encode(_canonical(item)) for item in value.items())
    if isinstance(value, (list, tuple)):
        flat = {int, float, str}.issuperset(map(type, value))
        return list(value) if flat else [_canonical(each) for each in value]
    if is_dataclass(value) and not isinstance(value, type):
        return [_canonical(getattr(value, field.name, None)) for field in fields(value)]
    return _canonical(vars(value)) if isinstance(value, SimpleNamespace) else value
