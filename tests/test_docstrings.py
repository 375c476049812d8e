"""The examples that `help` shows. Those of datasets and of the executor run with their tests."""

import doctest
import inspect

import pytest

import peermr

NAMES = [
    *("connect", "connect_async", "Cluster", "JobHandle", "Result", "Shared"),
    *("Job", "Step", "Input", "Items", "items", "count", "emit", "task", "testing"),
]


@pytest.fixture(scope="module")
def cluster():
    with peermr.connect(slots=1) as cluster:
        yield cluster


@pytest.mark.parametrize("name", ["peermr", *NAMES])
def test_the_examples(name, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example", "cluster": cluster, "peermr": peermr}
    finder, runner = doctest.DocTestFinder(recurse=name != "peermr"), doctest.DocTestRunner()
    for test in finder.find(getattr(peermr, name, peermr), name, globs=names):
        runner.run(test)
    assert runner.tries and not runner.failures


def test_every_public_method_of_a_cluster_shows_an_example():
    methods = inspect.getmembers(peermr.Cluster, inspect.isfunction)
    assert [name for name, f in methods if name[0] != "_" and ">>>" not in f.__doc__] == []
