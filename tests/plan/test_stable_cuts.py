"""One file does not move the tasks of the others."""

import pytest

from peermr.plan.stable_cuts import MOST_LEADING_FILES, StableCuts
from peermr.plan.task_counts import MAP_WEIGHT
from peermr_protocol.records.spec import Source, Split


def tasks_of(sizes, maps=None, combines=False):
    sources = dict(enumerate(Source(path, size, "") for path, size in sorted(sizes.items())))
    cutter = StableCuts(sources, maps, many=True, combines=combines)
    pieces = [
        Split(index, start, end)
        for index, cuts in sorted(cutter.cuts({*sources}).items())
        for start, end in zip([0, *cuts], [*cuts, sources[index].size], strict=True)
    ]
    tasks = cutter.group(pieces)
    assert [split for task in tasks for split in task] == pieces
    return {tuple((sources[s.source].path, s.start, s.end) for s in task) for task in tasks}


def test_the_tasks_of_a_few_files_are_those_of_each_alone():
    sizes = {f"/in/{power:02}": 1 << power for power in range(34)}
    alone = [tasks_of({path: size}) for path, size in sizes.items()]
    assert tasks_of(sizes) == set().union(*alone)
    assert [len(alone[power]) for power in (10, 16, 21, 27, 33)] == [1, 2, 4, 32, 129]


@pytest.mark.parametrize(("files", "maps"), [(600, None), (20_000, None), (300, 40)])
def test_where_files_share_tasks_a_new_one_changes_at_most_three(files, maps):
    sizes = {f"/in/{2 * number:05}": 100 for number in range(files)}
    before = tasks_of(sizes, maps)
    assert 0 <= len(before) - (maps or MOST_LEADING_FILES) <= (0 if maps else 5)
    for name in ("/in/0", "/in/00301", "/in/00555", "/in/z"):
        after = tasks_of(sizes | {name: 100}, maps)
        assert 1 <= len(after - before) <= 3


def test_many_files_of_some_size_give_maps_of_bounded_size():
    tasks = tasks_of({f"/in/{number:05}": 8 << 20 for number in range(20_000)})
    assert max(sum(end - start for _, start, end in task) for task in tasks) < 12 * MAP_WEIGHT
    assert len(tasks) < 12_000


def test_more_maps_than_files_cut_each_file_alike_until_their_number_has_doubled():
    found = [tasks_of({f"/in/{n}": 1000 for n in range(files)}, 32) for files in (4, 5, 7, 8)]
    assert [len(tasks) for tasks in found] == [32, 40, 56, 32]
    assert found[0] < found[1] < found[2]


def test_a_step_that_combines_has_fewer_maps():
    assert [len(tasks_of({"/in": 1 << n}, combines=True)) for n in (10, 20, 21)] == [1, 1, 2]
