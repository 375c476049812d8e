"""A dataset's loops do the same in both halves of the core."""

import sys
from dataclasses import dataclass
from datetime import date

import numpy as np
import pytest

from peermr.core import items as chosen
from peermr.core import sorting
from peermr.core.plain import buffer as plain_buffer
from peermr.core.plain import items as plain
from peermr.core.plain import merger as plain_merger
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
    assert run(half.mapped, sys.exit, [2])[1] == [(SystemExit, 2)]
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


@dataclass(slots=True)
class Sound:
    samples: bytes


class Picture:
    size, getbands = (20, 20), None


def test_objects_that_hide_their_content_are_weighed_by_it():
    import pandas

    for item in (Sound(bytes(999)), Picture(), pandas.DataFrame({"a": range(200)})):
        assert 999 < chosen.take_items(iter([{"cell": item}]), 1, 1)[1] < 2000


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
        assert taken[4] is not items[4]
        assert half.take_items(iter(items[5:]), 1, sys.maxsize)[1] > 999


@both
def test_a_filter_sees_a_change_to_a_row_that_it_keeps(half):
    names, columns = ["a", "b"], [[1, 2, 3], [4, 5, 6]]

    def after(change):
        rows = [dict(zip(names, cells, strict=True)) for cells in zip(*columns, strict=True)]
        change(rows)
        return half.kept_mask(rows, rows[::2], names, columns)

    assert after(lambda rows: rows[1].clear()) == (b"\1\0\1", True)
    assert after(lambda rows: rows[2].update(a=3.0)) == (b"\1\0\1", False)
    assert after(lambda rows: rows[0].update(c=rows[0].pop("b"))) == (b"\1\0\1", False)
    assert after(lambda rows: rows[0].pop("b")) == (b"\1\0\1", False)


def test_a_value_that_begins_with_its_key_is_sorted_without_it():
    key, loop = ("a long key" * 10, 1), []
    loop += [key, loop]
    pairs = [((key[0], 1.0), [key]), (key, (key, 2)), (key, ((key[0], True), 3)), ("", ("",))]
    pairs += [(key, ()), ((), ((), ())), (key, loop)]

    def sorted_by(buffer, merger):
        def chunks():
            held = buffer.SortBuffer(False, False, sys.maxsize, None)
            held.feed(pairs)
            run = held.take()
            run.combine(lambda key, values: [(key, value) for value in values])
            run.partition(1, None, None)
            return [chunk for _, chunk in run.chunks()]

        batched = [v for _, values in merger.Merger([chunks()], False).batches() for v in values]
        grouped = [v for _, values in merger.Merger([chunks()], False).groups() for v in values]
        assert sorted(map(repr, batched)) == sorted(repr(value) for _, value in pairs)
        assert repr(grouped) == repr(batched)
        return chunks()

    assert sorted_by(sorting.buffer, sorting.merger) == sorted_by(plain_buffer, plain_merger)
    pairs = [(key, (key, 1)), (key, [key, 2])]
    (chunk,) = sorted_by(sorting.buffer, sorting.merger)
    assert chunk.count(key[0].encode()) == 1


def test_the_totals_of_a_merge():
    held = sorting.SortBuffer(False, False, sys.maxsize, None)
    held.feed([("b", 2**63 - 1), ("a", 1), ("b", 2)])
    (run := held.take()).partition(1, None, None)
    chunks = [chunk for _, chunk in run.chunks()]
    for merger in (sorting.merger, plain_merger):
        assert list(merger.Merger([chunks, chunks], False).totals()) == [("a", 2), ("b", 2**64 + 2)]
