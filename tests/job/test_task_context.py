"""Whose a call of `task`, `count` or `emit` is, when it comes from a thread or a coroutine."""

import asyncio
import os
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest

import peermr
from peermr.engine import mapping
from peermr.errors import InputError
from peermr.job.definition import Job
from tests.support.engine import run, summed

LINES = "".join(f"{n}\n" for n in range(20))


def audit(line):
    peermr.emit("audit", line, 0)
    peermr.count("audited")


def audited(ran):
    assert ran.verdict.state == "succeeded", ran.verdict.failure
    parts = zip(ran.verdict.parts, ran.parts, strict=True)
    lines = [int(key) for part, pairs in parts if part.place == "audit" for key, _ in pairs]
    assert ran.verdict.tally.counters["audited"] == len(lines)
    return lines


def file_name():
    return os.path.basename(peermr.task().input_path)


@pytest.mark.parametrize("starts_in_hook", [True, False])
def test_a_background_coroutine_works_for_the_attempt(starts_in_hook):
    lines, consumer = asyncio.Queue(1), []

    async def consume():
        while (line := await lines.get()) is not None:
            audit(line)

    def start():
        if not consumer:
            consumer.append(asyncio.create_task(consume()))

    async def mapper(offset, line):
        start()
        await lines.put(line)

    async def final():
        await lines.put(None)
        await consumer[0]

    job = Job(mapper=mapper, mapper_init=start if starts_in_hook else None, mapper_final=final)
    assert sorted(audited(run(job, LINES))) == list(range(20))


def test_a_background_thread_loses_nothing_when_another_record_is_skipped():
    lines = queue.Queue()

    def consume():
        for line in iter(lines.get, None):
            audit(line)
            lines.task_done()

    def mapper(offset, line):
        lines.put(line)
        lines.join()
        assert line != "7"

    job = Job(
        mapper=mapper,
        mapper_init=threading.Thread(target=consume).start,
        mapper_final=lambda: lines.put(None),
    )
    assert audited(run(job, LINES, skip_bad_records=1)) == list(range(20))


def in_a_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments)
    thread.start()
    thread.join()


def test_threads_and_lasting_pools_work_for_the_call_that_waits_for_them():
    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        ways = [
            in_a_thread,
            lambda *call: executor.submit(*call).result(),
            lambda function, line: pool.apply(function, [line]),
        ]

        def mapper(offset, line):
            ways[int(line) % 3](audit, line)
            assert int(line) >= 3

        ran = run(Job(mapper=mapper), LINES, LINES, skip_bad_records=6)
    assert audited(ran) == [*range(3, 20)] * 2


def test_run_in_executor_works_for_its_record():
    def blocking(line):
        audit(line)
        assert line != "0"
        return file_name()

    async def mapper(offset, line):
        pool = own if int(line) % 2 else None
        yield line, await asyncio.get_running_loop().run_in_executor(pool, blocking, line)

    with ThreadPoolExecutor(2) as own:
        ran = run(Job(mapper=mapper), *LINES.split(), maps=1, skip_bad_records=1)
    assert ran.parts[0] == [(str(n), f"in-{n}") for n in range(1, 20)]
    assert audited(ran) == list(range(1, 20))


def test_a_pools_thread_is_told_the_file_only_if_there_is_one():
    both = threading.Barrier(2, timeout=20)

    def mapper(offset, line):
        both.wait()
        yield line, pool.submit(file_name).result()

    with ThreadPoolExecutor(1) as pool:
        job = Job(mapper=mapper, concurrency=2)
        assert run(job, "a\nb\n").pairs == [("a", "in-0"), ("b", "in-0")]
        assert "read it in the mapper" in run(job, "a", "b", maps=1).failure.message


@pytest.mark.parametrize("call", [lambda: peermr.count("n"), lambda: peermr.emit("a", 0, 0)])
def test_a_thread_that_outlives_its_task_fails_the_job(call, monkeypatch):
    monkeypatch.setattr(mapping, "_STRAGGLER_SECONDS", 0.01)
    go = threading.Event()

    def linger():
        go.wait()
        call()

    def mapper(offset, line):
        if line == "first":
            thread.start()
        else:
            go.set()
            thread.join()

    thread = threading.Thread(target=linger)
    failure = run(Job(mapper=mapper), "first", "second").failure
    assert "after its task had ended" in failure.message
    assert "in linger" in failure.traceback


def test_a_coroutine_that_outlives_its_task_fails_the_job(monkeypatch):
    monkeypatch.setattr(mapping, "_STRAGGLER_SECONDS", 0.01)
    go, lingering = asyncio.Event(), []

    async def linger():
        await go.wait()
        audit("late")

    async def mapper(offset, line):
        if line == "first":
            lingering.append(asyncio.create_task(linger()))
        else:
            go.set()
            await lingering[0]

    assert "after its task had ended" in run(Job(mapper=mapper), "first", "second").failure.message


@pytest.mark.parametrize("final", [None, lambda: None])
def test_a_task_waits_for_what_its_calls_have_started_and_forgotten(final):
    async def later(line):
        await asyncio.sleep(0.05)
        audit(line)

    async def with_a_coroutine(offset, line):
        asyncio.create_task(later(line))  # noqa: RUF006

    def with_a_thread(offset, line):
        threading.Timer(0.05, audit, [line]).start()

    for mapper in (with_a_coroutine, with_a_thread):
        assert sorted(audited(run(Job(mapper=mapper, mapper_final=final), LINES))) == [*range(20)]


def test_a_task_does_not_wait_for_what_its_init_hook_has_started(monkeypatch):
    monkeypatch.setattr(mapping, "_STRAGGLER_SECONDS", 3600)
    stop, started = threading.Event(), []

    async def idle():
        await asyncio.Event().wait()

    async def init():
        started.append(asyncio.create_task(idle()))
        threading.Thread(target=lambda: stop.wait()).start()

    try:
        assert run(Job(mapper=lambda k, line: [(line, 0)], mapper_init=init), "a").pairs
    finally:
        stop.set()
        started[0].get_loop().call_soon_threadsafe(started[0].cancel)


def test_the_calls_of_a_failed_attempt_raise_and_leave_the_next_alone():
    begun, go, errors = threading.Event(), threading.Event(), queue.Queue()

    def failing(offset, line):
        if line == "bad":
            raise ValueError(begun.wait())
        begun.set()
        go.wait()
        for call in (lambda: audit(line), lambda: peermr.task().output_dir):
            with pytest.raises(InputError) as caught:
                call()
            errors.put(caught.value.message)

    def later(offset, line):
        go.set()
        return [(errors.get(timeout=20), 0) for _ in range(2)]

    assert "ValueError" in run(Job(mapper=failing, concurrency=2), "bad\nslow\n").failure.message
    ran = run(Job(mapper=later), "a")
    assert ["after its task had ended" in message for message, _ in ran.pairs] == [True, True]
    assert ran.verdict.tally.counters == {}


def test_a_thread_that_a_per_worker_function_starts_serves_every_task():
    @peermr.per_worker
    def server():
        def serve():
            for line in iter(lines.get, None):
                audit(line)
                lines.task_done()

        lines = queue.Queue()
        threading.Thread(target=serve, daemon=True).start()
        return lines

    def mapper(offset, line):
        server().put(line)
        server().join()

    assert audited(run(Job(mapper=mapper), "1", "2", "3")) == [1, 2, 3]


def test_a_forked_child_cannot_count():
    def mapper(offset, line):
        peermr.count("n")
        if not (child := os.fork()):
            try:
                peermr.count("n")
            except InputError:
                os._exit(7)
            os._exit(0)
        yield line, os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    assert run(Job(mapper=mapper), "a").pairs == [("a", 7)]


@pytest.mark.parametrize("max_part_bytes", [None, 500])
def test_a_combiner_and_a_writer_count_too(max_part_bytes):
    def combiner(key, values):
        peermr.count("combined")
        yield key, sum(values)

    def writer(file, pairs):
        for _ in pairs:
            peermr.count("written")
            file.write(b"x" * 100)

    job = Job(combiner=combiner, reducer=summed, writer=writer)
    pairs = [(n % 20, 1) for n in range(40)]
    ran = run(job, pairs, output_format="writer", max_part_bytes=max_part_bytes)
    assert ran.verdict.tally.counters == {"combined": 20, "written": 20}
