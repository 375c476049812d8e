import random
from collections import defaultdict

import pytest

from peermr.engine.sort import buffer
from peermr.engine.sort.keys import rank
from peermr.engine.sort.shelves import Shelves
from peermr.job.definition import Job
from tests.support.engine import listed, run, summed

KEYS = {
    "random": lambda seeded, n: f"k{seeded.randrange(20_000)}",
    "ascending": lambda seeded, n: n,
    "hot": lambda seeded, n: "hot" if n > 5_000 and n % 3 else f"k{n}",
    "mixed later": lambda seeded, n: n % 9_000 if n < 9_000 else seeded.choice([1.0, "a", None]),
}
VALUES = {
    "ints": lambda n: n,
    "floats later": lambda n: 1 if n < 9_000 else 0.5,
}


@pytest.fixture(autouse=True)
def shelve_early(monkeypatch):
    monkeypatch.setattr(buffer, "_SHELVED_PAIRS", (1_000, 100))
    monkeypatch.setattr(buffer, "_SHELVED_TOTALS", (1_000, 100))
    shelved, add = [], Shelves.add
    monkeypatch.setattr(Shelves, "add", lambda *arguments: shelved.append(add(*arguments)))
    yield
    assert len(shelved) > 1


def grouped(pairs):
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return sorted(groups.items(), key=lambda group: rank(group[0]))


def pairs_of(keys, value_of):
    seeded = random.Random(1)
    return [(KEYS[keys](seeded, n), value_of(n)) for n in range(14_000)]


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("memory_bytes", [2 << 20, 256 << 20])
def test_values_keep_their_order_in_total_order(keys, memory_bytes):
    pairs = pairs_of(keys, lambda n: n if n % 5 else [n])
    job = Job(reducer=listed, total_order=True)
    assert repr(run(job, pairs, reducers=3, memory_bytes=memory_bytes).pairs) == repr(
        grouped(pairs)
    )


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("values", VALUES)
def test_sums_are_whole_and_parts_sorted(keys, values):
    pairs = pairs_of(keys, VALUES[values])
    ran = run(Job(combiner=summed, reducer=summed), pairs, reducers=3)
    assert all(part == sorted(part, key=lambda pair: rank(pair[0])) for part in ran.parts)
    assert grouped(ran.pairs) == [(key, [sum(each)]) for key, each in grouped(pairs)]


@pytest.mark.parametrize("combiner", [None, summed])
def test_large_counters_are_shelved_as_they_come(combiner):
    def counts(offsets, lines):
        return {f"k{n}": int(lines[0]) for n in range(int(lines[0]))}.items()

    sizes = [5_000, 4_000, 7, 3_000, 6_000]
    job = Job(batch_mapper=counts, combiner=combiner, reducer=listed, batch_size=1)
    expected = grouped(pair for size in sizes for pair in counts(None, [size]))
    if combiner:
        expected = [(key, [sum(values)]) for key, values in expected]
    assert run(job, "".join(f"{size}\n" for size in sizes)).pairs == expected
