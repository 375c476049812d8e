"""`run --engine spark`. The tests that are marked share one Spark, on loopback."""

import ast
import gzip
import json
import shlex
import shutil
import sys
from contextlib import nullcontext
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

import pytest

from peermr.cli.app import app
from peermr.client.local import spark
from peermr.errors import Refused
from peermr.storage.input import pins
from tests.plan.graph import Shop, planned_as_a_graph
from tests.support.command import WORDCOUNT, peermr, read_parts, staged, write

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
JOB_FILES = "dedupe grep inverted_index join sessions sort status_counts tfidf top_k wordcount"
ON_SPARK = ["--engine", "spark", "--master", "local[2]"]
SETTINGS = """
spark.driver.host 127.0.0.1
spark.driver.bindAddress 127.0.0.1
spark.ui.enabled false
"""
EVERYTHING = """
import random, peermr

FILES = ["prefix.txt"]
TOTAL_ORDER = SORT_VALUES = True

def mapper_init():
    yield None, open("prefix.txt").read() + peermr.task().params["word"]

def batch_mapper(offsets, lines):
    peermr.count("lines", len(lines))
    for line in lines:
        yield int(line) % 997, random.Random(line).randbytes(100).hex()

def reducer(key, values):
    for value in values:
        yield key, value

def reducer_final():
    yield "order of a set", list(set("abcdefgh"))
"""


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(EXAMPLES)
    write("job.py", WORDCOUNT)
    write("numbers.txt", "1\n2\nthree\n4\nfive\n")


@pytest.fixture(scope="module")
def loopback(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spark")
    (folder / "spark-defaults.conf").write_text(f"{SETTINGS}spark.local.dir {folder}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_CONF_DIR", str(folder))
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.chdir(folder)
        with spark.spark_context("local[2]", "tests") as context:
            yield context


@pytest.fixture
def on_spark(loopback, monkeypatch, capfd):
    monkeypatch.setattr(spark, "spark_context", lambda *_, **__: nullcontext(loopback))

    def run(*arguments, status=0):
        with pytest.raises(SystemExit, match=f"^{status}$"):
            app(["run", *arguments, *ON_SPARK])
        return capfd.readouterr()

    return run


@pytest.mark.parametrize(
    "flag",
    [
        "--cluster 127.0.0.1:1",
        "--nodes 2",
        "--sequential",
        "--detach",
        "--task-timeout 5",
        "--max-parallel 1",
        "--env K=V",
    ],
)
def test_what_spark_cannot_honour_is_refused_by_name(flag):
    with pytest.raises(Refused, match=f"^{flag.split()[0]} does not work with --engine spark"):
        app(["run", "job.py", "numbers.txt", *ON_SPARK, *flag.split()])


def test_a_master_needs_the_engine():
    assert "--engine spark" in peermr("run", "job.py", "x", "--master", "local", status=2).stderr


def test_missing_pyspark_or_java_is_refused(monkeypatch, tmp_path):
    command = ["run", "job.py", "numbers.txt", "-o", "out", *ON_SPARK]
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(Refused, match=r"needs pyspark.*peermr\[spark\]"):
        app(command)
    sys.modules["pyspark"] = stand_in = ModuleType("pyspark")
    stand_in.__spec__ = ModuleSpec("pyspark", None)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(Refused, match=r"needs Java 17.*JAVA_HOME"):
        app(command)
    assert not Path(".peermr").exists()


def assert_same_as_on_peermr(on_spark, *arguments):
    ours = json.loads(peermr("run", *arguments, "-o", "ours", "--json", "--sequential").stdout)
    theirs = json.loads(on_spark(*arguments, "-o", "theirs", "--json").out)
    assert read_parts("theirs") == read_parts("ours")
    assert ours["output_records"] > 0
    for field in ("counters", "skipped", "input_records", "output_records"):
        assert theirs[field] == ours[field]
    assert staged("theirs") == []


@pytest.mark.spark
@pytest.mark.parametrize("name", JOB_FILES.split())
def test_an_example_writes_the_same_bytes(on_spark, name):
    docstring = ast.get_docstring(ast.parse((EXAMPLES / f"{name}.py").read_bytes()))
    _, _, *arguments = shlex.split(docstring.splitlines()[-1])
    assert_same_as_on_peermr(on_spark, *arguments, "-m", "3", "-r", "2")


@pytest.mark.spark
@pytest.mark.parametrize("reducer", ["", "def reducer(key, values): yield key, len(list(values))"])
def test_an_incremental_run_uses_the_work_of_another_engine(on_spark, reducer):
    write("job.py", f"def mapper(offset, line): yield line, offset\n{reducer}")
    Path("days").mkdir()
    command = ("job.py", "days", "--incremental", "-o")
    for day, run in enumerate([on_spark, partial(peermr, "run"), on_spark]):
        write(f"days/{day}.txt", f"a\n{day}\n")
        run(*command, "out")
    assert json.loads(Path("out/_SUCCESS").read_text())["notes"]["reused_maps"]["count"] == 2
    peermr("run", *command, "clean", "--sequential")
    assert read_parts("out") == read_parts("clean")


@pytest.mark.spark
def test_one_compressed_file_is_split(on_spark):
    Path("in.gz").write_bytes(gzip.compress(b"".join(b"w%d x\n" % n for n in range(9999))))
    write("upper.py", "def mapper(offset, line):\n    yield offset, line.upper()\n")
    assert_same_as_on_peermr(on_spark, "upper.py", "in.gz", "-m", "4")
    assert [bool(part) for part in read_parts("theirs")] == [True] * 4


@pytest.mark.spark
def test_the_rest_of_the_model_with_many_runs_and_large_regions(on_spark):
    write("job.py", EVERYTHING)
    write("prefix.txt", "side ")
    write("many.txt", "".join(f"{number}\n" for number in range(20_000)) + "bad\n")
    flags = "-m 2 -r 2 --memory 4M --param word=file --skip-bad-records 1"
    assert_same_as_on_peermr(on_spark, "job.py", "many.txt", *flags.split())


@pytest.mark.spark
def test_seeded_draws_and_slow_calls(on_spark):
    text = """
import asyncio, random, peermr
random.seed(1)

async def mapper(offset, line):
    await asyncio.sleep(0)
    yield line, peermr.task().seed

def reducer(key, seeds):
    yield key, (*seeds, random.random())
"""
    write("job.py", text)
    assert_same_as_on_peermr(on_spark, "job.py", "numbers.txt", "-m", "3", "-r", "2")


@pytest.mark.spark
def test_emitted_pairs_files_and_cut_parts_are_the_same(on_spark):
    emitting = WORDCOUNT.replace(
        'peermr.count("lines")',
        'peermr.emit(f"n={len(line)}", None, line); (peermr.task().output_dir / line).touch()',
    )
    flags = "-m 2 -r 2 --max-part-size 8"
    assert_same_as_on_peermr(on_spark, write("job.py", emitting), "numbers.txt", *flags.split())
    for folder in ("n=1", "n=4", "n=5"):
        assert read_parts(f"theirs/{folder}") == read_parts(f"ours/{folder}") != []
    assert len(list(Path("theirs/_files").iterdir())) == 5


@pytest.mark.spark
def test_executors_read_a_copy_of_an_input_too_large_to_have_had_a_checksum(on_spark, monkeypatch):
    def run_stages(run, spec, real=spark.SparkRun._run_stages):
        original = shutil.move("numbers.txt", "original.txt")
        shutil.copy2(original, "numbers.txt")  # what the executors find at the path
        try:
            return real(run, spec)
        finally:
            shutil.move(original, "numbers.txt")

    monkeypatch.setattr(pins, "CHECKSUM_BYTES", 0)
    monkeypatch.setattr(spark.SparkRun, "_run_stages", run_stages)
    assert on_spark("job.py", "numbers.txt").out.count("\n") == 5


@pytest.mark.spark
def test_with_no_output_the_result_is_printed(on_spark):
    assert on_spark("job.py", "numbers.txt").out == "1\t1\n2\t1\n4\t1\nfive\t1\nthree\t1\n"


@pytest.mark.spark
@pytest.mark.parametrize(
    ("job", "flags"),
    [
        ("def mapper(offset, line):\n    yield int(line), 1", "-m 1"),  # or either bad line wins
        ("def reducer(offset, lines):\n    yield int(next(lines)), 1", ""),
        ("def mapper(offset, line):\n    yield int(line), 1", "-m 2 --skip-bad-records 1"),
    ],
    ids=["mapper", "reducer", "too many skipped"],
)
def test_errors_show_as_on_peermr(on_spark, job, flags):
    arguments = [write("job.py", job), "numbers.txt", "-o", "out", *flags.split()]
    ours = peermr("run", *arguments, "--sequential", status=1).stderr
    theirs = on_spark(*arguments, status=1).err
    assert "invalid literal" in ours
    assert theirs.split()[2:] == ours.split()[2:]  # all but the job's id
    assert not Path("out").exists()
    assert staged("out") == []


@pytest.mark.spark
def test_a_dead_executor_process_fails_the_job_briefly(on_spark):
    write("job.py", "import os\ndef mapper(offset, line):\n    os._exit(9)")
    shown = on_spark("job.py", "numbers.txt", "-o", "out", status=1).err
    assert "Spark gave up" in shown
    assert len(shown.splitlines()) < 10


@pytest.mark.spark
def test_the_command_with_a_spark_of_its_own(loopback):
    done = peermr("run", "job.py", "numbers.txt", *ON_SPARK)
    assert done.stdout == "1\t1\n2\t1\n4\t1\nfive\t1\nthree\t1\n"
    refusal = peermr("run", "job.py", "numbers.txt", *ON_SPARK[:3], "nonsense", status=2).stderr
    assert "Spark did not start" in refusal


@pytest.mark.spark
def test_a_task_starts_afresh_and_a_per_worker_result_lasts(on_spark):
    write(
        "held.py",
        "import os, peermr\nheld = []\n"
        "token = peermr.per_worker(lambda: os.urandom(8).hex())\n"
        "def mapper(key, line): held.append(line)\n"
        "def mapper_final(): yield len(held), token()\n",
    )
    write("eight.txt", "a\n" * 8)
    rows = [line.split() for line in on_spark("held.py", "eight.txt", "-m", "8").out.splitlines()]
    assert [count for count, _ in rows] == ["1"] * 8
    assert len({token for _, token in rows}) < 8


@pytest.mark.spark
def test_a_union_and_a_join_of_earlier_steps(on_spark, tmp_path, monkeypatch):
    planned_as_a_graph(monkeypatch)
    shop = Shop(tmp_path)
    inputs = [f"--input={each.name}={each.path}" for each in shop.inputs]
    on_spark(shop.job, *inputs, "-m2", "-o", "out.jsonl")
    rows = map(json.loads, b"".join(read_parts("out.jsonl")).splitlines())
    assert [(row["key"], row["value"]) for row in rows] == shop.pairs
