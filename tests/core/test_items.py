"""A dataset's loops do the same in both halves of the core."""

import sys
from dataclasses import dataclass
from datetime import date

import numpy as np
import pytest

from peermr.core import items as chosen
from peermr.core.plain import items as plain
from peermr.core.sorting import PairBatcher
from peermr.errors import InputError

both = pytest.mark.parametrize("half", [chosen, plain], ids=["chosen", "plain"])


def run(loop, function, items):
    errors, waiting = [], []
    made = loop(
        function,
        items,
        lambda error, item: errors.append((type(error), item)),
        lambda item, result: waiting.append(item),
    )
    return list(made), errors, waiting


@both
def test_an_item_that_fails_is_told_and_left_out(half):
    def yields(text):
        yield text
        yield int(text)

    failed = [(ValueError, "x")]
    assert run(half.mapped, int, "1x0") == ([1, 0], failed, [])
    assert run(half.filtered, int, "1x0") == (["1"], failed, [])
    assert run(half.filtered, np.ones, [2])[1] == [(ValueError, 2)]
    assert run(half.flattened, yields, "1x0") == (["1", 1, "x", "0", 0], failed, [])
    assert run(half.mapped, next, [iter(()), iter("a")])[0] == ["a"]


@both
def test_what_a_flat_map_may_return(half):
    results = [[1], (2,), None, [], range(3, 4), "4", {"a": 1}, 5]
    made, errors, _ = run(half.flattened, lambda result: result, results)
    assert (made, errors) == ([1, 2, 3, "4"], [(InputError, each) for each in results[-2:]])


@both
def test_a_loop_ends_at_a_coroutine_and_leaves_the_rest(half):
    async def later():
        pass

    coroutine = later()
    for loop in (half.mapped, half.filtered, half.flattened):
        items = iter([[1], coroutine, [2]])
        made, _, waiting = run(loop, lambda item: item, items)
        assert (len(made), waiting, list(items)) == (1, [coroutine], [[2]])
    coroutine.close()


@both
def test_pairs_reach_the_sort(half):
    taken = []
    batcher = PairBatcher(lambda *batch: taken.extend(zip(*batch, strict=True)), True)
    batcher.feed(half.keyed(int, "1x2", lambda error, item: None))
    batcher.feed(half.keyed(None, "a", None, 1))
    batcher.flush()
    assert taken == [(1, "1"), (2, "2"), ("a", 1)]
    assert list(half.keyed(len, ["ab"], None, None)) == [(2, None)]


@dataclass
class Image:
    pixels: bytes


def test_both_halves_weigh_and_copy_alike():
    loop = [0]
    loop += [loop] * 50
    items = [1, "ab", date.min, {"a": [1.0, (b"x", None)]}, np.ones(100), Image(bytes(999)), {1}]
    for item in [*items, loop]:
        (copy,), weight = chosen.take_items(iter([item]), 1, 1)
        assert weight == plain.take_items(iter([item]), 1, 1)[1]
        assert item is loop or repr(copy) == repr(item)
    for half in (chosen, plain):
        rest = iter(items)
        taken, weight = half.take_items(rest, sys.maxsize, 800)
        assert (len(taken), next(rest)) == (5, items[5])
        assert 800 < weight < 1000
        assert taken[3]["a"] is not items[3]["a"]
        assert half.take_items(iter(items[5:]), 1, sys.maxsize)[1] > 999
