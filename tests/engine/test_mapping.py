from pathlib import Path

import pytest

import peermr
from peermr.job.definition import Job
from tests.support.engine import run, summed


def number(key, text):
    peermr.count("started")
    yield "before", 1
    yield "number", int(text)


def numbers(keys, texts):
    for key, text in zip(keys, texts, strict=True):
        yield from number(key, text)


def words(file):
    yield from enumerate(file.read().decode().split())


def test_a_batch_mapper_gets_lists_of_at_most_the_batch_size():
    job = Job(batch_mapper=lambda keys, values: [(keys, values)], batch_size=2)
    assert run(job, "a\nb\nc\n").pairs == [([0, 2], ["a", "b"]), ([4], ["c"])]


def test_an_error_in_a_batch_names_the_batchs_start():
    failure = run(Job(batch_mapper=numbers, batch_size=2), "1\n2\n3\nx\n").failure
    assert (failure.offset, failure.record) == (4, "one in the batch of 2 that starts with '3'")


@pytest.mark.parametrize("how", [{}, {"batch_mapper": zip, "batch_size": 2}])
def test_a_reader_gets_each_file_whole(how):
    ran = run(Job(reader=words, **how), "a b\nc", "d", maps=9)
    assert ran.parts == [[(0, "a"), (1, "b"), (2, "c")], [(0, "d")]]


def test_a_reader_may_reuse_what_it_yields():
    def reader(file):
        buffer = bytearray(1)
        while file.readinto(buffer):
            yield None, buffer

    assert run(Job(reader=reader), "ab").pairs == [(None, b"a"), (None, b"b")]


def test_a_readers_own_error_names_the_file():
    def reader(file):
        yield 0, "fine"
        raise ValueError("bad frame")

    failure = run(Job(reader=reader), "x").failure
    assert (Path(failure.path).name, failure.record) == ("in-0", None)


@pytest.mark.parametrize("how", [{"mapper": number}, {"batch_mapper": numbers, "batch_size": 3}])
def test_a_skipped_record_leaves_no_pairs_or_counts(how):
    ran = run(Job(reducer=summed, **how), "1\nx\n2\n3\ny\n", skip_bad_records=2)
    assert ran.pairs == [("before", 3), ("number", 6)]
    assert ran.verdict.tally.counters == {"started": 3}
    skipped = ran.verdict.tally.skipped
    assert [(Path(each.path).name, each.offset) for each in skipped] == [("in-0", 2), ("in-0", 8)]
    assert skipped[0].error.startswith("ValueError: invalid literal")


def test_a_skipped_record_may_have_yielded_any_number_of_pairs():
    def mapper(key, text):
        for _ in range(1 if text == "1" else 30_000):
            yield text, 1
        int(text)

    ran = run(Job(mapper=mapper, reducer=summed), "1\nx\n2\ny\n1", skip_bad_records=2)
    assert ran.pairs == [("1", 2), ("2", 30_000)]


def test_unreadable_and_failing_records_share_the_limit():
    job, text = Job(mapper=lambda _, value: [(1 / value, 0)]), "1\n{\n0\n"
    assert run(job, text, input_format="jsonl", skip_bad_records=2).pairs == [(1.0, 0)]
    failure = run(job, text, input_format="jsonl", skip_bad_records=1).failure
    assert failure.offset == 4
    assert "--skip-bad-records 1" in failure.message
    failure = run(job, text, input_format="jsonl").failure
    assert (failure.blame, failure.offset) == ("input", 2)


def test_a_record_with_no_offset_is_shown_when_skipped():
    ran = run(Job(reader=words, mapper=number), "1 x", skip_bad_records=1)
    assert ran.verdict.tally.skipped[0].error.endswith("(record: (1, 'x'))")


def test_a_missing_module_is_not_a_bad_record():
    job = Job(mapper=lambda *_: __import__("not_installed"))
    assert run(job, "x", skip_bad_records=1).failure.blame == "node"
