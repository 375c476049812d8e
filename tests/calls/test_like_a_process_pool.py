"""What `concurrent.futures` promises. Each test runs on a ProcessPoolExecutor, and on ours."""

import asyncio
import itertools
import multiprocessing
import operator
import os
import pickle
import sys
import threading
import time
import weakref
from concurrent import futures
from concurrent.futures.process import BrokenProcessPool
from functools import partial

import numpy as np
import pytest

from tests.calls import work
from tests.support.nodes import PATIENCE_SECONDS, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
UNPICKLABLE = (TypeError, pickle.PicklingError)


@pytest.fixture(params=["process pool", "peermr"])
def make(request, cluster):
    if request.param == "peermr":
        return partial(cluster.executor, max_workers=2)
    context = multiprocessing.get_context("fork")
    return partial(futures.ProcessPoolExecutor, max_workers=2, mp_context=context)


@pytest.fixture
def executor(make):
    with make() as executor:
        yield executor


@pytest.fixture
def gate(executor, tmp_path):
    yield (gate := work.Gate(tmp_path / "gate"))
    gate.open()


def fill_the_slots(executor, gate):
    running = [executor.submit(gate, name) for name in "ab"]
    wait_until(lambda: len(gate.arrivals()) == 2, "both calls to begin")
    return running


def test_submit_gives_a_future_of_the_result(executor):
    future = executor.submit(work.echo, 1, fn=2, self=3)
    assert isinstance(executor, futures.Executor)
    assert type(future) is futures.Future
    assert future.result() == ((1,), {"fn": 2, "self": 3})
    assert (future.done(), future.running(), future.cancel()) == (True, False, False)
    assert future.exception() is None


def test_instances_of_own_classes_go_there_and_back(executor):
    assert executor.submit(work.mirror, work.Point(1, 2)).result() == work.Point(2, 1)


@pytest.mark.parametrize(
    "error",
    [
        work.OutOfStock("tea", 2),
        KeyError("k"),
        SystemExit(3),
        KeyboardInterrupt(),
        StopIteration(1),
    ],
    ids=repr,
)
def test_an_exception_arrives_as_itself_with_its_traceback(executor, error):
    raised = executor.submit(work.fail, error).exception()
    assert (type(raised), raised.args) == (type(error), error.args)
    assert ", in fail\n    raise error" in str(raised.__cause__)
    assert executor.submit(work.square, 3).result() == 9


@pytest.mark.parametrize(
    "call",
    [(work.echo, threading.Lock()), (work.return_a_lock,), (work.raise_a_lock,)],
    ids=["argument", "result", "exception"],
)
def test_what_cannot_be_pickled_fails_its_call_alone(executor, call):
    before, bad, after = (executor.submit(*each) for each in [(abs, -1), call, (abs, -2)])
    with pytest.raises((*UNPICKLABLE, ValueError), match="pickle"):
        bad.result()
    assert (before.result(), after.result()) == (1, 2)


def test_a_worker_that_dies_breaks_its_call(executor):
    with pytest.raises(BrokenProcessPool):
        executor.submit(os._exit, 1).result()


def test_a_waiting_call_can_be_cancelled_and_a_running_one_cannot(executor, gate, tmp_path):
    assert list(executor.map(abs, range(500))) == list(range(500))
    assert all(each.result() for each in [executor.submit(abs, 1) for _ in range(500)])
    running = fill_the_slots(executor, gate)
    waiting = [executor.submit(work.touch, tmp_path / f"ran-{n}") for n in range(12)]
    called = []
    waiting[-1].add_done_callback(called.append)
    assert [(each.running(), each.cancel()) for each in running] == [(True, False)] * 2
    assert (waiting[-1].running(), waiting[-1].cancel()) == (False, True)
    assert called == waiting[-1:]
    with pytest.raises(futures.CancelledError):
        waiting[-1].result()
    gate.open()
    assert not futures.wait(waiting, PATIENCE_SECONDS).not_done
    assert {path.name for path in tmp_path.glob("ran-*")} == {f"ran-{n}" for n in range(11)}


def test_wait_and_as_completed_tell_what_is_done(executor, gate):
    slow = executor.submit(gate)
    wait_until(gate.arrivals)
    quick, failing = executor.submit(abs, -1), executor.submit(work.sell, 3)
    assert futures.wait([slow, quick], return_when=futures.FIRST_COMPLETED).done == {quick}
    assert futures.wait([slow, failing], return_when=futures.FIRST_EXCEPTION).done == {failing}
    with pytest.raises(TimeoutError):
        slow.result(timeout=0.01)
    completed = futures.as_completed([slow, quick])
    assert next(completed) is quick
    gate.open()
    assert list(completed) == [slow]


def test_a_callback_may_raise_and_may_submit(executor, gate):
    ended = futures.Future()

    def count_down(future):
        if (n := future.result()) == 0:
            ended.set_result("done")
        else:
            executor.submit(abs, n - 1).add_done_callback(count_down)

    first = executor.submit(gate, 20)
    first.add_done_callback(lambda _: 1 / 0)
    first.add_done_callback(count_down)
    gate.open()
    assert ended.result(PATIENCE_SECONDS) == "done"


def test_many_threads_submit_at_once(executor):
    def sum_of_squares(start):
        calls = [executor.submit(work.square, n) for n in range(start, start + 200)]
        return [each.result() for each in calls]

    executor.submit(abs, 0).result()
    with futures.ThreadPoolExecutor(8) as threads:
        results = list(threads.map(sum_of_squares, range(0, 1600, 200)))
    assert list(itertools.chain(*results)) == [n * n for n in range(1600)]


@pytest.mark.parametrize("chunksize", [1, 7])
def test_map_gives_results_in_order_and_stops_at_the_shortest(executor, chunksize):
    results = executor.map(pow, range(300), itertools.repeat(2), chunksize=chunksize)
    assert list(results) == [n * n for n in range(300)]
    assert list(executor.map(abs, [])) == []


def test_map_raises_an_exception_in_its_turn(executor):
    results = executor.map(work.sell, range(6))
    assert list(itertools.islice(results, 3)) == [0, 1, 2]
    with pytest.raises(work.OutOfStock):
        next(results)
    assert list(results) == []


def test_map_reads_its_input_at_once_and_runs_without_a_consumer(executor, tmp_path):
    paths = iter([tmp_path / f"ran-{n}" for n in range(50)])
    executor.map(work.touch, paths)
    assert next(paths, None) is None
    executor.shutdown()
    assert len(list(tmp_path.glob("ran-*"))) == 50


def test_map_times_out_and_drops_the_calls_that_wait(executor, gate):
    results = executor.map(gate, range(40), timeout=0.05)
    with pytest.raises(TimeoutError):
        next(results)
    gate.open()
    executor.shutdown()
    assert len(gate.arrivals()) < 20


def test_bad_arguments_are_refused(make, executor):
    with pytest.raises(ValueError, match="chunksize"):
        executor.map(abs, [1], chunksize=0)
    with pytest.raises(ValueError, match="max_workers"):
        make(max_workers=0)
    with pytest.raises(TypeError, match="initializer"):
        make(initializer=1)


def test_leaving_the_block_waits_for_calls_and_callbacks(make):
    seen = []
    with make() as executor:
        for _ in range(6):
            executor.submit(time.sleep, 0.01).add_done_callback(seen.append)
    assert len(seen) == 6
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.map(abs, [1])
    executor.shutdown()


def test_shutdown_need_not_wait(executor, gate):
    calls = [*fill_the_slots(executor, gate), *(executor.submit(abs, -n) for n in range(9))]
    executor.shutdown(wait=False)
    assert not calls[0].done()
    gate.open()
    assert [each.result() for each in calls] == ["a", "b", *range(9)]


def test_shutdown_can_cancel_the_calls_that_wait(executor, gate):
    running = fill_the_slots(executor, gate)
    waiting = [executor.submit(gate, n) for n in range(30)]
    mapped = executor.map(gate, range(30, 60))
    executor.shutdown(wait=False, cancel_futures=True)
    wait_until(waiting[-1].cancelled)
    gate.open()
    assert [each.result() for each in running] == ["a", "b"]
    wait_until(lambda: all(each.done() for each in waiting))
    assert sum(each.cancelled() for each in waiting) >= 25
    with pytest.raises(futures.CancelledError):
        list(mapped)


def test_max_workers_limits_the_calls_that_run_at_once(make, tmp_path):
    with make(max_workers=1) as executor:
        calls = [executor.submit(work.overlap, tmp_path, n) for n in range(6)]
        mapped = executor.map(work.overlap, itertools.repeat(tmp_path), range(6, 12))
    assert {*(each.result() for each in calls), *mapped} == {1}


def test_the_initializer_runs_once_in_each_worker_and_its_globals_stay(make, tmp_path):
    log = tmp_path / "log"
    with make(initializer=work.initialize, initargs=(21, log)) as executor:
        assert set(executor.map(work.read_state, range(100))) == {21}
        assert {executor.submit(work.state_twice).result() for _ in range(5)} == {42}
        assert executor.submit(work.mirror, work.Point(1, 2)).result().x == 2
        assert executor.submit(work.read_state).result() == 21
    assert len(pids := log.read_text().split()) == len(set(pids)) <= 2


def test_an_initializer_that_raises_breaks_the_calls(make):
    with make(initializer=work.sell, initargs=(3,)) as executor, pytest.raises(BrokenProcessPool):
        executor.submit(abs, 1).result()


async def test_asyncio_awaits_and_cancels_calls(executor, gate, tmp_path):
    run = partial(asyncio.get_running_loop().run_in_executor, executor)
    assert await asyncio.gather(*(run(work.square, n) for n in range(5))) == [0, 1, 4, 9, 16]
    with pytest.raises(work.OutOfStock):
        await run(work.sell, 3)
    *ahead, last = *(run(gate, n) for n in range(12)), run(work.touch, tmp_path / "ran")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(last, 0.01)
    await asyncio.sleep(0)
    gate.open()
    assert await asyncio.gather(*ahead) == list(range(12))
    executor.shutdown()
    assert not (tmp_path / "ran").exists()


def test_nothing_keeps_a_result_that_was_dropped(executor):
    result = weakref.ref(executor.submit(work.Point, 1, 2).result())
    wait_until(lambda: result() is None, "the result to be freed")


def test_map_keeps_no_result_that_it_has_given(executor):
    results = executor.map(work.mirror, [work.Point(1, 2)] * 3)
    given = weakref.ref(next(results))
    wait_until(lambda: given() is None)


def test_calls_write_to_a_memmap_that_the_initializer_was_given(make, tmp_path):
    table = np.memmap(tmp_path / "table", int, "w+", shape=3)
    with make(initializer=work.keep, initargs=(table,)) as executor:
        list(executor.map(work.write_to_kept, range(3)))
        executor.submit(operator.setitem, table, 0, 9).result()  # an argument is a copy
    assert table.tolist() == [1, 2, 3]


def test_calls_use_the_objects_of_a_manager(make):
    with multiprocessing.get_context("fork").Manager() as manager:
        table = manager.dict()
        with make(initializer=work.keep, initargs=(table,)) as executor:
            list(executor.map(work.write_to_kept, range(2)))
            executor.submit(operator.setitem, table, "key", 9).result()
        assert dict(table) == {0: 1, 1: 2, "key": 9}


def test_calls_have_the_programs_arguments(executor):
    assert executor.submit(eval, "__import__('sys').argv").result() == sys.argv
