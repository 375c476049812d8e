"""The format of a file for which the user has chosen none."""

import gzip
import io
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import peermr
from peermr.client.planning import pack, plan_job
from tests.formats.unpacking.test_files import tar, zipped
from tests.support.running import counts, run, values_of

pytestmark = pytest.mark.usefixtures("folder")

MAPPED = peermr.Job(mapper=lambda key, value: [(key, value)])
ROWS = [{"n": number, "text": str(number)} for number in range(100)]
pyarrow.parquet.write_table(pyarrow.Table.from_pylist(ROWS), _file := io.BytesIO())
PARQUET = _file.getvalue()
CSV = b"id,city\n1,York\n"


def mapped(*inputs, **options):
    return [value for _, value in run(MAPPED, *inputs, **options)]


STORED_PARQUET = {
    **dict.fromkeys(["000000_0", "df.parquet.gzip", "df.snappy", "df.gz", "df.pq"], PARQUET),
    "df.parquet.gz": gzip.compress(PARQUET),
    "compressed": gzip.compress(PARQUET),
    "df.zip": zipped({"df.parquet": PARQUET}),
    "hive.tgz": tar({"t/000000_0": PARQUET}, "w:gz"),
}


@pytest.mark.parametrize("name", STORED_PARQUET)
def test_parquet_is_known_by_its_bytes(name):
    Path(name).write_bytes(STORED_PARQUET[name])
    assert mapped(name, maps=3) == ROWS
    assert mapped(name, columns="n") == [{"n": row["n"]} for row in ROWS]
    assert mapped(name, input_format="parquet", limit=2) == ROWS[:2]


@pytest.mark.parametrize("maps", [None, 1, 40])
def test_each_file_and_each_member_has_its_own_format(maps):
    files = {"a": PARQUET, "b": b"", "c": b"line\n", "d": PARQUET}
    Path("in").mkdir()
    for name, data in files.items():
        Path("in", name).write_bytes(data)
    Path("in.zip").write_bytes(zipped(files))
    assert mapped("in", "in.zip", maps=maps) == [*ROWS, "line", *ROWS] * 2


def test_parquet_under_a_codecs_name_is_split():
    Path("df.parquet.gzip").write_bytes(PARQUET)
    plan = plan_job(pack(MAPPED, {}), ["df.parquet.gzip"], "out", {"maps": 3})
    assert len(plan.draft.splits) == 3


@pytest.mark.parametrize("text", ["PAR1", "PAR1\nPAR2\n", "PAR1\nis a gene, as is\nPAR1"])
def test_text_with_parquets_mark_is_text(text):
    Path("genes").write_text(text)
    assert mapped("genes") == text.splitlines()


def test_a_format_that_the_user_chose_stands():
    Path("000000_0").write_bytes(PARQUET)
    assert mapped("000000_0", input_format="binary") == [PARQUET]
    with pytest.raises(peermr.PeermrError, match="like a Parquet file"):
        mapped("000000_0", input_format="lines")


TABLES = {
    "in.csv": CSV,
    "IN.TSV": CSV.replace(b",", b"\t"),
    "in.csv.gz": gzip.compress(CSV),
    "in.zip": zipped({"in.csv": CSV}),
    "in.jsonl": b'{"id": "1", "city": "York"}\n',
    "in.ndjson": b'{"id": "1", "city": "York"}\n',
}


@pytest.mark.parametrize("name", TABLES)
def test_with_no_mapper_the_suffix_decides(name):
    Path(name).write_bytes(TABLES[name])
    assert values_of(name) == [{"id": "1", "city": "York"}]


@pytest.mark.parametrize("name", TABLES)
def test_a_mapper_gets_lines_and_a_note_unless_it_asked_for_them(name):
    Path(name).write_bytes(TABLES[name])
    unasked, asked = run(MAPPED, name, maps=2), run(MAPPED, name, input_format="lines")
    assert list(unasked) == list(asked)
    assert (counts(unasked), counts(asked)) == ({"read_as_lines": 1}, {})


@pytest.mark.parametrize("name", ["in.csv", "in.zip"])
def test_a_suffix_that_decides_brings_its_formats_flags(name):
    Path(name).write_bytes(TABLES[name])
    assert values_of(name, no_header=True)[0] == {"column_1": "id", "column_2": "city"}
