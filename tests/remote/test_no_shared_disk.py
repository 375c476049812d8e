"""Three machines that cannot see the client's files, with nothing going wrong."""

import json
import os
import random
import shutil
import sys
from hashlib import sha256

import pytest

import peermr
from peermr.net.remote import Remote
from peermr_protocol.records.spec import BLOCK_BYTES
from tests.remote.jobs import EXAMPLES, HeldJob, local_parts, write_books
from tests.support.chaos.checks import check_output
from tests.support.chaos.examples import write_corpus, write_site
from tests.support.command import finish, read_parts, staged, write
from tests.support.namespaces import needs_namespaces
from tests.support.nodes import wait_until

pytestmark = needs_namespaces

WORDCOUNT = EXAMPLES / "wordcount.py"


def test_examples_write_a_local_runs_bytes_and_upload_the_input_once(site, folder):
    books = write_books(folder / "books")
    for example in ("wordcount", "sort", "tfidf"):
        output = folder / example
        done = site.peermr("run", EXAMPLES / f"{example}.py", books, "-o", output, "-m4", "-r3")
        expected = local_parts(example, books, folder / f"{example}-here", maps=4, reducers=3)
        assert read_parts(output) == expected
        assert (output / "_SUCCESS").exists()
        assert staged(output) == []
        assert "they go as blocks" in done.stderr
        assert "of maps ran on a node that held their block" in done.stderr
        assert ("uploaded nothing" in done.stderr) == (example != "wordcount")


def test_the_corpus_pipeline_writes_a_sequential_runs_folders(site, folder):
    pytest.importorskip("pyarrow")
    write_corpus(folder / "corpus", files=4)
    command = ["run", EXAMPLES / "corpus.py", folder / "corpus", "-m4", "-r3", "-o"]
    assert "they go as blocks" in site.peermr(*command, folder / "out").stderr
    site.peermr(*command, folder / "here", "--sequential", env={"PEERMR_CLUSTER": ""})
    assert list((folder / "out").glob("lang=fr/*.parquet"))
    check_output(folder / "out", folder / "here", any_order=False)


def test_the_logs_pipeline_writes_the_bytes_of_a_run_on_one_machine(site, folder):
    pytest.importorskip("pyarrow")
    write_site(folder / "site", days=6)
    program = [sys.executable, EXAMPLES / "logs.py", folder / "site"]
    finish(site.launch(folder / "out.parquet", "--cluster", site.addresses, program=program))
    finish(site.launch(folder / "here.parquet", program=program))
    assert list((folder / "out.parquet").glob("country=n%2Fa/part*"))
    check_output(folder / "out.parquet", folder / "here.parquet", any_order=False)


def test_a_different_file_at_the_same_path_is_neither_read_nor_written(site, folder):
    ours = folder / "words.txt"
    ours.write_text("client\n")
    views = [node.view / folder.name for node in site.nodes]
    for view in views:
        (view / "out").mkdir(parents=True)
        (view / "words.txt").write_text("a node\n")
        shutil.copystat(ours, view / "words.txt")  # so it has the same size and time
    site.peermr("run", WORDCOUNT, ours, "-o", folder / "out")
    assert read_parts(folder / "out") == [b"client\t1\n"]
    for view in views:
        assert sorted(path.name for path in view.rglob("*")) == ["out", "words.txt"]


def test_a_chained_result_uploads_nothing(site, folder, monkeypatch):
    books = write_books(folder / "books")
    monkeypatch.setattr("tempfile.tempdir", str(folder))  # where results without an output go
    by_length = write(
        folder / "by_length.py",
        """
        def mapper(word, count):
            yield len(word), count

        def reducer(length, counts):
            yield length, sum(counts)
        """,
    )
    uploads = []
    put_blocks = Remote.put_blocks

    def counting(remote, address, blocks):
        uploads.extend(blocks)
        return put_blocks(remote, address, blocks)

    monkeypatch.setattr(Remote, "put_blocks", counting)

    with peermr.connect(site.addresses) as cluster:
        counts = cluster.run(WORDCOUNT, books, reducers=3)
        assert len(uploads) == 4
        lengths = cluster.run(by_length, counts)
        assert len(uploads) == 4
        assert sum(count for _, count in lengths) == 4 * 300 * 8


def test_shared_and_large_values_reach_jobs_and_calls_on_every_machine(site, no_links):
    large = bytes(range(256)) * 20_000
    with peermr.connect(site.addresses) as cluster:
        handle = cluster.share(list(range(1000)))

        def look(n):
            return handle.value[n] + large[n]

        expected = [2 * n for n in range(12)]
        assert list(cluster.map(look, range(12), maps=12)) == expected
        assert list(cluster.imap(look, range(12))) == expected


def test_wait_collects_a_detached_job(site, folder):
    books, output = write_books(folder / "books"), folder / "out"
    job = site.peermr("run", WORDCOUNT, books, "-o", output, "--detach").stdout.strip()
    site.await_job(job, lambda job: job.offer, "the nodes to offer their parts")
    assert not output.exists()
    assert f"job {job} has all its parts" in site.peermr("status").stdout
    assert json.loads(site.peermr("wait", job, "--json").stdout)["state"] == "succeeded"
    assert read_parts(output) == local_parts("wordcount", books, folder / "here")


def test_cancel_leaves_no_output(site, folder, tmp_path):
    books, output = write_books(folder / "books"), folder / "out"
    held = HeldJob("wordcount", folder, tmp_path)
    job = site.peermr("run", held.path, books, "-o", output, "--detach").stdout.strip()
    held.await_hold()
    assert "was cancelled" in site.peermr("cancel", job).stderr
    assert (output.exists(), staged(output)) == (False, [])
    for node in site.nodes:
        scratch = node.data_dir / "jobs" / job
        wait_until(lambda: not scratch.exists(), "the job's files to be removed")  # noqa: B023


def test_an_error_names_the_clients_file(site, folder):
    numbers = write(folder / "numbers.txt", "1\n0\n")
    job = write(folder / "invert.py", "def mapper(offset, line):\n    yield 1 / int(line), None\n")
    said = site.peermr("run", job, numbers, "-o", folder / "out", status=1).stderr
    assert "ZeroDivisionError" in said
    assert numbers in said
    assert staged(folder / "out") == []


def test_large_side_files_inputs_and_parts_span_blocks(site, folder):
    size = 2 * BLOCK_BYTES + 1000
    chance = random.Random(1)
    model = chance.randbytes(size)
    (folder / "model.bin").write_bytes(model)
    lines = b"".join(chance.randbytes(500).hex().encode() + b"\n" for _ in range(size // 1000))
    (folder / "lines.txt").write_bytes(lines)
    job = write(
        folder / "copy.py",
        """
        import hashlib, peermr

        FILES = ["model.bin"]

        def mapper_init():
            with open("model.bin", "rb") as model:
                peermr.count(hashlib.file_digest(model, "sha256").hexdigest())

        def mapper(offset, line):
            yield None, line
        """,
    )
    done = site.peermr("run", job, folder / "lines.txt", "-o", folder / "out", "-m2", "--json")
    assert json.loads(done.stdout)["counters"] == {sha256(model).hexdigest(): 2}
    assert b"".join(read_parts(folder / "out")) == lines
    assert os.path.getsize(folder / "out" / "part-00000") > BLOCK_BYTES
