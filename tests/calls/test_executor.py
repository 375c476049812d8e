"""What our executor does beyond a process pool."""

import asyncio
import doctest
import itertools
import os
import random
import signal
import sys
import threading
import time
from concurrent import futures

import numpy as np
import pytest

import peermr
from peermr.calls import executor as executor_module
from tests.calls import work
from tests.support.nodes import PATIENCE_SECONDS, is_alive, wait_until


@pytest.fixture
def executor(cluster):
    with cluster.executor() as executor:
        yield executor


@pytest.fixture
def gate(tmp_path):
    yield (gate := work.Gate(tmp_path / "gate"))
    gate.open()


def test_the_examples_in_docstrings(cluster, executor):
    names = {"cluster": cluster, "executor": executor, "peermr": peermr}
    failed, tried = doctest.testmod(executor_module, extraglobs=names)
    assert tried and not failed


class Picky(Exception):
    def __init__(self, code, *, reason):
        super().__init__(f"{code}: {reason}")
        self.code = code


class Prefixed(Exception):
    def __init__(self, name):
        super().__init__(f"no such user: {name}")


def test_an_exception_that_pickle_would_garble_arrives_whole(executor):
    def fail(kind, *args, **kwargs):
        raise kind(*args, **kwargs)

    picky = executor.submit(fail, Picky, 404, reason="gone").exception()
    assert (type(picky), str(picky), picky.code) == (Picky, "404: gone", 404)
    assert str(executor.submit(fail, Prefixed, "x").exception()) == "no such user: x"
    group = executor.submit(
        lambda: fail(ExceptionGroup, "both", [Picky(1, reason="a"), Prefixed("x")])
    )
    assert [*map(str, group.exception().exceptions)] == ["1: a", "no such user: x"]
    missing = executor.submit(open, "/no/such/file").exception()
    assert (type(missing), missing.filename) == (FileNotFoundError, "/no/such/file")


def test_an_exception_comes_without_what_cannot_be_pickled(executor):
    def fail():
        error = Picky(500, reason="down")
        error.connection = threading.Lock()
        try:
            {}["first"]
        except KeyError as cause:
            raise error from cause

    error = executor.submit(fail).exception()
    assert (type(error), error.code) == (Picky, 500)
    assert "without connection" in error.__notes__[0]
    assert "KeyError: 'first'" in str(error.__cause__)


class OneWay:
    def __reduce__(self):
        return int, ("not a number",)


def test_each_failure_to_pickle_says_whose_it_is(executor):
    lock = threading.Lock()
    for call, words in [
        ((abs, lock), "one of its arguments cannot be pickled"),
        ((lambda: lock,), "a global that it uses, cannot be pickled"),
        ((work.return_a_lock,), "its result (lock) cannot be pickled"),
        ((abs, OneWay()), "A worker could not unpickle"),
        ((OneWay,), "its result cannot be unpickled here"),
    ]:
        assert words in executor.submit(*call).exception().__notes__[-1]


def test_a_call_that_kills_its_worker_fails_alone(executor):
    def fragile(n):
        return os.kill(os.getpid(), signal.SIGKILL) if n == 150 else n

    calls = [executor.submit(fragile, n) for n in range(300)]
    assert isinstance(calls.pop(150).exception(), peermr.CallFailed)
    assert [each.result() for each in calls] == [*range(150), *range(151, 300)]


def test_a_failed_initializer_is_named_with_its_traceback(cluster):
    with cluster.executor(initializer=work.sell, initargs=[3]) as executor:
        error = executor.submit(abs, 1).exception()
    assert "initializer raised tests.calls.work.OutOfStock: no number 3" in str(error)
    assert "in sell" in str(error.__cause__)


def test_async_functions_are_awaited(executor):
    async def halve(n):
        await asyncio.sleep(0)
        return 1 / n

    assert executor.submit(halve, 2).result() == 0.5
    assert executor.submit(lambda: halve(4)).result() == 0.25
    assert "in halve" in str(executor.submit(halve, 0).exception().__cause__)
    assert list(executor.map(halve, [1, 2])) == [1, 0.5]


def test_map_with_a_buffersize_reads_only_that_far_ahead(executor):
    numbers = itertools.count()
    results = executor.map(work.square, numbers, buffersize=4)
    assert list(itertools.islice(results, 10)) == [n * n for n in range(10)]
    assert next(numbers) <= 14
    assert list(executor.map(abs, range(9), buffersize=2, chunksize=2)) == list(range(9))
    with pytest.raises(ValueError, match="buffersize"):
        executor.map(abs, [], buffersize=0)


def test_slow_calls_behind_quick_ones_can_still_be_cancelled(executor, gate):
    def uneven(n):
        return n < 3000 or (gate(n), time.sleep(0.1))

    calls = [executor.submit(uneven, n) for n in range(3400)]
    wait_until(lambda: len(gate.arrivals()) == 2)
    executor.shutdown(wait=False, cancel_futures=True)
    gate.open()
    executor.shutdown()
    begun = {int(name) for name in gate.arrivals()}
    assert len(begun) < 50
    assert {n for n in range(3000, 3400) if not calls[n].cancelled()} == begun


def test_a_callback_may_use_the_cluster_and_shut_its_executor_down(cluster, executor, gate):
    seen = futures.Future()

    def callback(_):
        executor.shutdown()
        seen.set_result(len(cluster.status().nodes))

    executor.submit(gate).add_done_callback(callback)
    gate.open()
    assert seen.result(PATIENCE_SECONDS) == 1


def test_what_calls_print_comes_before_their_results_on_the_same_stream(executor, capsys):
    def talk():
        print("to stdout: ü")
        print("to stderr", end="", file=sys.stderr)
        os.system("echo from a child")

    executor.submit(talk).result()
    assert capsys.readouterr() == ("to stdout: ü\nfrom a child\n", "to stderr")


def test_what_a_slow_call_prints_comes_while_it_runs(executor, gate, capsys):
    executor.submit(lambda: (print("working"), gate()))
    wait_until(lambda: "working" in capsys.readouterr().out)
    gate.open()


OWN_GENERATOR = np.random.default_rng(0)


def draw(_=None):
    return random.random(), np.random.random(), OWN_GENERATOR.random()


def test_no_two_calls_draw_the_same_numbers(cluster, executor):
    draws = [each.result() for each in [executor.submit(draw) for _ in range(200)]]
    draws += cluster.imap(draw, range(2000))
    assert len(set(itertools.chain(*draws))) == 3 * 2200
    for function in (random.random, np.random.random):
        assert len({executor.submit(function).result() for _ in range(5)}) == 5


@pytest.mark.parametrize("module", [random, np.random], ids=["random", "numpy"])
def test_a_call_that_seeds_repeats_itself_and_no_other(cluster, module):
    def draw_one(n):
        if n % 2:
            module.seed(1)
        return module.random()

    draws = list(cluster.imap(draw_one, range(200)))
    assert (len(set(draws[1::2])), len(set(draws[::2]))) == (1, 100)


def test_an_argument_is_taken_as_it_is_at_submit_and_each_call_has_its_own(executor):
    def bump(array, numbers):
        array += 1
        numbers.append(0)
        return int(array[0] + array[-1]), len(numbers)

    array, numbers, calls = np.zeros(200_000, int), list(range(200_000)), []
    for n in (0, 0, 0, 5):
        array[0] = n
        calls.append(executor.submit(bump, array, numbers))
    assert [each.result() for each in calls] == [(2, 200_001)] * 3 + [(7, 200_001)]


def test_a_large_array_that_is_given_again_may_have_been_reshaped_or_changed(executor):
    array = np.asfortranarray(np.arange(100_000).reshape(1000, 100))
    flat, times = np.arange(100_000), np.arange(100_000).astype("M8[s]")
    for each in (array, array[::2], flat, times):
        for step in range(4):
            each[-1] += step // 2
            flat.shape = (100, 1000) if step == 3 else (-1,)
            assert np.array_equal(executor.submit(np.copy, each).result(), each)


def test_a_shared_value_may_be_an_argument_a_global_or_an_item(cluster, executor):
    shared = cluster.share(np.arange(100_000))
    assert executor.submit(lambda each: int(each.value[7]), shared).result() == 7
    assert list(executor.map(lambda n: int(shared.value[n]), [1, 2])) == [1, 2]
    handles = (cluster.share([n]) for n in range(3))
    assert list(cluster.imap(lambda each: each.value, handles)) == [[0], [1], [2]]


def test_ctrl_c_in_the_block_ends_the_running_calls(cluster, gate):
    with pytest.raises(KeyboardInterrupt), cluster.executor() as executor:
        calls = [executor.submit(gate, n) for n in range(10)]
        wait_until(lambda: len(gate.arrivals()) == 2)
        raise KeyboardInterrupt
    wait_until(lambda: not any(map(is_alive, gate.arrivals().values())))
    for call in calls:
        with pytest.raises(futures.CancelledError):
            call.result(0)
    assert list(cluster.imap(abs, [-1])) == [1]


def test_ctrl_c_in_a_map_frees_its_slots_and_the_executor_goes_on(script):
    program = script("""
        import time
        executor = cluster.executor()
        try:
            list(executor.map(lambda n: (print("began"), time.sleep(1000)), range(9)))
        except KeyboardInterrupt:
            print(executor.submit(abs, -7).result())
        """)
    assert program.stdout.readline() == program.stdout.readline() == "began\n"
    program.send_signal(signal.SIGINT)
    assert program.communicate(timeout=PATIENCE_SECONDS)[0] == "7\n"


def test_python_exits_only_when_the_calls_have_ended(script, tmp_path):
    program = script("""
        import pathlib, time
        executor = cluster.executor(max_workers=1)
        for n in range(6):
            large = cluster.share(bytes([n]) * 1_000_000)  # which is sent while Python exits
            executor.submit(lambda data: (time.sleep(0.05), print("ran", data.value[0])), large)
        endless = cluster.imap(time.sleep, iter(lambda: 100, None))
        endless.close()
        """)
    out, err = program.communicate(timeout=PATIENCE_SECONDS)
    assert (out.count("ran"), err, program.returncode) == (6, "", 0)


def test_a_fork_leaves_the_block_without_its_parents_calls(script):
    program = script("""
        import os, signal, sys
        with cluster.executor() as executor:
            call, results = executor.submit(abs, -1), cluster.imap(abs, range(10**6))
            if os.fork() == 0:
                signal.alarm(20)
                sys.exit()
            print(os.wait()[1], call.result(), executor.submit(abs, -2).result())
        """)
    out, err = program.communicate(timeout=PATIENCE_SECONDS)
    assert (out, "Traceback" in err) == ("0 1 2\n", False), err


def test_ctrl_c_ends_a_program_that_waits_for_a_call(script):
    program = script("""
        import os, time
        cluster.executor().submit(lambda: (print(os.getpid()), time.sleep(1000))).result()
        """)
    worker = int(program.stdout.readline())
    program.send_signal(signal.SIGINT)
    _, err = program.communicate(timeout=PATIENCE_SECONDS)
    assert err.count("Traceback") == 1
    wait_until(lambda: not is_alive(worker))


def test_closing_the_cluster_fails_the_calls_that_are_left(gate):
    with peermr.connect(slots=1) as cluster:
        executor = cluster.executor(max_workers=1)
        calls = [executor.submit(gate, n) for n in range(20)]
        starved = cluster.imap(abs, iter(threading.Event().wait, None))
        wait_until(gate.arrivals)
    assert {type(each.exception(0)) for each in calls} == {peermr.Refused}
    for use in (lambda: next(starved), lambda: executor.submit(abs, 1), cluster.executor):
        with pytest.raises(peermr.Refused, match="closed"):
            use()
    executor.shutdown()


def test_calls_fail_when_the_last_node_is_lost(gate):
    with peermr.connect(slots=1) as cluster, cluster.executor() as executor:
        calls = [executor.submit(gate, n) for n in range(5)]
        mapped = cluster.imap(gate, range(5, 500))
        wait_until(gate.arrivals)
        [node] = cluster.status().nodes
        os.kill(node.info.pid, signal.SIGKILL)
        assert {type(each.exception()) for each in calls} == {peermr.ClusterUnreachable}
        with pytest.raises(peermr.ClusterUnreachable):
            next(mapped)


async def test_the_async_api(gate):
    async def slowly(count):
        for n in range(count):
            await asyncio.sleep(0)
            yield n
        await asyncio.Event().wait()

    async with peermr.connect_async(slots=2) as cluster:
        assert [n async for n in cluster.imap(work.square, range(3000))][-1] == 2999**2
        results = cluster.imap_unordered(pow, slowly(3), itertools.repeat(2))
        assert {await anext(results) for _ in range(3)} == {0, 1, 4}
        await results.aclose()
        with pytest.raises(work.OutOfStock):
            [n async for n in cluster.imap(work.sell, slowly(5))]
        async with cluster.executor() as executor:
            assert await asyncio.get_running_loop().run_in_executor(executor, abs, -1) == 1
            assert executor.submit(abs, -2).result() == 2  # which blocks this loop
            gated = executor.submit(gate)
            asyncio.get_running_loop().call_soon(gate.open)
        assert gated.done()
        left = cluster.executor().submit(time.sleep, 1000)
    assert isinstance(left.exception(0), peermr.Refused)
