import bz2
import gzip
import io
import lzma
import random
import sys
import tarfile

import lz4.frame
import pytest

from peermr.errors import InputError, Refused
from peermr.formats.compression import CODEC_BY_NAME, Compressor, decompressed
from peermr.formats.outputs import part_suffix
from tests.support.reading import read, read_files

LIBRARIES = {
    "gz": gzip,
    "bz2": bz2,
    "xz": lzma,
    "zst": CODEC_BY_NAME["zst"].load(),
    "lz4": lz4.frame,
}
# Several pieces long: first hardly compressible, then very.
TEXT = random.Random(1).randbytes(150_000).hex().encode() + b"\n" + b"line\n" * 60_000

every_codec = pytest.mark.parametrize("suffix", LIBRARIES)


def decompress(data, suffix):
    with decompressed(io.BytesIO(data), "/in", CODEC_BY_NAME[suffix]) as content:
        return content.read()


def compress(pieces, suffix):
    file = io.BytesIO()
    compressor = Compressor(file.write, CODEC_BY_NAME[suffix])
    for piece in pieces:
        compressor.write(piece)
    compressor.close()
    return file.getvalue()


@every_codec
def test_joined_archives_are_all_read(suffix):
    data = b"".join(map(LIBRARIES[suffix].compress, [b"a\nb", b"", b"c\nd\n"])) + bytes(4)
    assert read(data, maps=4, path=f"/IN.{suffix.upper()}") == [(0, "a"), (2, "bc"), (5, "d")]


@every_codec
def test_an_empty_archive_has_no_records(suffix):
    files = {f"/a.{suffix}": LIBRARIES[suffix].compress(b""), f"/b.{suffix}": b"", "/c": b"x"}
    assert read_files(files) == [(0, "x")]


@every_codec
def test_an_archive_cut_anywhere_is_an_error(suffix):
    stream = compress([b"one\ntwo\n"], suffix)
    for size in set(range(1, 2 * len(stream))) - {len(stream)}:
        with pytest.raises(InputError, match=r"/in.*(cut short|damaged)"):
            read((stream * 2)[:size], path=f"/in.{suffix}", on_bad=print)


@every_codec
def test_damage_is_an_error(suffix):
    stream = compress([b"one two three\n"], suffix)
    flipped = bytearray(stream)
    flipped[len(stream) * 2 // 3] ^= 0x10
    for data in (stream + bytes(flipped), stream + b"not a second stream", bytes(64)):
        with pytest.raises(InputError):
            decompress(data, suffix)


@every_codec
def test_written_bytes_depend_on_the_content_alone(suffix):
    data = compress([TEXT], suffix)
    assert compress([TEXT[i : i + 999] for i in range(0, len(TEXT), 999)], suffix) == data
    assert LIBRARIES[suffix].decompress(data) == decompress(data, suffix) == TEXT


def test_gzip_holds_no_time():
    assert compress([b"x"], "gz")[4:8] == bytes(4)


def test_a_users_reader_may_seek():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name in ("a", "b"):
            member = tarfile.TarInfo(name)
            member.size = len(TEXT)
            archive.addfile(member, io.BytesIO(TEXT))
    content = decompressed(file, "/in.tar.gz", CODEC_BY_NAME["gz"])
    with tarfile.open(fileobj=content) as archive:
        assert [archive.extractfile(member).read() for member in archive.getmembers()] == [TEXT] * 2


def test_a_missing_codec_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "lzma", None)
    with pytest.raises(Refused, match=r"/in\.xz.*lzma"):
        read(b"anything", path="/in.xz")
    with pytest.raises(Refused, match="lzma"):
        part_suffix("text", "xz")
