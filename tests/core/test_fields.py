"""What fits a field, and that a packed row reads back as it was written."""

from fractions import Fraction
from random import Random

import numpy as np
import pytest

from synchro.core.fields import MAX_FIELDS, Field, Schema, UnknownField

INTEGERS = [np.dtype(code) for code in "bBhHiIqQ"]


def fit(initial, value):
    field = Field.of("x", initial)
    fitted = field.fit(value, "rank 3")
    return field.load(fitted) if field.bulky else fitted


@pytest.mark.parametrize(
    ("initial", "value", "expected"),
    [
        (False, np.True_, True),
        (np.False_, np.array(True), True),
        (0, True, 1),
        (np.int8(0), np.uint64(2**63 - 1), 2**63 - 1),
        (0, -(2**63), -(2**63)),
        (0, np.array(7), 7),
        (0.0, 3, 3.0),
        (np.float32(0), 0.1, 0.1),
        (0.0, Fraction(1, 4), 0.25),
        (0.0, np.float16(0.5), 0.5),
        (None, {(1, 2): 3}, {(1, 2): 3}),
    ],
)
def test_a_value_that_fits_takes_the_type_of_the_field(initial, value, expected):
    fitted = fit(initial, value)
    assert (type(fitted), fitted) == (type(expected), expected)


@pytest.mark.parametrize(
    ("initial", "value", "error"),
    [
        *((False, value, TypeError) for value in (1, None, "True")),
        *((0, value, TypeError) for value in (0.5, 1.0, np.float32(1), np.array(0.5), "1", None, [1])),
        *((0, value, ValueError) for value in (2**63, -(2**63) - 1, np.uint64(2**63))),
        *((0.0, value, TypeError) for value in (1j, np.complex64(1), "1", None, np.ones(1))),
        (0.0, 10**400, ValueError),
        ([0, 0], [0.5, 1], TypeError),
        ([0.0, 0.0], [1j, 1], TypeError),
        ([0.0, 0.0], ["1", "2"], TypeError),
        ([0.0, 0.0], [None, 1], TypeError),
        ([False, False], [1, 0], TypeError),
        *(([0, 0], value, ValueError) for value in (1, [1], [[1, 2]], [1, [2]])),
        (None, object(), TypeError),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_name(initial, value, error):
    with pytest.raises(error, match=r'rank 3 gave .* for the field "x"'):
        fit(initial, value)


@pytest.mark.parametrize("target", INTEGERS, ids=str)
def test_an_integer_array_fits_exactly_when_all_its_numbers_do(target):
    random, room = Random(0), np.iinfo(target)
    for source in INTEGERS * 20:
        limits = np.iinfo(source)
        edges = [0, -1, limits.min, limits.max, room.min - 1, room.min, room.max, room.max + 1]
        numbers = random.choices([edge for edge in edges if limits.min <= edge <= limits.max], k=2)
        if all(room.min <= number <= room.max for number in numbers):
            fitted = fit(np.zeros(2, target), np.array(numbers, source))
            assert (fitted.dtype, fitted.tolist()) == (target, numbers)
        else:
            with pytest.raises(ValueError, match="do not fit"):
                fit(np.zeros(2, target), np.array(numbers, source))


@pytest.mark.parametrize("dtype", ["<f8", ">f8", "<f4", ">i2"])
def test_an_array_is_copied_whatever_its_layout(dtype):
    value = np.arange(12).astype(dtype).reshape(3, 4)[::-1, ::2].T
    expected = value.tolist()
    fitted = fit(np.zeros((2, 3)), value)
    value[:] = 0
    assert fitted.tolist() == expected


@pytest.mark.parametrize("initial", ["text", 1j, {}, [], ["a"], [None], object()], ids=lambda v: type(v).__name__)
def test_an_initial_value_of_no_known_kind_is_refused(initial):
    with pytest.raises(TypeError, match='the field "x" starts as'):
        Schema({"x": initial})


@pytest.mark.parametrize("size", [0, 1, 7, 31, 32, 33, 96, 97, MAX_FIELDS])
def test_a_packed_row_reads_back_through_the_dtype(size):
    random = Random(size)
    draws = [
        lambda: random.random() < 0.5,
        lambda: random.randrange(-(2**63), 2**63),
        lambda: random.uniform(-1e300, 1e300),
        lambda: [1, 2],
        lambda: None,
    ]
    # Names that the row uses for itself must be free for fields too.
    names = ["time", "mark", "f0", *(f"field {index}" for index in range(size))][:size]
    chosen = {name: random.choice(draws) for name in names}
    schema = Schema({name: draw() for name, draw in chosen.items()})
    values = {field.name: chosen[field.name]() for field in schema.scalars}
    given = random.getrandbits(size) | (1 << size >> 1)
    [row] = np.frombuffer(schema.row.pack(-5, schema.head(4095, given, -9), *values.values()), schema.dtype)
    assert [row[name] for name in ("time", "error", "mark", "member")] == [-5, 0, -9, 4095]
    assert int.from_bytes(row["given"].tobytes(), "little") == given
    assert {name: row[column].item() for name, column in schema.columns.items()} == values
    assert sorted([*schema.columns, *schema.places]) == sorted(names)
    offsets = [schema.dtype.fields[column][1] for column in schema.columns.values()]
    assert all(offset % 8 == 0 for offset in [*offsets, schema.dtype.itemsize])


def test_mistakes_in_a_schema_are_named():
    with pytest.raises(UnknownField, match=r'^rank 3 reported "residul".*did you mean "residual"'):
        Schema({"residual": 0.0}).field("residul", "rank 3 reported")
    with pytest.raises(ValueError, match="use an array field"):
        Schema({str(index): 0 for index in range(MAX_FIELDS + 1)})
    with pytest.raises(TypeError, match="must be a string"):
        Schema({1: 0})
    with pytest.raises(TypeError, match="must map"):
        Schema(["x"])
