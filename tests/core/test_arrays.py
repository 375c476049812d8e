"""NumPy's values, against what a pickle gives back and what Python's own numbers give."""

import importlib
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peermr.core.plain.values import NUMPY_ARRAY, NUMPY_SCALAR
from peermr.core.rules import CorruptData
from tests.core.halves import COMPILED, PLAIN, each_half, reduce, spill
from tests.support.engine import listed

USUAL = [*"?bBhHiIlLqQefdFD", "M8[s]", "M8[1000ms]", "m8[ns]", "S3", "U9"]
ODD = [">i4", ">f8", ">M8[D]", ">U2", "g", "G", "O", "T", "V4", "i4,f8"]
ODD += [np.dtype("f8", metadata={"unit": "m"})]


def numbers(dtype):
    return np.arange(24).astype("i4" if dtype == "V4" else "i8").astype(dtype)


def frozen(array):
    array.flags.writeable = False
    return array


LAYOUTS = [
    lambda flat: flat,
    lambda flat: flat[:0],
    lambda flat: flat[3:4].reshape(()),
    lambda flat: flat[::-2],
    lambda flat: flat.reshape(4, 6),
    lambda flat: flat.reshape(4, 6).T,
    lambda flat: flat.reshape(4, 6).T[::2],
    lambda flat: flat.reshape(4, 6)[:, :1],
    lambda flat: flat.reshape(4, 6)[:0].T,
    lambda flat: flat.reshape(2, 3, 4).transpose(1, 0, 2),
    lambda flat: np.broadcast_to(flat, (2, 24)),
    lambda flat: np.broadcast_arrays(flat, np.ones((1, 24)))[0],
    lambda flat: frozen(flat),
    lambda flat: frozen(flat.reshape(4, 6).T),
    lambda flat: frozen(flat[::2]),
    lambda flat: np.ma.masked_array(flat),
]


def described(item):
    if not isinstance(item, np.ndarray):
        return type(item), repr(item)
    flags = item.flags.c_contiguous, item.flags.f_contiguous, item.flags.writeable
    return type(item), item.dtype.str, item.dtype.metadata, item.shape, flags, repr(item.tolist())


def check(item):
    """Returns its tag."""
    data = COMPILED.encode_pairs([item], [(1, item)])
    assert data == PLAIN.encode_pairs([item], [(1, item)])
    expected = described(pickle.loads(pickle.dumps(item, 5)))
    for core in (PLAIN, COMPILED):
        [alone], [(_, inside)] = core.decode_pairs(data)
        assert described(alone) == described(inside) == expected
    return data[0]


@pytest.mark.parametrize("dtype", USUAL + ODD, ids=str)
def test_arrays_and_scalars_come_back_as_from_pickle(dtype):
    tags = [check(layout(numbers(dtype))) for layout in LAYOUTS]
    assert (check(numbers(dtype)[5]) == NUMPY_SCALAR and tags[0] == NUMPY_ARRAY) or dtype in ODD


@pytest.mark.parametrize(
    "item",
    [
        np.str_(""),
        np.bytes_(b"a\0"),
        np.datetime64("NaT", "s"),
        np.float32("nan"),
        np.ones(200_000),
    ],
    ids=lambda item: str(item.dtype),
)
def test_so_do_those_at_the_edges(item):
    check(item)


@each_half
def test_many_dtypes_and_scalars_are_not_mixed_up(core):
    items = [make(size) for size in range(1, 50) for make in (np.int64, np.float64)]
    items += [np.array(["x" * size]) for size in range(1, 50)]
    items += [np.datetime64(1, unit) for unit in ("s", "1000ms", "D")]
    assert repr(core.decode_pairs(core.encode_pairs(items, items))) == repr((items, items))


@each_half
def test_an_array_is_copied_as_it_is_yielded(core):
    def pairs(array):
        for _ in range(2):
            array += 1
            yield "key", array

    [(_, arrays)] = reduce(core, spill(core, pairs(np.zeros(2))), listed)
    assert [array.tolist() for array in arrays] == [[1, 1], [2, 2]]


@each_half
@pytest.mark.parametrize(
    "damage", [(b"<f8", b"|O8"), (b"<f8", b"<f4"), (b"\x01\x02\x10", b"\x01\x7f\x10")]
)
def test_a_wrong_dtype_or_shape_is_never_believed(core, damage):
    with pytest.raises(CorruptData):
        core.decode_pairs(core.encode_pairs([0], [np.zeros(2, "<f8")]).replace(*damage))


@each_half
def test_numbers_as_keys_are_pythons(core):
    plain = [1, 2.0, 0.5, 2**64 - 1, False, (3, "a")]
    numpys = [np.int8(1), np.float32(2), np.float16(0.5), np.uint64(2**64 - 1), np.False_]
    numpys.append((np.int64(3), np.str_("a")))
    runs = [
        spill(core, dict.fromkeys(keys).items(), to=(5, None, None)) for keys in (plain, numpys)
    ]
    assert runs[0] == runs[1]


@pytest.mark.parametrize("half", ["plain", "compiled"])
def test_numbers_are_written_as_pythons(half):
    core = importlib.import_module(f"peermr.core.{half}.text_writing")
    items = [np.float32(0.1), np.int8(-3), np.True_, np.float64(1e300), np.uint64(2**64 - 1)]
    plain = [item.tolist() for item in items]
    assert core.csv_lines(items, items, 1, 1) == core.csv_lines(plain, plain, 1, 1) is not None
    items, plain = [*items, np.eye(2)], [*plain, np.eye(2).tolist()]
    assert core.text_lines(items, items) == core.text_lines(plain, plain) is not None
    for odd in (np.float32("inf"), np.datetime64(1, "ns"), np.ma.masked_array([1]), np.str_("a")):
        assert core.jsonl_lines([0], [odd], False) is None


@settings(max_examples=300)
@given(st.floats(-1e17, 1e17) | st.floats(0, 1e-3) | st.integers(-15, 55).map(lambda n: 2.0**n))
def test_floats_are_written_as_repr_writes_them(number):
    core = importlib.import_module("peermr.core.compiled.text_writing")
    near = [math.nextafter(number, -math.inf), number, math.nextafter(number, math.inf)]
    assert core.text_lines([None], [near]) == f"{near}\n".encode()


def test_numpy_is_imported_only_to_decode_one_of_its_values():
    program = f"""if True:
        import sys, fractions
        from peermr.core.sorting import decode_pairs, encode_pairs
        decode_pairs(encode_pairs([0], [fractions.Fraction(1)]))
        assert "numpy" not in sys.modules
        assert decode_pairs({PLAIN.encode_pairs([0], [np.int8(3)])})[1][0].dtype == "i1"
    """
    subprocess.run([sys.executable, "-c", program], check=True)
