import pytest

from peermr.formats.task_counts import default_reducers
from peermr_protocol.records.spec import MAX_MAPS, MAX_REDUCERS
from tests.support.reading import MB, plan_sizes, sources_of


@pytest.mark.parametrize(
    ("sizes", "suffix", "maps", "reducers"),
    [
        ([100] * 3, "", 1, 1),
        ([3 * MB], "", 4, 2),
        ([40 * MB] * 4, "", 8, 4),
        ([300 * MB], "", 8, 4),
        ([10_000 * MB], "", 160, 80),
        ([500] * 20_000, "", 8, 4),
        ([40 * MB] * 20, ".gz", 20, 28),
    ],
)
def test_defaults(sizes, suffix, maps, reducers):
    sources = sources_of(sizes, suffix)
    tasks = plan_sizes(sources)
    assert (len(tasks), default_reducers(sources)) == (maps, reducers)
    loads = [sum(split.end - split.start for split in task) for task in tasks]
    assert max(loads) < 1.1 * min(loads)


def test_defaults_stay_within_the_protocols_limits():
    sources = sources_of([1 << 50])
    assert len(plan_sizes(sources)) == MAX_MAPS
    assert default_reducers(sources) <= MAX_REDUCERS
