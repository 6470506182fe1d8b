"""The one codec. A value comes back as it was, or `encode` refuses it."""

import re
from functools import cache
from importlib import import_module
from typing import Any

import msgpack

MAX_BYTES = 1 << 30
MAX_DEPTH = 200

Buffer = bytes | bytearray | memoryview


class EncodeError(TypeError):
    """The codec cannot carry this value unchanged."""


class DecodeError(ValueError):
    """These bytes were not made by `encode`."""


class _Kind:
    """Heads a list that stands for another type. Nesting thus stays in one pass of the unpacker."""

    def __init__(self, build: Any) -> None:
        self.build = build


@cache
def _numpy() -> Any:
    """On first use, since its import takes longer than a short flow does."""
    return import_module("numpy")


def _array(parts: list[Any]) -> Any:
    descriptor, shape, data = parts
    np = _numpy()
    if type(shape) is not list or isinstance(descriptor, np.ndarray):  # a few bytes can make an array of any length
        raise ValueError("an array in place of a shape or a type")
    dtype = np.lib.format.descr_to_dtype(descriptor)
    if dtype.itemsize:
        return np.frombuffer(bytearray(memoryview(data)), dtype).reshape(shape)
    return np.zeros(shape, dtype)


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
    _Kind(lambda parts: _numpy().str_(str.__str__(*parts))),
    _Kind(lambda parts: _numpy().bytes_(bytes.__bytes__(*parts))),
]
_TUPLE, _SET, _FROZENSET, _COMPLEX, _BIG, _RANGE, _ARRAY, _SCALAR, _NUMPY_STR, _NUMPY_BYTES = (
    msgpack.ExtType(code, b"") for code in range(len(_KINDS))
)
_COLLECTIONS: dict[type, Any] = {tuple: _TUPLE, set: _SET, frozenset: _FROZENSET}
_LOOKALIKES = (bytearray, memoryview, msgpack.ExtType, msgpack.Timestamp)
_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_packers: list[Any] = []
"""Those not in use, since making one takes longer than most values do."""
_KEPT_BYTES = 8 << 20
"""A packer never gives memory back, and fresh memory takes many times longer to fill."""
_BINARY_OR_EXTENSION = re.compile(rb"[\xc4-\xc9\xd4-\xd8]")
_EMPTY_EXTENSION = b"\xc7\x00"


def _refusal(value: Any) -> EncodeError:
    return EncodeError(
        f"a value of type {type(value).__qualname__} would not come back as it was; use None, bool, int, "
        "float, complex, str, bytes, list, tuple, set, dict, range, or plain NumPy scalars and arrays "
        "without objects"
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
    np = _numpy()
    # These two would lose their trailing NULs on the way through an array.
    if kind is np.str_:
        return [_NUMPY_STR, str.__str__(value)]
    if kind is np.bytes_:
        return [_NUMPY_BYTES, bytes.__bytes__(value)]
    if kind is np.ndarray or isinstance(value, np.generic):
        array = np.asarray(value)
        if kind in (np.ndarray, array.dtype.type) and (descriptor := _describe(array.dtype)) is not None:
            head = _ARRAY if kind is np.ndarray else _SCALAR
            return [head, descriptor, list(array.shape), _contents(array)]
    raise _refusal(value)


def _contents(array: Any) -> Buffer:
    direct = array.nbytes > 4096 and array.flags.c_contiguous
    contents: Buffer = array.reshape(-1).view("u1").data if direct else array.tobytes()
    return contents


def _describe(dtype: Any) -> Any:
    """What `descr_to_dtype` makes this type from, or None if nothing does."""
    if dtype.hasobject or dtype.metadata:
        return None
    if dtype.char in "qQ":  # by size alone, a long long would come back as a long
        return dtype.str[0] + dtype.char
    if dtype.kind in "biufc":
        return dtype.str
    npy = _numpy().lib.format
    try:
        descriptor = npy.dtype_to_descr(dtype)
    except ValueError:  # its fields overlap or are out of order
        return None
    back = npy.descr_to_dtype(descriptor)
    return descriptor if back == dtype and back.type is dtype.type else None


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
    data = pack(value)
    if type(value) not in _PLAIN and _BINARY_OR_EXTENSION.search(data):
        _refuse_lookalikes(value)
    return data


def pack(value: Any) -> bytes:
    """A quicker `encode`, for a value whose parts are plain, or have been through the codec before."""
    try:
        packer = _packers.pop()
    except IndexError:
        packer = msgpack.Packer(default=_as_list, strict_types=True, unicode_errors="surrogatepass", autoreset=False)
    try:
        packer.pack([value])  # msgpack packs one level deeper than it unpacks, and the list uses that level up
    except BufferError:
        raise _refusal(memoryview(b"")) from None
    except ValueError as error:
        raise EncodeError(
            f"the value contains itself, nests deeper than {MAX_DEPTH} levels, or is too large ({error})"
        ) from None
    data: bytes = packer.getbuffer()[1:].tobytes()
    if len(data) <= _KEPT_BYTES:
        packer.reset()
        _packers.append(packer)
    if len(data) > MAX_BYTES:
        raise EncodeError(f"the value takes {len(data):,} bytes, and the limit is {MAX_BYTES:,}")
    return data


def decode(data: Buffer) -> Any:
    unused: list[_Kind] = []

    def kind(code: int, _: bytes) -> _Kind:
        unused.append(_KINDS[code])
        return unused[-1]

    def from_list(items: list[Any]) -> Any:
        return unused.pop().build(items[1:]) if items and type(items[0]) is _Kind else items

    unmarked = type(data) is bytes and len(data) < 256 and _EMPTY_EXTENSION not in data
    try:
        value = msgpack.unpackb(
            data,
            ext_hook=kind,
            list_hook=None if unmarked else from_list,
            max_ext_len=0,  # ours are empty, and msgpack would build its own timestamps without asking
            strict_map_key=False,
            unicode_errors="surrogatepass",
        )
    except Exception as error:
        raise DecodeError(f"not an encoded value ({type(error).__name__}: {error})") from error
    if unused:
        raise DecodeError("not an encoded value (a type marker heads no list)")
    return value
