import pickle

import numpy as np
import pytest

from peermr.core.pickling import pickled
from peermr.errors import InputError


@pytest.mark.parametrize("times", [2, 200_000])
def test_the_bytes_do_not_depend_on_shared_strings(times):
    assert pickled(["a b"] * times) == pickled([" ".join("ab") for _ in range(times)])


def test_a_value_may_contain_itself():
    loop = []
    loop.append(loop)
    copy = pickle.loads(pickled(loop))
    assert copy[0] is copy


def test_a_failure_leaves_nothing_in_the_next_pickle():
    expected = pickled([1])
    with pytest.raises(InputError, match="cannot be pickled"):
        pickled(["x" * 99_999, (n for n in ())])
    assert pickled([1]) == expected


def test_any_number_of_frozensets():
    for value in (frozenset({1}), [frozenset({1})], [frozenset({n}) for n in range(100)]):
        [data] = {pickled(value) for _ in range(100)}
        assert pickle.loads(data) == value


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("side", [300, 600])
def test_a_large_array(order, side):
    array = np.arange(side * side).reshape(side, side).copy(order)
    copy = pickle.loads(pickled(array))
    assert (copy == array).all()
    assert copy.flags.writeable
