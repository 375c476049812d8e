"""`--resume` on real nodes. The job notes every task that runs in a file."""

import json
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import peermr
from tests.support.command import finish, start, write
from tests.support.nodes import ProcessCluster, wait_until

JOB = """
import os, time, peermr

def ran(name):
    with open("{folder}/ran", "a") as file:
        print(name, file=file)
    with open("{folder}/ran") as file:
        is_last_reducer = name == "reduce2" and file.read().count(name) > 1
    if is_last_reducer:
        {last_reducer}

def words(offset, line):
    peermr.count("lines")
    yield from ((word, 1) for word in line.split())

def total(key, values):
    yield key, sum(values)

def by_count(word, count):
    yield count, 1

def part_of(key, parts):
    return key % parts

def hooks(step):
    return dict(
        mapper_init=lambda: ran(f"map{{step}}"), reducer_init=lambda: ran(f"reduce{{step}}")
    )

STEPS = [
    peermr.Step(mapper=words, reducer=total, **hooks(1)),
    peermr.Step(mapper=by_count, reducer=total, partitioner={partitioner}, **hooks(2)),
]
"""
FAILS = "raise ValueError('a bug')"
HANGS = "open('{folder}/reached', 'w').close(); time.sleep(600)"
OPTIONS = {"maps": 3, "reducers": 2, "max_parallel": 1, "output": "out"}
FLAGS = ["run", "job.py", "in.txt", "-m", 3, "-r", 2, "--max-parallel", 1, "-o", "out"]
EVERYTHING = {"map1": 3, "reduce1": 2, "map2": 2, "reduce2": 2}


@pytest.fixture(autouse=True)
def job(folder, monkeypatch):
    write("in.txt", "a b c d\na b c\na b\na\ne f\ne\n")
    (folder / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder / "tmp"))
    write_job(FAILS)


@pytest.fixture(scope="module")
def cluster():
    with peermr.connect() as cluster:
        yield cluster


def write_job(last_reducer="pass", partitioner=None):
    last_reducer = last_reducer.format(folder=Path.cwd())
    text = JOB.format(folder=Path.cwd(), last_reducer=last_reducer, partitioner=partitioner)
    write("job.py", text)


def ran():
    """The tasks that have run since the last call."""
    tasks = Counter(Path("ran").read_text().split())
    Path("ran").unlink()
    return tasks


def fail(cluster, **options):
    with pytest.raises(peermr.JobFailed) as failed:
        cluster.run("job.py", "in.txt", **OPTIONS | options)
    ran()
    write_job()
    return str(failed.value)


def assert_whole(output="out"):
    parts = [path.read_text() for path in sorted(Path(output).glob("part-*"))]
    assert parts == ["3\t1\n4\t1\n", "1\t2\n2\t2\n"]
    success = json.loads(Path(output, "_SUCCESS").read_text())
    assert success["counters"] == {"lines": 6}
    assert not [p for p in Path(".peermr").glob("*/*") if p.suffix not in (".claim", ".decision")]
    return success


def test_a_mended_job_repeats_only_what_failed_even_on_nodes_of_its_own():
    failed = finish(start(*FLAGS, "--resume"), 1)
    assert "kept 1 of 2 steps, 5 of 5 maps, 3 of 4 reduces; run it again with" in failed.stderr
    ran()
    write_job()
    done = finish(start(*FLAGS, "--resume"))
    assert ran() == {"reduce2": 1}
    assert "reused 5 maps" in done.stderr and "the code has changed" in done.stderr
    assert "reused_with_older_code" in json.dumps(assert_whole())
    assert not list(Path("tmp").iterdir())


@pytest.mark.parametrize("killed", ["client", "node", "both", "interrupted"])
def test_work_outlives_the_client_and_its_own_nodes(killed):
    write_job(HANGS)
    client = start(*FLAGS, "--resume")
    wait_until(Path("reached").exists, "the last reducer")
    family = psutil.Process(client.pid).children(recursive=True)
    if killed == "interrupted":
        client.send_signal(signal.SIGINT)
    else:
        client.send_signal(signal.SIGSTOP)
        for process in family if killed != "client" else ():
            with suppress(psutil.NoSuchProcess):  # a worker ends with its node
                process.kill()
        client.send_signal(signal.SIGCONT if killed == "node" else signal.SIGKILL)
    _, said = client.communicate()
    psutil.wait_procs(family, timeout=30)
    assert ("kept " in said) == (killed in ("node", "interrupted"))
    ran()
    write_job()
    finish(start(*FLAGS, "--resume"))
    assert ran() == {"reduce2": 1}
    assert_whole()


def test_a_short_job_keeps_nothing_unless_it_had_resume(cluster):
    assert "kept" not in fail(cluster)
    result = cluster.run("job.py", "in.txt", **OPTIONS, resume=True)
    assert ran() == EVERYTHING
    assert result.status.tally.notes["nothing_reused"].examples == (
        "no work was kept for this output",
    )


def test_a_long_job_keeps_its_parts_and_slow_maps_unasked(cluster, monkeypatch):
    monkeypatch.setattr("peermr.storage.output.kept.KEEP_AFTER_SECONDS", 0.0)
    job = Path("job.py").read_text()
    write("job.py", job.replace("    yield count, 1", "    time.sleep(0.3)\n    yield count, 1"))
    assert re.search("kept 1 of 2 steps, [2-5] of 5 maps, 3 of 4 reduces", fail(cluster))
    cluster.run("job.py", "in.txt", **OPTIONS, resume=True)
    assert ran() == {"reduce2": 1}


@pytest.mark.parametrize("slip", [{}, {"resume": True, "maps": 2, "reducers": 3}])
def test_only_a_success_discards_what_was_kept(cluster, slip):
    fail(cluster, resume=True)
    write_job(FAILS)
    fail(cluster, **slip)
    cluster.run("job.py", "in.txt", **OPTIONS, resume=True, limit=1)
    ran()
    cluster.run("job.py", "in.txt", **OPTIONS, resume=True, overwrite=True)
    assert ran() == {"reduce2": 1}
    assert_whole()


@pytest.mark.parametrize("sequential", [(True, False), (False, True)])
def test_a_cluster_and_a_sequential_run_resume_each_other(cluster, sequential):
    fail(cluster, resume=True, sequential=sequential[0])
    cluster.run("job.py", "in.txt", **OPTIONS, resume=True, sequential=sequential[1])
    assert ran() == {"reduce2": 1}
    assert_whole()


def test_maps_that_skipped_records_run_again(cluster):
    job = Path("job.py").read_text()
    write(
        "job.py", job.replace('peermr.count("lines")', 'peermr.count("lines", 1 // (line != "e"))')
    )
    assert "kept 4 of 5 maps, " in fail(cluster, resume=True, skip_bad_records=1)
    cluster.run("job.py", "in.txt", **OPTIONS, resume=True)
    assert ran()["map1"] == 1
    assert_whole()


@pytest.mark.parametrize(
    ("change", "options", "repeated"),
    [
        (lambda: write("in.txt", "g h\ng\n" * 5), {}, EVERYTHING),
        (lambda: os.utime("in.txt", (1, 1)), {}, {"reduce2": 1}),
        (lambda: None, {"params": {"new": "1"}}, EVERYTHING),
        (lambda: None, {"reducers": 3}, {"reduce1": 3, "map2": 3, "reduce2": 3}),
        (lambda: write_job(partitioner="part_of"), {}, {"map2": 2, "reduce2": 2}),
        (lambda: None, {"output_format": "jsonl"}, {"reduce2": 2}),
        (lambda: None, {"memory": "64M", "skip_bad_records": 5}, {"reduce2": 1}),
    ],
    ids=["input", "time", "params", "reducers", "partitioner", "format", "limits"],
)
def test_only_work_that_a_change_leaves_right_is_reused(cluster, change, options, repeated):
    fail(cluster, resume=True)
    change()
    cluster.run("job.py", "in.txt", **OPTIONS | options, resume=True)
    assert ran() == repeated


def test_a_kept_part_that_was_damaged_is_made_again(cluster):
    fail(cluster, resume=True)
    for part in Path(".peermr").glob("out/*/*.part"):
        part.write_bytes(bytes(part.stat().st_size))
    cluster.run("job.py", "in.txt", **OPTIONS, resume=True)
    assert ran()["reduce1"] == 2
    assert_whole()


def test_clean_removes_what_was_kept(cluster, folder):
    fail(cluster, resume=True)
    cleaned = finish(start("clean"))
    assert cleaned.stdout.startswith("removed ") and str(folder / "out") in cleaned.stdout
    assert {path.suffix for path in folder.glob(".peermr/out/*")} == {".claim", ".decision"}


def test_clean_asks_the_cluster_about_a_job_whose_client_died_submitting(cluster, folder):
    fail(cluster, resume=True)
    script = (
        "from peermr.storage.output.holders import LocalHolders\n"
        "from peermr.storage.output.claims import make_claim\n"
        "LocalHolders().begin_submitting('lost')\n"
        "make_claim('lost', 'out', sources=(), overwrite=False, owned=False, part_suffix='')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
    assert "job lost may still be writing it" in finish(start("clean")).stderr
    with ProcessCluster(folder / "cluster") as nodes:
        (node := nodes.add()).start()
        assert finish(start("clean", "--cluster", node.address)).stdout.startswith("removed ")


def test_resume_is_refused_where_nothing_could_be_kept(cluster):
    with pytest.raises(peermr.Refused, match="resume=True"):
        cluster.run("job.py", "in.txt", resume=True)
