"""Delta Lake, Hudi and Iceberg tables, whose files must not be read as they lie."""

import shutil
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import peermr
from tests.support.running import values_of
from tests.support.s3 import s3, s3_server  # noqa: F401

pytestmark = pytest.mark.usefixtures("folder")

TABLES = {
    "Delta Lake": ("_delta_log/00000000000000000000.json", "year=1"),
    "Hudi": (".hoodie/hoodie.properties", "year=1"),
    "Iceberg": ("metadata/00001-a.metadata.json", "data/year=1"),
}


def write(log, data):
    for folder in (Path("lake/t", log).parent, Path("lake/t", data), Path("lake/t2")):
        folder.mkdir(parents=True, exist_ok=True)
    Path("lake/t", log).write_text("{}\n")
    for path in (f"lake/t/{data}/a.parquet", "lake/t2/a.parquet"):
        pyarrow.parquet.write_table(pyarrow.table({"n": [1]}), path)


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_a_table_is_refused_by_name_however_its_files_are_found(kind, place, request):
    log, data = TABLES[kind]
    write(log, data)
    root = "lake"
    if place == "bucket":
        bucket = request.getfixturevalue("s3")
        root = f"{bucket.url}/lake"
        for path in filter(Path.is_file, Path("lake").rglob("*")):
            bucket.put(str(path), path.read_bytes())
    for name in ("", "/t", "/t/", f"/t/{data}", f"/t/{data}/*.parquet", "/**/*.parquet"):
        with pytest.raises(peermr.Refused, match=f"lake/t is a table in {kind} format"):
            values_of(root + name)
    for name in ("/t2", "/t2/*.parquet", f"/t/{data}/a.parquet"):
        assert values_of(root + name) == [{"n": 1}]


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("archive", ["zip", "gztar"])
def test_so_is_one_in_an_archive(kind, archive):
    write(*TABLES[kind])
    with pytest.raises(peermr.PeermrError, match=f"{kind} format"):
        values_of(shutil.make_archive("t", archive, "lake/t"))


def test_its_log_and_its_bytes_can_still_be_read():
    write(*TABLES["Delta Lake"])
    assert values_of("lake/t/_delta_log", input_format="jsonl") == [{}]
    assert [data[:4] for data in values_of("lake/t", input_format="binary")] == [b"PAR1"]


def test_a_folder_named_metadata_makes_no_table():
    write("metadata/schema.json", "data")
    assert values_of("lake/t/data") == [{"n": 1}]
