"""Random chains of all the operations give what plain Python does. CHAIN_SEEDS=0:500 runs more."""

import os
from operator import add, itemgetter
from random import Random

import pytest

from tests.dataset.twins import canonical, chain, sort_key

SEEDS = range(*map(int, os.environ.get("CHAIN_SEEDS", "0:40").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_chain_gives_what_plain_python_does(cluster, seed):
    random = Random(seed)
    twins = chain(cluster, random, random.randint(1, 5))
    options = random.choice([{}, {"maps": 3, "reducers": 2}, {"maps": 5, "reducers": 4}])
    print(twins.dataset.explain())
    dataset, rows = twins.dataset, twins.rows
    arranged = list if twins.is_ordered else sorted

    def same(found, wanted):
        assert arranged(map(canonical, found)) == arranged(map(canonical, wanted))

    same(dataset.collect(**options), rows)
    match random.choice(["count", "table", "take", "top", "reduce"]):
        case "count":
            assert dataset.count(**options) == len(rows)
        case "table":
            same(dataset.to_arrow(**options).to_pylist(), rows)
        case "take" if twins.is_ordered:
            same(dataset.take(9, **options), rows[:9])
        case "top" if twins.is_ordered:
            largest = sorted(rows, key=sort_key("id"), reverse=True)[:4]
            same(dataset.top(4, "id", **options), largest)
        case "reduce" if rows:
            ids = dataset.map(itemgetter("id"))
            assert ids.reduce(add, **options) == sum(row["id"] for row in rows)
