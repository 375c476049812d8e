"""`imap` and `imap_unordered`."""

import asyncio
import functools
import itertools
import os
import queue
import random
import signal
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import peermr
from peermr.calls.payloads import Payloads
from peermr.calls.reading import ItemReader
from tests.calls import work
from tests.support.nodes import is_alive, wait_until


@pytest.fixture
def gate(tmp_path):
    yield (gate := work.Gate(tmp_path / "gate"))
    gate.open()


def test_results_come_in_order_or_as_they_are_ready(cluster):
    squares = [n * n for n in range(50_000)]
    assert list(cluster.imap(work.square, range(50_000))) == squares
    assert sorted(cluster.imap_unordered(pow, range(50_000), itertools.repeat(2))) == squares
    assert list(cluster.imap(abs, [])) == []


def test_items_and_results_keep_their_types(cluster):
    items = [None, True, 1, 1.0, 1 << 80, "\ud800", b"x", (), (1,), (b"x",), (1, 2.0), ..., [1]]
    items += [work.Point(1, 2), ValueError, "x" * 3_000_000]
    assert list(map(repr, cluster.imap(lambda each: each, items * 2))) == list(map(repr, items * 2))


def test_an_object_that_is_changed_and_given_again_is_taken_as_it_was(cluster):
    def rows():
        row = {}
        for row["n"] in range(2000):
            yield row

    kept = []

    def keep(row):
        kept[:] = [row["n"]]
        return kept

    assert list(cluster.imap(keep, rows())) == [[n] for n in range(2000)]


def test_an_exception_is_raised_in_its_turn_or_given_in_its_place(cluster):
    results = cluster.imap(work.sell, range(-5000, 10))
    assert list(itertools.islice(results, 5003)) == list(range(-5000, 3))
    with pytest.raises(work.OutOfStock) as raised:
        next(results)
    assert "in sell" in str(raised.value.__cause__)
    items = [1, 3, threading.Lock(), 4]
    kinds = map(type, cluster.imap(work.sell, items, return_exceptions=True))
    assert list(kinds) == [int, work.OutOfStock, TypeError, int]


def test_a_stop_iteration_does_not_pass_for_the_end(cluster):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(cluster.imap(work.fail, [StopIteration()]))


def test_an_item_that_kills_its_worker_fails_alone(cluster):
    def fragile(n):
        return os.kill(os.getpid(), signal.SIGKILL) if n == 300 else n

    results = list(cluster.imap(fragile, range(600), return_exceptions=True))
    assert isinstance(results.pop(300), peermr.CallFailed)
    assert results == [*range(300), *range(301, 600)]


def test_what_the_input_raises_comes_after_the_results_before_it(cluster):
    results = cluster.imap(abs, (1 // n for n in (-1, 1, 0)))
    assert (next(results), next(results)) == (1, 1)
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_no_result_waits_for_a_slow_input(cluster):
    items = queue.SimpleQueue()
    results = cluster.imap(work.square, iter(items.get, None))
    for burst in (1, 5000, 1, 3):
        for n in range(burst):
            items.put(n)
        assert [next(results) for _ in range(burst)] == [n * n for n in range(burst)]
    items.put(None)
    assert list(results) == []


def test_no_result_waits_for_a_slow_item_among_quick_ones(cluster, gate):
    results = cluster.imap_unordered(lambda n: gate(n) if n == 5000 else n, range(10_000))
    assert {*itertools.islice(results, 9999)} == {*range(10_000)} - {5000}
    gate.open()
    assert list(results) == [5000]


def test_neighbouring_slow_items_go_to_different_slots(cluster, gate):
    results = cluster.imap(lambda n: gate(n) if n in (700, 701) else n, range(1000))
    wait_until(lambda: len(gate.arrivals()) == 2)
    gate.open()
    assert list(results) == list(range(1000))


@pytest.mark.parametrize(
    ("item", "function", "most"),
    [(0, abs, 400_000), (1 << 20, bytes, 200), (bytes(1 << 20), lambda _: time.sleep(1000), 50)],
    ids=["light", "large results", "large items"],
)
def test_an_endless_input_is_read_only_so_far_ahead(cluster, item, function, most):
    read = []
    results = cluster.imap(function, (read.append(n) or item for n in itertools.count()))
    readings = []
    while len(readings) < 10 or readings[-1] != readings[-10]:  # until it has come to rest
        cluster.status()
        readings.append(len(read))
        assert readings[-1] < most
    assert readings[-1] >= 2
    results.close()


def test_dropping_the_generator_stops_its_calls_and_its_reading(cluster, gate):
    closed = threading.Event()

    def endless():
        try:
            yield from itertools.count()
        finally:
            closed.set()

    results = cluster.imap(gate, endless())
    wait_until(lambda: len(gate.arrivals()) == 2)
    del results
    wait_until(closed.is_set)
    wait_until(lambda: not any(map(is_alive, gate.arrivals().values())))


@pytest.mark.parametrize("make", [random.Random, np.random.default_rng, np.random.RandomState])
def test_no_two_workers_draw_the_same_from_the_functions_own_generator(cluster, gate, make):
    def draw(generator, name):
        return gate(name), generator.random()

    results = cluster.imap(functools.partial(draw, make(1)), "ab")
    wait_until(lambda: len(gate.arrivals()) == 2)
    gate.open()
    assert len({number for _, number in results}) == 2


def test_one_imap_may_feed_another(cluster):
    squares = cluster.imap(work.square, itertools.count())
    roots = cluster.imap(lambda n: round(n**0.5), squares)
    assert list(itertools.islice(roots, 3000)) == list(range(3000))


def test_calls_of_an_async_function_overlap_up_to_the_concurrency(cluster):
    running = []

    async def meet(n):
        running.append(n)
        await asyncio.sleep(0.02)
        seen = len(running)
        running.remove(n)
        return seen

    assert max(cluster.imap(meet, range(100), concurrency=5)) == 5
    with pytest.raises(peermr.Refused, match="async"):
        cluster.imap(abs, [1], concurrency=5)


def test_no_result_of_an_async_function_waits_for_a_slow_one(cluster, gate):
    async def fetch(n):
        return await asyncio.to_thread(gate, n) if n == 50 else 1 // (n - 7)

    results = cluster.imap_unordered(fetch, range(200), return_exceptions=True)
    assert sum(isinstance(each, ZeroDivisionError) for each in itertools.islice(results, 199)) == 1
    gate.open()
    assert list(results) == [50]


def test_calls_and_jobs_share_the_loop_to_which_a_per_worker_result_is_bound(cluster):
    @peermr.per_worker
    async def first_loop():
        return asyncio.get_running_loop()

    async def is_on_it(_):
        return await first_loop() is asyncio.get_running_loop()

    assert set(cluster.imap(is_on_it, range(100))) == {True}
    assert set(cluster.dataset(range(100)).map(is_on_it).collect()) == {True}
    assert set(cluster.imap(is_on_it, range(100))) == {True}


def test_a_bundle_that_cannot_be_packed_ends_the_imap(cluster, monkeypatch):
    def refuse(*_):
        raise ValueError("unmarshallable object")  # as for a string of 2 GiB

    monkeypatch.setattr("peermr.engine.calls.forms.packed", refuse)
    with pytest.raises(ValueError, match="unmarshallable"):
        list(cluster.imap(abs, [1]))


def test_long_tuples_of_numbers_count_towards_the_size_of_a_bundle():
    setups = SimpleNamespace(having=lambda _: None)
    reader = ItemReader(iter([(0.5,) * 50_000] * 10), Payloads(), setups, {}, lambda: None)
    reader.read_now()
    assert len(reader.take(10)) == 3
