"""The parts of a Parquet output are written once where they agree, and cast where they do not."""

import io

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import peermr
from peermr.engine import part_writing
from peermr.errors import InputError, JobFailed
from peermr.formats.interface import WriteOptions
from peermr.formats.outputs import PairWriter
from peermr.formats.parquet import writing
from peermr.storage.output.commit import OutputStore
from tests.formats.arrow.cells import any_columns, kept_columns
from tests.support.running import COPY, pairs_input, run

pytestmark = pytest.mark.usefixtures("folder")


def tables_of(tasks, **options):
    """Each task is a list of batches of rows. None if Parquet cannot hold them."""
    options, staged, tables = WriteOptions(**options), [], []
    try:
        for batches in tasks:
            writer = PairWriter((file := io.BytesIO()).write, "parquet", None, options)
            for rows in batches:
                writer.write([None] * len(rows), rows)
            staged.append((file, range(sum(map(len, batches))), writer.close()))
        schemas = [layout.schema for _, _, layout in staged]
        for file, rows, layout in staged:
            file.seek(0)
            own, part = layout.schema if layout.complete else None, io.BytesIO()
            writing.finish_part(file, rows, part.write, own, schemas, options)
            table = pq.read_table(part)
            tables.append((table.schema, table.to_string(preview_cols=9), len(table)))
    except InputError:
        return None
    return tables


@settings(max_examples=150)
@given(kept_columns | any_columns, st.integers(0, 6), st.integers(0, 6), st.booleans())
def test_a_part_that_is_cast_equals_one_made_from_a_draft(cells, one, other, in_folder):
    rows = [{"cell": cell, "lang": "de"} for cell in cells]
    one, other = sorted((one, other))
    tasks = [[rows[:one]], [rows[one:other], rows[other:]], [[{"extra": 1}]]]
    folder = "lang=de" if in_folder else ""
    assert tables_of(tasks, folder=folder) == tables_of(tasks, folder=folder, will_be_cut=True)


@pytest.fixture
def finished(monkeypatch):
    """The number of rows in each part that a finishing stage has handled."""
    finish, seen = part_writing._finish, []

    def noting(task, part, *rest):
        seen.append(part.records)
        return finish(task, part, *rest)

    monkeypatch.setattr(part_writing, "_finish", noting)
    return seen


def written(*tasks, job=COPY):
    inputs = [pairs_input([(None, row) for row in rows]) for rows in tasks]
    return run(job, *inputs, output_format="parquet", maps=len(tasks))


def test_parts_that_agree_need_no_finishing(finished):
    result = written([{"n": 1}], [{"n": 2}, {"n": None}])
    assert [pq.read_table(part)["n"].to_pylist() for part in result.parts] == [[1], [2, None]]
    assert list(result) == [(None, {"n": 1}), (None, {"n": 2}), (None, {"n": None})]
    assert finished == []


def test_folders_that_agree_need_none_either(finished):
    def by_language(_, row):
        peermr.emit(f"lang={row['lang']}", None, row)

    rows = [{"lang": "de", "n": 1}, {"lang": "en", "n": 2}]
    result = written(rows, rows, job=peermr.Job(mapper=by_language))
    table = pq.read_table(f"{result.output}/lang=en", partitioning=None)
    assert (table.to_pylist(), finished) == ([{"n": 2}, {"n": 2}], [])


def test_only_the_parts_that_differ_are_encoded_again(finished, monkeypatch):
    draft_of, cast = writing._Table.draft_of, []

    def noting(table, part):
        cast.append(pq.read_table(part).to_pylist())
        return draft_of(table, part)

    monkeypatch.setattr(writing._Table, "draft_of", noting)
    result = written([{"n": 0.5}], [{"n": 2}, {"n": 3}])
    assert [str(pq.read_schema(part).field("n").type) for part in result.parts] == ["double"] * 2
    assert (finished, cast) == ([1, 2], [[{"n": 2}, {"n": 3}]])


def test_a_part_that_reads_back_wrong_is_not_copied_into_the_output(monkeypatch):
    def spoiled(store, part):
        return io.BytesIO(bytes(part.size))

    monkeypatch.setattr(OutputStore, "open_part", spoiled)
    with pytest.raises(JobFailed, match="is damaged"):
        written([{"n": 1}], [])
