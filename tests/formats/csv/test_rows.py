import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peermr.errors import InputError
from peermr.formats.csv.header import MAX_FIELD_CHARACTERS, Header
from peermr.formats.csv.rows import find_borders, read_rows
from peermr.formats.lines import read_lines
from tests.support.reading import read, values

bodies = st.lists(st.sampled_from([*'x ,,"""\n\r', ", ", "é", '"\n"', "\r\n"]), max_size=30).map(
    "".join
)


@pytest.mark.parametrize("maps", range(1, 17))
def test_quoted_line_breaks(maps):
    assert read(b'id,t\n1,"x\n2,y"\n', "csv", maps) == [(5, {"id": "1", "t": "x\n2,y"})]


def outcome(data, header, borders, block_bytes):
    """Rows, bad rows and a fatal error, each by its offset."""
    found = {}
    try:
        for start, end in zip([0, *borders], [*borders, len(data)], strict=True):
            file = io.BytesIO(data)
            lines = read_lines(
                file, "", start, end, "utf-8", keep_ends=True, block_bytes=block_bytes
            )
            for offsets, rows in read_rows(
                lines,
                "",
                header,
                lambda error: found.update({error.offset: error.message}),
                allow_ragged=True,
                batch_bytes=0,
            ):
                found.update(zip(offsets, rows, strict=True))
    except InputError as error:
        found[error.offset] = error.message
    return found


@settings(max_examples=400)
@given(bodies, st.booleans(), st.integers(1, 12), st.integers(1, 40))
def test_any_split_gives_what_an_unsplit_read_gives(body, spaced, split_bytes, block_bytes):
    header = Header(",", spaced, ["a", "b"], 2, 4)
    data = b"a,b\n" + body.encode()
    targets = range(split_bytes, len(data), split_bytes)
    borders = find_borders(io.BytesIO(data), "", header, 0, targets, block_bytes)
    whole = outcome(data, header, [], 1000)
    assert outcome(data, header, borders, block_bytes) == whole
    for target, border in zip(targets, borders, strict=True):
        assert target <= border <= min([o for o in whole if o >= target], default=len(data))


@given(st.lists(st.tuples(bodies, bodies), max_size=6), st.integers(1, 20))
def test_what_the_csv_module_writes_is_read_back(pairs, maps):
    rows = [{"a": f"{a}x", "b": b} for a, b in pairs]
    file = io.StringIO()
    csv.writer(file).writerows([("a", "b"), *(row.values() for row in rows)])
    assert values(file.getvalue().encode(), "csv", maps=maps) == rows


@pytest.mark.parametrize("maps", [1, 2, 5, 30])
def test_a_stray_quote_opens_no_field(maps):
    found = values(b'size,t\n5" nail,"a\nb"\n7,c"\n', "csv", maps=maps)
    assert found == [{"size": '5" nail', "t": "a\nb"}, {"size": "7", "t": 'c"'}]


def test_ragged_rows():
    data = b"a,b\n1,2\n3\n4,5,6\n7,8\n"
    with pytest.raises(InputError, match=r"/in, offset 8: ragged.*--allow-ragged"):
        read(data, "csv")
    bad = []
    assert [offset for offset, _ in read(data, "csv", on_bad=bad.append)] == [4, 16]
    assert [error.offset for error in bad] == [8, 10]
    assert values(data, "csv", allow_ragged=True)[1:3] == [
        {"a": "3", "b": None},
        {"a": "4", "b": "5", "column_3": "6"},
    ]


def test_data_in_an_unnamed_last_column_is_not_dropped():
    with pytest.raises(InputError, match="ragged"):
        read(b"a,b,\n1,2,3\n", "csv")


def test_an_undecodable_byte_spoils_its_whole_row_and_no_other():
    bad = []
    assert read(b'a,b\n1,"x\n\xff\ny"\n2,z\n', "csv", on_bad=bad.append) == [
        (14, {"a": "2", "b": "z"})
    ]
    assert [(error.offset, "--encoding" in error.message) for error in bad] == [(4, True)]


def test_an_unclosed_quote_cannot_be_skipped():
    with pytest.raises(InputError, match=r"offset 4: .*closing quote"):
        read(b'a,b\n1,"x\n2,y\n', "csv", 3, on_bad=print)


def test_a_long_field_is_read_and_one_past_the_limit_is_refused():
    line = b"x" * (2**20 - 1) + b"\n"
    assert len(values(b'a,b\n1,"' + line * 2 + b'"\n', "csv", maps=2)[0]["b"]) == 2**21
    with pytest.raises(InputError, match=r"offset 4: .*limit"):
        read(b'a,b\n1,"' + line * (MAX_FIELD_CHARACTERS // len(line) + 1), "csv", on_bad=print)


def test_compressed_and_wide_files():
    data = gzip.compress('Title\r\na\tb\r\né\t"x\r\ny"\r\n'.encode("utf-16"))
    found = read(data, "csv", 3, "/in.csv.gz", encoding="utf-16", skip_rows=1)
    assert found == [(26, {"a": "é", "b": "x\r\ny"})]


def test_csv_spectrum(public_data):
    cases = sorted((public_data / "csv-spectrum" / "csvs").iterdir())
    assert len(cases) == 11
    for case in cases:
        expected = json.loads((case.parents[1] / "json" / f"{case.stem}.json").read_bytes())
        for maps in (1, 3, 100):
            assert values(case.read_bytes(), "csv", maps=maps) == expected, case.name


@pytest.mark.parametrize("maps", [1, 7, 200])
def test_banking77(public_data, maps):
    rows = values((public_data / "banking77" / "train.csv").read_bytes(), "csv", maps=maps)
    assert (len(rows), len({row["category"] for row in rows})) == (10_003, 77)


def test_world_cities(public_data):
    data = (public_data / "world-cities" / "world-cities.csv").read_bytes()
    rows = values(data, "csv", maps=13)
    assert len(rows) == 34_032
    assert rows == list(csv.DictReader(io.StringIO(data.decode(), newline="")))
