"""Real nodes that read and write S3 and read HTTP, all on loopback."""

# ruff: noqa: F811

import json
import os
import re
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from werkzeug import Request
from werkzeug.serving import make_server
from werkzeug.utils import send_from_directory

from tests.remote.jobs import EXAMPLES, HeldJob, local_parts, write_books
from tests.support.command import finish, peermr, read_parts, start
from tests.support.namespaces import needs_namespaces
from tests.support.network import seeing
from tests.support.nodes import PATIENCE_SECONDS, ProcessCluster
from tests.support.s3 import s3, s3_server  # noqa: F401

WORDCOUNT = EXAMPLES / "wordcount.py"


def put_books(s3, books):
    for book in books.iterdir():
        s3.put(f"books/{book.name}", book.read_bytes())
    return f"{s3.url}/books"


def parts_on(s3, output):
    return [s3.get(key) for key in s3.keys(f"{output}/part-")]


def test_s3_to_s3_survives_a_kill_during_publishing(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", key_id := f"id-{os.urandom(8).hex()}")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", secret := f"secret-{os.urandom(8).hex()}")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    books = write_books(tmp_path / "books")
    publishing, killed = threading.Event(), threading.Event()
    publisher_ports, parts_before_success = [], []

    def stall_the_last_part(environ):
        target = environ["REQUEST_METHOD"], environ["PATH_INFO"].removeprefix(f"/{s3.bucket}/")
        if target == ("PUT", "out/_SUCCESS"):
            parts_before_success.append(len(parts_on(s3, "out")))
        if target == ("PUT", "out/part-00002") and not publishing.is_set():
            publisher_ports.append(int(environ["REMOTE_PORT"]))
            publishing.set()
            killed.wait(PATIENCE_SECONDS)
            return "503 Service Unavailable"
        return None

    s3.server.intercept = stall_the_last_part
    with ProcessCluster(tmp_path) as cluster:
        nodes = cluster.start(2, log_level="debug")
        flags = ("-o", f"{s3.url}/out", "-m4", "-r3", "--cluster", cluster.addresses)
        client = start("run", WORDCOUNT, put_books(s3, books), *flags)
        assert publishing.wait(PATIENCE_SECONDS), finish(client)
        (publisher,) = [node for node in nodes if publisher_ports[0] in local_ports(node)]
        publisher.close()
        assert s3.keys("out/_SUCCESS") == []
        killed.set()
        done = finish(client)
    assert parts_before_success == [3]
    assert parts_on(s3, "out") == local_parts(
        "wordcount", books, tmp_path / "here", maps=4, reducers=3
    )
    assert len(json.loads(s3.get("out/_SUCCESS"))["parts"]) == 3
    assert {Path(key).suffix for key in s3.keys(".peermr/")} == {".claim", ".decision"}
    assert "as blocks" not in done.stderr

    # The killed node's folder still holds the job's spec.
    assert list((publisher.data_dir / "ledger" / "specs").iterdir())
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    for data in [*written, *map(s3.get, s3.keys()), (done.stdout + done.stderr).encode()]:
        assert not re.search(f"{key_id}|{secret}".encode(), data)


def local_ports(node):
    processes = [psutil.Process(node.pid), *node.descendants()]
    ports = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            ports.update(connection.laddr.port for connection in process.net_connections("tcp"))
    return ports


@needs_namespaces
def test_local_input_goes_to_s3_and_back(s3, tmp_path):
    home, view = tmp_path / "home", tmp_path / "view"
    home.mkdir()
    view.mkdir()
    books = write_books(home / "books")
    expected = local_parts("sort", books, tmp_path / "here", reducers=2)
    with ProcessCluster(tmp_path) as cluster:
        cluster.start(1, prefix=seeing({home: view}))
        sort = ("run", EXAMPLES / "sort.py", "-r2", "--cluster", cluster.addresses)
        assert "as blocks" in peermr(*sort, books, "-o", f"{s3.url}/out").stderr
        assert parts_on(s3, "out") == expected
        assert "as blocks" not in peermr(*sort, f"{s3.url}/out", "-o", home / "back").stderr
    assert b"".join(read_parts(home / "back")) == b"".join(expected)
    assert list(view.iterdir()) == []


def test_many_objects_are_not_asked_for_one_by_one_before_the_job_starts(s3, tmp_path):
    for number in range(1100):
        s3.put(f"many/{number:04}.txt", b"word\n")
    requests = []
    s3.server.intercept = lambda environ: requests.append(environ["PATH_INFO"])
    with ProcessCluster(tmp_path) as cluster:
        cluster.start(1, slots=0)
        flags = ("-o", tmp_path / "out", "--detach", "--cluster", cluster.addresses)
        peermr("run", WORDCOUNT, f"{s3.url}/many", *flags)
    assert len(requests) < 100


def test_the_client_uploads_what_a_node_may_not_read(s3, tmp_path):
    books = write_books(tmp_path / "books")
    s3.server.intercept = lambda environ: (
        "403 Forbidden" if "stranger" in environ.get("HTTP_AUTHORIZATION", "") else None
    )
    with ProcessCluster(tmp_path) as cluster:
        cluster.start(1, env={**os.environ, "AWS_ACCESS_KEY_ID": "stranger"})
        flags = ("-o", f"{s3.url}/out", "--cluster", cluster.addresses)
        assert "as blocks" in peermr("run", WORDCOUNT, put_books(s3, books), *flags).stderr
    assert parts_on(s3, "out") == local_parts("wordcount", books, tmp_path / "here")


def test_an_object_replaced_mid_job_fails_the_job(s3, tmp_path):
    books = put_books(s3, write_books(tmp_path / "books"))
    held = HeldJob("wordcount", tmp_path, tmp_path)
    client = start("run", held.path, books, "-o", tmp_path / "out", "-m4")
    held.await_hold()
    s3.put("books/book-3.txt", s3.get("books/book-3.txt").upper())
    held.release()
    assert f"{books}/book-3.txt has changed" in finish(client, status=1).stderr
    assert not (tmp_path / "out").exists()


@pytest.fixture
def web(tmp_path):
    """A server of the folder `books`, which notes the ranges that it is asked for."""
    ranges = []

    @Request.application
    def serve(request):
        ranges.append(request.headers.get("Range"))
        return send_from_directory(tmp_path / "books", request.path[1:], request.environ)

    server = make_server("127.0.0.1", 0, serve, threaded=True)
    threading.Thread(target=server.serve_forever).start()
    yield f"http://127.0.0.1:{server.server_port}", ranges
    server.shutdown()


def test_an_http_input_is_split_and_read_by_ranges(web, tmp_path):
    url, ranges = web
    book = write_books(tmp_path / "books") / "book-0.txt"
    peermr("run", WORDCOUNT, f"{url}/{book.name}", "-o", tmp_path / "out", "-m3")
    assert read_parts(tmp_path / "out") == local_parts("wordcount", book, tmp_path / "here", maps=3)
    assert any(asked and not asked.startswith("bytes=0-") for asked in ranges)
