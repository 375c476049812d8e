"""Sizes beyond the task's memory."""

import os
import resource
import tracemalloc

import pytest

from peermr.client.local import stage_loop
from peermr.engine.sort import merge
from peermr.job.definition import Job
from tests.support.engine import listed, run

MEMORY_BYTES = 8 << 20


@pytest.fixture
def few_files():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    in_use = len(os.listdir("/dev/fd"))
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(64, in_use + 16), limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("memory_bytes", [1, 256 << 20])
def test_500_runs_merge_in_several_passes(few_files, monkeypatch, memory_bytes):
    widths = []
    real = merge.Merger

    def noting_width(runs, sort_values):
        runs = list(runs)
        widths.append(len(runs))
        return real(runs, sort_values)

    monkeypatch.setattr(merge, "Merger", noting_width)
    monkeypatch.setattr(merge, "MAX_FAN_IN", 128)
    monkeypatch.setattr(stage_loop, "_RANGE_MAPS", 1)
    job = Job(mapper=lambda _, line: [(int(line) % 3, int(line))], reducer=listed)
    text = "".join(f"{n:03}\n" for n in range(500))
    ran = run(job, text, maps=500, memory_bytes=memory_bytes)
    assert ran.pairs == [(key, list(range(key, 500, 3))) for key in range(3)]
    assert len(widths) > 1
    assert max(widths) <= merge.MAX_FAN_IN


@pytest.mark.parametrize(
    ("size", "wrap", "settings"),
    [
        (1000, str, {}),
        (500_000, str, {}),
        (10_000, lambda text: [text], {}),
        (10_000, str, {"sort_values": True}),
    ],
)
def test_a_key_of_five_times_the_memory_streams_through(size, wrap, settings):
    count = 5 * MEMORY_BYTES // size

    def mapper(key, value):
        for n in range(count):
            yield "hot", wrap(f"{n:0{size}}")

    def reducer(key, values):
        yield key, sum(value == wrap(f"{n:0{size}}") for n, value in enumerate(values))

    tracemalloc.start()
    try:
        ran = run(Job(mapper=mapper, reducer=reducer, **settings), "x", memory_bytes=MEMORY_BYTES)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert ran.pairs == [("hot", count)]
    assert peak_bytes < 2.5 * MEMORY_BYTES  # the key was never held whole
