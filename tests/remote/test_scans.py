"""Inputs that are scanned before their maps begin: with no shared disk, on S3, and under faults."""

# ruff: noqa: F811

import gzip

from peermr.formats.unpacking.files import LOOKED_THROUGH_BYTES
from tests.remote.jobs import EXAMPLES, local_parts, write_books
from tests.support.command import peermr, read_parts, write
from tests.support.gated import GatedCluster, GatedJob
from tests.support.namespaces import needs_namespaces
from tests.support.reading import archive_of
from tests.support.s3 import s3, s3_server  # noqa: F401

WORDCOUNT = EXAMPLES / "wordcount.py"


@needs_namespaces
def test_with_no_shared_disk(site, folder):
    cell = "2,not a row\n" * 999
    rows = LOOKED_THROUGH_BYTES // len(cell) + 1
    text = ("n,text\n" + "".join(f'{n},"{cell}"\n' for n in range(rows))).encode()
    files = {"a.csv": text, "b.csv.gz": gzip.compress(text), "c.tar": archive_of({"d.csv": text})}
    job = write(folder / "job.py", "def mapper(offset, row):\n    yield row['n'], offset\n")
    starts = [text.index(f'\n{n},"'.encode()) + 1 for n in range(rows)]
    for name, data in files.items():
        (folder / name).write_bytes(data)
        flags = ("--input-format", "csv", "-m7", "-o", output := folder / f"{name}-out")
        assert "they go as blocks" in site.peermr("run", job, folder / name, *flags).stderr
        parts = read_parts(output)
        assert len(parts) == 7
        assert b"".join(parts).decode() == "".join(f"{n}\t{at}\n" for n, at in enumerate(starts))


def test_a_gz_on_s3_is_fetched_by_one_task_and_its_copy_is_removed(s3, tmp_path):
    books = write_books(tmp_path / "books", books=1, lines=30_000)
    s3.put("in.gz", data := gzip.compress((books / "book-0.txt").read_bytes()))
    fetched = []

    def count(environ):
        if environ["REQUEST_METHOD"] == "GET" and environ["PATH_INFO"].endswith("in.gz"):
            first, last = environ["HTTP_RANGE"].removeprefix("bytes=").split("-")
            fetched.append(int(last) + 1 - int(first))

    s3.server.intercept = count
    flags = ("-o", f"{s3.url}/out", "-m8", "-r1", "--sequential")
    peermr("run", WORDCOUNT, f"{s3.url}/in.gz", *flags)
    assert [s3.get("out/part-00000")] == local_parts("wordcount", books, tmp_path / "o", reducers=1)
    assert not [key for key in s3.keys("") if key.endswith(".part")]
    assert len(data) <= sum(fetched) <= 3 * len(data)  # the client looks twice at its first 4 MB


def test_a_gz_fills_the_slots_and_outlives_the_coordinator_and_damage_to_its_copy(tmp_path):
    with GatedCluster(tmp_path) as cluster, GatedJob(tmp_path, cluster) as job:
        cluster.start(3)
        job.input.write_bytes(gzip.compress(job.input.read_bytes()))
        job.hold("map")
        job.submit(9, 2)
        assert len({each.node for each in job.await_arrivals("map", 3)}) == 3
        (copy,) = (tmp_path / ".peermr").rglob("*.part")
        data = bytearray(copy.read_bytes())
        data[100] ^= 1
        copy.write_bytes(data)
        cluster.coordinator().kill()
        job.release()
        status = job.finish()
    assert (status.maps.total, status.tally.input_records) == (9, 600)
    assert status.tally.input_bytes == job.input.stat().st_size
