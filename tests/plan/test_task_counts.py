import gzip
import io

import pytest

from peermr.plan.splits import plan_splits
from peermr.plan.task_counts import default_maps, default_parts, default_reducers
from peermr_protocol.records.spec import MAX_MAPS, MAX_REDUCERS, ReadOptions, Source
from tests.support.reading import MB, sources_of


@pytest.mark.parametrize(
    ("sizes", "suffix", "maps", "reducers", "parts"),
    [
        ([200_000], "", 64, 1, 1),
        ([1_000_000], "", 64, 1, 2),
        ([3 * MB], "", 64, 4, 4),
        ([MB] * 3, "", 64, 4, 4),
        ([40 * MB] * 4, "", 64, 64, None),
        ([10_000 * MB], "", 160, 80, None),
        ([500] * 20_000, "", 64, 64, None),
        ([40 * MB] * 20, ".gz", 20, 64, None),
    ],
)
def test_defaults(sizes, suffix, maps, reducers, parts):
    sources = sources_of(sizes, suffix)
    start = gzip.compress(b"\n") if suffix else b"\n" * 1000
    tasks = plan_splits(sources, ReadOptions(), None, lambda _: io.BytesIO(start), many=True).splits
    assert (len(tasks), default_reducers(sources), default_parts(sources)) == (
        maps,
        reducers,
        parts,
    )
    loads = [sum(split.end - split.start for split in task) for task in tasks]
    assert max(loads) < 1.2 * min(loads) or sum(sizes) < 256 << 10


def test_defaults_stay_within_the_protocols_limits():
    sources = sources_of([1 << 50])
    assert default_maps(sources) == MAX_MAPS
    assert default_reducers(sources) <= MAX_REDUCERS


@pytest.mark.parametrize(
    ("files", "records_of_tasks"),
    [([1], [1]), ([32], [1] * 32), ([3, 1, 2], [1] * 6), ([96, 32], [2] * 64)],
)
def test_a_small_input_is_cut_between_its_records_however_long_they_are(files, records_of_tasks):
    data = [b"".join(b"x" * (n * 37 % 300) + b"\n" for n in range(lines)) for lines in files]
    sources = [Source(f"/{index}", len(each), "1") for index, each in enumerate(data)]

    def open_source(source):
        return io.BytesIO(data[sources.index(source)])

    tasks = plan_splits(sources, ReadOptions(), None, open_source, many=True).splits
    counts = [sum(data[s.source][s.start : s.end].count(b"\n") for s in task) for task in tasks]
    assert counts == records_of_tasks
