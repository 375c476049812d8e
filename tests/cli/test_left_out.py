"""Whatever is left out or altered on purpose is counted in the summary, `--json` and `_SUCCESS`."""

import csv
import json
import re
import tarfile
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import peermr
from peermr.cli.output.to_json import job_json
from peermr.client.reporting.summary import summary_lines
from peermr.client.reporting.wordings import WORDINGS
from tests.support import command

COPY = """
INPUT_FORMAT = OUTPUT_FORMAT = "csv"

def mapper(offset, row):
    if row["kind"] == "saving":
        open(f".thumb-{row['id']}.png", "w").close()
    yield row["id"], row["text"]
"""
REDUCER = """
def reducer(id, texts):
    yield id, next(texts)
"""
NOTE_OF_ROW = {"empty": "empty_rows", "formula": "guarded_cells", "saving": "left_files"}

rows = st.lists(st.sampled_from(["plain", *NOTE_OF_ROW]), max_size=8)
files = st.tuples(st.sampled_from(["", "_", "."]), st.booleans(), rows)


@pytest.fixture(scope="module")
def cluster():
    with peermr.connect(slots=2) as cluster:
        yield cluster


def make_input(folder, files):
    """Returns the notes that the files should cause, and the ids of the rows that are read."""
    (data := folder / "data").mkdir()
    notes, ids = Counter(), []
    for number, (prefix, in_archive, kinds) in enumerate([("", False, ["plain"]), *files]):
        path = (folder if in_archive else data) / f"{prefix}{number}.csv"
        lines = ["id,kind,text"]
        for row, kind in enumerate(kinds):
            text = "=1+1" if kind == "formula" else "text"
            lines.append(",," if kind == "empty" else f"f{number}r{row},{kind},{text}")
        path.write_text("\n".join([*lines, ""]))
        if in_archive:
            with tarfile.open(data / f"{number}.tar", "w") as archive:
                archive.add(path, path.name)
        if prefix:
            notes["hidden_members" if in_archive else "hidden_files"] += 1
        else:
            notes.update(NOTE_OF_ROW[kind] for kind in kinds if kind != "plain")
            ids += [line.split(",")[0] for line in lines[1:] if line != ",,"]
    return notes, ids


def check(output, summary, printed_json, notes, ids):
    stored = json.loads((output / "_SUCCESS").read_text())
    for listed in (printed_json["notes"], stored["notes"]):
        assert {kind: note["count"] for kind, note in listed.items()} == notes
    for kind, wording in WORDINGS.items():
        start, _, end = map(re.escape, wording.sentence.partition("{}"))
        found = re.findall(rf"^  {start}(\d+) {wording.noun}s?{end}$", summary, re.MULTILINE)
        assert found == ([str(notes[kind])] if kind in notes else [])
    written = [row for part in output.glob("part-*") for row in csv.reader(part.open())]
    assert sorted(row[0] for row in written) == sorted(ids)
    assert sum(row[1].startswith("'") for row in written) == notes["guarded_cells"]


@settings(max_examples=12)
@given(st.lists(files, max_size=4), st.sampled_from([None, 1, 3]), st.sampled_from([None, 1, 3]))
@example([], None, None)
def test_the_counts_are_exact_however_the_job_is_cut(cluster, files, maps, reducers):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        notes, ids = make_input(folder, files)
        job = command.write(folder / "copy_rows.py", COPY + REDUCER * bool(reducers))
        output = folder / "out"
        status = cluster.run(
            job, folder / "data", output=output, maps=maps, reducers=reducers
        ).status
        check(
            output, "\n".join(summary_lines(status, has_output=True)), job_json(status), notes, ids
        )


@pytest.mark.parametrize("engine", [("--nodes", 2), ("--sequential",)])
def test_the_command_shows_every_kind_with_the_way_to_have_it_otherwise(folder, engine):
    kinds = ["plain", *NOTE_OF_ROW, "formula"]
    notes, ids = make_input(folder, [("", True, kinds), ("_", False, kinds), (".", True, kinds)])
    job = command.write("copy_rows.py", COPY)
    done = command.peermr("run", job, "data", "-o", "out", "--json", *engine)
    check(folder / "out", done.stderr, json.loads(done.stdout), notes, ids)
    for named in ("data/_2.csv", ".3.csv", "thumb-f1r3.png", "--raw-csv", "name it as an input"):
        assert named in done.stderr


def test_following_the_advice_leaves_nothing_to_report(cluster, folder):
    make_input(folder, [("_", False, ["formula"])])
    job = command.write("copy_rows.py", COPY)
    result = cluster.run(job, "data", "data/_1.csv", output="out", raw_csv=True)
    assert result.status.tally.notes == {}
    assert b"".join(command.read_parts("out")) == b"f0r0,text\nf1r0,=1+1\n"


def test_every_kind_that_the_source_counts_has_a_wording_and_is_in_the_reference():
    source = "".join(path.read_text() for path in Path(peermr.__file__).parent.rglob("*.py"))
    kinds = set(re.findall(r'\bnote\(\s*"(\w+)"', source))
    assert "hidden_files" in kinds
    assert kinds <= set(WORDINGS)
    reference = (Path(__file__).parents[2] / "docs/reference.md").read_text()
    assert [kind for kind in WORDINGS if f"`{kind}`" not in reference] == []


def test_a_note_for_the_start_is_said_before_the_job_runs_and_again_in_the_summary(folder):
    gate = command.Gate(folder)
    client = command.start("run", gate.job, command.write("rows.csv", "a\n"), *gate.flags)
    first_line = client.stderr.readline()
    gate.open()
    assert first_line.startswith("read 1 file as lines of text")
    assert f"\n  {first_line}" in command.finish(client).stderr
