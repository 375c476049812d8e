"""Ranges of maps on real nodes: what a job sees and writes does not depend on them."""

import re
from collections import Counter

import pytest

import peermr
from tests.support import command
from tests.support.command import read_parts, write
from tests.support.gated import GatedCluster
from tests.support.nodes import wait_until

TOUCHY = """
import random
from fractions import Fraction

import peermr

random.seed(1)

def mapper(offset, line):
    number = int(line)
    peermr.count("sevenths", number / 7)
    yield number % 50, (number / 7, Fraction(number, 3), random.random())

def mean(key, values):
    peermr.count("calls")
    a, b, c = zip(*values)
    yield key, (sum(a) / len(a), b[-1], random.choice(c))

def listed(key, values):
    yield key % 3, repr(list(values))

def join(key, values):
    yield key, "".join(values)

STEPS = [
    peermr.Step(mapper=mapper, combiner=mean, reducer=listed),
    peermr.Step(mapper=lambda key, value: [(key, value)], reducer=join),
]
"""
PRINTING = """
import os

import peermr

def mapper(offset, line):
    if int(line) % 5 == 0:
        print("python", line)
    if int(line) % 7 == 0:
        os.write(2, f"native {line}\\n".encode())
    yield None, line
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with GatedCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start(1, slots=2)
        yield cluster


def test_the_bytes_are_the_same_on_1_2_and_64_slots(tmp_path):
    job = write(tmp_path / "touchy.py", TOUCHY)
    numbers = write(tmp_path / "in", "".join(f"{n}\n" for n in range(20_000)))
    found = []
    for slots in (1, 2, 64):
        with peermr.connect(slots=slots) as own:
            result = own.run(job, numbers, output=tmp_path / f"out-{slots}", reducers=3)
            found.append((read_parts(result.output), result.counters))
    assert found[0][1]["calls"] == 64 * 50
    assert found == [found[0]] * 3


def test_slow_maps_fill_64_slots(tmp_path):
    waiting = f"""
        import pathlib, time

        def mapper(offset, line):
            folder = pathlib.Path({str(tmp_path)!r})
            (folder / f"at-{{line}}").touch()
            while len(list(folder.glob("at-*"))) < 64:
                time.sleep(0.2)
            yield None, line
    """
    lines = "".join(f"{n}\n" for n in range(64))
    job, numbers = write(tmp_path / "waiting.py", waiting), write(tmp_path / "in", lines)
    assert command.peermr("run", job, numbers, "--slots", 64).stdout == lines


def test_each_map_has_its_own_log(cluster, tmp_path):
    numbers = write(tmp_path / "in", "".join(f"{n}\n" for n in range(64)))
    with peermr.connect(cluster.addresses) as client:
        status = client.run(write(tmp_path / "printing.py", PRINTING), numbers).status
    logged = Counter()
    for log in cluster.nodes[0].data_dir.glob(f"logs/job-{status.id}/*.log"):
        for line in log.read_text().splitlines():
            kind, number = line.split()
            assert re.match(rf"map-{number}\.", log.name)
            logged[kind] += 1
    assert logged == {"python": 13, "native": 10}
    assert status.attempts.printed == 21


@pytest.mark.parametrize("mishap", ["1 / 0", "import os; os._exit(1)"])
def test_a_failure_is_charged_to_its_own_map(job, mishap):
    job.at("map-20", mishap)
    job.submit(40, 2)
    with pytest.raises(peermr.JobFailed, match="in task map-20"):
        job.wait()
    assert mishap != "1 / 0" or job.repeated() == {"map-20"}


def test_a_map_that_is_stuck_holds_up_no_other(job):
    job.hold("map-20")
    job.submit(40, 2)
    job.await_status(lambda status: status.maps.done == 39)
    job.release()
    job.finish()
    assert not job.repeated()


def test_the_rest_is_given_back_while_a_map_holds_the_gil(job):
    pipe = job.folder / "pipe"
    job.at(
        "map-20",
        f"import ctypes, os; os.mkfifo({str(pipe)!r}); ctypes.PyDLL(None).open({bytes(pipe)!r}, 0)",
    )
    job.submit(40, 2)
    job.await_arrivals("map", 40)
    wait_until(pipe.exists)
    pipe.write_bytes(b"")
    job.finish()
    assert not job.repeated()
