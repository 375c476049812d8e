import gzip
import io
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from peermr.errors import InputError
from peermr.formats import whole_files
from peermr.formats.interface import InputFile
from peermr.formats.registry import input_format
from peermr.formats.sampling import sample_range
from peermr.formats.unpacking.files import unpack
from peermr_protocol.records.spec import ReadOptions
from tests.support.reading import read, read_files, values

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@given(st.lists(json_values, max_size=5), st.integers(1, 12), st.booleans())
def test_jsonl_gives_back_what_was_dumped(items, maps, escaped):
    data = "".join(json.dumps(item, ensure_ascii=escaped) + "\n" for item in items).encode()
    assert repr(values(data, "jsonl", maps=maps)) == repr(items)


def test_jsonl_skips_blank_lines_and_takes_pythons_nan():
    found = read(b'\xef\xbb\xbf{"a": 1}\r\n\r\n \nNaN', "jsonl")
    assert found[0] == (0, {"a": 1})
    assert [(offset, math.isnan(value)) for offset, value in found[1:]] == [(17, True)]


@pytest.mark.parametrize("line", [b'{"a": ', b"1 2", b"[" * 100_000, b"9" * 5000], ids=len)
def test_a_bad_jsonl_line(line):
    data = b"1\n" + line + b"\n2\n"
    with pytest.raises(InputError, match=r"/in, offset 2: .*JSON"):
        read(data, "jsonl")
    bad = []
    assert values(data, "jsonl", on_bad=bad.append) == [1, 2]
    assert [error.offset for error in bad] == [2]


def test_whole_files():
    files = {
        "/a": b"\xef\xbb\xbfx\r\ny",
        "/b.gz": gzip.compress(b"z\n"),
        "/c.gz": gzip.compress(b""),
    }
    assert read_files(files, "files", 9) == [("/a", "x\r\ny"), ("/b.gz", "z\n")]
    with pytest.raises(InputError, match=r"/in.*offset 1 .*--encoding"):
        read(b"a\xff", "files")


def test_a_whole_file_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(whole_files, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="limit"):
        read(b"x" * 11, "files")


def test_bytes_are_not_decoded():
    assert read(b"\xff\xfe\n\0", "bytes") == [(0, b"\xff\xfe"), (3, b"\0")]


def sample(data, format, path, records):
    given = InputFile(io.BytesIO(data), path, ReadOptions())
    [unpacked] = unpack(input_format(format), given, 0, len(data))
    batches = sample_range(input_format(format), *unpacked, records)
    return [pair for batch, _ in batches for pair in zip(*batch, strict=True)]


@pytest.mark.parametrize("path", ["/in", "/in.gz"])
@pytest.mark.parametrize("format", ["lines", "csv"])
def test_a_sample_is_real_records_from_all_over_the_split(format, path):
    text = b"a,b\n" + b"".join(b'%d,"\nnot,a row\n%s"\n' % (n, b"x" * 200) for n in range(10_000))
    data = gzip.compress(text, 1) if path.endswith(".gz") else text
    records = dict(read(data, format, path=path))
    found = sample(data, format, path, 200)
    assert 150 <= len(found) <= (1200 if path.endswith(".gz") else 200)
    assert all(records[offset] == value for offset, value in found)
    assert {offset * 10 // len(text) for offset, _ in found} == set(range(10))
    assert sample(data, format, path, 200) == found


def test_a_sample_of_a_small_split_is_all_its_good_records():
    assert sample(b"1\nbad\n2\n", "jsonl", "/in", 100) == [(0, 1), (6, 2)]
