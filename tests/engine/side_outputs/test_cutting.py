from hypothesis import given
from hypothesis import strategies as st

from peermr.core.sorting import encode_pairs
from peermr.engine.side_outputs import spool
from peermr.engine.side_outputs.cutting import cut
from peermr.notes import note
from peermr_protocol.records.spec import Layout

HEADER = b"header\n"


@given(
    sizes=st.lists(st.one_of(st.integers(0, 5), st.integers(0, 300)), max_size=60),
    repeats=st.sampled_from([1, 20]),
    limit=st.integers(1, 2000),
)
def test_files_hold_every_record_once_and_are_neither_too_large_nor_needlessly_small(
    tmp_path_factory, sizes, repeats, limit
):
    records = [bytes([number % 256]) * size for number, size in enumerate(sizes * repeats)][:300]

    def write(sink, rows):
        sink(HEADER + b"".join(records[rows.start : rows.stop]))
        note("written", len(rows))
        return Layout("test")

    start = 0
    for file in cut(write, len(records), limit, tmp_path_factory.getbasetemp()):
        end = start + file.records
        assert file.content.read() == HEADER + b"".join(records[start:end])
        assert sum(each.count for each in file.notes.values()) == file.records
        assert file.size <= limit or file.records <= 1
        if end < len(records):
            assert file.size >= 0.9 * limit or file.size + len(records[end]) > limit
            assert len(HEADER) + sum(map(len, records[start:])) > limit or len(set(sizes)) > 1
        start = end
    assert start == len(records)


def test_a_spool_gives_any_stretch_of_a_folder_wherever_it_lies(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_PIECE_BYTES", 50)
    monkeypatch.setattr(spool, "_HELD_BYTES", 120)
    held = spool.PairSpool(tmp_path)
    for number in range(200):
        held.add(f"f{number % 7 % 4}", encode_pairs([number], ["x"]), 1, True)
    expected = [number for number in range(200) if number % 7 % 4 == 1]
    for rows in (range(len(expected)), range(5, 6), range(17, 40), range(0)):
        keys = [key for keys, _ in held.batches("f1", rows) for key in keys]
        assert keys == expected[rows.start : rows.stop]
    held.close()
