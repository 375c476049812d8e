"""The operations that call a function for each item or batch, and their errors."""

import asyncio
import os
import re
import sys
import threading
import time
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import peermr
from peermr_protocol.timing import MAX_CHARGE

pytestmark = pytest.mark.filterwarnings("ignore::peermr.PeermrWarning")


def in_one_task(dataset, **options):
    result = dataset.write(f"out-{time.monotonic_ns()}", output_format="records", maps=1, **options)
    return [item for _, item in result], result


def failure_of(dataset):
    with pytest.raises(peermr.JobFailed) as caught:
        in_one_task(dataset)
    return caught.value.failure


def here():
    return f"test_functions.py:{sys._getframe(1).f_lineno})"


@pytest.fixture
def numbers(cluster):
    Path("a.txt").write_text("1 2\n3 x 4\n")
    Path("b.txt").write_text("5\n")
    return cluster.read("a.txt", "b.txt").flat_map(str.split)


@pytest.fixture
def table(cluster):
    columns = {"n": pa.array(range(5000), pa.int16()), "tags": [["a"]] * 5000}
    pq.write_table(pa.table(columns), "table.parquet")
    return cluster.read("table.parquet")


async def slowly(word):
    await asyncio.sleep(0.02 if word == "1" else 0)
    peermr.count("calls")
    return int(word)


def test_an_error_names_the_operation_its_line_and_the_item(numbers):
    for dataset, line in (
        (numbers.filter(bool).map(int).map(str), here()),
        (numbers.map(slowly).map(str), here()),
        (numbers.map(str, concurrency=4).map(int), here()),
    ):
        failure = failure_of(dataset)
        assert re.search(
            rf"^ValueError: [^(]*\(\) [^(]*\(in map\(\) at \S*{line[:-1]}\)$", failure.message
        )
        assert (Path(failure.path).name, failure.offset, failure.record) == ("a.txt", 4, "'x'")


def test_an_error_names_a_row_of_a_table_that_was_filtered(cluster):
    Path("a.csv").write_text("a,b\n1,1\n2,2\n3,0\n")
    rows = cluster.read("a.csv", types={"a": int, "b": int}).filter(lambda row: row["a"] > 1)
    failure = failure_of(rows.select("b").map(lambda row: 1 / row["b"]))
    assert (failure.offset, failure.record) == (12, "{'b': 0}")
    assert "there is no column 'c', only ['a', 'b']" in failure_of(rows.select("c")).message


def test_an_error_names_a_batch(numbers):
    failure = failure_of(numbers.map_batches(lambda words: list(map(int, words)), batch_size=2))
    assert "(in map_batches() at" in failure.message
    assert (failure.offset, failure.record) == (4, "one in the batch of 2 that starts with '3'")


def test_stop_iteration_does_not_end_the_items(numbers):
    assert failure_of(numbers.map(lambda word: next(iter(())))).message.startswith("StopIteration")


def test_an_item_that_cannot_be_stored_names_the_function_that_made_it(numbers):
    failure = failure_of(numbers.map(iter))
    assert re.match(r"an iterator .* \(in map\(\) at ", failure.message)


def test_a_timeout_names_the_input(cluster):
    Path("a.txt").write_text("1\n")

    def hang(folder, line):
        (folder / str(os.getpid())).touch()
        time.sleep(600)

    # The limit also counts a worker's start, so it grows until every attempt has got to its input.
    for seconds in (0.5, 2, 8, 32):
        (folder := Path(f"began-{seconds}").resolve()).mkdir()
        with pytest.raises(peermr.JobFailed, match="ran longer") as caught:
            lines = cluster.read("a.txt").map(partial(hang, folder))
            lines.collect(task_timeout=seconds, maps=1)
        if len(os.listdir(folder)) >= MAX_CHARGE // 2:  # so many timeouts fail the job
            break
    assert re.search(r"ran longer.*\n  input: .*a.txt", str(caught.value))


def test_a_crash_names_the_input(numbers):
    failure = failure_of(numbers.map(lambda word: os._exit(3) if word == "5" else word))
    assert Path(failure.path).name == "b.txt"


def test_a_skipped_item_leaves_nothing(numbers):
    def twice(word):
        peermr.count("calls")
        yield 0
        yield int(word)

    def in_batches(words):
        peermr.count("calls", len(words))
        taken, words[:] = words[:], []
        return list(map(int, taken))

    async def awaited(words):
        return in_batches(words)

    for dataset in (
        numbers.flat_map(twice).filter(bool),
        numbers.flat_map(twice, concurrency=3).filter(bool),
        numbers.map(slowly),
        numbers.map_batches(in_batches),
        numbers.map_batches(awaited, batch_size=4),
    ):
        items, result = in_one_task(dataset, skip_bad_records=1)
        assert (items, result.counters) == ([1, 2, 3, 4, 5], {"calls": 5})
        assert [(Path(each.path).name, each.offset) for each in result.skipped] == [("a.txt", 4)]


def test_what_a_call_yields_may_be_more_than_is_held_in_memory(numbers):
    def large(word):
        yield from (word * (1 << 20) for _ in range(10))
        int(word)

    items, _ = in_one_task(numbers.flat_map(large).map(lambda text: text[0]), skip_bad_records=1)
    assert items == sorted("12345" * 10)


def test_an_item_is_skipped_after_a_shuffle(numbers):
    items, result = in_one_task(numbers.sort().map(int), skip_bad_records=1)
    assert items == [1, 2, 3, 4, 5]
    assert "(record: 'x')" in result.skipped[0].error


def test_calls_overlap_and_keep_their_order(cluster):
    @peermr.per_worker
    def barriers():
        return threading.Barrier(4, timeout=30), asyncio.Barrier(4)

    def in_thread(n):
        barriers()[0].wait()
        return n

    async def on_loop(n):
        await barriers()[1].wait()
        return n

    async def each(n):
        yield await on_loop(n)

    for dataset in (
        cluster.dataset(range(8)).map(in_thread, concurrency=4),
        cluster.dataset(range(8)).map_batches(in_thread, batch_size=2, concurrency=4),
        cluster.dataset(range(8)).map(lambda n: on_loop(n)),
        cluster.dataset(range(8)).flat_map(each),
        cluster.dataset(range(8)).map_batches(each, batch_size=1),
    ):
        assert in_one_task(dataset)[0] == [*range(8)]


def test_a_filter_of_a_table_may_turn_out_to_be_async(table):
    async def is_wanted(row):
        return row["n"] in (3, 4, 4500)

    dataset = table.filter(lambda row: is_wanted(row) if row["n"] in (3, 4500) else row["n"] < 2)
    assert [row["n"] for row in in_one_task(dataset)[0]] == [0, 1, 3, 4500]


def test_task_tells_each_item_its_own_file(numbers):
    def name(_):
        return Path(peermr.task().input_path).name

    for dataset in (numbers.map(name), numbers.map(str, concurrency=8).map(name)):
        assert in_one_task(dataset)[0] == ["a.txt"] * 5 + ["b.txt"]
    assert "from several files" in failure_of(numbers.map_batches(list.copy).map(name)).message


def test_items_are_made_only_as_they_are_needed(cluster):
    assert cluster.dataset([5]).flat_map(count).map(lambda n: 1 / (7 - n)).take(2) == [0.5, 1]


def test_a_filter_keeps_a_table_unless_it_changes_a_row(table):
    def types(dataset):
        kinds = dataset.map_batches(lambda t: [str(t["n"].type)], batch_format="arrow")
        return in_one_task(kinds)[0]

    def changes(row):
        if row["n"] == 1:
            row["n"] = 1.0
        if row["n"] == 4001:
            row["tags"].append("b")
        return row["n"] % 2000 == 1

    assert types(table.filter(lambda row: row["n"] % 2).select("n")) == ["int16"]
    assert repr(in_one_task(table.filter(changes))[0]) == repr(
        [{"n": 1.0, "tags": ["a"]}, {"n": 2001, "tags": ["a"]}, {"n": 4001, "tags": ["a", "b"]}]
    )


def test_functions_take_a_table_of_views(cluster):
    text = pa.string_view()
    columns = {"a": pa.array(["x", "y"], text), "b": pa.array([None, [None]], pa.list_(text))}
    pq.write_table(pa.table(columns), "views.parquet")
    kept = cluster.read("views.parquet").filter(lambda row: row["a"] == "y")
    assert in_one_task(kept)[0] == [{"a": "y", "b": [None]}]
    cells = cluster.read("views.parquet").map_batches(lambda batch: list(batch["b"]), 2, "numpy")
    assert in_one_task(cells)[0] == [None, [None]]


def test_a_dataframe_is_not_taken_for_its_columns_names(numbers):
    def frame(*_):
        import pandas

        return pandas.DataFrame({"a": [1]})

    for dataset in (numbers.flat_map(frame), numbers.group_by(len).map_groups(frame)):
        assert "a DataFrame was returned" in failure_of(dataset).message


def test_advice_names_a_file_as_its_user_would(cluster):
    Path("a.csv").write_text("a\n1\n")
    Path("b.csv").write_text("a\n1\n1,2\n")
    with pytest.raises(peermr.JobFailed, match=r'Input\("/.*/b.csv", allow_ragged=True\)'):
        cluster.read("a.csv").union(cluster.read("b.csv")).collect()


def test_batches_are_full_across_files_and_after_a_filter(cluster):
    Path("in").mkdir()
    for n in range(10):
        pq.write_table(pa.table({"n": range(n * 5, n * 5 + 5)}), f"in/{n}.parquet")
    kept = cluster.read("in").filter(lambda row: row["n"] % 3)
    for batch_format in ("list", "arrow"):
        sizes = kept.map_batches(lambda batch: [len(batch)], 8, batch_format)
        assert in_one_task(sizes)[0] == [8, 8, 8, 8, 1]


def test_a_batch_of_the_default_size_is_bounded_by_bytes(cluster):
    large = cluster.dataset(range(20)).map(lambda n: {"image": np.zeros(1 << 20, "uint8")})
    assert in_one_task(large.map_batches(lambda batch: [len(batch)]))[0] == [8, 8, 4]
    tables = large.map_batches(lambda batch: batch, 20, "numpy")
    sizes = tables.map_batches(lambda table: [len(table)], batch_format="arrow")
    assert in_one_task(sizes)[0] == [8, 8, 4]


def test_a_generator_may_change_what_it_has_yielded(cluster):
    def each(row):
        for row["n"] in range(3):
            yield row

    rows = cluster.dataset([{"n": 0}]).flat_map(each)
    for dataset in (rows.map_batches(list.copy), rows.map(dict, concurrency=2)):
        assert dataset.collect() == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_each_worker_makes_one_instance_for_all_its_jobs(cluster, folder):
    class Model:
        def __init__(self, log, factor):
            with open(log, "a") as file:
                print(os.getpid(), factor, file=file)
            self.factor = factor

        def __call__(self, batch):
            return {"v": np.outer(batch["value"], [1, self.factor]).astype("float32")}

    for factor in (2, 3, 2):
        model = partial(Model, str(folder / "made"), factor=factor)
        vectors = cluster.dataset(range(50)).map_batches(model, 4, "numpy")
        vectors.write("out.parquet", maps=8, overwrite=True)
        table = pq.read_table("out.parquet")
        assert table.schema.types == [pa.list_(pa.float32(), 2)]
        assert table["v"].to_pylist() == [[n, n * factor] for n in range(50)]
    made = Path("made").read_text().splitlines()
    assert len(made) == len(set(made))
    assert str(os.getpid()) not in {line.split()[0] for line in made}
    through_rows = cluster.read("out.parquet").map(lambda row: {"v": row["v"] * 2})
    through_rows.write("again.parquet")
    assert pq.read_table("again.parquet").schema == through_rows.to_arrow().schema == table.schema
    (row,) = cluster.read("again.parquet").take(1)
    assert (row["v"].dtype, row["v"].shape) == ("float32", (2,))


def test_an_async_class_is_made_on_the_loop(cluster):
    class Client:
        def __init__(self):
            self.loop = asyncio.get_running_loop()

        async def __call__(self, batch):
            return [self.loop is asyncio.get_running_loop()]

    assert cluster.dataset([1]).map_batches(Client).collect() == [True]


def test_an_empty_result_keeps_its_columns(table):
    nothing = table.map_batches(lambda rows: rows.select(["n"])[:0], batch_format="arrow")
    assert nothing.to_arrow().schema == pa.schema({"n": pa.int16()})
    assert table.filter(lambda row: False).map_batches(lambda batch: 1 / 0).collect() == []


@pytest.mark.parametrize("key", [None, str, len])
def test_sorted_items_are_written_as_any_others(cluster, key):
    items = ["b", "", "a\tb", "é", "a", "a", 'y"', "yy\nz", '"zzzzz\\n"', "zzzzzzzzzz"]
    direct = cluster.dataset(items).sort(key).write("direct")
    plain = cluster.dataset(sorted(items, key=key)).write("plain")
    assert list(direct) == list(plain)
    assert Path("direct/part-00000").read_bytes() == Path("plain/part-00000").read_bytes()


def test_skipped_items_of_overlapping_operations_are_listed_by_operation(cluster):
    def first(n):
        return n if n % 2 else 1 / 0

    numbers = cluster.dataset(range(200)).map(first, concurrency=2)
    _, result = in_one_task(numbers.map(lambda n: [][n], concurrency=2), skip_bad_records=200)
    listed = [int(re.search(r"record: (\d+)", each.error)[1]) for each in result.skipped]
    assert listed == [*range(0, 200, 2), *range(1, 200, 2)]
