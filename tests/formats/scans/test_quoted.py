"""A scanned CSV file gives the rows, the bad rows and the errors of an unsplit one."""

import gzip

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from peermr.errors import InputError
from peermr.formats.csv.dialect import MAX_FIELD_CHARACTERS
from peermr.formats.scans import copies, quoted
from peermr.notes import taking_notes
from peermr.plan import splits
from peermr_protocol.records.spec import ReadOptions, Source
from tests.support.reading import MB, CountingFile, archive_of, divide, read_files

PIECES = [*'x ,,"""\n\r\\;', ", ", "é", '"\n"', "\r\n", '\\"', '"x",', "\ufeff"]
bodies = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)
PACKINGS = {
    "/in.csv": lambda data: data,
    "/in.csv.gz": gzip.compress,
    "/in.tar": lambda data: archive_of({"in.csv": data}),
}


@pytest.fixture(autouse=True, scope="module")
def _scan_small_files():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splits, "LOOKED_THROUGH_BYTES", 0)
        yield


def outcome(files, maps, **options):
    bad = []
    try:
        with taking_notes() as notes:
            rows = read_files(files, "csv", maps, bad.append, allow_ragged=True, **options)
    except InputError as error:
        return str(error)
    return rows, list(map(str, bad)), notes


@settings(max_examples=500)
@given(
    st.sampled_from(["a,b\n", "a, b\r\n", '\ufeff"a\n",b\n', 'say "no\na,b\n']),
    bodies,
    st.sampled_from([None, "standard", "none", "backslash"]),
    st.sampled_from(",,\t§"),
    st.booleans(),
    st.sampled_from(list(PACKINGS)),
    st.integers(2, 40),
    st.integers(1, 9),
)
@example("a,b\n", '"x"x,"\n\\\\,x\n', "backslash", ",", False, "/in.csv", 40, 1)
def test_any_split_of_any_text(head, body, quoting, delimiter, no_header, path, maps, step):
    data = (head + body).replace(",", delimiter).replace(";", ",").encode()
    files, title = {path: PACKINGS[path](data)}, head.startswith("say")
    options = {"delimiter": delimiter, "no_header": no_header, "skip_rows": int(title)}
    whole = outcome(files, 1, quoting=quoting, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quoted, "LOOK_BACK_BYTES", step)
        patch.setattr(copies, "CHUNK_BYTES", step + 1)
        patch.setattr(copies, "MARK_BYTES", step * 2)
        patch.setattr(copies, "SMALL_COPY_BYTES", step * 8)
        assert outcome(files, maps, quoting=quoting, **options) == whole


@pytest.mark.parametrize("path", PACKINGS)
def test_a_huge_cell_that_looks_like_rows(path):
    cell = b"2,not a row\n" * 200_000
    files = {path: PACKINGS[path](b'a,b\n1,"' + cell + b'"\n3,5" nail\n')}
    rows = read_files(files, "csv", 64)
    assert rows == [
        (4, {"a": "1", "b": cell.decode()}),
        (len(cell) + 9, {"a": "3", "b": '5" nail'}),
    ]


def test_an_unclosed_quote_is_named_at_its_row():
    files = {"/in": b'a,b\n1,2\n3,"' + (b"x" * 999 + b"\n") * (MAX_FIELD_CHARACTERS // 990)}
    assert outcome(files, 64) == outcome(files, 1)
    assert "offset 8: a field is longer" in outcome(files, 64)


@pytest.mark.parametrize("row", [b"1,x\n", b'1,"x\n"\n'])
def test_planning_reads_only_the_start(row):
    file = CountingFile(b"a,b\n" + row * (10 * MB))
    source = Source("/in.csv", len(file.getbuffer()), "1", "csv")
    tasks, scans = splits.plan_splits([source], ReadOptions(), None, lambda _: file, many=True)
    assert (len(tasks), len(scans)) == (64, 4)
    assert file.count < MB // 8


def test_a_file_without_quoting_needs_no_scan():
    _, tasks, scans = divide({"/in": b"a,b\n" + b"1,2\n" * 99}, "csv", 8, quoting="none")
    assert (len(tasks), scans) == (8, ())
