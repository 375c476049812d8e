import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from peermr.errors import InputError
from peermr.formats import lines
from peermr.formats.interface import InputFile
from peermr_protocol.records.spec import ReadOptions
from tests.support.reading import read, read_files, values


@pytest.mark.parametrize("maps", range(1, 9))
def test_split_borders(maps):
    assert read(b"a\r\nb\r\nc", maps=maps) == [(0, "a"), (3, "b"), (6, "c")]
    assert read(b"a\r\nb\r\nc", "bytes", maps) == [(0, b"a"), (3, b"b"), (6, b"c")]


@given(st.text("aé😀\r\n\u2028\x0c", max_size=40), st.integers(1, 30), st.integers(1, 9))
def test_any_split_and_block_size_gives_the_same_lines(text, split_bytes, block_bytes):
    data = text.encode()
    matches = re.finditer(rb"([^\r\n]*)(?:\r\n|\n|\r|\Z)", data)
    expected = [(match.start(), match[1].decode()) for match in matches if match[0]]
    found = []
    for start in range(0, len(data), split_bytes):
        end = min(start + split_bytes, len(data))
        given = InputFile(io.BytesIO(data), "/in", ReadOptions(), batch_bytes=block_bytes)
        for block in lines.read_lines(given, start, end):
            found += zip(block.offsets[:-1], block.texts, strict=True)
    assert found == expected


def test_an_empty_file_has_no_records_but_an_empty_line_is_one():
    assert read_files({"/empty": b"", "/good": b"\nx\n"}) == [(0, ""), (1, "x")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("maps", [1, 12])
def test_only_the_leading_bom_is_dropped(encoding, maps):
    data = "\ufeffid\n\ufeff7\n".encode()
    assert read(data, maps=maps, encoding=encoding) == [(0, "id"), (6, "\ufeff7")]


def test_bytes_that_are_not_utf8_name_the_file_the_offset_and_the_flag():
    with pytest.raises(InputError, match=r"/in, offset 3: byte 0xe9 at offset 6 .*--encoding"):
        read(b"ok\ncaf\xe9\n")
    assert values(b"ok\ncaf\xe9\n", encoding="cp1252", maps=5) == ["ok", "café"]


def test_an_undecodable_line_can_be_left_out():
    bad = []
    assert read(b"a\n\xff\nb\n", on_bad=bad.append) == [(0, "a"), (4, "b")]
    assert [error.offset for error in bad] == [2]


@pytest.mark.parametrize(
    ("encoding", "offset"), [("utf-16", 10), ("utf-16-be", 8), ("utf-32", 20), ("gb18030", 6)]
)
def test_wide_encodings(encoding, offset):
    data = "上海\r\n\u010a\n".encode(encoding)  # both hold a byte 0x0a in UTF-16
    assert read(data, maps=7, encoding=encoding) == [(0, "上海"), (offset, "\u010a")]


@pytest.mark.parametrize("format", ["lines", "csv", "jsonl", "files"])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_wide_text_without_the_flag_is_an_error(format, encoding):
    with pytest.raises(InputError, match=r"/in.*UTF-(16|32).*--encoding"):
        read("123\n45\n".encode(encoding), format)


def test_cut_utf16_names_the_offset():
    with pytest.raises(InputError, match=r"/in.*at offset 8 .*--encoding"):
        read("a\nbc".encode("utf-16")[:-1], encoding="utf-16")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_line_past_the_limit_is_refused(monkeypatch, encoding):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 100)
    fits = "a\n" + "x" * 100 + "\nb"
    assert len(read(fits.encode(encoding), encoding=encoding)) == 3
    with pytest.raises(InputError, match="longer than the limit"):
        read(fits.replace("x", "xx", 1).encode(encoding), encoding=encoding, on_bad=print)
