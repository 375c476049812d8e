import errno
import gc
import os
import sys
import weakref
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

import peermr
from peermr.client.local.stage_loop import run_sequentially
from peermr.engine.runner import TaskRunner, Workspace
from peermr.engine.sort import CorruptData, Region, find_regions
from peermr.errors import describe_failure
from peermr.job.definition import Job
from peermr_protocol.records.attempts import Attempt, Order
from tests.support.engine import (
    each,
    listed,
    make_spec,
    make_staging,
    run,
    summed,
    write_input,
    write_job,
)

OPEN_RUNNERS = ExitStack()


@pytest.fixture(autouse=True)
def close_runners():
    """An open one keeps its environment variables set."""
    with OPEN_RUNNERS:
        yield


def runner_for(job, data, folder, **settings):
    spec = make_spec(job, [write_input(folder / "in", data)], **settings)
    runner = TaskRunner(spec, Workspace(folder / "code", folder, make_staging(folder)), job)
    return OPEN_RUNNERS.enter_context(closing(runner))


def order(kind, number=0):
    return Order(Attempt(f"{kind}{number}", "job", kind, number=number))


def raising(error):
    def function(*arguments):
        raise error

    return function


def test_an_error_shows_the_users_frames_and_the_record(tmp_path):
    job = write_job(
        tmp_path,
        """
        from fractions import Fraction

        def mapper(offset, line):
            yield line, Fraction(1, int(line))
        """,
    )
    failure = run(job, "1\n2\n0\n4\n").failure
    assert failure.blame == "raised"
    assert describe_failure(failure).splitlines() == [
        " in task map-0:",
        "Traceback (most recent call last):",
        '  File "job.py", line 4, in mapper',
        "    yield line, Fraction(1, int(line))",
        "ZeroDivisionError: Fraction(1, 0)",
        f"  input:  {failure.path}, offset 4",
        "  record: '0'",
    ]
    assert failure.path.endswith("in-0")


def test_a_report_stays_short():
    def mapper(offset, line, depth=50):
        return mapper(offset, line, depth - 1) if depth else raising(ValueError("a\n" * 9999))()

    report = describe_failure(run(Job(mapper=mapper), "x" * 100_000).failure)
    assert len(report.splitlines()) <= 11
    assert len(report) < 1500


@pytest.mark.parametrize("role", ["reducer", "combiner", "partitioner"])
@pytest.mark.parametrize("bad", ["a", "b", "c"])
def test_an_error_after_the_mapper_names_the_key(role, bad):
    def function(key, other):
        1 / (key != bad)
        return 0 if role == "partitioner" else [(key, 1)]

    job = Job(**{"reducer": summed, role: function})
    failure = run(job, [(key, 1) for key in "abcabc"], memory_bytes=1).failure
    assert (failure.blame, failure.path, failure.record) == ("raised", None, f"key '{bad}'")


@pytest.mark.parametrize(
    ("error", "blame"),
    [
        (ModuleNotFoundError("No module named 'torch'"), "node"),
        (OSError(errno.ENOSPC, "No space left on device"), "node"),
        (FileNotFoundError(errno.ENOENT, "No such file"), "raised"),
        (ImportError("cannot import name 'x'"), "raised"),
        (SystemExit(0), "raised"),
        (StopIteration(), "raised"),
    ],
)
def test_whose_fault_an_error_is(error, blame):
    failure = run(Job(mapper=raising(error)), "line").failure
    assert failure.blame == blame
    assert failure.message.startswith(type(error).__name__)
    assert "in function" in failure.traceback


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_the_nodes_fault(tmp_path):
    runner = runner_for(Job(reducer=each), "line", tmp_path)
    failure = runner.run_map(order("map"), Path("/dev/full"))
    assert failure.blame == "node"
    assert "No space left" in failure.message


def swallowing(key, values):
    with suppress(Exception):
        yield key, sum(values)


def wrapping(key, values):
    try:
        yield key, sum(values)
    except Exception as error:
        raise ValueError from error


@pytest.mark.parametrize("reducer", [summed, swallowing, wrapping])
@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_region_names_its_map(tmp_path, reducer, damage):
    runner = runner_for(Job(reducer=reducer), [("k", n) for n in range(9000)], tmp_path)
    path = tmp_path / "runs"
    runner.run_map(order("map"), path)
    [(offset, size)] = find_regions(path, 0)
    data = bytearray(path.read_bytes())
    data[size - 50] ^= 1
    path.write_bytes(data if damage == "flip" else data[: size // 2])
    if damage == "remove":
        path.unlink()
    failure = runner.run_reduce(order("reduce"), [Region(7, str(path), offset, size)])
    assert (failure.blame, failure.map_index, failure.task) == ("region", 7, "reduce-0")


def test_a_damaged_index_is_noticed(tmp_path):
    path = tmp_path / "runs"
    runner_for(Job(reducer=each), "line", tmp_path).run_map(order("map"), path)
    data = path.read_bytes()
    for damaged in (b"", data[:-1], data[:-20] + b"\xff" + data[-19:]):
        path.write_bytes(damaged)
        with pytest.raises(CorruptData):
            find_regions(path, 0)


def test_a_maps_digest_covers_its_pairs_and_its_counts(tmp_path):
    behaviour = iter([(1, 1), (1, 1), (2, 1), (1, 2)])

    def mapper(key, value):
        value, amount = next(behaviour)
        peermr.count("n", amount)
        yield "k", value

    runner = runner_for(Job(mapper=mapper, reducer=each), "line", tmp_path, reducers=100)
    outputs = [runner.run_map(order("map", n), tmp_path / "runs") for n in range(4)]
    assert outputs[0].digest == outputs[1].digest
    assert len({output.digest for output in outputs}) == 3
    assert outputs[1].tally.counters == {"n": 1}
    assert (len(outputs[0].heat), sum(map(bool, outputs[0].heat))) == (64, 1)


def test_a_pickle_from_another_python_benches_the_node(tmp_path):
    spec = make_spec(Job(reducer=each), [write_input(tmp_path / "in", "line")])
    spec = replace(spec, code=replace(spec.code, python="3.8"))
    runner = TaskRunner(spec, Workspace(tmp_path / "code", tmp_path, make_staging(tmp_path)))
    with closing(runner):
        failure = runner.run_map(order("map"), tmp_path / "runs")
    assert failure.blame == "node"
    assert "3.8" in failure.message
    assert f"3.{sys.version_info.minor}" in failure.message


def test_hooks_run_around_each_task_and_may_yield():
    job = Job(
        mapper_init=lambda: [("k", "init")],
        mapper=lambda _, line: [("k", line)],
        mapper_final=lambda: [("k", "final")],
        reducer_init=lambda: [("first", 0)],
        reducer=listed,
        reducer_final=lambda: [("last", 0)],
    )
    values = ["init", "a", "final", "init", "b", "final"]
    assert run(job, "a", "b").pairs == [("first", 0), ("k", values), ("last", 0)]


def test_task_describes_the_input_and_the_job():
    def mapper(key, value):
        info = peermr.task()
        yield Path(info.input_path).name, (info.index, info.attempt, info.params["p"])

    ran = run(Job(mapper=mapper), "a", "b", maps=1, params={"p": "q"})
    assert ran.pairs == [("in-0", (0, 0, "q")), ("in-1", (0, 0, "q"))]


def test_counters_take_ints_and_floats():
    def mapper(key, value):
        for name, amount in [("n", 1), ("n", np.int8(2)), ("f", 0.5), ("f", np.float32(1))]:
            peermr.count(name, amount)

    assert repr(run(Job(mapper=mapper), "a", "b").verdict.tally.counters) == "{'f': 3.0, 'n': 6}"


@pytest.mark.parametrize(
    "counts", [[(1, 1)], [("n", "1")], [("n", float("nan"))], [(str(n), 1) for n in range(1001)]]
)
def test_a_bad_count_is_an_error(counts):
    def mapper(key, value):
        for name, amount in counts:
            peermr.count(name, amount)

    assert "counter" in run(Job(mapper=mapper), "line").failure.message


def test_a_reducer_may_leave_values_unread():
    pairs = [(key, n) for n in range(5000) for key in "abc"]
    job = Job(reducer=lambda key, values: [(key, next(values))])
    assert run(job, pairs, pairs).pairs == [("a", 0), ("b", 0), ("c", 0)]


def test_a_combiner_may_not_change_the_key():
    job = Job(combiner=lambda key, values: [("z", 1)], reducer=summed)
    failure = run(job, [("a", 1), ("a", 1)]).failure
    assert failure.blame == "input"
    assert "changed the key 'a' to 'z'" in failure.message


def test_a_partitioner_chooses_the_part():
    job = Job(partitioner=lambda key, reducers: np.int64(key % reducers), reducer=each)
    ran = run(job, [(n, 0) for n in range(4)], reducers=3)
    assert ran.parts == [[(0, 0), (3, 0)], [(1, 0)], [(2, 0)]]


@pytest.mark.parametrize("number", [-1, 2, 1.0, None])
def test_a_bad_partition_is_explained(number):
    failure = run(Job(partitioner=lambda *_: number, reducer=each), [("k", 0)], reducers=2).failure
    assert f"returned {number}; it must return an int from 0 to 1" in failure.message
    assert (failure.blame, failure.record) == ("input", "key 'k'")


def test_values_are_sorted_by_a_function_or_in_the_order_of_keys():
    pairs = [("k", {"n": n % 3, "tag": n}) for n in range(6)]
    job = Job(reducer=each, sort_values=lambda value: -value["n"])
    assert [v["tag"] for _, v in run(job, pairs[:3], pairs[3:]).pairs] == [2, 5, 1, 4, 0, 3]

    job = Job(reducer=listed, sort_values=True)
    mixed = [("k", value) for value in ("a", float("nan"), 2, None, 1)]
    assert repr(run(job, mixed[:3], mixed[3:]).pairs) == "[('k', [None, 1, 2, nan, 'a'])]"
    for inputs in ([pairs], [pairs[:1], pairs[1:2]]):
        assert "SORT_VALUES cannot order" in run(job, *inputs).failure.message


def test_cycles_that_user_code_makes_are_collected_during_the_task():
    class Loop:
        pass

    alive = weakref.WeakSet()

    def mapper(key, value):
        for _ in range(20_000):
            loop = Loop()
            loop.self = loop
            alive.add(loop)
        yield "alive", len(alive)

    thresholds = gc.get_threshold()
    assert run(Job(mapper=mapper), "line").pairs[0][1] < 5000
    assert gc.get_threshold() == thresholds


@pytest.mark.parametrize(
    ("name", "use", "hint"),
    [
        ("people.csv", lambda row: row["name"], "--input-format csv.)"),
        ("2026.01.JSONL", lambda row: row.get("name"), "--input-format jsonl.)"),
        ("export", lambda row: {**row}, "--input-format csv or jsonl.)"),
        ("people.csv", lambda row: row + 1, None),
    ],
)
def test_a_line_that_is_used_as_a_row_earns_a_hint(tmp_path, name, use, hint):
    job = Job(mapper=lambda _, row: [(use(row), 1)])
    spec = make_spec(job, [write_input(tmp_path / name, "name\nAnn\n")])
    message = run_sequentially(spec, make_staging(tmp_path), tmp_path, job).failure.message
    assert message.endswith(hint) if hint else "--input-format" not in message
