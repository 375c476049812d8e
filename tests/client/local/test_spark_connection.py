"""`connect(engine="spark")`."""

import asyncio
import runpy
import time
from contextlib import nullcontext

import pytest

import peermr
from peermr.client.local import spark
from tests.client.local.test_spark import EXAMPLES, loopback  # noqa: F401
from tests.support.chaos.checks import check_output
from tests.support.chaos.examples import write_site
from tests.support.command import staged


@pytest.fixture
def shared_spark(loopback, monkeypatch):  # noqa: F811
    monkeypatch.setattr(spark, "spark_context", lambda *_, **__: nullcontext(loopback))


@pytest.fixture
def cluster(shared_spark):
    with peermr.connect(engine="spark", master="local[2]") as cluster:
        yield cluster


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"engine": "ray"}, 'is "cluster" or "spark", not \'ray\''),
        ({"master": "local"}, 'needs engine="spark"'),
        ({"engine": "spark", "address": "127.0.0.1:1"}, "takes a `master`"),
        ({"engine": "spark", "slots": 2}, "`slots` sizes .* not one on Spark"),
        ({"engine": "spark", "gpus": 1}, "`gpus` sizes .* not one on Spark"),
    ],
)
def test_keywords_of_the_other_engine_are_refused(keywords, message):
    with pytest.raises(peermr.Refused, match=message):
        peermr.connect(**keywords)


@pytest.mark.spark
def test_map_gets_shared_and_large_values_job_after_job(cluster):
    handle, large = cluster.share("shared"), "x" * 300_000
    for _ in range(2):
        found = cluster.map(lambda n: (handle.value, len(large) + n), [0, 1], maps=2)
        assert list(found) == [("shared", 300_000), ("shared", 300_001)]


@pytest.mark.spark
def test_the_logs_pipeline_writes_the_bytes_that_nodes_write(cluster, tmp_path):
    write_sessions = runpy.run_path(EXAMPLES / "logs.py")["write_sessions"]
    write_site(site := tmp_path / "site", days=6)
    write_sessions(cluster, site, tmp_path / "spark.parquet", maps=3, reducers=2)
    with peermr.connect() as nodes:
        write_sessions(nodes, site, tmp_path / "nodes.parquet", maps=3, reducers=2)
    check_output(tmp_path / "spark.parquet", tmp_path / "nodes.parquet", any_order=False)


@pytest.mark.spark
def test_tables_are_joined_sorted_and_fetched(cluster):
    import pyarrow as pa

    numbers = cluster.dataset(pa.table({"n": range(6), "odd": [0, 1] * 3}))
    names = cluster.dataset(pa.table({"odd": [1], "name": ["odd"]})).cache()
    joined = numbers.join(names, on="odd", how="left").sort("n", descending=True)
    assert joined.to_arrow(reducers=2)["name"].to_pylist() == ["odd", None] * 3
    assert numbers.take(1) == [{"n": 0, "odd": 0}]


@pytest.mark.spark
def test_what_needs_nodes_is_refused(cluster):
    job, one = peermr.Job(mapper=lambda index, item: None), peermr.items([1])
    for call in (cluster.executor, cluster.status, lambda: cluster.run(job, one, detach=True)):
        with pytest.raises(peermr.Refused, match="do not work on Spark"):
            call()
    with pytest.raises(peermr.Refused, match=r"task_timeout.* does not work"):
        cluster.map(str, [1], task_timeout=5)


@pytest.mark.spark
def test_an_error_comes_back_with_its_cause(cluster):
    with pytest.raises(peermr.JobFailed) as caught:
        cluster.map(lambda n: 1 // n, [1, 0], maps=1)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.spark
async def test_cancelling_the_call_cancels_the_job(shared_spark, tmp_path):
    begun, output = tmp_path / "begun", tmp_path / "out"
    job = peermr.Job(mapper=lambda index, item: begun.touch() or time.sleep(600))
    async with peermr.connect_async(engine="spark") as cluster:
        running = asyncio.ensure_future(cluster.run(job, peermr.items([0]), output=output))
        while not begun.exists():
            assert not running.done(), running.result()
            await asyncio.sleep(0.05)
        running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running
    assert not output.exists()
    assert not staged(output)


@pytest.mark.spark
def test_more_cpus_than_spark_gives_a_task_are_refused(cluster):
    with pytest.raises(peermr.Refused, match=r"cpus=2, and spark\.task\.cpus is 1"):
        cluster.map(abs, [1], cpus=2)
