import random

import pytest

from peermr.engine.total_order import choose_boundaries
from peermr.job.definition import Job, Step
from tests.support.engine import each, run, summed


def by_line(offset, line):
    yield line, 1


def lines(keys):
    return "".join(f"{key:08}\n" for key in keys)


def sizes(ran):
    assert ran.pairs == sorted(ran.pairs)
    return [len(part) for part in ran.parts]


@pytest.mark.parametrize(
    "job",
    [
        Job(mapper=by_line, reducer=each, total_order=True),
        Job(reader=lambda file: ((line, 1) for line in file), reducer=each, total_order=True),
        Job(steps=[Step(mapper=by_line), Step(reducer=each, total_order=True)]),
    ],
)
def test_uneven_keys_in_uneven_files_give_even_parts(job):
    chance = random.Random(1)
    crowded = sorted(int(chance.expovariate(1e-4)) for _ in range(30_000))
    ran = run(job, lines(crowded), lines(range(10**6, 10**6 + 2000)), reducers=8)
    assert sum(sizes(ran)) == 32_000
    assert max(sizes(ran)) < 1.25 * 4000


@pytest.mark.parametrize("hot", [0, 2000, 3999])
def test_a_hot_key_leaves_the_other_parts_even(hot):
    keys = [*range(4000), *[hot] * 12_000]
    random.Random(1).shuffle(keys)
    ran = run(Job(mapper=by_line, reducer=each, total_order=True), lines(keys), reducers=5)
    *others, largest = sorted(sizes(ran))
    assert largest < 12_500
    assert 700 < others[0] <= others[-1] < 1300


def test_with_a_combiner_parts_share_the_distinct_keys():
    job = Job(mapper=by_line, combiner=summed, reducer=summed, total_order=True)
    assert max(sizes(run(job, lines([*range(1000), *range(10)] + [5] * 900), reducers=4))) < 300


def test_few_keys_get_a_range_each():
    assert choose_boundaries([("b", 1), (None, 100), ("c", 1)], 10) == ["b", "c"]
    assert choose_boundaries([], 10) == []
