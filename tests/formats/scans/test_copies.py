"""A packed input is split like a plain one, and gives the records that it gives unsplit."""

import gzip
import io
import json
import random
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from peermr.errors import InputError
from peermr.formats.compression import CODECS, Compressor
from peermr.formats.scans import copies
from peermr.notes import taking_notes
from peermr.plan import task_counts
from peermr.plan.splits import plan_splits
from peermr_protocol.records.spec import ReadOptions, Source
from tests.support.reading import (
    MB,
    CountingFile,
    archive_of,
    divide,
    read_files,
    read_tasks,
    scan_files,
)

LINES = [json.dumps({"n": n, "text": "é" * (n % 7)}).encode() for n in range(640)]
TEXT = b"\r\n".join(LINES)


def compressed(data, codec):
    pieces = []
    compressor = Compressor(pieces.append, codec)
    compressor.write(data)
    compressor.close()
    return b"".join(pieces)


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


PACKED = {
    **{f"/in{codec.suffix}": compressed(TEXT, codec) for codec in CODECS},
    "/named_as_plain.txt": gzip.compress(TEXT),
    "/in.tar": archive_of({"a": TEXT}),
    "/in.tgz": gzip.compress(archive_of({"a": TEXT})),
    "/in.zip": zipped({"a": TEXT}),
    "/nested.tar": archive_of({"a.zip": zipped({"b.gz": gzip.compress(TEXT)})}),
}


@pytest.mark.parametrize("format", ["lines", "bytes", "jsonl"])
@pytest.mark.parametrize("path", PACKED)
def test_every_map_gets_its_share(path, format):
    tasks = read_tasks({path: PACKED[path]}, format, 64)
    assert [record for task in tasks for record in task] == read_files({"/in": TEXT}, format)
    assert len(tasks) == 64
    assert all(5 <= len(task) <= 15 for task in tasks)


members = st.dictionaries(
    st.sampled_from(["a", "b.gz", "k=1/c", "k=x/d", "_hidden", "é\udcff"]),
    st.lists(st.sampled_from([b"{}", b"\n", b"\r", b"\r\n", b"\xff", b"1"])).map(b"".join),
)


@given(
    members,
    st.sampled_from(["/in.tar", "/in.tgz", "/in.zip"]),
    st.sampled_from(["lines", "jsonl", "binary", "files"]),
    st.integers(2, 50),
    st.integers(1, 9),
)
def test_any_split_of_any_archive(contents, path, format, maps, step):
    contents = {n: gzip.compress(d) if n.endswith(".gz") else d for n, d in contents.items()}
    if path == "/in.zip":
        data = zipped({name.replace("\udcff", ""): data for name, data in contents.items()})
    else:
        data = archive_of(contents) if path == "/in.tar" else gzip.compress(archive_of(contents))

    def outcome(maps):
        bad = []
        try:
            with taking_notes() as notes:
                records = read_files({path: data}, format, maps, bad.append)
        except InputError as error:
            return str(error)
        return records, [(error.path, error.offset) for error in bad], notes

    whole = outcome(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(copies, "CHUNK_BYTES", step)
        patch.setattr(copies, "LISTED_FILES", step % 3 + 1)
        patch.setattr(copies, "SMALL_COPY_BYTES", step * 5)
        assert outcome(maps) == whole


def test_whole_files_are_spread_and_never_cut():
    files = {"/in.tar": archive_of({f"{n}.bin": bytes([n]) * 5000 for n in range(64)})}
    assert [len(task) for task in read_tasks(files, "binary", 64)] == [1] * 64
    assert len(divide({"/in.gz": gzip.compress(TEXT)}, "files", 8)[1]) == 1


@pytest.mark.parametrize("path", ["/in.tar", "/in.zip", "/in.parquet.gz"])
def test_parquet_inside(path):
    pq.write_table(pa.table({"n": range(50_000)}), file := io.BytesIO())
    member = {"a.parquet": file.getvalue()}
    packers = {"/in.tar": archive_of, "/in.zip": zipped}
    data = packers[path](member) if path in packers else gzip.compress(file.getvalue())
    tasks = read_tasks({path: data}, "parquet", 10)
    assert [record for task in tasks for record in task] == [(n, {"n": n}) for n in range(50_000)]
    assert len(tasks) == 10
    assert all(tasks)


@pytest.mark.parametrize("lines", [0, 1, 3, 40, 64])
def test_a_few_lines_get_a_map_each(lines):
    tasks = read_tasks({"/in.gz": gzip.compress(b"\n".join(LINES[:lines]))}, maps=None)
    assert [len(task) for task in tasks] == ([1] * lines or [0])


def test_planning_does_not_unpack_a_large_archive_of_tables():
    pq.write_table(pa.table({"n": [random.Random(0).randbytes(MB)]}), table := io.BytesIO())
    members = {f"k={n}/a.parquet": table.getvalue() for n in range(12)}
    file = CountingFile(gzip.compress(archive_of(members), 0))
    source = Source("/in.tgz", len(file.getbuffer()), "1", "parquet")
    assert len(plan_splits([source], ReadOptions(), 12, lambda _: file).splits) == 12
    assert file.count < 2 * MB


@pytest.mark.parametrize("count", [17, 30])
def test_some_small_files_fill_the_slots(count):
    tasks = read_tasks({f"/{n}.gz": PACKED["/in.gz"] for n in range(count)}, maps=None)
    assert sum(map(bool, tasks)) == 64


def test_only_a_large_share_of_a_large_input_is_copied(monkeypatch):
    def scanned(files):
        return [scan.source for scan in divide(files)[2]]

    monkeypatch.setattr(task_counts, "SMALL_OUTPUTS", [(0, 1)])
    assert scanned({f"/{n}.gz": PACKED["/in.gz"] for n in range(16)}) == []
    assert scanned({"/0.gz": gzip.compress(b"a"), "/1.gz": gzip.compress(TEXT * 99)}) == [1]
    assert scanned({"/in.zip": zipped({str(n): TEXT for n in range(200)})}) == []


def test_a_copy_is_compressed_and_a_plain_tar_is_only_listed():
    data = TEXT * 200
    files = {"/in.gz": gzip.compress(data, 1), "/in.tar": archive_of({"a": data})}
    copy, listing = scan_files(files, *divide(files, maps=999))
    assert len(data) > 3 * MB
    assert len(copy) < len(data) / 3
    assert len(listing) < 200


@pytest.mark.parametrize("path", ["/in.gz", "/in.zst", "/in.tgz"])
def test_damage_is_reported_as_without_a_copy(path):
    codec = CODECS[3 if path == "/in.zst" else 0]
    data = compressed(archive_of({"a": TEXT * 300}) if path == "/in.tgz" else TEXT * 300, codec)
    for maps in (1, 8):
        with pytest.raises(InputError, match=f"{path}: the {codec.name} data is cut short"):
            read_files({path: data[:-9]}, maps=maps)


def test_a_worker_keeps_the_copies_of_one_input_apart():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", b"a,b\n" + b"1,2\n" * 99)
        with pytest.warns(UserWarning, match="Duplicate"):
            archive.writestr("a.csv", b"c,d\n" + b"3,4\n" * 99)
    numbers = [random.Random(n).randbytes(1 << 14 + n // 100) for n in range(200)]
    pq.write_table(pa.table({"n": numbers}), table := io.BytesIO(), row_group_size=100)
    for path, data, format in [("/in.zip", file, "csv"), ("/in", table, "parquet")]:
        files = {path: data.getvalue()}
        assert len(divide(files, format, 40)[2]) == 2
        assert read_files(files, format, 40) == read_files(files, format, 1)


@pytest.mark.parametrize("path", ["/in.xz", "/in.zip"])
def test_an_input_whose_copy_grows_too_large_is_left_to_one_map(monkeypatch, path):
    monkeypatch.setattr(copies, "ALWAYS_COPIED_BYTES", 0)
    monkeypatch.setattr(copies, "CHUNK_BYTES", 1000)
    text = b"\n".join(LINES[:50] * 999)
    data = zipped({"a": text, "b": text}) if path == "/in.zip" else compressed(text, CODECS[2])
    files = {path: data}
    parts = scan_files(files, *divide(files, maps=8))
    assert sum(map(len, parts)) < (copies.MAX_GROWTH + 1) * len(data)
    tasks = read_tasks(files, maps=8)
    assert [record for task in tasks for record in task] == read_files(files)
    assert sum(map(bool, tasks)) == len(parts)
