"""Whole jobs, compared with a MapReduce in memory."""

import math
import sys
from contextlib import ExitStack
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import peermr
from peermr.core.keys import rank
from peermr.job.definition import Job, Step
from tests.support.engine import each, listed, run, summed


def in_memory(job, records):
    [step] = job.steps
    groups = {}
    for record in records:
        for key, value in step.mapper(*record):
            groups.setdefault(key, []).append(value)
    order = sorted if step.sort_values else list
    keys = sorted(groups, key=rank)
    return [pair for key in keys for pair in step.reducer(key, iter(order(groups[key])))]


def small_batches(size):
    """Let a few pairs cross the borders that thousands do."""
    stack = ExitStack()
    stack.enter_context(patch("peermr.core.rules.BATCH_PAIRS", size))
    stack.enter_context(patch("peermr.core.rules.CHUNK_BYTES", 20 * size))
    stack.enter_context(patch("peermr.engine.sort.spill._MIN_BUFFER_BYTES", 100 * size))
    return stack


def check(ran, expected, total_order):
    for part in ran.parts:
        assert part == sorted(part, key=lambda pair: rank(pair[0]))
    pairs = ran.pairs if total_order else sorted(ran.pairs, key=lambda pair: rank(pair[0]))
    assert repr(pairs) == repr(expected)


shapes = st.fixed_dictionaries(
    {
        "reducers": st.integers(1, 5),
        "memory_bytes": st.sampled_from([1, 2_000, 8_000, 1 << 20]),
        "skip_bad_records": st.integers(0, 1),
    }
)


@settings(max_examples=60)
@given(
    st.lists(st.text("ab é", max_size=12), max_size=30),
    st.integers(1, 12),
    shapes,
    st.integers(1, 9),
    st.booleans(),
    st.booleans(),
)
def test_word_count(lines, maps, shape, batch, combine, total_order):
    job = Job(
        mapper=lambda offset, line: [(word, 1) for word in line.split()],
        combiner=summed if combine else None,
        reducer=summed,
        total_order=total_order,
    )
    with small_batches(batch):
        ran = run(job, "".join(f"{line}\n" for line in lines), maps=maps, **shape)
    check(ran, in_memory(job, enumerate(lines)), total_order)


KEYS = [None, 0, 1, 1.0, True, 2.5, 10, math.nan, "a", "b", b"a", (1, "x"), (1, None), (math.nan,)]
any_values = st.sampled_from([1, 1, 1, True, 1.0, None, "v", (1, 2), [1], {"a": "x" * 50}])


def inputs_of(keys, values):
    return st.lists(st.lists(st.tuples(keys, values), max_size=25), min_size=1, max_size=4)


@settings(max_examples=120)
@given(
    inputs_of(st.sampled_from(KEYS), any_values) | inputs_of(st.integers(0, 3), any_values),
    shapes,
    st.integers(1, 9),
    st.sampled_from([None, each]),
    st.booleans(),
)
def test_any_keys_get_their_values_in_input_order(inputs, shape, batch, combiner, total_order):
    job = Job(
        mapper=lambda *pair: [pair], combiner=combiner, reducer=listed, total_order=total_order
    )
    with small_batches(batch):
        ran = run(job, *inputs, **shape)
    records = [(math.nan if k != k else k, v) for pairs in inputs for k, v in pairs]
    records = [((math.nan,) if repr(k) == "(nan,)" else k, v) for k, v in records]
    check(ran, in_memory(job, records), total_order)


@settings(max_examples=50)
@given(
    inputs_of(st.sampled_from([None, 1, "a"]), st.lists(st.sampled_from([0, 0.0, 1, True, 2]))),
    shapes,
    st.integers(1, 9),
    st.sampled_from([None, each]),
)
def test_sorted_values_keep_ties_in_input_order(inputs, shape, batch, combiner):
    job = Job(mapper=lambda *pair: [pair], combiner=combiner, reducer=listed, sort_values=True)
    with small_batches(batch):
        ran = run(job, *inputs, **shape)
    check(ran, in_memory(job, [pair for pairs in inputs for pair in pairs]), False)


def test_float_sums_give_the_same_bytes_whatever_objects_are_shared():
    def job(share):
        def mapper(key, value):
            for n in range(20_000):
                yield share(f"key {n % 7}"), 0.1 * n

        return Job(mapper=mapper, combiner=summed, reducer=summed)

    first, second = (run(job(share), "x", memory_bytes=200_000) for share in (str, sys.intern))
    assert len(first.pairs) == 7
    assert first.contents == second.contents


def test_a_map_only_job_writes_a_part_for_each_map_in_input_order():
    ran = run(Job(mapper=lambda _, line: [(None, line)]), "b\na\n", "", "c", output_format="text")
    assert b"".join(ran.contents) == b"b\na\nc\n"
    assert (ran.verdict.tally.input_records, ran.verdict.tally.input_bytes) == (3, 5)


def test_steps_pass_types_and_counters_on():
    def words(offset, line):
        for word in line.split():
            peermr.count("words")
            yield word, 1

    def shares(word, count):
        yield count / peermr.task().counters["words"], {word}

    steps = [
        Step(mapper=words, reducer=summed, reducers=3),
        Step(mapper=shares),
        Step(reducer=each, total_order=True),
    ]
    ran = run(Job(steps=steps, reducers=2), "a b a c", "a b a a")
    assert ran.pairs == [(0.125, {"c"}), (0.25, {"b"}), (0.625, {"a"})]
    assert len(ran.parts) == 2
    assert ran.verdict.tally.counters == {"words": 8}  # sampling's counts are not among them


@pytest.mark.parametrize("job", [Job(reducer=listed, total_order=True), Job(mapper=each)])
def test_no_input_gives_empty_parts(job):
    ran = run(job, "", reducers=2)
    assert ran.parts
    assert ran.pairs == []


def test_the_job_wide_limit_on_bad_records():
    ran = run(Job(mapper=lambda _, line: [(int(line), 0)]), "x", "1\ny", skip_bad_records=1)
    assert "--skip-bad-records 1" in ran.failure.message
    assert (ran.failure.path[-4:], ran.failure.offset) == ("in-1", 2)


def test_prints_stay_out_of_standard_output(capsys):
    assert run(Job(mapper=lambda _, line: print(line)), "hello").pairs == []
    assert capsys.readouterr() == ("", "hello\n")
