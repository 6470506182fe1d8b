"""The fields of a local state: their types, what fits them, and the layout of a row."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from synchro.core import codec
from synchro.core.errors import suggest

MAX_FIELDS = 1000
MEMBER = struct.Struct("<24xi")
"""Reads the member from a row."""
_SCALAR_CODES = {bool: "?", int: "q", float: "d"}


@dataclass(frozen=True)
class Field:
    """One field. Scalars live in the row; arrays and objects are bulky, and travel beside it."""

    name: str
    kind: type
    initial: Any

    @classmethod
    def of(cls, name: str, initial: Any) -> "Field":
        if not isinstance(name, str):
            raise TypeError(f"the name of a field must be a string, not {name!r}")
        if initial is None:
            return cls(name, object, None)
        for kind, accepted in ((bool, np.bool_), (int, np.integer), (float, np.floating)):
            if isinstance(initial, (kind, accepted)):
                return cls(name, kind, cls(name, kind, None).fit(initial, "the App"))
        if isinstance(initial, (np.ndarray, list, tuple)):
            array = np.array(initial)
            if array.dtype.kind in "biufc" and array.size:
                return cls(name, np.ndarray, array)
        raise TypeError(
            f'the field "{name}" starts as {initial!r}; give a bool, an int, a float, an array of numbers, '
            "or None for a field that takes any encodable value"
        )

    @property
    def bulky(self) -> bool:
        return self.kind not in _SCALAR_CODES

    def fit(self, value: Any, who: str) -> Any:
        """`value` as it travels: a Python scalar, or a copy in bytes. Nothing is rounded to an integer."""
        kind = type(value)
        if kind is self.kind and (kind is float or kind is bool or (kind is int and -(2**63) <= value < 2**63)):
            return value
        try:
            if self.kind is object:
                return codec.encode(value)
            if self.kind is np.ndarray:
                return self._fit_array(np.asarray(value))
            return self._fit_scalar(value.item() if isinstance(value, np.ndarray) and not value.ndim else value)
        except (TypeError, ValueError, ArithmeticError) as error:
            refusal = TypeError if isinstance(error, TypeError) else ValueError
            raise refusal(f'{who} gave {value!r:.80} for the field "{self.name}": {error}') from None

    def _fit_scalar(self, value: Any) -> Any:
        if self.kind is bool:
            if isinstance(value, (bool, np.bool_)):
                return bool(value)
            raise TypeError("it holds True or False")
        if self.kind is float:
            if isinstance(value, (Real, np.bool_)):
                return float(value)
            raise TypeError("it holds a real number")
        if not isinstance(value, (int, np.integer, np.bool_)):
            raise TypeError("it holds an int; for fractions, give it an initial value such as 0.0")
        if not -(2**63) <= (number := int(value)) < 2**63:
            raise ValueError("it holds a 64-bit integer")
        return number

    def _fit_array(self, array: Any) -> bytes:
        shape, dtype = self.initial.shape, self.initial.dtype
        if array.shape != shape:
            raise ValueError(f"it holds an array of shape {shape}, not {array.shape}")
        whole = array.dtype.kind in "iu" and dtype.kind in "iu"
        if not whole and not np.can_cast(array.dtype, dtype, "same_kind"):
            raise TypeError(f"it holds {dtype}, not {array.dtype}")
        with np.errstate(over="raise"):
            fitted = array.astype(dtype, copy=False)
        if whole and fitted is not array and not np.array_equal(fitted, array):
            raise ValueError(f"the numbers do not fit {dtype}")
        return bytes(fitted.tobytes())

    def load(self, data: bytes) -> Any:
        """The inverse of `fit`, for a bulky field."""
        if self.kind is object:
            return codec.decode(data)
        return np.frombuffer(data, self.initial.dtype).reshape(self.initial.shape)


class Schema:
    """The fields of one program, and the row that holds a member's whole local state.

    A row is `time`, then a head that seldom changes, then the scalar fields:

    time    when the state began, in nanoseconds; after mapping, the earliest that can have been
    error   how much later than `time` it can have been
    mark    0 for a report, k for the k-th safepoint, -k for leaving before the k-th safepoint
    member  the member's index
    given   one bit per field that the member has ever reported
    """

    def __init__(self, fields: Mapping[str, Any], owner: str = "this App") -> None:
        if not isinstance(fields, Mapping):
            raise TypeError(f"state must map the name of each field to its initial value, not {fields!r}")
        if len(fields) > MAX_FIELDS:
            raise ValueError(f"{len(fields)} fields are more than the limit of {MAX_FIELDS}; use an array field")
        self._owner = owner
        self.fields = {name: Field.of(name, initial) for name, initial in fields.items()}
        self.bits = {name: bit for bit, name in enumerate(self.fields)}
        self.scalars = [field for field in self.fields.values() if not field.bulky]
        self.bulky = [field for field in self.fields.values() if field.bulky]
        self.columns = {field.name: f"f{index}" for index, field in enumerate(self.scalars)}
        self.places = {field.name: index for index, field in enumerate(self.bulky)}
        self._given = 4 + 8 * ((len(fields) + 31) // 64)
        self._head = struct.Struct(f"<qqi{self._given}s")
        codes = [_SCALAR_CODES[field.kind] for field in self.scalars]
        # Eight bytes for every field keep all columns aligned, which NumPy needs to be quick.
        self.row = struct.Struct(f"<q{self._head.size}s" + "".join(codes).replace("?", "?7x"))
        start = 8 + self._head.size
        self.dtype = np.dtype(
            {
                "names": ["time", "error", "mark", "member", "given", *self.columns.values()],
                "formats": [
                    "<i8",
                    "<i8",
                    "<i8",
                    "<i4",
                    f"({self._given},)u1",
                    *("<" + code for code in codes),
                ],
                "offsets": [0, 8, 16, 24, 28, *range(start, self.row.size, 8)],
                "itemsize": self.row.size,
            }
        )

    def initial(self) -> dict[str, Any]:
        return {name: field.initial for name, field in self.fields.items()}

    def head(self, member: int, given: int, mark: int = 0) -> bytes:
        return self._head.pack(0, mark, member, given.to_bytes(self._given, "little"))

    def ends_by_leaving(self, rows: bytes) -> bool:
        """Reads the sign of the last row's mark, in a tenth of the time that NumPy takes."""
        return rows[23 - self.row.size] > 127

    def fit(self, values: Mapping[str, Any], who: str) -> dict[str, Any]:
        """The values of a report, as they travel."""
        fields, fitted = self.fields, {}
        for name, value in values.items():
            field = fields[name] if name in fields else self.field(name, f"{who} reported")
            fitted[name] = field.fit(value, who)
        return fitted

    def field(self, name: str, doing: str) -> Field:
        """The field of that name. `doing` starts the error: 'rank 3 reported'."""
        if name not in self.fields:
            raise UnknownField(f'{doing} "{name}", which is not a field of {self._owner}{suggest(name, self.fields)}')
        return self.fields[name]


class UnknownField(KeyError, ValueError):
    """A name that is not among the fields."""

    def __str__(self) -> str:
        return str(self.args[0])
