"""The examples in the docstrings of datasets. Those of `Cluster` are run with the calls' tests."""

import asyncio
import doctest
import inspect

import pytest

import peermr
from peermr.dataset import async_datasets, datasets, grouped, transformations


def public_methods(kind):
    return {name: f for name, f in inspect.getmembers(kind, inspect.isfunction) if name[0] != "_"}


@pytest.mark.parametrize("module", [transformations, grouped, datasets, async_datasets])
def test_the_examples(module, cluster):
    names = {"cluster": cluster, "peermr": peermr, "asyncio": asyncio}
    failed, tried = doctest.testmod(module, extraglobs=names)
    assert tried and not failed


@pytest.mark.parametrize("kind", [peermr.Dataset, peermr.GroupedDataset])
def test_every_public_method_shows_an_example(kind):
    assert [name for name, f in public_methods(kind).items() if ">>>" not in f.__doc__] == []


def test_an_async_dataset_has_the_same_methods_with_the_same_parameters():
    def parameters(kind):
        return {n: list(inspect.signature(f).parameters) for n, f in public_methods(kind).items()}

    assert parameters(peermr.AsyncDataset) == parameters(peermr.Dataset)
