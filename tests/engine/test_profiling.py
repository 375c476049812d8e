import json
import threading
import time

import pytest

from peermr.job.definition import Job
from tests.support.command import peermr
from tests.support.engine import run, write_job

JOB = """
    import time

    def look_up(word):
        time.sleep(0.05)

    def mapper(offset, line):
        yield [look_up(word) for word in line.split()][0], 1

    def reducer(key, values):
        yield key, sum(values)
    """


def test_the_summary_names_a_slow_helper_over_all_tasks(tmp_path):
    (tmp_path / "in").write_text("a\n" * 8)
    arguments = [write_job(tmp_path, JOB), tmp_path / "in", "-m4", "--nodes", 2, "--json"]
    ran = peermr("run", *arguments, "--profile")
    assert ran.stderr.partition("over all tasks")[2].split()[:2] == ["look_up", "(job.py:3)"]
    assert json.loads(ran.stdout)["profile"]["look_up (job.py:3)"] > 0.2


@pytest.mark.parametrize("concurrency", [None, 2])
def test_it_changes_no_byte_and_sees_into_threads(concurrency):
    def wait():
        time.sleep(0.05)

    job = Job(mapper=lambda key, line: [(line, wait())], concurrency=concurrency)
    profiled = run(job, "a\nb", profile=True)
    profile = profiled.verdict.tally.profile
    assert max(profile, key=profile.get).startswith("wait (")
    assert profiled.contents == run(job, "a\nb").contents


def test_nothing_watches_a_job_without_the_flag():
    job = Job(mapper=lambda key, line: [(thread.name, 0) for thread in threading.enumerate()])
    ran = run(job, "a")
    assert "peermr-profiler" not in dict(ran.pairs)
    assert ran.verdict.tally.profile == {}
    assert "peermr-profiler" in dict(run(job, "a", profile=True).pairs)
