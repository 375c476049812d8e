"""What a failure says beside the error itself."""

import pytest

from peermr.formats import runs
from peermr.job.definition import Job
from tests.support.engine import listed, run, write_job


@pytest.mark.parametrize("concurrency", [None, 2])
def test_running_out_of_memory_in_a_spill_names_the_record(monkeypatch, concurrency):
    def make_chunk(*arguments, **keywords):
        raise MemoryError

    def mapper(offset, line):
        yield line, "x" * (1 << 20 if line == "huge" else 1)

    monkeypatch.setattr(runs, "make_chunk", make_chunk)
    job = Job(mapper=mapper, reducer=listed, concurrency=concurrency)
    failure = run(job, "a\nhuge\nb\n", memory_bytes=1 << 20).failure
    assert (failure.path[-4:], failure.offset, failure.record) == ("in-0", 2, "'huge'")
    assert "cut a huge one into pieces" in failure.message


@pytest.mark.parametrize("use", [len, lambda values: values[0]])
def test_values_that_are_used_as_a_list_get_the_cure(use):
    failure = run(Job(reducer=lambda key, values: [(key, use(values))]), "a").failure
    assert "values = list(values)" in failure.message


def test_a_file_that_only_the_worker_misses_while_loading_gets_the_hint(tmp_path):
    text = "import os\nif 'working' in os.getcwd(): open('conf.ini')\ndef mapper(key, line): pass"
    assert "FILES = [...]" in run(write_job(tmp_path, text), "a").failure.message
