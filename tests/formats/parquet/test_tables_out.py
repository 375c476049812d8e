"""Record batches on their way into a Parquet part."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peermr.formats.arrow.batches import Recutter, pack, unpack, weight
from peermr.formats.interface import WriteOptions
from peermr.formats.outputs import PairWriter
from peermr.formats.parquet import drafts, row_groups

ROWS = 12_000
TABLE = pa.record_batch(
    {
        "id": range(ROWS),
        "shop": [None if n % 11 == 0 else f"shop {n % 50}" for n in range(ROWS)],
        "tags": [["a", "b"][: n % 3] for n in range(ROWS)],
        "inner": [{"unique": n / 7, "kind": n % 3} for n in range(ROWS)],
    }
)


def written(batches, **options):
    file = io.BytesIO()
    writer = PairWriter(file.write, "parquet", options=WriteOptions(**options))
    for batch in batches:
        writer.write_table(batch)
    return file.getvalue() if writer.close().complete else None


def pieces(batch, size):
    return [batch[start : start + size] for start in range(0, len(batch), size)]


def test_the_bytes_depend_neither_on_the_batches_nor_on_the_disk(monkeypatch):
    monkeypatch.setattr(row_groups, "_BATCH_BYTES", 12_500)
    whole = written([TABLE])
    assert written(pieces(TABLE, 97)) == whole
    monkeypatch.setattr(drafts, "_HELD_BYTES", 1)
    assert written(pieces(TABLE, 5000)) == whole
    file = pq.ParquetFile(io.BytesIO(whole))
    assert (file.num_row_groups, file.read()) == (3, pa.table(TABLE))


def test_the_bytes_do_not_depend_on_how_much_of_the_draft_fits_in_memory(monkeypatch):
    monkeypatch.setattr(drafts, "_HELD_BYTES", 1)
    table = TABLE.append_column("word", pa.array(map(str, range(ROWS))).dictionary_encode())
    batches = pieces(table, 1000)[::-2]
    (part,) = {written(batches, memory_bytes=size) for size in (0, 4 << 20, 1 << 30)}
    assert pq.read_table(io.BytesIO(part)).to_pylist() == pa.concat_batches(batches).to_pylist()


def test_only_values_that_repeat_get_a_dictionary():
    group = pq.read_metadata(io.BytesIO(written([TABLE]))).row_group(0)
    columns = list(map(group.column, range(group.num_columns)))
    repeating = [column.path_in_schema for column in columns if column.has_dictionary_page]
    assert repeating == ["shop", "tags.list.element", "inner.kind"]
    assert all(column.is_stats_set for column in columns)


def test_vectors_need_no_finishing_unless_one_is_null():
    vectors = pa.record_batch({"v": pa.array([[1, 2], None], pa.list_(pa.float32(), 2))})
    assert (written([vectors[:1]]) is None, written([vectors]) is None) == (False, True)


def words(texts):
    narrow = pa.dictionary(pa.int8(), pa.string())
    return pa.record_batch({"w": pa.array(texts).dictionary_encode("encode").cast(narrow)})


def test_dictionaries_that_overflow_together_or_hold_a_null_are_joined():
    texts = [None, *map(str, range(300))]
    recutter = Recutter(1 << 20, 1000)
    assert not [full for n in range(0, 301, 3) for full in recutter.add(words(texts[n : n + 3]))]
    assert [batch["w"].to_pylist() for batch in recutter.flush()] == [texts]


def test_a_slice_travels_without_the_rest_of_its_dictionary():
    batch = pa.record_batch({"w": pa.array(map(str, range(50_000))).dictionary_encode()})[7:9]
    assert (len(pack(batch)) < 1000, unpack(pack(batch)).to_pylist()) == (True, batch.to_pylist())


@pytest.mark.parametrize(
    "array",
    [
        pa.array(["", "abc", None] * 9, pa.large_string()),
        pa.array(["a text that is not inlined", None, "b"] * 9, pa.string_view()),
        pa.array(["long word", None, "b"] * 9).dictionary_encode(),
        pa.array([[["x"], []], None, [None]] * 9),
        pa.array([["a", "bcd"], ["", ""], ["e", "f"]] * 9, pa.list_(pa.string(), 2)),
        pa.array([[("k", 1)], [], None] * 9, pa.map_(pa.string(), pa.int8())),
        pa.array([{"a": "text", "b": True}, None, {"a": None}] * 9),
    ],
    ids=lambda array: str(array.type),
)
@given(st.integers(0, 27))
def test_the_weights_of_slices_add_up(array, cut):
    batch = pa.record_batch({"a": array})
    assert weight(unpack(pack(batch[:cut]))) + weight(batch[cut:]) == weight(batch) > 0
