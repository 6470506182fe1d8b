"""Knows a balanced run and a search by their fields, which are all that a recording says of them."""

import math
from typing import Any

import numpy as np

from synchro.core.fields import Schema
from synchro.core.rows import Array

BOOKKEEPING = ("idle", "resting", "phase", "pause")
"""The balancer's fields that the views show as a member's state."""
_BALANCE = ("load", "sent", "received", *BOOKKEEPING)
_SEARCH = ("best", "bound", "nodes", "open")


def is_balanced(schema: Schema) -> bool:
    return all(name in schema.columns for name in _BALANCE)


def search_sign(schema: Schema) -> int:
    """1 for a search that minimises, -1 for one that maximises, and 0 for any other run."""
    if not is_balanced(schema) or not all(name in schema.columns for name in _SEARCH):
        return 0
    signs: dict[Any, int] = {math.inf: 1, -math.inf: -1}
    return signs.get(schema.fields["best"].initial, 0)


def shown_fields(schema: Schema) -> list[str]:
    if not is_balanced(schema):
        return list(schema.fields)
    return [*(name for name in schema.fields if name not in _BALANCE), "load", "sent", "received"]


def gaps(best: Any, bound: Any) -> Array:
    """As a search's result defines the gap; NaN while it is infinite."""
    with np.errstate(invalid="ignore"):
        gap = np.abs(np.subtract(best, bound)) / np.maximum(1, np.abs(best))
    return np.where(np.equal(best, bound), 0.0, np.where(np.isfinite(gap), gap, np.nan))
