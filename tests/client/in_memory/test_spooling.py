"""Input that is not a file: `peermr.items`, `cluster.map`, `--range` and stdin."""

import asyncio
import gc
import gzip
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import peermr
from peermr.client import planning
from tests.support import command
from tests.support.nodes import wait_until

SQUARES = "def mapper(key, value):\n    yield key, value * value\n"


@pytest.fixture(scope="module")
def cluster():
    with peermr.connect(slots=2) as cluster:
        yield cluster


def test_items_feed_several_jobs_and_their_file_goes_with_them(cluster):
    numbers = peermr.items(n * n for n in range(5))
    by_parity = peermr.Job(mapper=lambda i, n: [(i % 2, n)], reducer=lambda k, ns: [(k, sum(ns))])
    assert dict(cluster.run(by_parity, numbers)) == {0: 20, 1: 10}
    job = command.write("squares.py", SQUARES)
    assert list(cluster.run(job, numbers, sequential=True)) == [(n, n**4) for n in range(5)]
    path = Path(numbers)
    del numbers
    gc.collect()
    assert not path.parent.exists()


def test_a_detached_job_keeps_its_items_until_it_ends_though_its_handle_is_dropped(cluster, folder):
    gate, words = command.Gate(folder), peermr.items(["a", "b", "a"])
    path, options = Path(words), {"params": {"gate": gate.path}, "maps": 3, "detach": True}
    id = cluster.run(gate.job, words, output="first", **options).id
    del words
    gc.collect()
    assert path.exists()
    gate.open()
    wait_until(lambda: all(job.state != "running" for job in cluster.status().jobs))
    cluster.run(gate.job, range=1, output="second", **options).wait()
    gc.collect()
    assert not path.exists()
    assert dict(cluster.job(id).wait()) == {"a": "2", "b": "1"}


def test_items_join_a_file_and_ignore_how_files_are_read(cluster):
    def mapper(key, value):
        yield peermr.task().input_name, (peermr.task().input_path, value)

    command.write("a.csv", "x;y\n1;2\n")
    inputs = [peermr.Input(peermr.items([7]), "list"), peermr.Input("a.csv", "file")]
    found = dict(cluster.run(peermr.Job(mapper=mapper), inputs, input_format="csv", delimiter=";"))
    assert found["list"] == ("<items>", 7)
    assert found["file"][1] == {"x": "1", "y": "2"}


@pytest.mark.parametrize(("count", "maps"), [(0, 1), (1, 1), (32, 32), (64, 64), (100_000, 64)])
def test_items_are_cut_to_fill_the_slots(count, maps):
    packed = planning.pack(peermr.Job(mapper=lambda key, value: ()), {})
    for given in (range(count), ["x"] * count):
        spec = planning.plan_job(packed, [peermr.items(given)], "out", {}).draft
        assert len(spec.splits) == maps


def test_items_can_be_sorted_over_several_parts(cluster):
    job = peermr.Job(mapper=lambda i, n: [(-n, i)], reducer=lambda n, _: [(n, 0)], total_order=True)
    result = cluster.run(job, range=3000, reducers=3)
    assert [n for n, _ in result] == list(range(-2999, 1))
    assert all(os.path.getsize(part) > 3000 for part in result.parts)


def test_map_gives_the_values_in_order(cluster):
    assert list(cluster.map(str, range(300))) == [str(n) for n in range(300)]
    assert list(cluster.map(lambda f: f(2), [lambda n: None, lambda n: (n, n)])) == [None, (2, 2)]
    assert list(cluster.map(abs, [])) == []


def test_map_keeps_several_calls_of_an_async_function_in_flight(cluster):
    arrived = []

    async def meet(number):
        arrived.append(number)
        while len(arrived) < 3:
            await asyncio.sleep(0)
        return -number

    assert list(cluster.map(meet, [1, 2, 3], concurrency=3, maps=1)) == [-1, -2, -3]


def test_a_result_with_no_pairs_has_no_length_but_is_true(cluster):
    result = cluster.run(peermr.Job(mapper=lambda key, value: ()), range=3)
    assert (len(result), bool(result)) == (0, True)


async def test_map_can_be_awaited():
    async with peermr.connect_async(slots=1) as cluster:
        assert list(await cluster.map(len, ["a", "bc"])) == [1, 2]


def test_a_failed_call_names_its_item(cluster):
    with pytest.raises(peermr.JobFailed, match=r"(?s)ZeroDivision.*<items>.*record: \(2, 0\)"):
        cluster.map(lambda n: 1 / n, [2, 1, 0])


def test_a_scripts_own_classes_reach_the_job_and_come_back():
    script = """
    import dataclasses, enum, peermr

    class Color(enum.Enum):
        RED = 1

    @dataclasses.dataclass
    class Point:
        x: int
        color: Color

    class OnlyInItems:
        pass

    with peermr.connect(slots=1) as cluster:
        points = [Point(1, Color.RED), Point(2, Color.RED)]
        assert list(cluster.map(lambda p: (p, isinstance(p, Point)), points)) == [
            (point, True) for point in points
        ]
        [back] = cluster.map(lambda item: item, [OnlyInItems()])
        assert type(back) is OnlyInItems
        by_x = cluster.run("by_x.py", peermr.items(points))
        assert dict(cluster.run(peermr.Job(mapper=lambda x, p: [(x, p)]), by_x))[2] == points[1]
    """
    by_x = "def mapper(i, p): yield p.x, p\ndef reducer(x, points): yield x, next(points)\n"
    command.write("by_x.py", by_x)
    subprocess.run([sys.executable, command.write("script.py", script)], check=True)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda _: peermr.items("words.txt"), "not the string"),
        (lambda _: peermr.items({"a": 1}), r"\.items\(\)"),
        (lambda _: peermr.items([1, threading.Lock()]), "item 1 cannot be pickled"),
        (lambda cluster: cluster.run("wordcount.py", [1, 2]), r"peermr\.items"),
        (lambda cluster: cluster.map([1], abs), "a function and then"),
        (lambda cluster: cluster.map(abs, [1], output="out"), "use `run`"),
        (lambda c: c.run("wordcount.py", peermr.Input(peermr.items([]), format="csv")), "format"),
    ],
)
def test_what_cannot_be_items_is_refused(cluster, call, complaint):
    with pytest.raises(peermr.Refused, match=complaint):
        call(cluster)


def test_a_range_and_stdin_are_inputs_of_the_command_and_leave_nothing(folder):
    (folder / "temp").mkdir()
    env = {"TMPDIR": str(folder / "temp")}
    done = command.peermr("run", command.write("squares.py", SQUARES), "--range", 3, env=env)
    assert done.stdout == "0\t0\n1\t1\n2\t4\n"
    piping = {"env": env, "stdin": subprocess.PIPE, "text": False}
    client = command.start("run", "wordcount.py", "-", "words.txt", **piping)
    assert command.finish(client, input=b"c d\n").stdout == b"a\t3\nb\t2\nc\t2\nd\t1\n"
    client = command.start("stream", "-", "--mapper", "wc -l", "--sequential", **piping)
    assert command.finish(client, input=gzip.compress(b"x\n" * 50)).stdout.strip() == b"50"
    assert os.listdir("temp") == []


def test_a_detached_job_outlives_its_clients_temporary_input(folder):
    gate = command.Gate(folder)
    env = {"XDG_STATE_HOME": str(folder / "state")}
    command.peermr("cluster", "up", "-n", 1, "--slots", 1, env=env)
    try:
        arguments = ("run", gate.job, "-", "-o", "out", "--detach", *gate.flags)
        client = command.start(*arguments, env=env, stdin=subprocess.PIPE)
        job_id = command.finish(client, input="a\nb\na\n").stdout.strip()
        wait_until(gate.is_reached)
        gate.open()
        job = json.loads(command.peermr("wait", job_id, "--json", env=env).stdout)
    finally:
        command.peermr("cluster", "down", env=env)
    assert (job["attempts"]["failed"], command.read_parts("out")) == (0, [b"a\t2\nb\t1\n"])
