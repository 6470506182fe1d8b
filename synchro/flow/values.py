"""How the values of tokens are stored, and how definitions and items are told apart from one run to the next."""

import contextlib
import re
import sys
import zlib
from _blake2 import blake2b  # hashlib would load OpenSSL
from collections.abc import Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from synchro.core import codec
from synchro.flow.net import FlowError

MAX_BYTES = 256 << 20
DIGEST_BYTES = 8
_PLAIN = frozenset({type(None), bool, int, float, str})
_ENCODED, _PICKLED = b"e", b"p"
_OWN = ("__flow__", "__main__")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def store(value: Any) -> Any:
    """A scalar as it is, and anything else as bytes. Only what the codec refuses is pickled."""
    return value if type(value) in _PLAIN else dump(value)


def dump(value: Any) -> bytes:
    try:
        data = _ENCODED + codec.encode(value)
    except codec.EncodeError:
        data = _PICKLED + pickled(value)
    if len(data) > MAX_BYTES:
        raise FlowError(f"a value takes {len(data):,} bytes, and the limit is {MAX_BYTES:,}; pass such data in a file")
    return data


def restore(stored: Any) -> Any:
    if type(stored) is not bytes:
        return stored
    if stored[:1] == _ENCODED:
        return codec.decode(memoryview(stored)[1:])
    import pickle

    return pickle.loads(memoryview(stored)[1:])


def pickled(value: Any) -> bytes:
    """What the flow's own file defines goes by value, since no other process can import it."""
    import cloudpickle

    if module := sys.modules.get("__flow__"):
        cloudpickle.register_pickle_by_value(module)
    return bytes(cloudpickle.dumps(value))


def fingerprint(value: Any, path: tuple[int, ...] = ()) -> str:
    """Text that is the same in every process for the same value, and for a function wherever its lines stand."""
    if type(value) in _PLAIN or isinstance(value, bytes | range):
        return repr(value)
    if type(value) in (list, tuple) and _PLAIN.issuperset(map(type, value)):
        return repr(value)
    if id(value) in path:
        return "..."
    path = (*path, id(value))
    parts: Any
    if isinstance(value, list | tuple):
        parts = value
    elif isinstance(value, set | frozenset):
        parts = sorted(fingerprint(each, path) for each in value)
    elif isinstance(value, Mapping):
        parts = [each for pair in value.items() for each in pair]
    elif isinstance(value, FunctionType):
        parts = (value.__code__, value.__defaults__, value.__kwdefaults__, _constants(value))
    elif isinstance(value, CodeType):
        parts = (value.co_code, value.co_consts, value.co_names)
    elif isinstance(value, MethodType):
        parts = (value.__func__,)
    elif isinstance(value, partial):
        parts = (value.func, value.args, value.keywords)
    elif isinstance(value, type):
        return value.__qualname__
    elif hasattr(value, "__fingerprint__"):
        parts = value.__fingerprint__()
    elif hasattr(value, "__dataclass_fields__"):
        parts = [getattr(value, name, None) for name in value.__dataclass_fields__]
    elif hasattr(value, "tobytes") and hasattr(value, "dtype"):  # the repr of an array leaves out its middle
        plain = not value.dtype.hasobject
        parts = (str(value.dtype), value.shape, zlib.crc32(value.tobytes()) if plain else value.tolist())
    else:
        return _ADDRESS.sub("", repr(value))
    return f"{type(value).__name__}({','.join([fingerprint(each, path) for each in parts])})"


def _constants(function: FunctionType) -> list[Any]:
    """For a function of the flow's own file: the small data and the functions that it names, such as a threshold."""
    scope, codes = function.__globals__, [function.__code__]
    if scope.get("__name__") not in _OWN:
        return []
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    named = [scope[name] for code in codes for name in code.co_names if name in scope]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is not assigned yet
            named.append(cell.cell_contents)
    return [each for each in named if _is_data(each) or (isinstance(each, FunctionType) and each.__globals__ is scope)]


def _is_data(value: Any, depth: int = 0) -> bool:
    if type(value) in (list, tuple, dict):
        parts = value.values() if isinstance(value, dict) else value
        return depth < 3 and len(parts) <= 100 and all(_is_data(each, depth + 1) for each in parts)
    return type(value) in _PLAIN and not (isinstance(value, str) and "\0" in value)  # that would mark a stand-in


def digest(text: str) -> str:
    return str(blake2b(text.encode(errors="surrogatepass"), digest_size=DIGEST_BYTES).hexdigest())
