"""Running a dataset from `Cluster` and `AsyncCluster`."""

import asyncio
import dataclasses
import gc
import gzip
import operator
import os
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import peermr
from peermr.client.planning import pack
from peermr.dataset.actions import launch_of
from peermr.dataset.sources import node_of_values
from tests.support.nodes import wait_until


def test_a_whole_pipeline_is_one_job_that_calls_a_shared_function_once_for_each_item(cluster):
    def row(n):
        peermr.count("calls")
        return {"k": n % 5, "n": n}

    rows = cluster.dataset(range(20)).map(row)
    largest = rows.group_by("k").aggregate(most=("n", "max"))
    known = {job.id for job in cluster.status().jobs}
    result = rows.join(largest, "k").union(rows.filter(lambda row: row["n"] == 0)).run()
    assert {job.id for job in cluster.status().jobs} - known == {result.id}
    assert result.counters == {"calls": 20}
    *joined, last = (item for _, item in result)
    joined.sort(key=operator.itemgetter("n"))
    assert joined == [{"k": n % 5, "n": n, "most": 15 + n % 5} for n in range(20)]
    assert last == {"k": 0, "n": 0}


def test_each_source_has_its_own_format_and_options(cluster):
    Path("a.csv").write_bytes("title\nname;n\nZoë;1\n".encode("latin-1"))
    Path("b.jsonl").write_text('{"name": "Bo", "n": 2}\n')
    Path("c.txt").write_text("a line\n")
    first = cluster.read("a.csv", encoding="latin-1", skip_rows=1, types={"n": int})
    found = first.union(cluster.read("b.jsonl"), cluster.read("c.txt"), first.drop("name"))
    assert found.collect() == [{"name": "Zoë", "n": 1}, {"name": "Bo", "n": 2}, "a line", {"n": 1}]


def test_two_steps_read_one_packed_file(cluster):
    numbers = random.Random(1)
    lines = [str(numbers.random()) for _ in range(20_000)]
    Path("in.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    dataset = cluster.read("in.gz")
    both = dataset.sort(float).union(dataset.map(len)).collect()
    assert both == [*sorted(lines, key=float), *map(len, lines)]


@pytest.mark.parametrize("options", [{}, {"maps": 7, "reducers": 3}, {"sequential": True}])
def test_limit_reduce_and_count_do_not_depend_on_the_tasks(cluster, options):
    numbers = cluster.dataset(range(200)).sort(descending=True).map(str)
    expected = list(map(str, reversed(range(200))))
    assert numbers.limit(90).collect(**options) == expected[:90]
    assert numbers.reduce(operator.add, **options) == "".join(expected)
    assert numbers.count(**options) == 200


def test_a_long_chain_of_all_kinds_of_link(cluster):
    rows = cluster.dataset([{"n": 0}])
    for _ in range(100):
        rows = rows.map(lambda row: {"m": row["n"] + 1}).rename(m="n").map_batches(lambda all: all)
    assert rows.collect(maps=1) == [{"n": 100}]


def test_a_dataset_with_no_items(cluster):
    nothing = cluster.dataset([]).map(str)
    assert (nothing.collect(), nothing.count(), nothing.top(3), nothing.take(3)) == ([], 0, [], [])
    with pytest.raises(ValueError, match="no items"):
        nothing.reduce(max)


def test_a_cache_is_made_once_and_lasts_as_long_as_a_dataset_uses_it(cluster):
    @dataclasses.dataclass
    class Point:
        x: int

    Path("in.txt").write_text("1\n2\n")
    points = cluster.read("in.txt").map(lambda line: Point(int(line))).cache()
    os.remove("in.txt")
    stored, again = points._node.stored.output, points.filter(bool)
    assert (points.count(), list(points)) == (2, [Point(1), Point(2)])
    del points
    assert again.collect() == [Point(1), Point(2)]
    del again
    gc.collect()
    assert not os.path.exists(stored)


def test_shared_values_per_worker_functions_and_params(cluster):
    table = cluster.share({1: "one", 2: "two"})

    @peermr.per_worker
    def made():
        return os.urandom(8)

    named = cluster.dataset([1, 2] * 20).map(lambda n: table.value[n] + peermr.task().params["end"])
    assert named.collect(params={"end": "!"}) == ["one!", "two!"] * 20
    marks = cluster.dataset(range(40)).map(lambda n: (os.getpid(), made()))
    seen = {*marks, *marks}
    assert len(seen) == len(dict(seen))


def test_a_skipped_record_is_a_warning_at_the_callers_line(cluster):
    with pytest.warns(peermr.PeermrWarning, match="skipped") as caught:
        result = cluster.dataset(["1", "two"]).map(int).run(skip_bad_records=1)
    assert caught[0].filename == __file__
    assert len(result.skipped) == 1


def test_a_bad_record_in_a_file_that_is_used_twice_is_skipped_once(cluster):
    Path("in.jsonl").write_text("1\n{\n2\n")
    numbers = cluster.read("in.jsonl")
    assert numbers.union(numbers).collect(skip_bad_records=1) == [1, 2, 1, 2]


def test_side_files_travel_with_the_job():
    Path("stop.txt").write_text("the")
    job, _, options = launch_of(node_of_values([1]), {"files": ["stop.txt"]})
    assert pack(job, options).code.files["stop.txt"] == b"the"


def test_an_error_names_the_line_that_added_the_operation(cluster):
    numbers, line = cluster.dataset(["1", "two"]).map(int), sys._getframe().f_lineno
    with pytest.raises(peermr.JobFailed, match=rf"map\(\) at \S*test_running.py:{line}") as caught:
        numbers.map(abs).collect()
    assert isinstance(caught.value.__cause__, ValueError)


def test_what_cannot_travel_is_refused_by_its_operation(cluster):
    lock, numbers = threading.Lock(), cluster.dataset([1])
    with pytest.raises(peermr.Refused, match=r"function of filter\(\) at .*cannot be pickled"):
        numbers.map(abs).filter(lambda n: lock).collect()
    with pytest.raises(peermr.Refused, match="a dataset cannot be used inside a task"):
        numbers.map(lambda n: numbers.count()).collect()


def test_a_detached_write(cluster):
    handle = cluster.dataset(["a", "b"]).map(str.upper).write(output="out", detach=True)
    assert "".join(Path(part).read_text() for part in handle.wait().parts) == "A\nB\n"


def test_a_scripts_own_classes_come_back(cluster):
    Path("program.py").write_text(f"""
import dataclasses, peermr

@dataclasses.dataclass(frozen=True)
class Word:
    text: str

with peermr.connect({cluster.addresses!r}) as cluster:
    words = cluster.dataset([Word("a"), Word("a")]).distinct(repr).cache()
    assert words.union(cluster.dataset(["b"]).map(Word)).collect() == [Word("a"), Word("b")]
""")
    subprocess.run([sys.executable, "program.py"], check=True)


async def test_async_datasets_run_side_by_side(cluster):
    async with peermr.connect_async(cluster.addresses) as connection:
        numbers = await connection.dataset(range(2_000)).map(abs).cache(maps=2)
        counts = (numbers.filter(lambda n, k=k: n < k).count(maps=2) for k in range(10))
        assert await asyncio.gather(*counts) == list(range(10))
        assert [n async for n in numbers] == list(range(2_000))
        assert await numbers.map(str).take(2) == ["0", "1"]
        handle = await numbers.write("out", detach=True)
        assert len(await handle.wait()) == 2_000


async def test_cancelling_an_await_cancels_the_job(cluster):
    def stuck(path):
        Path(path).touch()
        time.sleep(600)

    async with peermr.connect_async(cluster.addresses) as connection:
        running = asyncio.create_task(connection.dataset(["reached"]).map(stuck).collect())
        await asyncio.to_thread(wait_until, Path("reached").exists, "the call")
        (job,) = (job for job in (await connection.status()).jobs if job.state == "running")
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
        assert (await (await connection.job(job.id)).status()).state == "cancelled"
