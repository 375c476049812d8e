"""Ordinary accidents around a real cluster, after which every job ends and every name is free."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import peermr
from peermr.net.remote import Remote
from tests.support.command import COMMAND, Gate, finish, read_parts, staged, write
from tests.support.nodes import ProcessCluster, wait_until

COUNTS = [b"a\t3\nb\t2\nc\t1\n"]

# A client whose nodes see none of its files, and that stops for good where it would upload.
STUCK_IN_ITS_UPLOAD = """
import asyncio, sys, peermr
from peermr.net.remote import Remote

async def sees_nothing(remote, address, claim, sources):
    return False, [False] * len(sources)

async def hang(*arguments):
    print(flush=True)
    await asyncio.Event().wait()

Remote.sees, Remote.put_blocks = sees_nothing, hang
peermr.connect(sys.argv[1]).run("wordcount.py", "unsent.txt", output="out")
"""

# Its second reducer zeroes the part that the first has staged, once.
DAMAGING = """
import os, pathlib, peermr

def mapper(offset, line):
    yield from ((word, 1) for word in line.split())

def reducer(word, counts):
    yield word, sum(counts)

def reducer_final():
    home = pathlib.Path(peermr.task().params["home"])
    for part in home.glob(".peermr/out/*.staging/*.part"):
        if part.stat().st_size and not (home / "damaged").exists():
            part.write_bytes(bytes(part.stat().st_size))
            (home / "damaged").touch()
    return ()
"""


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with ProcessCluster(tmp_path_factory.mktemp("nodes")) as nodes:
        nodes.start(1, slots=2)
        yield nodes


@pytest.fixture
def cluster(nodes):
    with peermr.connect(nodes.addresses) as cluster:
        yield cluster


def test_the_job_of_a_killed_client_ends_when_its_temporary_output_is_swept(nodes, cluster, folder):
    gate, env = Gate(folder), {"TMPDIR": str(folder)}
    client = nodes.launch("run", gate.job, "words.txt", *gate.flags, env=env)
    wait_until(gate.is_reached)
    (job,) = [job for job in cluster.status().jobs if job.state == "running"]
    client.kill()
    client.wait()
    finish(nodes.launch("run", "wordcount.py", "words.txt", env=env))
    assert cluster.job(job.id).status().state in ("cancelled", "failed")


def test_a_detached_job_whose_claim_is_removed_ends_with_no_client(cluster, folder):
    gate = Gate(folder)
    params = {"gate": gate.path}
    job = cluster.run(gate.job, "words.txt", output="a/out", params=params, detach=True)
    wait_until(gate.is_reached)
    os.rename("a", "moved")
    gate.open()
    wait_until(lambda: job.status().state != "running")
    assert "it is gone" in job.status().failure.message


def test_overwrite_cancels_a_detached_job_whose_nodes_cannot_see_its_claim(cluster, monkeypatch):
    async def sees_only_the_input(remote, address, claim, sources):
        return False, [True] * len(sources)

    monkeypatch.setattr(Remote, "sees", sees_only_the_input)
    first = cluster.run("wordcount.py", "words.txt", output="out", detach=True)
    cluster.run("wordcount.py", "words.txt", output="out", overwrite=True)
    assert first.status().state == "cancelled"
    assert read_parts("out") == COUNTS


@pytest.mark.parametrize("sequential", [False, True])
def test_a_client_that_is_hung_up_on_while_it_uploads_blocks_no_name(nodes, cluster, sequential):
    write("unsent.txt", os.urandom(8).hex())
    command = [sys.executable, "-c", STUCK_IN_ITS_UPLOAD, nodes.addresses]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as client:
        try:
            assert client.stdout.readline()
            with pytest.raises(peermr.Refused, match="is writing"):
                cluster.run("wordcount.py", "words.txt", output="out")
        finally:
            client.send_signal(signal.SIGHUP)
    cluster.run("wordcount.py", "words.txt", output="out", sequential=sequential)
    assert (read_parts("out"), staged("out")) == (COUNTS, [])


@pytest.mark.parametrize("sequential", [False, True])
@pytest.mark.parametrize("steps", ["", "STEPS"])
def test_a_part_that_is_zeroed_in_staging_is_made_again(cluster, folder, sequential, steps):
    code = DAMAGING + bool(steps) * (
        "STEPS = [peermr.Step(mapper=mapper, reducer=reducer, reducer_final=reducer_final),\n"
        "         peermr.Step(reducer=reducer)]\n"
        "del mapper, reducer_final\n"
        "add = globals().pop('reducer')\n"
    )
    settings = {"reducers": 4, "max_parallel": 1, "params": {"home": str(folder)}}
    if sequential:
        settings["max_parallel"], settings["sequential"] = None, True
    cluster.run(write("damaging.py", code), "words.txt", output="out", **settings)
    assert Path("damaged").exists()
    assert sorted(b"".join(read_parts("out")).splitlines(keepends=True)) == COUNTS[0].splitlines(
        True
    )


def test_a_job_whose_own_parts_fill_the_disk_fails_and_frees_it(folder):
    os.mkdir("small")
    write("many.txt", "".join(f"{os.urandom(8).hex()}\n" for _ in range(20_000)))
    script = 'mount -n -t tmpfs -o size=196k tmpfs small && "$@"; echo $?; find small -type f'
    in_a_namespace = ["unshare", "--mount", "sh", "-c", script, "sh"]
    if os.geteuid() != 0 or subprocess.check_output([*in_a_namespace, "true"]) != b"0\n":
        pytest.skip("mounting a small disk needs root")
    run = [*COMMAND, "run", "wordcount.py", "many.txt", "-o", "small/out", "-r40"]
    done = subprocess.run([*in_a_namespace, *run], capture_output=True, text=True, timeout=120)
    status, *files = done.stdout.split()
    assert (status, {Path(file).suffix for file in files}) == ("1", {".claim", ".decision"})
    assert "make room there" in done.stderr
    assert "not known" not in done.stderr
