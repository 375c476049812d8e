import pyarrow as pa
import pytest

from peermr.engine.position import Position
from peermr.engine.sort import MapRange, MapSorter, Merge, Region, RegionLost, find_regions
from peermr.engine.tables.keys import ColumnKey
from peermr.engine.tables.shuffle import TABLE_STEP, batch_in, send
from peermr_protocol.records.attempts import Attempt, FinishedMap, Tally

KEY = ColumnKey.of("k")


def shuffled(folder, sent, memory):
    """One map's regions for each of two reducers."""
    path, attempt = folder / "map", Attempt("attempt", "job", "map")
    output = MapRange(lambda _: path, lambda _: None)
    output.begin(attempt, TABLE_STEP, 2, [])
    sorter = MapSorter(TABLE_STEP, output, memory, Position())
    for number, batches in sent.items():
        send(sorter, number, batches, lambda batch: KEY.partitions(batch, 2), 2, memory)
    sorter.commit_as(FinishedMap(attempt, sorter.finish(), Tally(), 0))
    output.deliver()
    return [[Region(0, str(path), *place) for place in find_regions(path, n)] for n in range(2)]


def received(folder, regions):
    merge = Merge(regions, False, 1 << 20, folder, may_hold_pieces=True)
    return [
        (number, row)
        for number, data in merge.pieces()
        for batch in [batch_in(data)]
        for row in (batch if isinstance(batch, list) else batch.to_pylist())
    ]


@pytest.mark.parametrize("memory", [100, 1 << 28])
def test_lists_and_tables_arrive_by_their_numbers_and_in_order(tmp_path, memory):
    rows = [{"k": n % 5, "n": n} for n in range(60)]
    batches = [pa.RecordBatch.from_pylist(rows[:20]), rows[20:30], rows[30:40]]
    batches.append(pa.RecordBatch.from_pylist(rows[40:]))
    partitions = memoryview(KEY.partitions(rows, 2)).cast("I")
    for n, regions in enumerate(shuffled(tmp_path, {1: batches, 0: [rows]}, memory)):
        own = [row for row, partition in zip(rows, partitions, strict=True) if partition == n]
        assert received(tmp_path, regions) == [(number, row) for number in (0, 1) for row in own]


@pytest.mark.parametrize("place", [2, 30, 70, 100])
def test_a_damaged_mark_or_piece_is_a_lost_region(tmp_path, place):
    (region,), _ = shuffled(tmp_path, {0: [pa.record_batch({"k": [0, 1]})]}, 1 << 20)
    data = bytearray((tmp_path / "map").read_bytes())
    data[region.offset + place] ^= 1
    (tmp_path / "map").write_bytes(data)
    with pytest.raises(RegionLost):
        received(tmp_path, [region])
