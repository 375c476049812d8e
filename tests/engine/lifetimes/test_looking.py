import random
import tracemalloc
from unittest.mock import MagicMock

import pytest

from peermr import Job
from peermr.engine.lifetimes.digests import Digest
from peermr.engine.lifetimes.randomness import Generators
from peermr.engine.lifetimes.reachable import reachable
from peermr.job.variables.generators import generator_kind
from peermr.job.variables.remembering import memory_of


def fail(*arguments):
    raise RuntimeError("outside of a request")


class Unhashable(type):
    __eq__ = __getattr__ = fail


class Proxy:
    __getattr__ = __eq__ = __len__ = __bool__ = __iter__ = __call__ = fail
    __class__ = __dict__ = property(fail)


class Lazy(dict):
    __len__ = __bool__ = __iter__ = values = items = fail


Odd = Unhashable("Odd", (), {})
MAKERS = [Proxy, Lazy, Odd, lambda: Odd, MagicMock, lambda: [Proxy(), Odd()]]


def first_draws(root, generator):
    generators = Generators()
    generators.add([root])
    for seed in (1, 2, 1):
        with generators.in_task(seed):
            yield generator.random()


@pytest.mark.parametrize("make", MAKERS, ids=range(len(MAKERS)))
def test_a_job_may_hold_objects_that_raise_when_they_are_looked_at(make):
    held, generator = make(), random.Random(1)

    def function(key=None, values=()):
        yield held(values), held.update(values), held.name, generator.random()

    job = Job(mapper=function, mapper_final=function, reducer=function)
    assert "generator" in memory_of(job, {}).constants
    assert Digest(function).bytes == Digest(function).bytes
    first, second, again = first_draws(function, generator)
    assert first == again != second


def test_a_table_is_not_gone_through():
    generator = random.Random(1)
    table = {number: [number] for number in range(200_000)}
    tracemalloc.start()
    try:
        first, second, again = first_draws([table, generator], generator)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
    assert first == again != second


def test_a_table_with_a_generator_at_an_end_is_searched_whole():
    table = [None] * 200_000
    table[100_000], table[-1] = random.Random(1), random.Random(2)
    first, second, again = first_draws(table, table[100_000])
    assert first == again != second


def test_the_search_does_not_follow_an_exception_into_the_stack():
    def caught(generator):
        try:
            fail()
        except RuntimeError as error:
            return error

    generator = random.Random(1)
    assert reachable([caught(generator)], generator_kind) == []
    assert reachable([RuntimeError(generator)], generator_kind) == [generator]
