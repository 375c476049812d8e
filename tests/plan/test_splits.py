import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from peermr.errors import InputError, Refused
from peermr.plan.splits import CHECKED_FILES, plan_splits
from peermr_protocol.records.spec import MAX_MAPS, ReadOptions, Source
from tests.support.reading import MB, plan, plan_sizes, sources_of


@given(
    st.lists(st.tuples(st.integers(0, 9) | st.integers(0, 99 * MB), st.booleans()), max_size=12),
    st.none() | st.integers(1, 40),
)
def test_tasks_cover_the_input_once_and_in_order(files, maps):
    sources = [Source(f"/{i}" + ".gz" * whole, size, "1") for i, (size, whole) in enumerate(files)]
    tasks = plan_sizes(sources, maps)
    splits = [split for task in tasks for split in task]
    assert splits == sorted(splits, key=lambda split: (split.source, split.start))
    for index, (size, whole) in enumerate(files):
        own = [split for split in splits if split.source == index]
        assert [0, *(split.end for split in own)] == [*(split.start for split in own), size]
        assert len(own) <= (1 if whole else size)
    if maps is not None:
        most = sum(min(size, 1) if whole else size for size, whole in files)
        assert len(tasks) == max(1, min(maps, most))


def test_enough_maps_give_each_file_its_own():
    tasks = plan_sizes(sources_of([5, 5, 9 * MB]), 5)
    assert [[split.source for split in task] for task in tasks] == [[0], [1], [2], [2], [2]]


def test_small_files_are_not_all_opened():
    opened = []
    plan_splits(
        sources_of([9] * 99), ReadOptions(), None, lambda s: opened.append(s) or io.BytesIO()
    )
    assert len(opened) == CHECKED_FILES


@pytest.mark.parametrize("format", ["files", "binary", "reader"])
def test_formats_that_are_never_split(format):
    assert len(plan({"/in": b"a\nb\n"}, format, 4)[1]) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"maps": 0}, "maps"),
        ({"maps": MAX_MAPS + 1}, "maps"),
        ({"format": "xml"}, "'xml'.*lines"),
        ({"encoding": "klingon"}, "--encoding"),
        ({"encoding": "base64"}, "--encoding"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(Refused, match=message):
        plan({"/in": b"x"}, **settings)


def test_a_bad_header_is_seen_before_the_job_starts():
    with pytest.raises(InputError, match="duplicate"):
        plan({"/in": b"a,a\n1,2\n"}, "csv")
