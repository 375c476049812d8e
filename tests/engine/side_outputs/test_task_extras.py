"""How what maps emit is shared out among the reducers."""

import pytest

import peermr
from peermr.engine.side_outputs import task_extras
from peermr.job.definition import Job
from peermr.job.variables.remembering import memory_of
from tests.support.engine import run, stages_of, summed


@pytest.mark.parametrize(("bytes_for_a_part", "parts"), [(1 << 20, 1), (300, 3), (1, 8)])
@pytest.mark.parametrize("memory_bytes", [1 << 20, 1 << 26])
def test_a_folder_has_few_parts_in_input_order(monkeypatch, bytes_for_a_part, parts, memory_bytes):
    def mapper(offset, line):
        peermr.emit(f"f{int(line) % 10}", int(line), "x" * 3000)
        yield int(line), 1

    monkeypatch.setattr(task_extras, "INPUT_BYTES_FOR_A_PART", bytes_for_a_part)
    inputs = ["".join(f"{n}\n" for n in range(start, start + 20)) for start in range(0, 240, 20)]
    ran = run(Job(mapper=mapper, reducer=summed), *inputs, reducers=8, memory_bytes=memory_bytes)
    folders = {}
    for part, pairs in zip(ran.verdict.parts, ran.parts, strict=True):
        folders.setdefault(part.place, []).append([key for key, _ in pairs])
    assert sorted(key for keys in folders.pop("") for key in keys) == list(range(240))
    for digit in range(10):
        assert len(found := folders[f"f{digit}"]) == parts
        assert [key for keys in found for key in keys] == list(range(digit, 240, 10))


REJECTS = "_rejects"


def by_digit(offset, line):
    peermr.emit(f"f{int(line) % 10}", int(line), None)
    yield int(line), None


def through_a_helper(offset, line, send=peermr.emit):
    return (lambda: send(line[-1], 1, 2))()


def to_two_folders(offset, line):
    peermr.emit(REJECTS, None, line)
    peermr.emit("all", None, line)


def emit(key, value):
    return [(key, value)]


def with_an_emit_of_its_own(offset, line):
    return emit(line, 1)


@pytest.mark.parametrize(
    ("mapper", "is_shuffled"),
    [
        (by_digit, True),
        (through_a_helper, True),
        (to_two_folders, False),
        (with_an_emit_of_its_own, False),
    ],
)
def test_only_maps_that_work_out_their_folders_pay_for_a_shuffle(mapper, is_shuffled):
    job = Job(mapper=mapper)
    job.memory = memory_of(job, {})
    assert (stages_of(job, 64, 64)[0].kind == "joining") == is_shuffled
    assert stages_of(job, 64, 64)[0].parts == 64
    assert stages_of(job, 16, 64)[0].kind == "step"
