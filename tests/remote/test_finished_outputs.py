"""Outputs that nodes write and read back with no disk in common with the client."""

import pyarrow.parquet

import peermr
from tests.support.namespaces import needs_namespaces

pytestmark = needs_namespaces


def test_csv_reads_back_and_parquet_parts_agree(site, folder):
    (folder / "in.txt").write_text("@ann\nbob\n")
    numbered = peermr.Job(mapper=lambda offset, line: [(line, offset or "")])
    typed = peermr.Job(mapper=lambda _, row: [(row["column_1"], {"at": row["column_2"] or None})])

    with peermr.connect(site.addresses) as cluster:
        table = cluster.run(numbered, folder / "in.txt", output=folder / "table.csv", maps=2)
        result = cluster.run(typed, table, output=folder / "typed.parquet", maps=2)
    assert len(result.parts) == 2
    rows = pyarrow.parquet.read_table(result.output).to_pylist()
    assert rows == [{"key": "@ann", "at": None}, {"key": "bob", "at": "5"}]
