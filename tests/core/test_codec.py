"""A value comes back as it was or is refused, and bytes from elsewhere raise only DecodeError."""

import collections
import contextlib
import enum
import struct
from random import Random

import msgpack
import numpy as np
import pytest

from synchro.core import codec
from synchro.core.codec import MAX_DEPTH, DecodeError, EncodeError, decode, encode

DTYPES = [
    *map(np.dtype, "?bBhHiIlLqQefdgFDG"),
    *map(np.dtype, ["S3", "V5", "M8[ns]", "M8[D]", "m8[3us]", ">i4", ">f8", ">c8"]),
    np.dtype([("a", "<i2"), ("b", ">f4", (2, 2)), ("c", [("d", "S2")])]),
    np.dtype([("a", "u1"), ("b", "f8")], align=True),
    np.dtype([(("a title", "a"), "i4")]),
]


def exactly(value):
    """A form that is equal for two values only if their types and contents are, at every level."""
    kind = type(value)
    if isinstance(value, (np.ndarray, np.generic)):
        return kind, value.dtype, value.dtype.type, value.shape, contents(np.asarray(value))
    if kind is dict:
        return kind, [(exactly(key), exactly(item)) for key, item in value.items()]
    if kind in (list, tuple):
        return kind, [exactly(item) for item in value]
    if kind in (set, frozenset):
        return kind, sorted(repr(exactly(item)) for item in value)
    if kind in (float, complex):
        return kind, struct.pack("dd", value.real, value.imag)
    return kind, repr(value)


def contents(array):
    """Padding is left out, and long doubles have some."""
    if array.dtype.names:
        return [contents(array[name]) for name in array.dtype.names]
    return array.astype(str).tolist() if array.dtype.char in "gG" else array.tobytes()


def random_array(random, dtype):
    shape = [random.randrange(4) for _ in range(random.randrange(4))]
    size = int(np.prod(shape))
    if dtype.char in "?gG":  # not every pattern of bits is a value of these
        array = (np.array([random.randrange(3) for _ in range(size)]) / np.longdouble(3)).astype(dtype)
    else:
        array = np.frombuffer(random.randbytes(size * dtype.itemsize), dtype)
    array = array.reshape(shape)
    return random.choice([array, array.T, array[::-2]]) if shape else array


def random_key(random, depth):
    if depth and random.random() < 0.3:
        items = [random_key(random, depth - 1) for _ in range(random.randrange(4))]
        return random.choice([tuple, frozenset])(items)
    return random.choice(
        [
            None,
            random.random() < 0.5,
            random.choice([-1, 1]) * 2 ** random.choice([0, 7, 31, 63, 64, 300]) + random.randint(-1, 1),
            random.choice([random.random(), -0.0, float("inf"), float("nan"), 5e-324]),
            complex(random.random(), -0.0),
            "".join(random.choices("a\0é\ud83d\ude00😀", k=random.randrange(5))),
            random.randbytes(random.randrange(5)),
            range(random.randrange(5), 2**70, 3),
            random.choice([np.int8, np.uint64, np.float32, np.float64, np.bool_])(random.randrange(100)),
        ]
    )


def random_value(random, depth=3):
    choice, count = random.randrange(8) if depth else 7, range(random.randrange(4))
    if choice < 2:
        return [list, tuple][choice](random_value(random, depth - 1) for _ in count)
    if choice == 2:
        return {random_key(random, 2): random_value(random, depth - 1) for _ in count}
    if choice == 3:
        return {random.randrange(5) if each else random_key(random, 2) for each in count}
    return random_array(random, random.choice(DTYPES)) if choice == 4 else random_key(random, 1)


def assert_round_trip(value):
    assert exactly(decode(encode(value))) == exactly(value)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_values_come_back_as_they_were():
    for seed in range(2000):
        assert_round_trip(random_value(Random(seed)))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_arrays_of_every_shape_and_their_scalars_come_back(dtype):
    random = Random(0)
    for _ in range(40):
        array = random_array(random, dtype)
        assert_round_trip(array)
        if array.size:
            assert_round_trip(array.flat[0])
            large = np.resize(array, (70, 80))
            assert_round_trip(random.choice([large, large.T, large[:, ::2], {"in": [large]}]))


@pytest.mark.parametrize("kind", sorted(set(np.sctypeDict.values()) - {np.object_}, key=str))
def test_every_numpy_scalar_type_comes_back(kind):
    assert_round_trip(kind(1, "s") if kind in (np.datetime64, np.timedelta64) else kind(1))


@pytest.mark.parametrize(
    "value",
    [
        {(1, (2, 3)): (4,), 5: [6], None: (), 1.5: {}},
        [2**63 - 1, 2**63, 2**64 - 1, 2**64, -(2**63), -(2**63) - 1, -(7**999)],
        np.array(["", "aé😀"]),
        np.array(["big"], ">U3"),
        np.zeros((2, 0, 3)),
        np.zeros(3, []),
        np.broadcast_to(np.int8(3), (4, 4)),
        [np.str_(""), np.bytes_(b""), np.datetime64("NaT", "s")],
    ],
    ids=lambda value: type(value).__name__,
)
def test_awkward_values_come_back(value):
    assert_round_trip(value)


@pytest.mark.parametrize("value", [np.str_("a\0"), np.bytes_(b"a\0")])
def test_numpy_strings_keep_their_trailing_nuls(value):
    back = decode(encode(value))
    assert (type(back), len(back)) == (type(value), 2)


def test_a_decoded_array_is_a_writable_copy():
    data = bytearray(encode(np.arange(3)))
    array = decode(data)
    array += 1
    assert (array.tolist(), decode(data).tolist()) == ([1, 2, 3], [0, 1, 2])


def subclass(base, *arguments):
    return type("Sub", (base,), {})(*arguments)


@pytest.mark.parametrize(
    "value",
    [
        object(),
        *(subclass(base) for base in (int, float, complex, str, bytes, list, tuple, set, frozenset, dict)),
        subclass(np.float64, 1),
        subclass(np.ndarray, 0),
        collections.namedtuple("Point", "x")(1),
        collections.OrderedDict(),
        enum.IntEnum("Colour", "red").red,
        bytearray(b"a"),
        memoryview(b"a"),
        memoryview(b"abcd")[::2],
        msgpack.ExtType(0, b""),
        msgpack.Timestamp(1),
        np.array([None]),
        np.zeros(1, [("a", "O")]),
        np.array(["a"], np.dtypes.StringDType()),
        np.ma.array([1], mask=[True]),
        np.rec.array([(1,)], [("a", "i4")])[0],
        np.zeros(1, np.dtype("i4", metadata={"unit": "m"})),
        np.zeros(1, {"names": ["a", "b"], "formats": ["i4", "i4"], "offsets": [4, 0]}),
    ],
    ids=lambda value: type(value).__mro__[type(value).__name__ == "Sub"].__name__,
)
def test_what_would_change_is_refused_wherever_it_is(value):
    places = [value, [0, value], (value,), {"a": [{"b": value}]}]
    with contextlib.suppress(TypeError, ValueError):
        places += [{value: 0}, {value}, {(frozenset([value]),): 0}]
    for place in places:
        with pytest.raises(EncodeError, match="would not come back"):
            encode(place)


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {0: v}, lambda v: frozenset([v])])
def test_nesting_is_carried_to_the_limit_and_never_accepted_only_to_fail_at_the_receiver(wrap):
    value, refused = np.int8(1), []
    for depth in range(1, 1200):
        value = wrap(value)
        try:
            data = encode(value)
        except EncodeError:
            refused.append(depth)
        else:
            assert encode(decode(data)) == data
    assert refused[0] > MAX_DEPTH
    assert refused == list(range(refused[0], 1200))


def test_a_cycle_and_a_value_too_large_are_refused(monkeypatch):
    cycle = []
    cycle.append(cycle)
    with pytest.raises(EncodeError, match="contains itself"):
        encode(cycle)
    monkeypatch.setattr(codec, "MAX_BYTES", 100)
    with pytest.raises(EncodeError, match="the limit is 100"):
        encode(bytes(100))


def test_truncated_or_extended_bytes_are_refused():
    for seed in range(150):
        data = encode(random_value(Random(seed), 2))
        for damaged in [data + b"\0", *(data[:size] for size in range(len(data)))]:
            with pytest.raises(DecodeError):
                decode(damaged)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")
def test_arbitrary_bytes_give_an_encodable_value_or_a_decode_error():
    outcomes = collections.Counter()
    for seed in range(6000):
        random = Random(seed)
        data = bytearray(encode(random_value(random, 2)) if seed % 3 else random.randbytes(random.randint(1, 9)))
        for _ in range(random.randint(1, 3)):
            data[random.randrange(len(data))] = random.randrange(256)
        try:
            value = decode(data)
        except DecodeError:
            outcomes["refused"] += 1
        else:
            outcomes["decoded"] += bool(encode(value))
    assert min(outcomes["refused"], outcomes["decoded"]) > 500


def marker(code):
    return msgpack.ExtType(code, b"")


@pytest.mark.parametrize(
    "forged",
    [
        marker(0),
        [1, marker(0)],
        {"a": marker(1)},
        [marker(100)],
        msgpack.Timestamp(1),
        [marker(6), "<f8", [10**6], b""],
        [marker(6), "<f8", [10**6], 8 * 10**6],
        [marker(6), "|O", [0], b""],
        [marker(6), "|O", [1], bytes(8)],
    ],
    ids=str,
)
def test_well_formed_msgpack_that_encode_never_makes_is_refused(forged):
    with pytest.raises(DecodeError):
        decode(msgpack.packb(forged))


def test_an_array_of_empty_items_is_not_walked_as_a_shape():
    endless = codec.encode(np.zeros(2**40, []))
    with pytest.raises(DecodeError, match="in place of a shape"):
        codec.decode(b"\x94\xc7\x00\x06\xa3<f4" + endless + b"\xc4\x00")
