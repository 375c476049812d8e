"""A mistake is refused by the call that makes it, before anything runs."""

import copy
import re

import pytest

import peermr
from peermr.dataset.sources import node_of_read


def never_runs(*arguments, **options):
    raise AssertionError("it was not refused")


@pytest.fixture
def rows():
    return peermr.Dataset(never_runs, node_of_read(["in.csv"], None, None, None, {}))


async def awaited(a, b):
    pass


class Uncallable:
    pass


class NeedsAName:
    def __init__(self, name):
        pass

    def __call__(self, batch):
        return batch


REFUSED = [
    (lambda d: d.map("len"), "map takes a function, called as f(item), not 'len'"),
    (lambda d: d.filter(lambda k, v: v), "filter calls its function as f(item), but it takes (k"),
    (lambda d: d.map(len, concurrency=0), "map's concurrency must be at least 1, not 0"),
    (lambda d: d.map(len, cpus=0.5), "cpus must be a whole number"),
    (lambda d: d.map_batches(Uncallable), "the class has no __call__"),
    (lambda d: d.map_batches(NeedsAName), "of a functools.partial, but it takes (name)"),
    (lambda d: d.map_batches(len, batch_size=True), "batch_size must be a whole number, not True"),
    (lambda d: d.map_batches(len, batch_format="pyarrow"), "'polars' or 'numpy', not 'pyarrow'"),
    (lambda d: d.select(), "select needs at least one column"),
    (lambda d: d.select("a", ["b", "a"]), "select names the column 'a' twice"),
    (lambda d: d.drop(0), "drop takes the names of columns, not 0"),
    (lambda d: d.rename("a"), "from old names to new ones, not 'a'"),
    (lambda d: d.rename(a="c", b="c"), "rename names the column 'c' twice"),
    (lambda d: d.union([1]), "union takes another dataset, not [1]"),
    (lambda d: d.join(d.group_by("a"), "a"), "join takes another dataset"),
    (lambda d: d.join(d, on=("a", len)), "one function for each side"),
    (lambda d: d.join(d, "a", how="full"), "'semi' or 'anti', not 'full'"),
    (lambda d: d.join(d, "a", how="right"), "swap the two datasets"),
    (lambda d: d.join(d, "a", "outer", broadcast=True), "an outer join cannot be broadcast"),
    (lambda d: d.group_by(0), "a column, a list of columns or a function, not 0"),
    (lambda d: d.group_by("a").map_groups(lambda items: items), "as f(key, items)"),
    (lambda d: d.group_by("a").reduce(awaited), "a plain function, not an `async def`"),
    (lambda d: d.group_by("a").aggregate(), "at least one column to make"),
    (lambda d: d.group_by("a").aggregate(n="sum"), "aggregate takes pairs"),
    (lambda d: d.group_by("a").aggregate(n=("x", "avg")), "'mean' or 'count', not 'avg'"),
    (lambda d: d.group_by("a").aggregate(a=("x", "sum")), "the key has that name"),
    (lambda d: d.sort("a", descending="no"), "must be True or False, not 'no'"),
    (lambda d: d.sort(["a", "b"], descending=[True]), "one for each listed column"),
    (lambda d: d.shuffle(None), "shuffle's seed must be a whole number"),
    (lambda d: d.repartition(0), "must be at least 1, not 0"),
    (lambda d: d.limit(-1), "must be at least 0, not -1"),
    (lambda d: d.take(1.5), "take's n must be a whole number"),
    (lambda d: d.top(-1), "top's n must be at least 0"),
    (lambda d: d.reduce(lambda a: a), "reduce calls its function as f(a, b)"),
    (lambda d: d.collect(output="out"), "`output` is for a dataset's write() alone"),
    (lambda d: d.count(detach=True), "`detach` is for a dataset's write() alone"),
    (lambda d: d.collect(range=5), "a dataset has its inputs already"),
    (lambda d: d.write(), "write needs one output"),
    (lambda d: d.write("a", output="b"), "write needs one output"),
    (lambda d: d.write("a", partition_by=len), "partition_by takes the names of columns"),
]


@pytest.mark.parametrize(("call", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_bad_argument_is_refused(rows, call, message):
    with pytest.raises(peermr.Refused, match=re.escape(message)):
        call(rows)


def test_an_unknown_keyword_is_a_type_error(rows):
    with pytest.raises(TypeError, match=r"map\(\) got an unexpected keyword argument 'gpu'"):
        rows.map(len, gpu=1)


def test_a_copy_is_the_dataset_itself(rows):
    assert copy.deepcopy({"rows": rows})["rows"] is rows
