"""A worker's own folder goes with the job, so a task may leave no new file in it."""

import pytest

from tests.job.workers import packed_file, run_on_workers
from tests.support.engine import run, write_job


def job_that(folder, statement, top=""):
    write_job(folder, "side", "side.txt")
    text = f"import os, pathlib\nFILES = ['side.txt']\n{top}\ndef mapper(key, line):\n {statement}"
    return write_job(folder, text)


@pytest.mark.parametrize(
    ("statement", "name"),
    [
        ("open('a.png', 'w').close()", "a.png"),
        ("os.makedirs('thumbs'); os.system('touch thumbs/a.png')", "thumbs/a.png"),
        ("pathlib.Path(__file__).with_name('a.png').touch()", "a.png"),
        ("os.mkdir('../plots'); open('../plots/a.png', 'w').close()", "../plots/a.png"),
        ("os.rename('side.txt', 'done.txt')", "done.txt"),
    ],
)
def test_a_new_file_fails_the_job_with_no_retry(tmp_path, statement, name):
    failure = run(job_that(tmp_path, statement), "a").failure
    assert failure.blame == "input"
    assert all(word in failure.message for word in (repr(name), "output_dir", "tempfile"))


@pytest.mark.parametrize(
    ("top", "statement", "noted"),
    [
        ("", "open('a', 'w').close(); os.remove('a'); os.mkdir('empty')", None),
        ("", "os.mkdir('.cache'); open('.cache/a', 'w').close()", ".cache/a"),
        ("LOG = 'job.log'; open(LOG, 'w').close()", "pathlib.Path(LOG).write_text('a')", "job.log"),
    ],
)
def test_what_is_hidden_or_was_made_while_loading_is_only_noted(tmp_path, top, statement, noted):
    ran = run(job_that(tmp_path, statement, top), "a")
    assert ran.pairs == []
    notes = ran.verdict.tally.notes
    assert {kind: note.examples for kind, note in notes.items()} == (
        {"left_files": (noted,)} if noted else {}
    )


def test_no_other_worker_sees_a_change(tmp_path):
    statement = (
        "side = pathlib.Path('side.txt'); yield key, side.read_text(); side.write_text(line)"
    )
    job, packed = packed_file(job_that(tmp_path / "jobs", statement))
    parts = run_on_workers(job, packed, ["a", "b"], [([0], None), ([1], None)])
    assert parts == [[(0, "side")], [(0, "side")]]
