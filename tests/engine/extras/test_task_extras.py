"""How what maps emit is shared out among the reducers."""

import pytest

import peermr
from peermr.engine.extras import task_extras
from peermr.job.definition import Job
from tests.support.engine import run, summed


@pytest.mark.parametrize(("bytes_for_a_part", "parts"), [(1 << 20, 1), (300, 3), (1, 8)])
@pytest.mark.parametrize("memory_bytes", [1 << 20, 1 << 26])
def test_a_folder_has_few_parts_in_input_order(monkeypatch, bytes_for_a_part, parts, memory_bytes):
    def mapper(offset, line):
        peermr.emit(f"f{int(line) % 10}", int(line), "x" * 3000)
        yield int(line), 1

    monkeypatch.setattr(task_extras, "_INPUT_BYTES_FOR_A_PART", bytes_for_a_part)
    inputs = ["".join(f"{n}\n" for n in range(start, start + 20)) for start in range(0, 240, 20)]
    ran = run(Job(mapper=mapper, reducer=summed), *inputs, reducers=8, memory_bytes=memory_bytes)
    folders = {}
    for part, pairs in zip(ran.verdict.parts, ran.parts, strict=True):
        folders.setdefault(part.place, []).append([key for key, _ in pairs])
    assert sorted(key for keys in folders.pop("") for key in keys) == list(range(240))
    for digit in range(10):
        assert len(found := folders[f"f{digit}"]) == parts
        assert [key for keys in found for key in keys] == list(range(digit, 240, 10))
