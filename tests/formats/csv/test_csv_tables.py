import io
import subprocess
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peermr.errors import InputError
from peermr.formats.csv import tables
from peermr.formats.csv.format import CsvInput
from peermr.formats.interface import WHOLE_FILE, InputFile
from peermr.notes import taking_notes
from peermr_protocol.records.spec import ReadOptions
from tests.support.reading import records_in, rows_of_tables

CELLS = {
    int: ["0", "-7", "007", str(2**63 - 1), str(2**63), "+5", " 5", "0x1F", "1.0", "-", "1_0"],
    float: ["1.5", "-0", "1e22", ".1", "5e-324", "1e-400", "1e999", "nan", "-inf", "1e", "1.2.3"],
    bool: ["true", "FALSE", "1", "no", " y", "maybe"],
    date: ["2026-03-31", "0001-01-01", "20260331", "2026-02-30", "0000-01-01"],
    time: ["17:30", "17:30:01.000002", "17:30+01:00", "25:00"],
    datetime: [
        *("2026-03-31 17:30:01.5", "9999-12-31", "2026-03-31T17:30Z", "2026-03-31T17:30+02:00"),
        *("2026-03-31T01:30+02:00", "2026-03-31T17:30+02:00:30", "today"),
    ],
    Decimal: ["1.50", "-20.25", "1.5", "-0.00", "1E+3", "7", "NaN", "9" * 40, "1,5"],
    str: [
        *("ann", "NA", "é", "\0", "\ufeffa", "last", '"a,b"', '"a""b"', '"a\nb"', '"a\r\n\r\nb"'),
        *('""', 'a"b', '"a"b', '"a', "a,b", "\udcff", "\x1c\u2003"),
    ],
}


def outcome(data, how, types, batch_bytes=1 << 20, folders=(), **options):
    bad, records, fault = [], [], None
    file = InputFile(
        io.BytesIO(data),
        "/in",
        ReadOptions(**options),
        lambda error: bad.append(str(error)),
        batch_bytes,
        types=types,
        folder_columns=dict(folders),
    )
    with taking_notes() as notes:
        try:
            for batch in how(CsvInput(), file, 0, WHOLE_FILE):
                records += zip(*batch, strict=True)
        except InputError as error:
            fault = str(error)
    return records, bad, fault, notes


def exactly(records, needed):
    def cell(value):
        return value.isoformat() if isinstance(value, datetime) else repr(value)

    return [
        (offset, [(name, cell(row[name])) for name in row if needed is None or name in needed])
        for offset, row in records
    ]


@st.composite
def files(draw):
    kinds = draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=3))
    names = ["first", "middle", "last"][-len(kinds) :]
    # Few kinds of cell in a column, so that many blocks are plain.
    pools = [draw(st.lists(st.sampled_from([*CELLS[k], "", " "]), max_size=2)) for k in kinds]
    row = st.tuples(
        *(st.sampled_from([CELLS[k][0], *p]) for k, p in zip(kinds, pools, strict=True))
    )
    odd = draw(st.lists(st.sampled_from([(), tuple(names), ("",) * len(names)]), max_size=1))
    rows = draw(st.lists(st.one_of(row, *map(st.just, odd)), max_size=8))
    delimiter, end = draw(st.sampled_from(",;\t")), draw(st.sampled_from(["\n", "\r\n", "\r"]))
    text = end.join(map(delimiter.join, [names, *rows])) + draw(st.sampled_from([end, ""]))
    types = {name: kind for name, kind in zip(names, kinds, strict=True) if draw(st.integers(0, 5))}
    return text.encode(errors="surrogateescape"), types, delimiter


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    files(),
    st.sampled_from([1 << 20, 24]),
    st.sampled_from([None, None, (), ("middle", "day")]),
    st.sampled_from([{}, {}, {"quoting": "none"}, {"allow_ragged": True}, {"no_header": True}]),
)
def test_batches_give_the_records_errors_and_notes_of_rows(file, batch_bytes, needed, options):
    data, types, delimiter = file
    reading = {"delimiter": delimiter, "folders": {"day": 3, "last": None}, **options}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "_LEAST_UNTYPED_BYTES", 0)
        found, *rest = outcome(data, rows_of_tables, types, batch_bytes, needed=needed, **reading)
    expected, *expected_rest = outcome(data, records_in, types, batch_bytes, **reading)
    assert exactly(found, needed) == exactly(expected, needed)
    assert rest == expected_rest


TYPED = b"""n,x,ok,day,at,clock,price,name,note
1,1.5,false,2026-03-31,2026-03-31T17:30Z,17:30,1.50,"a,""b",c
,,,,,,,,"d
e"
"""
TYPES = {"n": int, "x": float, "ok": bool, "day": date, "at": datetime, "clock": time}
TYPES |= {"price": Decimal, "name": str}


def batches(data, types, **options):
    file = InputFile(io.BytesIO(data), "/in", ReadOptions(**options), types=types)
    return [batch for _, batch in CsvInput().read_tables(file, 0, WHOLE_FILE)]


def test_typed_cells_stay_columns_and_an_empty_one_is_none():
    (batch,) = batches(TYPED, TYPES)
    at = datetime(2026, 3, 31, 17, 30, tzinfo=UTC)
    cells = [1, 1.5, False, at.date(), at, at.time(), Decimal("1.50"), 'a,"b', "c"]
    assert [list(row.values()) for row in batch.to_pylist()] == [cells, [None] * 8 + ["d\ne"]]
    (some,) = batches(TYPED, TYPES, needed=("x", "absent"))
    assert some.to_pydict() == {"x": [1.5, None]}


def test_a_whole_number_may_be_written_as_pandas_does_but_not_as_thousands_are():
    found, bad, *_ = outcome(b"a\n12.0\n12.000\n12.5\n", rows_of_tables, {"a": int})
    assert (repr(found), len(bad)) == ("[(2, {'a': 12})]", 2)


def test_a_file_with_only_a_header_keeps_its_columns():
    (batch,) = batches(b"a,b\n", {"b": int})
    assert (len(batch), batch.schema) == (0, pa.schema({"a": pa.string(), "b": pa.int64()}))


def test_any_function_converts_and_never_gets_an_empty_cell():
    assert batches(b"a,b\nx|y,1\n,2\n", {"a": lambda cell: cell.split("|")}) == [
        [{"a": ["x", "y"], "b": "1"}, {"a": None, "b": "2"}]
    ]


@pytest.mark.parametrize(
    ("kind", "problem"),
    [(int, "is not an int"), (float.fromhex, "fromhex cannot convert (ValueError: invalid hex")],
)
def test_a_cell_that_does_not_fit_is_a_bad_record_even_if_it_is_not_needed(kind, problem):
    found, (bad,), fault, _ = outcome(
        b"a,b\n1,x\n?,y\n3,z\n", rows_of_tables, {"a": kind}, needed=("b",)
    )
    assert ([row["b"] for _, row in found], fault) == (["x", "z"], None)
    assert bad.startswith(f"/in, offset 8: the column 'a' has '?', which {problem}")


def test_batches_do_not_import_pandas():
    code = f"""if True:
        import io, sys
        from datetime import date, datetime, time
        from decimal import Decimal
        from peermr.formats.csv.format import CsvInput, InputFile, ReadOptions
        types = dict(n=int, x=float, ok=bool, day=date, at=datetime, price=Decimal, name=str)
        file = InputFile(io.BytesIO({TYPED!r}), "/in", ReadOptions(), types=types)
        print([batch.num_rows for _, batch in CsvInput().read_tables(file, 0, 999)])
        print("pandas" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[2]\nFalse\n"
