"""What an incremental run takes for new, what it says of that, and what it refuses."""

import dataclasses
import functools
import http.server
import json
import os
import random
import sys
import threading
from pathlib import Path

import pytest

import peermr
from peermr.client.local.sequential import run_here
from peermr.client.outputs import contents
from peermr.client.planning import pack, plan_job
from peermr.interpreter import installation
from peermr.job.environment import thread_counts
from peermr.job.stream_job import Commands, StreamJob
from peermr.plan import stable_cuts
from peermr.storage.input import pins
from tests.support import running
from tests.support.command import finish, start, write
from tests.support.command import peermr as command

LINES = peermr.Job(mapper=lambda _, line: [(line, 1)])


@pytest.fixture(autouse=True)
def days(folder):
    os.mkdir("in")
    for day in (1, 3, 5):
        write(f"in/{day}.txt", f"day {day}\n")


def result_of(job, given, **options):
    options = {"output": "out", "incremental": True, "output_format": "records", **options}
    return peermr.Result(run_here(plan_job(pack(job, options), [given], "out", options)))


def run(job=LINES, given="in", **options):
    """The pairs, how many maps were reused, and what is said to be new."""
    result = result_of(job, given, **options)
    notes = result.status.tally.notes
    new = [each.partition(" (")[0] for each in notes["incremental"].examples]
    return list(result), notes["reused_maps"].count if "reused_maps" in notes else 0, new


def test_the_summary_says_what_was_reused_and_what_is_new(folder):
    write("weights.py", "ONE = 1")
    write("job.py", "import weights\ndef mapper(_, line): yield line, weights.ONE")
    arguments = "run", "job.py", "in", "-o", "out", "--incremental", "--sequential"
    assert "no work was kept" in command(*arguments).stderr
    write("in/2.txt", "day 2\n")
    said = command(*arguments).stderr
    assert f"1 new file ({folder}/in/2.txt)" in said
    assert "  reused 3 maps" in said
    write("weights.py", "ONE = 2")
    assert "reused" not in command(*arguments).stderr
    assert "weights.py changed" in Path("out/_SUCCESS").read_text()


def test_each_kind_of_change_to_the_files_is_counted():
    run()
    write("in/1.txt", "day 0\n")
    os.rename("in/3.txt", "in/4.txt")
    assert run()[1:] == (1, ["1 new file", "1 changed file", "1 removed file"])
    assert run(encoding="latin-1")[1:] == (0, ["3 files read in another way"])


def test_a_file_is_read_for_its_checksum_only_when_its_stamp_is_new(monkeypatch):
    monkeypatch.setattr(pins, "CHECKSUM_FILES", 0)
    monkeypatch.setattr(contents, "_TICK_NS", 0)
    monkeypatch.setattr(contents, "_COARSE_TICK_NS", 0)
    run()
    read, read_checksum = [], pins.read_checksum
    monkeypatch.setattr(pins, "read_checksum", lambda p: read.append(p[-5:]) or read_checksum(p))
    before = os.stat("in/3.txt")
    write("in/3.txt", "day 4\n")
    os.utime("in/3.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.chmod("in/5.txt", 0o600)
    assert run() == ([("day 1", 1), ("day 4", 1), ("day 5", 1)], 2, ["1 changed file"])
    assert read == ["3.txt", "5.txt"]


def test_a_file_that_is_rewritten_once_it_has_its_key_fails_the_job(monkeypatch):
    def mapper(_, line):
        if line == "day 1":
            before = os.stat(last)
            while os.stat(last).st_ctime_ns == before.st_ctime_ns:
                Path(last).write_text("day 6\n")
            os.utime(last, ns=(before.st_atime_ns, before.st_mtime_ns))
        yield line, 1

    last = os.path.abspath("in/5.txt")
    monkeypatch.setattr(pins, "CHECKSUM_FILES", 0)
    with pytest.raises(peermr.JobFailed, match="has changed since the job was submitted"):
        run(peermr.Job(mapper=mapper))


def test_a_file_on_a_web_server_goes_by_its_content():
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=os.getcwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/in/1.txt"
        found = []
        for text in ("old", "old", "new"):
            os.utime(write("in/1.txt", text), (0, 0))
            found.append(run(given=url)[:2])
        server.shutdown()
    assert found == [([("old", 1)], 0), ([("old", 1)], 1), ([("new", 1)], 0)]


def test_files_that_share_a_map_keep_their_random_numbers(monkeypatch):
    monkeypatch.setattr(stable_cuts, "MOST_LEADING_FILES", 1)
    write("job.py", "import random\ndef mapper(_, line): yield line, random.random()")
    before = dict(run("job.py")[0])
    write("in/0.txt", "day 0\n")
    write("in/2.txt", "day 2\n")
    after = dict(run("job.py")[0])
    assert before.items() < after.items()
    assert len({*after.values()}) == 5


def draw_in_a_task():
    return random.random()


def draw_from_numpy():
    import numpy

    return numpy.random.random()


@pytest.mark.parametrize("reducer", [None, lambda line, numbers: [(line, next(numbers))]])
@pytest.mark.parametrize("draw", [draw_in_a_task, draw_from_numpy])
def test_only_the_maps_that_drew_depend_on_the_scripts_seeds(draw, reducer):
    def seeded(seed, other_seed):
        own, other = (random, numpy.random)[:: 1 if draw is draw_in_a_task else -1]
        own.seed(seed), other.seed(other_seed)
        pairs, reused, new = run(job, reducers=reducer and 3)
        return dict(pairs)["day 3"], reused, new

    numpy = pytest.importorskip("numpy")
    job = peermr.Job(mapper=lambda _, line: [(line, line == "day 3" and draw())], reducer=reducer)
    first = seeded(1, 1)[0]
    assert seeded(1, 2) == (first, 3, ["nothing has changed"])
    second, reused, (new,) = seeded(2, 2)
    assert (second != first, reused, "random numbers" in new) == (True, 2, True)
    assert seeded(1, 3)[:2] == (first, 2)


def test_what_a_worker_drew_once_concerns_all_its_later_maps():
    offset = peermr.per_worker(lambda: random.random())
    job = peermr.Job(mapper=lambda _, line: [(line, offset())])
    run(job)
    assert run(job)[1] == 0


def test_a_set_of_numbers_counts_with_its_order():
    def job_with(numbers):
        return peermr.Job(mapper=lambda _, line: [(line, list(numbers))])

    run(job_with({1, 9}))
    assert run(job_with({9, 1}))[1] == 0


def test_an_upgrade_on_a_node_repeats_all(monkeypatch):
    def code(*installations):
        keys = dataclasses.replace(plan.keys, installations=frozenset(installations))
        return keys.keyed(plan.draft, [])[1].code

    options, own, others = {"output": "out", "incremental": True}, installation(), []
    plan = plan_job(pack(LINES, options), ["in"], "out", options)
    for version in "12":
        os.makedirs(f"{version}/site-packages/fruit-{version}.dist-info")
        with monkeypatch.context() as patch:
            patch.syspath_prepend(f"{version}/site-packages")
            others.append(installation())
    assert code() == code(own)
    assert len({code(own), code(own, others[0]), code(own, others[1])}) == 3


def test_a_file_that_is_named_twice_gets_two_seeds():
    job = peermr.Job(mapper=lambda _, line: [(line, peermr.task().seed)])
    first = run(job, ["in/1.txt", "in/1.txt"])[0]
    assert len({*first}) == 2
    assert run(job, ["in/1.txt", "in/1.txt"])[:2] == (first, 2)


def test_a_map_that_reads_its_index_runs_again_only_when_that_moves():
    job = peermr.Job(mapper=lambda _, line: [(line[-1], peermr.task().index)])
    run(job)
    write("in/4.txt", "day 4\n")
    assert run(job)[:2] == ([("1", 0), ("3", 1), ("4", 2), ("5", 3)], 2)


@pytest.mark.parametrize(
    ("mapper", "reused", "text"),
    [("cut -c5", 3, "1345"), ("echo $mapreduce_task_partition", 0, "0123")],
)
def test_a_stream_mapper_that_names_its_number_has_the_right_one(mapper, reused, text):
    job, options = StreamJob(Commands(mapper)), {"output_format": None}
    result_of(job, "in", **options)
    write("in/4.txt", "day 4\n")
    result = result_of(job, "in", **options)
    assert "".join(running.text_of(result).split()) == text
    notes = json.loads(Path("out/_SUCCESS").read_text())["notes"]
    assert notes.get("reused_maps", {"count": 0})["count"] == reused


def test_an_upgrade_of_a_package_that_the_job_does_not_name_repeats_all(monkeypatch):
    os.makedirs("site/fruit-1.0.dist-info")
    monkeypatch.syspath_prepend("site")
    run()
    os.rename("site/fruit-1.0.dist-info", "site/fruit-1.1.dist-info")
    assert run()[1:] == (0, ["the package fruit changed"])


def test_a_thread_count_counts_unless_it_is_the_default(monkeypatch):
    for name in thread_counts({}):
        monkeypatch.delenv(name, raising=False)
    run()
    assert [run(env={"OMP_NUM_THREADS": count})[1] for count in "12"] == [3, 0]


def test_a_variable_is_compared_only_under_a_token(monkeypatch):
    run(env={"PIN": "a secret"})
    assert run(env={"PIN": "a secret"})[1] == 3
    assert not any(b"a secret" in path.read_bytes() for path in Path(".peermr").glob("*/*/index"))
    monkeypatch.setenv("PEERMR_TOKEN", "too short")
    assert [run(env={"PIN": "a secret"})[1] for _ in range(2)] == [0, 0]


SCRIPT = """
import dataclasses, enum, random, sys, typing, peermr, helper
{blank_lines}
T = typing.TypeVar("T")
STOP = set("the a of and to in is".split())
Colour = enum.Enum("Colour", "RED GREEN")

@dataclasses.dataclass(frozen=True)
class Rule:
    words: frozenset
    colour: Colour

RULES = {{Rule(frozenset("abc" + c), Colour.RED) for c in "defg"}}
OWN = random.Random(4)
random.seed(None)

def keep(line: T) -> T:
    return line not in STOP and line not in {{"x", "y", "z"}} and RULES and OWN and table.value

with peermr.connect(slots=1) as cluster:
    table = cluster.share([{shared}])
    rows = cluster.read("in").filter(keep).map(helper.tidy)
    notes = rows.write("out", incremental=True, params={{"s": STOP}}).status.tally.notes
print(notes["reused_maps"].count if "reused_maps" in notes else notes["incremental"].examples)
"""


def test_two_runs_of_a_script_have_the_same_code_until_it_changes():
    def script(hash_seed, blank_lines="", shared=1):
        write("script.py", SCRIPT.format(blank_lines=blank_lines, shared=shared))
        env = {"PYTHONHASHSEED": str(hash_seed)}
        return finish(start("script.py", program=[sys.executable], env=env)).stdout.strip()

    write("helper.py", "def tidy(line): return line.strip()")
    assert "no work" in script(1)
    assert script(2, blank_lines="\n\n") == "3"
    assert "a value that the functions use" in script(3, shared=2)
    write("helper.py", "def tidy(line): return line.upper() ")
    assert script(4, shared=2) == "('the function tidy changed',)"


@pytest.mark.parametrize(
    ("output", "words"), [(None, "needs -o"), ("s3://bucket/out", "--incremental replaces")]
)
def test_it_is_refused_without_a_folder(output, words):
    options = {"output": output, "incremental": True}
    with pytest.raises(peermr.Refused, match=words):
        plan_job(pack(LINES, options), ["in"], output or "temporary", options)


def test_a_new_day_of_a_partitioned_table_leaves_the_other_parts_as_they_are():
    def write_days():
        rows = cluster.read("days")
        rows.write("out", partition_by="day", output_format="parquet", incremental=True)
        return {path.stat().st_ino: path.parent.name for path in Path("out").glob("*/part-*")}

    os.mkdir("days")
    write("days/b.jsonl", '{"day": 1, "n": null}\n')  # so that the parts must be made to agree
    write("days/c.jsonl", '{"day": 2, "n": 1}\n')
    with peermr.connect(slots=1) as cluster:
        before = write_days()
        write("days/a.jsonl", "".join(f'{{"day": {day}, "n": null}}\n' for day in (3, 4, 5)))
        after = write_days()
        assert len(cluster.read("out").collect()) == 5
    assert before.items() < after.items()


@pytest.mark.parametrize(("combiner", "reused"), [(None, 3), (lambda k, v: [(k, sum(v))], 0)])
def test_the_memory_counts_only_where_it_decides_what_a_combiner_sees(combiner, reused):
    job = peermr.Job(mapper=LINES.steps[0].mapper, combiner=combiner, reducer=lambda k, v: [])
    run(job)
    assert run(job, memory="8M")[1] == reused
