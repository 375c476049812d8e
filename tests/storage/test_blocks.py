import hashlib
import io
import os
import random

import pytest

from peermr.errors import BlockUnavailable
from peermr.storage import blocks
from peermr.storage.blocks import BlockStaging, BlockStore, block_id, cut_blocks, open_blocks

DATA = random.Random(0).randbytes(35)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 10)
    return BlockStore(tmp_path / "blocks")


def put_file(store, data):
    return [store.put(block) for _, block in cut_blocks(io.BytesIO(data))]


def test_any_range_reads_back(store):
    ids = put_file(store, DATA)
    assert ids == [id for id, _ in cut_blocks(io.BytesIO(DATA))]
    for start in range(len(DATA) + 2):
        for length in (-1, 1, 10, 23):
            with open_blocks(ids, len(DATA), store.path) as file:
                file.seek(start)
                assert file.read(length) == (DATA[start:] if length < 0 else DATA[start:][:length])
    with open_blocks(ids, len(DATA), store.path) as file:
        assert file.seek(-5, io.SEEK_END) == 30
    assert open_blocks([], 0, store.path).read() == b""


def test_only_the_blocks_that_are_read_are_fetched(store):
    ids = put_file(store, DATA)
    asked = []
    with open_blocks(ids, len(DATA), lambda id: asked.append(id) or store.path(id)) as file:
        file.seek(12)
        file.read(3)
        file.read(3)
    assert asked == [ids[1]]


def test_missing_bytes_are_an_error_and_never_a_short_read(store):
    ids = put_file(store, DATA)
    for listed, size in ((ids, 36), (ids[:2], 35), ([block_id(b"evicted")], 7)):
        with (
            open_blocks(listed, size, lambda id: store.folder / id) as file,
            pytest.raises(BlockUnavailable),
        ):
            file.read()


def test_a_corrupt_block_is_deleted_and_can_be_put_again(store):
    id = store.put(b"sound")
    store.path(id).write_bytes(b"s0und")
    assert store.path(id) is None
    assert not store.has(id)
    store.put(b"sound")
    assert store.path(id).read_bytes() == b"sound"


def test_an_unchanged_block_is_trusted_for_a_moment_only(store, monkeypatch):
    path = store.path(id := store.put(b"sound"))
    before = path.stat().st_mtime_ns
    path.write_bytes(b"s0und")  # as a disk would spoil it: with no new time
    os.utime(path, ns=(before, before))
    monkeypatch.setattr(blocks, "_TRUST_SECONDS", 3600)
    assert store.path(id) == path
    monkeypatch.setattr(blocks, "_TRUST_SECONDS", -1)
    assert store.path(id) is None


def test_only_a_checksum_names_a_block(store, tmp_path):
    (tmp_path / "secret").write_text("x")
    assert not store.has("../secret")
    assert store.path("../secret") is None
    assert (tmp_path / "secret").exists()


def test_eviction_takes_the_least_recently_used_and_spares_what_is_needed(store):
    ids = [store.put(bytes([n]) * 10) for n in range(5)]
    for age, id in enumerate(ids):
        os.utime(store.folder / id, (age, age))
    store.path(ids[0])
    store.touch([ids[1], block_id(b"absent")])
    assert store.evict(50, set(ids)) == []
    assert store.evict(30, set(ids) - {ids[2]}) == [ids[3], ids[4]]
    assert store.ids() == sorted(ids[:3])


def test_eviction_bounds_the_count_and_clears_abandoned_writes(store, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCKS", 2)
    put_file(store, DATA)
    (store.folder / "fresh.0123456789abcdef.tmp").touch()
    (store.folder / "stale.0123456789abcdef.tmp").touch()
    os.utime(store.folder / "stale.0123456789abcdef.tmp", (0, 0))
    assert len(store.evict(1000, set(store.ids()))) == 2
    assert sorted(os.listdir(store.folder)) == [*store.ids(), "fresh.0123456789abcdef.tmp"]


@pytest.mark.parametrize("size", [0, 9, 10, 35])
def test_a_part_becomes_the_same_blocks_as_an_upload(store, size):
    staging = BlockStaging(store, store.path)
    data = DATA[:size]
    with staging.create_part("attempt") as writer:
        writer.write(data[:3])
        writer.write(data[3:])
        part = writer.finish(records=2)
    assert (part.size, part.sha256, part.records) == (size, hashlib.sha256(data).hexdigest(), 2)
    assert list(part.blocks) == [id for id, _ in cut_blocks(io.BytesIO(data))]
    with staging.open_part(part) as file:
        assert file.read() == data
