import tracemalloc
from io import BytesIO
from itertools import pairwise
from tempfile import TemporaryFile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peermr.errors import InputError
from peermr.formats.interface import InputFile
from peermr.formats.items import writing
from peermr.formats.items.reading import ItemsInput
from peermr_protocol.records.spec import ReadOptions

values = st.sampled_from([None, 7, "text", b"", {"rows": [1.5, (2,)]}, "x" * 200])
ranges = st.builds(range, st.integers(-9, 9), st.integers(-99, 999), st.sampled_from([1, 3, -2]))


def saved(items):
    with TemporaryFile() as file:
        writing.write_items(file, [items])
        file.seek(0)
        return file.read()


def read_in_pieces(data, cuts=()):
    file = InputFile(BytesIO(data), "<items>", ReadOptions())
    borders = ItemsInput().find_borders(file, 0, list(cuts))
    return [
        [pair for batch in ItemsInput().read(file, *ends) for pair in zip(*batch, strict=True)]
        for ends in pairwise([0, *borders, len(data)])
    ]


@settings(max_examples=60)
@given(st.lists(values) | ranges, st.integers(1, 60), st.data())
def test_any_cuts_give_every_item_once_and_no_empty_task(items, chunk_bytes, data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "_CHUNK_BYTES", chunk_bytes)
        content = saved(items)
    cuts = sorted(data.draw(st.sets(st.integers(1, len(content) - 1))))
    pieces = read_in_pieces(content, cuts)
    assert [pair for piece in pieces for pair in piece] == list(enumerate(items))
    assert all(pieces) or not items


def test_equal_ranges_of_bytes_hold_equally_many_items_whatever_their_sizes():
    content = saved([1] * 7 + ["x" * 100_000])
    pieces = read_in_pieces(content, [len(content) * n // 4 for n in (1, 2, 3)])
    assert list(map(len, pieces)) == [2] * 4


def test_an_object_that_a_generator_changes_is_saved_as_it_was_each_time():
    def reusing():
        row = {}
        for number in range(3):
            row["n"] = number
            yield row

    assert read_in_pieces(saved(reusing())) == [[(n, {"n": n}) for n in range(3)]]


def test_a_generator_is_saved_in_bounded_memory():
    with TemporaryFile() as file:
        tracemalloc.start()
        try:
            writing.write_items(file, [({"text": f"{n:10000}"} for n in range(5000))])
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert peak_bytes < 4 << 20 < 40 << 20 < file.seek(0, 2)


def test_damage_is_an_error_and_never_other_items():
    content = bytearray(saved(["some text"] * 3))
    content[content.index(b"some")] ^= 1
    with pytest.raises(InputError, match="damaged"):
        read_in_pieces(bytes(content))
