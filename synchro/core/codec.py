"""The one codec. A value comes back as it was, or `encode` refuses it."""

import re
from typing import Any

import msgpack
import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

MAX_BYTES = 1 << 30
MAX_DEPTH = 200


class EncodeError(TypeError):
    """The codec cannot carry this value unchanged."""


class DecodeError(ValueError):
    """These bytes were not made by `encode`."""


class _Kind:
    """Heads a list that stands for another type. Nesting thus stays in one pass of the unpacker."""

    def __init__(self, build: Any) -> None:
        self.build = build


def _array(parts: list[Any]) -> Any:
    descriptor, shape, data = parts
    dtype = descr_to_dtype(descriptor)
    return np.frombuffer(bytearray(data), dtype).reshape(shape) if data else np.zeros(shape, dtype)


# The position in this table is the stored extension code: add at the end only.
_KINDS = [
    _Kind(tuple),
    _Kind(set),
    _Kind(frozenset),
    _Kind(lambda parts: complex(*parts)),
    _Kind(lambda parts: int(parts[0], 16)),
    _Kind(lambda parts: range(*parts)),
    _Kind(_array),
    _Kind(lambda parts: _array(parts)[()]),
]
_TUPLE, _SET, _FROZENSET, _COMPLEX, _BIG, _RANGE, _ARRAY, _SCALAR = (
    msgpack.ExtType(code, b"") for code in range(len(_KINDS))
)
_COLLECTIONS: dict[type, Any] = {tuple: _TUPLE, set: _SET, frozenset: _FROZENSET}
_LOOKALIKES = (bytearray, memoryview, msgpack.ExtType, msgpack.Timestamp)
_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_BINARY_OR_EXTENSION = re.compile(rb"[\xc4-\xc9\xd4-\xd8]")


def _refusal(value: Any) -> EncodeError:
    return EncodeError(
        f"a value of type {type(value).__qualname__} would not come back as it was; use None, bool, int, "
        "float, complex, str, bytes, list, tuple, set, dict, range, or NumPy scalars and arrays without objects"
    )


def _as_list(value: Any) -> list[Any]:
    kind = type(value)
    if kind in _COLLECTIONS:
        return [_COLLECTIONS[kind], *value]
    if kind is int:
        return [_BIG, hex(value)]
    if kind is complex:
        return [_COMPLEX, value.real, value.imag]
    if kind is range:
        return [_RANGE, value.start, value.stop, value.step]
    if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        array = np.asarray(value)
        head = _ARRAY if kind is np.ndarray else _SCALAR
        return [head, dtype_to_descr(array.dtype), list(array.shape), array.tobytes()]
    raise _refusal(value)


def _refuse_lookalikes(value: Any) -> None:
    """msgpack takes a few types without asking us, and returns them as others."""
    pending = [value]
    while pending:
        kind = type(item := pending.pop())
        if kind in _LOOKALIKES:
            raise _refusal(item)
        if kind is dict:
            pending += (list(item), list(item.values()))
        elif (kind is list or kind in _COLLECTIONS) and not _PLAIN.issuperset(map(type, item)):
            pending += item


def encode(value: Any) -> bytes:
    try:
        data: bytes = msgpack.packb(
            value, default=_as_list, strict_types=True, unicode_errors="surrogatepass"
        )
    except ValueError as error:
        raise EncodeError(
            f"the value contains itself, nests deeper than {MAX_DEPTH} levels, or is too large ({error})"
        ) from None
    if len(data) > MAX_BYTES:
        raise EncodeError(f"the value takes {len(data):,} bytes, and the limit is {MAX_BYTES:,}")
    if type(value) not in _PLAIN and _BINARY_OR_EXTENSION.search(data):
        _refuse_lookalikes(value)
    return data


def _from_list(items: list[Any]) -> Any:
    return items[0].build(items[1:]) if items and type(items[0]) is _Kind else items


def _kind(code: int, _: bytes) -> _Kind:
    return _KINDS[code]


def decode(data: bytes | bytearray | memoryview) -> Any:
    try:
        return msgpack.unpackb(
            data, ext_hook=_kind, list_hook=_from_list, strict_map_key=False, unicode_errors="surrogatepass"
        )
    except Exception as error:
        raise DecodeError(f"not an encoded value ({type(error).__name__}: {error})") from error
