import asyncio
import sys
import threading
from collections import Counter
from contextlib import closing

import pytest

import peermr
from peermr.engine import slow_calls
from peermr.job.definition import Job
from tests.support.engine import listed, run, write_job

NUMBERS = "".join(f"{n}\n" for n in range(200))


def in_threads(concurrency):
    barrier = threading.Barrier(concurrency, timeout=20)

    def mapper(offset, line):
        # The barrier opens only if that many calls are in flight, and lets them go in any order.
        yield int(line), barrier.wait() >= 0

    return mapper


def in_coroutines(concurrency):
    barrier = asyncio.Barrier(concurrency)

    async def mapper(offset, line):
        await asyncio.wait_for(barrier.wait(), 20)
        for _ in range(-int(line) % concurrency):  # later records end first
            await asyncio.sleep(0)
        return [(int(line), True)]

    return mapper


@pytest.mark.parametrize("make", [in_threads, in_coroutines])
def test_that_many_calls_are_in_flight_across_files_and_pairs_keep_their_order(make):
    files = [f"{2 * n}\n{2 * n + 1}\n" for n in range(50)]
    ran = run(Job(mapper=make(5), concurrency=5), *files, maps=1)
    assert ran.pairs == [(n, True) for n in range(100)]


def test_no_more_are_in_flight_and_only_so_many_run_ahead_of_a_slow_one():
    flying = Counter()

    async def mapper(offset, line):
        flying.update(now=1, started=1)
        flying["most"] = max(flying["most"], flying["now"])
        while offset == 0 and flying["started"] < 25:
            await asyncio.sleep(0)
        for _ in range(200 if offset == 0 else 2):
            await asyncio.sleep(0)
        flying["now"] -= 1
        yield line, flying["started"]

    pairs = run(Job(mapper=mapper, concurrency=3), NUMBERS).pairs
    assert pairs[0] == ("0", 25)
    assert flying["most"] <= 3


def plain(offset, line):
    peermr.count("seen")
    peermr.count("sum", float(line) / 7)
    held = [peermr.task().input_path[-1]]
    yield line[-1], held
    held.append(1 // (int(line) % 90))
    yield line[-1], held


async def awaited(offset, line):
    for pair in plain(offset, line):
        await asyncio.sleep(0)
        yield pair


def plain_batch(offsets, lines):
    for record in zip(offsets, lines, strict=True):
        yield from plain(*record)


async def awaited_batch(offsets, lines):
    for pair in plain_batch(offsets, lines):
        yield pair


SLOW = [
    {"mapper": plain, "concurrency": 4},
    {"mapper": awaited},
    {"batch_mapper": plain_batch, "batch_size": 1, "concurrency": 4},
    {"batch_mapper": awaited_batch, "batch_size": 7, "concurrency": 1},
    {"mapper": lambda *record: awaited(*record)},
    {"mapper": lambda *record: awaited(*record), "concurrency": 4},
    {"batch_mapper": lambda *batch: awaited_batch(*batch), "batch_size": 7},
]


def test_skipped_records_are_in_input_order_however_late_a_call_fails():
    has_read_on = threading.Event()

    def mapper(offset, number):
        if number == 0:
            assert has_read_on.wait(20)
            raise ValueError
        has_read_on.set()

    job = Job(mapper=mapper, concurrency=2)
    ran = run(job, "0\n", "bad\n1\n", input_format="jsonl", maps=1, skip_bad_records=2)
    assert [record.path[-4:] for record in ran.verdict.tally.skipped] == ["in-0", "in-1"]


@pytest.mark.parametrize("step", SLOW)
def test_pairs_counts_and_skipped_records_are_those_of_one_call_at_a_time(step):
    def outcome(**step):
        job = Job(**step, reducer=listed, total_order=True)
        ran = run(job, NUMBERS, NUMBERS, maps=1, reducers=3, skip_bad_records=6)
        tally = ran.verdict.tally
        return ran.parts, tally.counters, [(r.path[-4:], r.offset) for r in tally.skipped]

    parts, counters, skipped = outcome(mapper=plain)
    assert (len(skipped), counters["seen"]) == (6, 394)
    assert outcome(**step) == (parts, pytest.approx(counters), skipped)


@pytest.mark.parametrize("step", [*SLOW[:2], *SLOW[4:6]])
def test_an_error_names_its_own_record_and_file(step):
    failure = run(Job(**step), "1\n90\n180\n", "2\n", maps=1).failure
    assert (failure.path[-4:], failure.offset, failure.record) == ("in-0", 2, "'90'")
    assert "ZeroDivisionError" in failure.message
    assert "held.append(1 //" in failure.traceback


def test_an_error_does_not_wait_for_calls_that_hang():
    release = threading.Event()
    job = Job(mapper=lambda offset, line: release.wait() if offset else 1 / 0, concurrency=2)
    try:
        assert run(job, "a\nb\nc\n").failure.record == "'a'"
    finally:
        release.set()


def test_nor_does_one_that_came_before_an_earlier_call_ended():
    release, has_failed = threading.Event(), threading.Event()

    def mapper(offset, line):
        if line == "0":
            has_failed.wait()
            return
        if line == "1":
            raise ValueError
        has_failed.set()  # this call has the failed one's place
        release.wait()

    try:
        assert run(Job(mapper=mapper, concurrency=2), NUMBERS).failure.record == "'1'"
    finally:
        release.set()


def test_a_call_that_is_cancelled_fails_its_record():
    async def mapper(offset, line):
        raise asyncio.CancelledError

    failure = run(Job(mapper=mapper), "a").failure
    assert (failure.message, failure.record) == ("RuntimeError: the call was cancelled", "'a'")


def test_hooks_and_all_of_a_workers_tasks_share_one_loop(tmp_path):
    text = """
        import asyncio
        CONCURRENCY = 2
        loops = set()

        def mapper_init():
            loops.add(asyncio.get_running_loop())

        async def mapper(offset, line):
            loops.add(asyncio.get_running_loop())
            yield line, 0

        async def mapper_final():
            await asyncio.sleep(0)
            yield "loops", len(loops)
        """
    pairs = run(write_job(tmp_path, text), "a", "b").pairs
    assert pairs == [("a", 0), ("loops", 1), ("b", 0), ("loops", 1)]


def test_the_rest_of_a_file_on_which_the_reader_fails_is_one_bad_record():
    job = Job(reader=lambda file: ((int(line), 0) for line in file))
    assert "ValueError" in run(job, "1\n", "x\n").failure.message
    ran = run(job, "x\n", "1\ny\n2\n", "3\n", maps=1, skip_bad_records=2)
    assert ran.pairs == [(1, 0), (3, 0)]
    first, second = ran.verdict.tally.skipped
    assert (first.path[-4:], second.path[-4:]) == ("in-0", "in-1")
    assert second.error.endswith("that are kept: 1)")
    assert (
        "one more bad record" in run(job, "x\n", "y\n", maps=1, skip_bad_records=1).failure.message
    )


@pytest.mark.parametrize("concurrency", [None, 5])
def test_calls_of_an_async_mapper_behind_a_lambda_overlap(concurrency):
    inner = in_coroutines(5)

    async def alone(offset, line):
        return [(-1, True)]

    def mapper(offset, line):
        return (inner if offset else alone)(offset, line)

    pairs = run(Job(mapper=mapper, concurrency=concurrency), "x\n" + NUMBERS).pairs
    assert pairs == [(n, True) for n in range(-1, 200)]


@pytest.mark.parametrize("role", ["combiner", "reducer"])
def test_only_a_mapper_may_be_async_behind_a_lambda(role):
    job = Job(**{"reducer": listed, role: lambda key, values: awaited(0, key)})
    failure = run(job, [("k", "x" * 999)] * 200, memory_bytes=1 << 16).failure
    assert "only a mapper and its hooks may be async" in failure.message


@pytest.mark.parametrize(
    ("stop", "message"),
    [
        (lambda: sys.exit("no key"), "SystemExit: no key"),
        (lambda: asyncio.get_running_loop().stop(), "stopped the event loop"),
    ],
)
def test_a_loop_that_stops_fails_the_task_and_serves_the_next(stop, message):
    async def helper():
        stop()

    async def mapper(offset, line):
        await asyncio.gather(helper(), asyncio.Event().wait(), return_exceptions=True)

    assert message in run(Job(mapper=mapper), "a").failure.message
    assert run(Job(mapper=awaited), "1").pairs


@pytest.mark.parametrize("give", [lambda pair: [pair], lambda pair: peermr.emit("a", *pair)])
def test_no_call_starts_while_much_waits_for_a_slow_one(monkeypatch, give):
    monkeypatch.setattr(slow_calls, "_HELD_BYTES", 25_000)
    started = []

    async def mapper(offset, line):
        started.append(line)
        for _ in range(0 if offset else 5000):
            await asyncio.sleep(0)
        if not offset:
            peermr.count("started", len(started))
        return give((line, "x" * 10_000))

    ran = run(Job(mapper=mapper, concurrency=2), NUMBERS)
    assert ran.verdict.tally.counters["started"] <= 4
    assert len(started) == 200


def test_what_a_hook_returns_is_awaited_whatever_the_mapper_is():
    async def named(name):
        peermr.count(name)
        return [(name, 0)]

    async def final():
        return named("final")

    job = Job(
        mapper=lambda _, line: [(line, 0)], mapper_init=lambda: named("init"), mapper_final=final
    )
    ran = run(job, "a")
    assert ran.pairs == [("init", 0), ("a", 0), ("final", 0)]
    assert ran.verdict.tally.counters == {"init": 1, "final": 1}


def test_map_awaits_what_a_lambda_returns():
    async def times(number, factor):
        await asyncio.sleep(0)
        return number * factor

    with peermr.connect(slots=1) as cluster:
        for concurrency in (None, 4):
            doubled = cluster.map(lambda n: times(n, 2), range(9), concurrency=concurrency, maps=2)
            assert list(doubled) == list(range(0, 18, 2))


def test_a_future_of_another_loop_is_refused_with_the_cure():
    with closing(asyncio.new_event_loop()) as other:
        failure = run(Job(mapper=lambda key, line: other.create_future()), "a").failure
    assert "make the function an `async def`" in failure.message
