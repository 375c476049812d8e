import csv
import gzip
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peermr.errors import InputError
from peermr.formats.csv.dialect import MAX_FIELD_CHARACTERS, Dialect
from peermr.formats.csv.header import Header
from peermr.formats.csv.quotes import CsvQuotes
from peermr.formats.csv.rows import RowReader
from peermr.formats.interface import InputFile
from peermr.formats.scans.quoted import find_borders
from peermr.notes import taking_notes
from peermr_protocol.records.spec import ReadOptions
from tests.support.reading import read, values

bodies = st.lists(st.sampled_from([*'x ,,"""\n\r', ", ", "é", '"\n"', "\r\n"]), max_size=30).map(
    "".join
)


@pytest.mark.parametrize("maps", range(1, 17))
def test_quoted_line_breaks(maps):
    assert read(b'id,t\n1,"x\n2,y"\n', "csv", maps) == [(5, {"id": "1", "t": "x\n2,y"})]


def outcome(data, header, borders, block_bytes):
    """Rows and bad rows by their offsets, and the count of empty rows; or else a fatal error."""
    found = {}

    def on_bad(error):
        found[error.offset] = error.message

    given = InputFile(io.BytesIO(data), "", ReadOptions(allow_ragged=True), on_bad, block_bytes)
    try:
        with taking_notes() as notes:
            for start, end in zip([0, *borders], [*borders, len(data)], strict=True):
                for offsets, rows in RowReader(given, header).read(start, end):
                    found.update(zip(offsets, rows, strict=True))
    except InputError as error:
        return {error.offset: error.message}, None
    return found, notes


@settings(max_examples=400)
@given(bodies, st.booleans(), st.integers(1, 12), st.integers(1, 40))
def test_any_split_gives_what_an_unsplit_read_gives(body, spaced, split_bytes, block_bytes):
    header = Header(Dialect(spaced=spaced), ["a", "b"], 2, 4)
    data = b"a,b\n" + body.encode()
    targets = range(split_bytes, len(data), split_bytes)
    file = InputFile(io.BytesIO(data), "", ReadOptions(), batch_bytes=block_bytes)
    borders = find_borders(file, CsvQuotes(file, header), 0, targets)
    whole, notes = outcome(data, header, [], 1000)
    assert outcome(data, header, borders, block_bytes) == (whole, notes)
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


@pytest.mark.parametrize("maps", [1, 9])
def test_an_empty_cell_is_a_row_and_empty_rows_are_counted(maps):
    with taking_notes() as notes:
        assert values(b'\nx\n1\n""\n\n3\n', "csv", maps=maps) == [{"x": x} for x in ("1", "", "3")]
        assert len(values(b"a,b\n,\n1,2\n \n", "csv", maps=maps)) == 1
    assert notes["empty_rows"].count == 4


@pytest.mark.parametrize("maps", [1, 4])
@pytest.mark.parametrize("delimiter", [b"\t", b"|"])
@pytest.mark.parametrize("above", [0, 200])
def test_quotes_that_may_be_text_are_not_guessed_at(delimiter, above, maps):
    body = b"0,x\n" * above + b'1,"Stop\n2,plain\n3,a nail of 5"\n'
    data = (b"id,text\n" + body).replace(b",", delimiter)
    with pytest.raises(InputError, match=r"--quoting none.*--quoting standard"):
        read(data, "csv", maps, on_bad=print)
    with pytest.raises(InputError, match="--quoting none"):
        read(body.replace(b",", delimiter), "csv", maps)
    unquoted = values(data, "csv", maps=maps, quoting="none")[above:]
    assert [row["text"] for row in unquoted] == ['"Stop', "plain", 'a nail of 5"']
    assert len(values(data, "csv", maps=maps, quoting="standard")) == above + 1


def test_a_spreadsheets_tab_separated_line_breaks_need_no_flag():
    assert values(b'a\tb\n1\t"x\n""y"""\n', "csv") == [{"a": "1", "b": 'x\n"y"'}]


def test_rows_that_a_quote_swallowed_are_not_skipped_as_one():
    with pytest.raises(InputError, match=r"offset 4: .*3 lines.*--quoting none"):
        read(b'a,b\n1,"Stop\n2,plain\n3,say "hi"\n', "csv", on_bad=print)


@pytest.mark.parametrize("maps", [1, 5])
def test_quotes_as_spark_writes_them(maps):
    data = b'a,b\n"say \\"hi\\"",C:\\temp\n"x\\\\",""\n"1,\\"\n2",\\d\n'
    with pytest.raises(InputError, match="--quoting backslash"):
        read(data, "csv", maps)
    found = [list(row.values()) for row in values(data, "csv", maps=maps, quoting="backslash")]
    assert found == [['say "hi"', "C:\\temp"], ["x\\", ""], ['1,"\n2', "\\d"]]
