"""What PySpark, Dask, pandas or Ray Data would take gets an error that says what to write."""

import re

import pandas
import pyarrow
import pytest

import peermr
from peermr import habits

ROWS = [{"a": 1, "b": 1}, {"a": 1, "b": 0}]


@pytest.fixture(scope="module")
def rows(cluster):
    return cluster.dataset(ROWS)


class Model:
    def __init__(self):
        pass

    def __call__(self, row):
        return row


MISTAKES = [
    (lambda d: d.map(Model), peermr.Refused, "only map_batches makes one instance"),
    (lambda d: d.groupBy("a"), AttributeError, "no attribute 'groupBy'; use group_by(key)"),
    (lambda d: d.map_partitions(len), AttributeError, "; use map_batches("),
    (lambda d: d.group_by("a").agg({}), AttributeError, "; use aggregate(total="),
    (lambda d: d.group_by("a").collect(), AttributeError, "aggregate or map_batches first"),
    (lambda d: d.group_by("a")["b"], TypeError, "aggregate or map_batches first"),
    (lambda d: d.sort("a", ascending=False), TypeError, 'sort("a", descending=True)'),
    (lambda d: d.join(d), TypeError, 'join(other, on="id")'),
    (lambda d: d.write("out", mode="overwrite"), TypeError, "overwrite=True)"),
    (lambda d: d.group_by("a", "b").count(), peermr.Refused, 'group_by(["a", "b"])'),
    (lambda d: d.group_by("a", "b").aggregate(n="count"), peermr.Refused, 'group_by(["a", "b"])'),
    (lambda d: d.group_by("a", "b", "c"), peermr.Refused, "one list: ['a', 'b', 'c']"),
    (lambda d: d.map_batches(lambda b: b["a"]).run(), peermr.JobFailed, "A batch is a list"),
]


@pytest.mark.parametrize(("call", "error", "advice"), MISTAKES)
def test_a_mistake_gets_advice(rows, call, error, advice):
    with pytest.raises(error, match=re.escape(advice)):
        call(rows)


def test_a_cluster_gives_advice_only_for_names_that_it_knows(cluster):
    with pytest.raises(AttributeError, match=re.escape("; use dataset(values)")):
        cluster.parallelize([1])
    with pytest.raises(AttributeError, match=r"no attribute 'other'$"):
        cluster.other()


def test_the_advice_for_reduce_by_key_works(cluster):
    (advice,) = (ours for theirs, ours in habits.OF_A_DATASET.items() if "reducebykey" in theirs)
    pairs = cluster.dataset([("a", 1), ("b", 2), ("a", 3), ("a", 4)])
    summed = eval(f"pairs.{advice.partition(', since')[0]}", {"pairs": pairs})
    assert dict(summed) == {"a": 8, "b": 2}


def test_an_order_that_is_used_or_named_is_not_refused(rows):
    assert rows.group_by("a", "b").map_groups(lambda a, items: items).collect() == ROWS[::-1]
    assert rows.group_by("a", order_by="b").count().collect() == [(1, 2)]


def test_libraries_take_a_dataset_as_an_iterable(cluster):
    numbers = cluster.dataset([1, 2]).cache()
    assert pandas.Series(numbers).tolist() == pyarrow.array(numbers).to_pylist() == [1, 2]
