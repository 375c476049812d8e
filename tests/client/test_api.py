import asyncio
import datetime
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace

import peermr
from peermr.client import planning
from tests.support.command import WORDCOUNT, Gate, staged, write
from tests.support.nodes import is_alive, wait_until

COUNTS = [("a", 3), ("b", 2), ("c", 1)]


@pytest.fixture(scope="module")
def cluster():
    with peermr.connect() as cluster:
        yield cluster
        pids = [node.info.pid for node in cluster.status().nodes]
    assert not any(map(is_alive, pids))
    with pytest.raises(peermr.Refused, match="closed"):
        cluster.status()


def test_importing_peermr_loads_nothing_heavy():
    code = "import sys, peermr; peermr.count, peermr.Step; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"asyncio", "aiohttp", "click", "cloudpickle", "fsspec"} & set(loaded)
    assert all(getattr(peermr, name) for name in peermr.__all__)


def test_a_cluster_that_is_never_closed_ends_quietly_with_its_script(folder):
    code = "import peermr; c = peermr.connect(); print(*c.run('wordcount.py', 'words.txt'))"
    (temp := folder / "temp").mkdir()
    env = {**os.environ, "TMPDIR": str(temp)}
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=env)
    said = [line for line in done.stderr.splitlines() if "plain Python core" not in line]
    assert (done.stdout, said) == ("('a', 3) ('b', 2) ('c', 1)\n", [])
    assert os.listdir(temp) == []


def test_a_result_keeps_its_types_feeds_the_next_job_and_cleans_up(cluster):
    result = cluster.run("wordcount.py", "words.txt")
    assert (list(result), result.counters) == (COUNTS, {"lines": 3})
    by_day = peermr.Job(mapper=lambda word, n: [((datetime.date(2020, 1, n), word), {n})])
    assert next(iter(cluster.run(by_day, result))) == ((datetime.date(2020, 1, 3), "a"), {3})
    output = result.output
    del result
    gc.collect()
    assert not Path(output).parent.exists()


@pytest.mark.parametrize(
    ("format", "first"), [("text", ("a", "3")), ("jsonl", ("a", 3)), ("csv", (None, ["a", "3"]))]
)
def test_a_result_with_an_output_gives_what_its_format_holds(cluster, format, first):
    options = {"output_format": format, "output_compression": "gz"}
    result = cluster.run("wordcount.py", Path("words.txt"), output=Path("out"), **options)
    assert next(iter(result)) == first
    assert result.output == os.path.realpath("out")


def test_classes_of_a_job_file_load_in_the_client(cluster):
    job = """
    import dataclasses

    @dataclasses.dataclass
    class Line:
        text: str

    def mapper(offset, line):
        yield offset, Line(line)
    """
    pairs = list(cluster.run(write("lines.py", job), "words.txt"))
    assert [line.text for _, line in pairs] == ["b a", "a c", "a b"]


def test_functions_see_their_variables_as_of_each_call(cluster):
    job = peermr.Job(mapper=lambda offset, line: [(factor, peermr.task().params["n"])])
    for factor in (1, 2):
        assert set(cluster.run(job, "words.txt", params={"n": 7})) == {(factor, 7)}


def test_named_inputs_and_large_side_files_reach_the_job(cluster):
    Path("model.bin").write_bytes(bytes(40 << 20))

    def mapper(offset, line):
        yield peermr.task().input_name, os.path.getsize("model.bin")

    inputs = [peermr.Input("words.txt", name="left"), "words.txt"]
    result = cluster.run(peermr.Job(mapper=mapper, files=["model.bin"]), inputs)
    assert set(result) == {("left", 40 << 20), (None, 40 << 20)}


@pytest.mark.parametrize("sequential", [False, True])
def test_a_failure_carries_the_remote_traceback(cluster, sequential):
    job = write("divide.py", "def mapper(offset, line):\n    yield line, 1 / (4 - offset)\n")
    with pytest.raises(peermr.JobFailed, match=r"(?s)divide\.py.*ZeroDivisionError") as caught:
        cluster.run(job, "words.txt", sequential=sequential)
    assert caught.value.failure.offset == 4
    result = cluster.run(job, "words.txt", skip_bad_records=1, sequential=sequential)
    assert [record.offset for record in result.skipped] == [4]


def test_functions_pickled_by_another_python_are_refused_up_front(cluster, monkeypatch):
    def pack_job(job, real=planning.pack_job):
        code, files = real(job)
        return replace(code, python="3.1"), files

    monkeypatch.setattr(planning, "pack_job", pack_job)
    with pytest.raises(peermr.Refused, match=r"Python 3\.1 pickled"):
        cluster.run(peermr.Job(mapper=lambda key, value: None), "words.txt", output="out")
    assert not Path(".peermr").exists()


def test_handles_report_wait_and_cancel(cluster, folder):
    gate = Gate(folder)
    options = {"params": {"gate": gate.path}, "detach": True}
    doomed = cluster.run(gate.job, "words.txt", output="out", **options)
    kept = cluster.run(gate.job, "words.txt", **options).id
    gc.collect()
    assert doomed.status().state == "running"
    with pytest.raises(TimeoutError):
        doomed.wait(timeout=0.05)
    assert cluster.job(doomed.id).cancel().state == "cancelled"
    with pytest.raises(peermr.JobFailed, match="cancelled"):
        doomed.wait()
    gate.open()
    assert len(list(cluster.job(kept).wait())) == 3
    with pytest.raises(peermr.Refused, match="knows no job"):
        cluster.job("nothing")


def test_threads_share_a_cluster_and_their_current_folder(cluster):
    os.mkdir("jobs")
    job = write("jobs/slow_to_load.py", WORDCOUNT + "import time; time.sleep(0.01)")
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda _: cluster.run(job, "words.txt"), range(8))
        assert [list(result) for result in results] == [COUNTS] * 8


async def test_both_forms_work_inside_a_loop(cluster, folder):
    assert list(cluster.run("wordcount.py", "words.txt")) == COUNTS
    async with peermr.connect_async(cluster.addresses) as other:
        runs = [other.run("wordcount.py", "words.txt", reducers=n) for n in (1, 2, 3)]
        assert [sorted(result) for result in await asyncio.gather(*runs)] == [COUNTS] * 3

        gate = Gate(folder)
        run = other.run(gate.job, "words.txt", output="out", params={"gate": gate.path})
        task = asyncio.create_task(run)
        await asyncio.to_thread(wait_until, gate.is_reached)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert staged("out") == []
        handle = await other.job((await other.status()).jobs[-1].id)
        with pytest.raises(peermr.JobFailed, match="cancelled"):
            await handle.wait()


def test_a_sequential_run_has_the_workers_hash_seed(cluster):
    job = peermr.Job(mapper=lambda offset, line: [(hash(line), None)])
    here = cluster.run(job, "words.txt", sequential=True)
    assert list(here) == list(cluster.run(job, "words.txt"))


class Point:
    x = 7


def test_a_results_classes_reach_later_jobs_that_do_not_name_them(cluster):
    points = cluster.run(peermr.Job(mapper=lambda offset, line: [(offset, Point())]), "words.txt")
    points = cluster.run(peermr.Job(mapper=lambda key, point: [(key, point)]), points)
    result = cluster.run(peermr.Job(mapper=lambda key, point: [(key, point.x)]), points)
    assert list(result) == [(0, 7), (4, 7), (8, 7)]


def test_a_functions_traceback_names_its_file(cluster):
    with pytest.raises(peermr.JobFailed, match=r'test_api\.py", line \d+, in <lambda>'):
        cluster.run(peermr.Job(mapper=lambda offset, line: 1 / 0), "words.txt")


def test_a_records_output_is_not_read_as_lines(cluster):
    result = cluster.run("wordcount.py", "words.txt")
    with pytest.raises(peermr.Refused, match='input_format="records"'):
        cluster.run("wordcount.py", result.output)


def test_a_fork_that_exits_leaves_its_parents_cluster_alone():
    script = """
    import os, sys, peermr
    with peermr.connect(slots=1) as cluster:
        if os.fork() == 0:
            try:
                cluster.status()
            except peermr.Refused as error:
                sys.exit(str(error))
        os.wait()
        print(len(cluster.run("wordcount.py", "words.txt")))
    """
    done = subprocess.run(
        [sys.executable, write("forks.py", script)], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "3\n")
    assert "cannot use its parent's cluster" in done.stderr


@pytest.mark.parametrize("address", [7470, ("127.0.0.1", 7470)])
def test_an_address_that_is_no_text_is_refused(address):
    with pytest.raises(peermr.Refused, match="an address is a text"):
        peermr.connect(address)


def test_a_unit_test_needs_no_gpu_though_a_sequential_run_does(cluster, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    job = peermr.Job(mapper=lambda key, value: [(key, value)], gpus=1)
    assert peermr.testing.run(job, [(1, 2)]) == [(1, 2)]
    with pytest.raises(peermr.Refused, match="a task needs gpus=1"):
        cluster.run(job, range=1, sequential=True)


def test_slips_of_a_new_user_are_named(cluster):
    for slip, words in [
        (lambda: cluster.map(lambda _: cluster.status(), [1]), "not inside a task"),
        (lambda: cluster.run("wordcount.py", iter(["words.txt"])), "for many paths"),
        (lambda: peermr.Input(["a", "b"], "left"), "takes one path"),
        (lambda: peermr.Input("a", 1), "must be text"),
        (lambda: peermr.testing.run(len, []), "a job is a peermr.Job"),
        (lambda: peermr.connect(nodes=4, slots=2), "`slots` is for all the nodes"),
    ]:
        with pytest.raises(peermr.Refused, match=words):
            slip()


def test_a_job_file_may_be_named_from_the_home_folder(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert dict(cluster.run("~/wordcount.py", "~/words.txt"))["a"] == 3
