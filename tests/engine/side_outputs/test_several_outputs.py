"""`emit`, `output_dir` and --max-part-size, as a user meets them."""

import json
import os
import resource
import shutil
from pathlib import Path

import pytest

import peermr
from peermr import testing
from peermr.client.finished_outputs import named_parts
from peermr.engine.side_outputs import emitting
from peermr.net.remote import Remote
from peermr.storage.output.claims import open_output
from peermr_protocol import wire
from peermr_protocol.records import tally_limits
from peermr_protocol.records.attempts import Verdict
from peermr_protocol.records.spec import Claim
from tests.support import command
from tests.support.command import write
from tests.support.nodes import ProcessCluster
from tests.support.s3 import s3, s3_server  # noqa: F401

# ruff: noqa: F811

EVERYTHING = """
import peermr

def sort_out(offset, line):
    number = int(line)
    (peermr.task().output_dir / "same").write_text("in every map")
    if number % 10 == 0:
        peermr.emit("_rejects", None, {"line": line})
        (peermr.task().output_dir / "rejects").mkdir(exist_ok=True)
        (peermr.task().output_dir / "rejects" / line).write_bytes(bytes(number))
    else:
        yield number, number

def shard(number, copies):
    peermr.emit(f"parity={number % 2}/all", None, {"number": number})
    yield "sum", number

def add(key, numbers):
    yield key, sum(numbers)

STEPS = [
    peermr.Step(mapper=sort_out, reducer=shard, total_order=True),
    peermr.Step(reducer=add, reducers=1),
]
OUTPUT_FORMAT = "jsonl"
"""
SETTINGS = {"maps": 3, "reducers": 2, "max_part_size": 300}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("numbers.txt", "".join(f"{number}\n" for number in range(100)))
    return tmp_path


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with ProcessCluster(tmp_path_factory.mktemp("nodes")) as nodes:
        nodes.start(2)
        yield nodes


@pytest.fixture
def cluster(nodes):
    with peermr.connect(nodes.addresses) as cluster:
        yield cluster


def files_of(output):
    paths = (path for path in Path(output).rglob("*") if path.is_file() and path.name != "_SUCCESS")
    return {str(path.relative_to(output)): path.read_bytes() for path in paths}


def run(cluster, mapper, *inputs, **options):
    return cluster.run(peermr.Job(mapper=mapper), *(inputs or ["numbers.txt"]), **options)


def test_pairs_and_files_of_every_step_lie_in_the_one_output(cluster):
    result = cluster.run(write("job.py", EVERYTHING), "numbers.txt", output="out", **SETTINGS)
    kept = [number for number in range(100) if number % 10]
    assert (list(result), len(result)) == ([("sum", sum(kept))], 1)
    assert result.folders == ["_rejects", "parity=0/all", "parity=1/all"]
    assert [row["line"] for _, row in result.folder("_rejects")] == [
        f"{n}" for n in range(0, 100, 10)
    ]
    odd = result.folder("parity=1")
    assert [row["number"] for _, row in odd] == [number for number in kept if number % 2]
    assert (len(odd), odd.folders, list(result.folder("nothing"))) == (50, ["all"], [])
    assert [part.path for part in named_parts("out/parity=1")] == odd.parts

    files = files_of("out")
    assert len(odd.parts) > 2
    assert all(len(data) <= 300 for data in files.values())
    assert (files["_files/rejects/0"], files["_files/rejects/90"]) == (b"", bytes(90))
    listing = json.loads(Path("out/_SUCCESS").read_text())
    listed = [f"{name}/{p['name']}" for name, parts in listing["folders"].items() for p in parts]
    assert sorted(files) == sorted(
        [*listed, *(f["name"] for f in listing["parts"] + listing["files"])]
    )

    def copy(key, value):
        yield None, value

    assert len(run(cluster, copy, result)) == 1
    assert len(run(cluster, copy, odd)) == 50
    assert len(run(cluster, copy, "out")) == 1 + len(kept)


def test_the_files_are_the_same_with_no_cluster_no_shared_disk_and_on_s3(cluster, s3, monkeypatch):
    job = write("job.py", EVERYTHING)
    cluster.run(job, "numbers.txt", output="here", sequential=True, **SETTINGS)

    async def sees_nothing(remote, address, claim, sources):
        return False, [False] * len(sources)

    monkeypatch.setattr(Remote, "sees", sees_nothing)
    cluster.run(job, "numbers.txt", output="afar", **SETTINGS)
    assert files_of("afar") == files_of("here")
    result = cluster.run(job, "numbers.txt", output=f"{s3.url}/out", **SETTINGS)
    stored = {key.removeprefix("out/"): s3.get(key) for key in s3.keys("out/")}
    assert stored.pop("_SUCCESS")
    assert (stored, len(list(result.folder("parity=0")))) == (files_of("here"), 40)


def test_only_a_winning_attempt_and_a_record_that_is_kept_leave_anything(cluster):
    def mapper(offset, line):
        task = peermr.task()
        peermr.emit("seen", None, int(line))
        (task.output_dir / f"attempt-{task.attempt}").touch()
        if line == "7":
            raise ValueError("a bad record")
        if line == "50" and task.attempt == 0:
            os._exit(1)

    result = run(cluster, mapper, output="out", maps=1, skip_bad_records=1)
    assert sorted(files_of("out")) == ["_files/attempt-1", "seen/part-00000"]
    assert [int(key) for key, _ in result.folder("seen")] == [n for n in range(100) if n != 7]


def test_a_damaged_file_in_a_folder_is_made_again(cluster, folder):
    def reducer(key, values):
        peermr.emit("kept", key, 1)
        for part in folder.glob(".peermr/out/*.staging/*--*.part"):
            if not (folder / "damaged").exists():
                part.write_bytes(bytes(part.stat().st_size))
                (folder / "damaged").touch()

    job = peermr.Job(mapper=lambda offset, line: [(line, 1)], reducer=reducer)
    result = cluster.run(job, "numbers.txt", output="out", reducers=2, max_parallel=1)
    assert Path("damaged").exists()
    assert sorted(int(key) for key, _ in result.folder("kept")) == list(range(100))


def test_slow_calls_emit_in_input_order_what_the_pair_was_at_the_call(cluster):
    job = """
        import asyncio, peermr
        CONCURRENCY = 50

        async def mapper(offset, line):
            await asyncio.sleep((100 - int(line)) / 5000)
            row = [int(line)]
            peermr.emit("rows", None, row)
            row.clear()
    """
    result = cluster.run(write("slow.py", job), "numbers.txt", maps=1)
    assert [row for _, row in result.folder("rows")] == [[number] for number in range(100)]


@pytest.mark.parametrize(
    "name",
    ["", "..", "../x", "a/../../x", "/tmp/x", "a//b", "a\\b", "a\0", "\udcff", "x" * 256, 7, None,
     "a\x9b", "a\u202eb", "_SUCCESS", "a/_files", ".peermr/out", "part-00000"],
)  # fmt: skip
def test_a_name_that_could_leave_the_output_or_spoil_it_is_that_records_error(name):
    job = peermr.Job(mapper=lambda key, name: peermr.emit(name, None, 1))
    with pytest.raises(peermr.JobFailed, match=r"peermr\.emit"):
        testing.run(job, [(0, name)])
    assert testing.run(job, [(0, name), (1, "é =1")], skip_bad_records=1).folders == {
        "é =1": [(None, 1)]
    }


def test_emit_is_refused_where_its_pairs_would_be_repeated_or_lost():
    def add(key, counts):
        peermr.emit("totals", key, total := sum(counts))
        yield key, total

    with pytest.raises(peermr.JobFailed, match="not in a combiner"):
        testing.run(peermr.Job(combiner=add, reducer=add), [("a", 1), ("a", 2)], maps=1)
    with pytest.raises(peermr.PeermrError, match="running task"):
        peermr.emit("totals", None, 1)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path, n: (path / "model").write_text(str(n)), "different files named _files/model"),
        (lambda path, n: os.mkfifo(path / "pipe"), "no regular file"),
        (lambda path, n: (path / "a\u202etxt.exe").touch(), "direction character U.202E"),
        (lambda path, n: os.symlink(".", path / "loop"), "no regular file"),
        (
            lambda path, n: (
                [(path / "a").mkdir(), (path / "a/b").touch()] if n else (path / "a").touch()
            ),
            "and another a folder",
        ),
    ],
)
def test_files_that_cannot_all_be_published_fail_the_job(make, cause):
    def mapper(key, number):
        make(peermr.task().output_dir, number)

    with pytest.raises(peermr.JobFailed, match=cause):
        testing.run(peermr.Job(mapper=mapper), [(0, 0), (1, 1)], maps=2)


def test_the_limits_are_named(monkeypatch):
    job = peermr.Job(mapper=lambda key, value: peermr.emit(f"f{key}", None, value))
    pairs = [(number, number) for number in range(6)]
    monkeypatch.setattr(tally_limits, "MAX_EXTRA_FILES", 5)
    with pytest.raises(peermr.JobFailed, match="may write 5 files"):
        testing.run(job, pairs)
    monkeypatch.setattr(emitting, "MAX_FOLDERS", 5)
    with pytest.raises(peermr.JobFailed, match="may emit to 5 folders"):
        testing.run(job, pairs, maps=1)


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_many_maps_with_no_reducer_give_each_folder_one_part(cluster, format):
    def mapper(offset, line):
        peermr.emit(f"digit={line[-1]}", None, {"number": int(line)})
        yield None, {"number": int(line)}

    result = run(cluster, mapper, output="out", maps=20, output_format=format)
    assert [row["number"] for _, row in result] == list(range(100))
    assert len(list(Path("out").glob("part-*"))) == 20
    assert len(list(Path("out").glob("digit=*/part-*"))) == 10
    assert [row["number"] for _, row in result.folder("digit=3")] == list(range(3, 100, 10))


def test_a_thousand_folders_need_few_open_files_and_can_be_overwritten():
    job = """
        import peermr

        def mapper(offset, line):
            for number in range(1000):
                peermr.emit(f"n={number}", None, line)
    """
    flags = ("run", write("many.py", job), write("two.txt", "a\nb\n"), "-o", "out", "--overwrite")
    command.peermr(
        *flags, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    )
    assert files_of("out") == {f"n={number}/part-00000": b"a\nb\n" for number in range(1000)}
    Path("out/n=7/notes.txt").touch()
    assert "also holds n=7/notes.txt" in command.peermr(*flags, "--sequential", status=2).stderr


def test_with_no_output_the_summary_says_what_was_not_kept():
    done = command.peermr("run", write("job.py", EVERYTHING), "numbers.txt", "--sequential")
    assert json.loads(done.stdout) == {"key": "sum", "value": 4500}
    assert "_rejects/part-00000.jsonl" in done.stderr
    assert "give -o to keep these too" in done.stderr


@pytest.mark.parametrize(
    ("format", "compression"),
    [("csv", None), ("jsonl", "gz"), ("records", "zst"), ("text", "bz2"), ("parquet", None)],
)
def test_no_part_passes_the_size_and_each_is_whole_by_itself(cluster, format, compression):
    def mapper(offset, line):
        for copy in range(10):
            row = {"cell": f"={line}", "noise": f"{hash((int(line), copy)) ** 2:x}"}
            peermr.emit("also", None, row)
            yield None, row

    options = {"output_format": format, "output_compression": compression, "maps": 1}
    whole = run(cluster, mapper, output="whole", **options)
    result = run(cluster, mapper, output="cut", max_part_size="6K", **options)
    for each in (result, result.folder("also")):
        sizes = [os.path.getsize(part) for part in each.parts]
        assert len(sizes) > 2
        assert 5400 < min(sizes[:-1]) <= max(sizes) <= 6 << 10
        header = (None, ["cell", "noise"])  # a CSV result gives the one of each part
        assert list(each).count(header) == (len(sizes) if format == "csv" else 0)
        assert [row for row in each if row != header] == [row for row in whole if row != header]
    assert {kind: n.count for kind, n in result.notes.items()} == {
        kind: n.count for kind, n in whole.notes.items()
    }
    if format == "csv":  # its guards come off only if the part is found in `_SUCCESS`
        again = run(cluster, lambda _, row: [(row["cell"], 1)], "cut/also", input_format="csv")
        assert {key for key, _ in again} == {f"={number}" for number in range(100)}


def test_parquet_folders_of_one_table_share_a_schema_and_others_have_their_own(cluster):
    import pyarrow.parquet

    def mapper(offset, line):
        if (number := int(line)) < 3:
            peermr.emit("_rejects", None, {"why": "small"})
        else:
            row = {"number": number, "half": None if number % 2 else number // 2}
            peermr.emit(f"odd={number % 2}", None, row)

    run(cluster, mapper, output="out", output_format="parquet", maps=2)
    table = pyarrow.parquet.read_table("out")
    assert (table.column_names, len(table)) == (["number", "half", "odd"], 97)
    assert pyarrow.parquet.read_schema("out/odd=1/part-00000.parquet").types[1] == pyarrow.int64()
    assert pyarrow.parquet.read_table("out/_rejects").to_pydict() == {"why": ["small"] * 3}


def test_a_stored_decision_with_folders_is_carried_out(folder):
    shutil.copytree(Path(__file__).parents[2] / "stored/2/decided-with-folders", ".peermr/out")
    stored = wire.unpack(Path(".peermr/out/0.claim").read_bytes(), Claim, 1)
    store = open_output(Claim(stored.job, str(folder / "out"), 0, stored.host))
    assert store.conclude(Verdict("cancelled")).state == "succeeded"
    assert files_of("out") == {"part-00000": b"a\n", "f/part-00000": b"b\n", "_files/c": b"c\n"}
