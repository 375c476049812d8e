import gzip
import io
import lzma
import random
import struct
import tarfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import lz4.block
import pytest

import peermr
from peermr.errors import InputError
from peermr.formats.compression import CODEC_BY_NAME
from peermr.formats.unpacking import members
from peermr.notes import taking_notes
from tests.support import command
from tests.support.reading import plan, read, values
from tests.support.running import counts, run

FILES = {"a.txt": b"one\ntwo", "sub/b.txt": b"\xef\xbb\xbfthree\n", "empty": b""}
LINES = ["one", "two", "three"]
zstd = CODEC_BY_NAME["zstd"].load()


def tar(files, mode="w", **links):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
        for name, (kind, target) in links.items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            archive.addfile(member)
    return file.getvalue()


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


ARCHIVES = {
    "in.tar": tar(FILES),
    "in.tar.gz": tar(FILES, "w:gz"),
    "IN.TGZ": tar(FILES, "w:gz"),
    "in.tbz2": tar(FILES, "w:bz2"),
    "in.tar.zst": zstd.compress(tar(FILES)),
    "in.zip": zipped(FILES),
    "tar": tar(FILES),
    "zip": zipped(FILES),
    "tar.dat": tar(FILES, "w:xz"),
    "nested.zip": zipped({"x.tgz": tar({"y.zip": zipped(FILES)}, "w:gz")}),
    "of-gzips.tar": tar({f"{name}.gz": gzip.compress(data) for name, data in FILES.items()}),
    "joined.tar": b"".join(tar({name: data}) for name, data in FILES.items()),
}


@pytest.mark.parametrize("maps", [1, 7])
@pytest.mark.parametrize("name", ARCHIVES)
def test_the_members_of_an_archive_are_the_files(name, maps):
    assert values(ARCHIVES[name], path=f"/{name}", maps=maps) == LINES


def test_a_zip_archive_is_shared_among_tasks():
    assert len(plan({"/in.zip": ARCHIVES["in.zip"]}, maps=3)[1]) == 3


@pytest.mark.parametrize("pack", [tar, zipped])
def test_each_member_has_its_own_name_and_header(pack):
    data = pack({"./a.csv": b"x,y\n1,2\n", "../../b.csv": b"y;x\n4;3\n"})
    assert values(data, "csv") == [{"x": "1", "y": "2"}, {"x": "3", "y": "4"}]
    assert [path for path, _ in read(data, "files")] == ["/in/a.csv", "/in/../../b.csv"]


def test_a_large_member_is_read_again_after_its_header(monkeypatch):
    monkeypatch.setattr(members, "_HELD_BYTES", 1000)
    table = b"n\n" + b"".join(b"%d\n" % n for n in range(30_000))
    found = values(tar({"a": table, "b.gz": gzip.compress(table)}, "w:gz"), "csv")
    assert found == [{"n": str(n)} for n in range(30_000)] * 2


def test_what_is_left_out_of_an_archive_is_counted():
    files = {"a": b"x\n", "._a": b"\0\5", "__MACOSX/a": b"\xff"}
    data = tar(files, hard=(tarfile.LNKTYPE, "a"), soft=(tarfile.SYMTYPE, "/etc/hostname"))
    with taking_notes() as notes:
        assert values(data, path="/in.tar") == ["x", "x"]
    assert notes["hidden_members"].examples == ("/in.tar/._a", "/in.tar/__MACOSX/a")
    assert notes["special_members"].examples == ("/in.tar/soft",)


@pytest.mark.parametrize("name", ["in.tar", "in.tar.gz", "in.zip"])
def test_a_damaged_archive_is_an_error(name):
    files = {name: random.Random(1).randbytes(300).hex().encode() for name in "abc"}
    data = zipped(files) if "zip" in name else tar(files, "w:gz" if "gz" in name else "w")
    size = min(len(data), 3 * 1536)  # a plain tar's members end there
    place = 1536 if name == "in.tar" else size // 2  # only a tar's headers have a checksum
    flipped = data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]
    for broken in (flipped, *(data[:end] for end in range(256, size, 256))):
        with pytest.raises(InputError, match=rf"/{name}.*(damaged|cut short)"):
            read(broken, "bytes", path=f"/{name}", on_bad=print)


@pytest.mark.parametrize(
    "data",
    [
        zipped({"a": b"\n" * 3_000_000}),
        tar({"a": b"\n" * 3_000_000}, "w:xz"),
        zipped({"a.xz": lzma.compress(b"x" * 3_000_000)}),
    ],
    ids=len,
)
def test_an_archive_that_expands_past_the_limit_is_refused(monkeypatch, data):
    monkeypatch.setattr(members, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    with pytest.raises(InputError, match=r"/in: .*expands to more than the limit"):
        read(data)


def test_damage_to_a_zip_archives_list_loses_no_member():
    data = ARCHIVES["in.zip"]
    for place in range(data.index(b"PK\1\2"), len(data)):
        with suppress(InputError):
            assert values(data[:place] + b"\x7f" + data[place + 1 :], path="/in.zip") == LINES


def test_endless_packing_is_refused():
    data = b"x"
    for _ in range(9):
        data = zipped({"again.zip": data})
    with pytest.raises(InputError, match="packed more than"):
        read(data)


@pytest.mark.parametrize("name", ["a.gzip", "a.zstd", "a.gz.gz", "a.txt", "a"])
@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress])
def test_a_codec_is_known_by_its_first_bytes(name, compress):
    data = b"line\n" * 50
    for _ in range(name.count(".gz.") + 1):
        data = compress(data)
    assert values(data, "bytes", path=f"/{name}", maps=4) == [b"line"] * 50


def test_zstd_with_a_long_window():
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    frame = bytearray(compressor.compress(b"a\n") + compressor.flush())
    frame[5] = (31 - 10) << 3  # as --long=31 writes the window's size
    assert values(bytes(frame), path="/in.zst") == ["a"]


def test_a_codec_that_is_not_read_is_named():
    block = lz4.block.compress(b"a\n", store_size=False)
    with pytest.raises(InputError, match=r"legacy format \(lz4 -l\)"):
        read(struct.pack("<II", 0x184C2102, len(block)) + block, path="/in.lz4")
    with pytest.raises(InputError, match="7-Zip"):
        read(b"7z\xbc\xaf\x27\x1c\0\4", "bytes")
    with pytest.raises(InputError, match="Hadoop's deflate"):
        read(zlib.compress(b"a\n"), path="/part-00000.deflate")


def test_binary_gives_each_file_as_it_is():
    packed, workbook = gzip.compress(b"x"), zipped(FILES)
    data = tar({"a.png": packed, "b.xlsx": workbook, "c.gz": packed, "d": b""})
    found = read(data, "binary", path="/in.tar")
    assert [content for _, content in found] == [packed, workbook, b"x", b""]


def test_a_mapper_and_an_error_name_the_member(folder):
    Path("in.tgz").write_bytes(ARCHIVES["IN.TGZ"])
    job = peermr.Job(mapper=lambda *_: [(peermr.task().input_path, 1)], input_format="files")
    result = run(job, "in.tgz")
    assert list(result) == [(f"{folder}/in.tgz/a.txt", 1), (f"{folder}/in.tgz/sub/b.txt", 1)]
    assert counts(result) == {"empty_files": 1}
    with pytest.raises(peermr.JobFailed, match=r"in\.tgz/a\.txt, offset 4"):
        run(peermr.Job(mapper=lambda offset, _: [(1 / (offset - 4), 1)]), "in.tgz")


@pytest.mark.parametrize("name", ["in.tar.gz", "IN.TGZ", "in.zip"])
def test_a_jobs_own_reader_gets_an_archive_whole(folder, name):
    def reader(file):
        is_zip = zipfile.is_zipfile(file)
        file.seek(0)
        with zipfile.ZipFile(file) if is_zip else tarfile.open(fileobj=file) as archive:
            yield None, archive.namelist() if is_zip else archive.getnames()

    Path(name).write_bytes(ARCHIVES[name])
    assert list(run(peermr.Job(reader=reader), name)) == [(None, list(FILES))]


def test_a_stream_job_counts_lines_and_not_packed_bytes(folder):
    Path("a.zstd").write_bytes(zstd.compress(b"line\n" * 50))
    Path("b.zip").write_bytes(ARCHIVES["in.zip"])
    done = command.peermr("stream", "--sequential", "--mapper", "wc -l", "a.zstd", "b.zip")
    assert done.stdout.split() == ["50", "2", "1", "0"]


def unicode_path(stored, name):
    field = struct.pack("<BI", 1, zlib.crc32(stored)) + name.encode()
    return struct.pack("<HH", 0x7075, len(field)) + field


@pytest.mark.parametrize(
    ("stored", "extra", "name"),
    [
        ("Zürich.txt".encode(), b"", "Zürich.txt"),
        ("東京/a.txt".encode(), b"", "東京/a.txt"),
        ("Zürich.txt".encode("cp437"), b"", "Zürich.txt"),
        (b"\x8c.txt", b"\1\xff\1\0x" + unicode_path(b"\x8c.txt", "М.txt"), "М.txt"),
        (b"renamed.txt", unicode_path(b"old.txt", "öld.txt"), "renamed.txt"),
    ],
)
def test_a_zip_members_name_is_decoded_though_the_archive_does_not_say_how(stored, extra, name):
    member = zipfile.ZipInfo("#" * len(stored))
    member.extra = extra
    data = zipped({member: b"text"}).replace(member.filename.encode(), stored)
    assert read(data, "files", path="/in.zip") == [(f"/in.zip/{name}", "text")]
