"""Short texts for values that may be huge: arrays, objects and the data of signals."""

import reprlib
from typing import Any

import numpy as np

from synchro.core import codec

LONGEST = 200
_FEW = 6
_WORTH_DECODING = 1 << 20

_short = reprlib.Repr()
_short.maxlevel, _short.maxstring, _short.maxother = 3, 100, 100


def preview(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size > _FEW:
        span = f"{value.min():.5g} to {value.max():.5g}" if value.dtype.kind in "iuf" else value.dtype.name
        return f"{span} [{'x'.join(map(str, value.shape))}]"
    try:
        text = _short.repr(value.tolist() if isinstance(value, (np.ndarray, np.generic)) else value)
    except ValueError:  # Python refuses to spell an integer of thousands of digits
        return "a very long number"
    return text if len(text) <= LONGEST else text[: LONGEST - 3] + "..."


def preview_data(encoded: bytes) -> str:
    """Of a signal's data; empty if it has none."""
    if len(encoded) > _WORTH_DECODING:
        return f"{len(encoded):,} bytes"
    data = codec.decode(encoded)
    return "" if data is None else preview(data)
