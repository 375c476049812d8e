"""Inputs on web servers of every habit."""

import gzip
import http.server
import io
import random
import re
import socket
import threading
from contextlib import suppress

import pyarrow
import pyarrow.parquet
import pytest

import peermr
from peermr.errors import NodeError, Refused
from peermr.storage import outages, ranges
from peermr.storage.input.sources import is_visible, list_inputs, open_source
from tests.storage.test_outages import Clock
from tests.support.running import values_of

DATA = random.Random(0).randbytes(100_000)


class Site(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Page)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.data, self.version = DATA, '"1"'
        self.habits = set()
        self.mishaps = []  # one for each of the next requests: a status, one with headers, or "cut"
        self.paths = []
        self.sent = []  # the size of each answer


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site, status, headers = self.server, 200, {"ETag": self.server.version}
        site.paths.append(self.path)
        mishap = site.mishaps.pop(0) if site.mishaps else None
        if isinstance(mishap, tuple):
            self.send_response_only(mishap[0])
            for header in {"Content-Length": 0, **mishap[1]}.items():
                self.send_header(*header)
            self.end_headers()
            return
        if isinstance(mishap, int):
            self.send_error(mishap)
            return
        body, accepts_gzip = site.data, "gzip" in self.headers.get("Accept-Encoding", "")
        if "always compresses" in site.habits or ("compresses" in site.habits and accepts_gzip):
            body, headers["Content-Encoding"] = gzip.compress(body, 1, mtime=0), "gzip"
        if "ranges" in site.habits and "Range" in self.headers:
            start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            if start >= len(body):
                self.send_error(416)
                return
            last = min(last, len(body) - 1)
            status, headers["Content-Range"] = 206, f"bytes {start}-{last}/{len(body)}"
            body = body[start : last + 1]
        if "no length" not in site.habits:
            headers["Content-Length"] = len(body)
        site.sent.append(len(body))
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body[: len(body) // 2] if mishap == "cut" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(ranges, "READ_AHEAD_BYTES", 30_000)
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.005,), daemon=True).start()
        yield site
        site.shutdown()


def read(source):
    with open_source(source) as file:
        return file.read()


def name_of(parameter):
    """A set's own order differs between processes, and parallel test runs must agree on names."""
    return "+".join(sorted(parameter)) if isinstance(parameter, set) else None


@pytest.mark.parametrize(
    ("habits", "can_be_split"),
    [
        ({"ranges"}, True),
        ({"ranges", "compresses"}, True),
        ({"ranges", "always compresses"}, False),
        ({"always compresses", "no length"}, False),
        ({"no length"}, False),
        (set(), False),
    ],
    ids=name_of,
)
def test_any_server_gives_the_files_bytes_through_errors_and_cuts(site, habits, can_be_split):
    site.habits, site.mishaps = habits, [503]
    (source,) = list_inputs(f"{site.url}/data?page=1")
    assert (source.size, source.seekable, is_visible(source)) == (len(DATA), can_be_split, True)
    site.mishaps = [503, "cut", 502, "cut"]
    assert read(source) == DATA
    with open_source(source) as file:
        for offset in (90_000, 5, 50_000):
            file.seek(offset)
            assert file.read(10) == DATA[offset : offset + 10]


@pytest.mark.parametrize("habits", [{"ranges"}, {"no length"}], ids=name_of)
def test_a_file_that_changes_is_never_read_as_the_old_one(site, habits):
    site.habits = habits
    (source,) = list_inputs(f"{site.url}/data")
    for site.data, site.version in [(DATA[::-1], '"2"'), (DATA + b"more", '"1"')]:
        with pytest.raises(NodeError, match="has changed"):
            read(source)


def test_an_empty_file_and_a_missing_one(site):
    site.habits, site.data = {"ranges"}, b""
    assert list(map(read, list_inputs(f"{site.url}/empty"))) == [b""]
    site.mishaps = [404]
    with pytest.raises(Refused, match="404"):
        list_inputs(f"{site.url}/missing")


def test_a_gz_file_that_is_sent_as_encoded_stays_compressed(site):
    site.habits = {"always compresses"}
    assert gzip.decompress(read(*list_inputs(f"{site.url}/data.gz"))) == DATA


def test_the_proxy_that_the_environment_names_is_used(site, monkeypatch):
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{nobody.getsockname()[1]}/data"
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", site.url)
        assert read(*list_inputs(url)) == DATA
    assert set(site.paths) == {url}


def test_an_address_that_has_never_answered_is_refused_without_the_long_wait(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(outages, "_FIRST_CONTACT_SECONDS", 0.0)
    with socket.socket() as nobody, pytest.raises(Refused) as refusal:
        nobody.bind(("127.0.0.1", 0))
        list_inputs(f"http://127.0.0.1:{nobody.getsockname()[1]}/data")
    assert "Connect call failed" in str(refusal.value)
    assert "does not answer" not in str(refusal.value)


@pytest.mark.parametrize(
    ("location", "asked"),
    [
        ("/cdn/a%2Fb%7e?name=UTF-8%27%27a.txt&Signature=x%3D+y",) * 2,
        ("/my file.txt?a=b c", "/my%20file.txt?a=b%20c"),
        ("/Zürich%27".encode().decode("latin-1"), "/Z%C3%BCrich%27"),
    ],
)
def test_a_redirect_is_followed_as_it_is_spelled(site, location, asked):
    site.habits, site.mishaps = {"ranges"}, [(302, {"Location": location})]
    assert list_inputs(f"{site.url}/data")[0].size == len(DATA)
    assert site.paths == ["/data", asked]


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(outages, "time", clock := Clock())
    monkeypatch.setattr(outages, "_not_before", {})
    return clock


@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": "40"},
        {"Retry-After": "Fri, 01 Mar 2019 10:00:40 GMT", "Date": "Fri, 01 Mar 2019 10:00:00 GMT"},
    ],
)
def test_a_task_waits_for_as_long_as_the_server_asks(site, clock, headers):
    site.habits = {"ranges"}
    (source,) = list_inputs(f"{site.url}/data")
    site.mishaps = [(429, headers)]
    with outages.task_patience(None):
        assert read(source) == DATA
    assert 40 <= clock.now < 41


def test_who_cannot_wait_gives_up_and_does_not_ask_again_early(site, clock):
    site.habits = {"ranges"}
    (source,) = list_inputs(f"{site.url}/data")
    site.mishaps, site.paths = [(503, {"Retry-After": "40"})], []
    assert (is_visible(source), is_visible(source), site.paths) == (False, False, ["/data"])
    clock.sleep(40)
    assert is_visible(source)


def test_a_wait_beyond_all_patience_is_refused_at_once_and_nonsense_is_passed_over(site, clock):
    site.mishaps = [(429, {"Retry-After": "3600"})]
    with pytest.raises(Refused, match="429, and it asks to be left for 3,600 s"):
        list_inputs(f"{site.url}/data")
    site.mishaps = [(429, {"Retry-After": "soon"})]
    assert list_inputs(f"{site.url}/data")[0].size == len(DATA)
    assert clock.now < 1


def parquet(rows, **options):
    numbers = random.Random(0).randbytes(8 * rows)
    column = pyarrow.Array.from_buffers(pyarrow.int64(), rows, [None, pyarrow.py_buffer(numbers)])
    table = pyarrow.table(dict.fromkeys("abcdef", column))
    pyarrow.parquet.write_table(table, file := io.BytesIO(), use_dictionary=False, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "make", "options", "share"),
    [
        ("a.parquet", lambda: parquet(100_000), {"maps": 1}, 1),
        ("a.parquet", lambda: parquet(100_000, row_group_size=25_000), {"columns": "b"}, 1 / 6),
        ("a.parquet", lambda: parquet(100_000, row_group_size=2000), {"maps": 16}, 1),
        ("small.parquet", lambda: parquet(40_000), {"maps": 8}, 1),
        ("a.txt", lambda: (b"x" * 999 + b"\n") * 3000, {"maps": 8}, 1),
    ],
)
def test_a_job_fetches_what_it_reads_about_once(
    site, monkeypatch, tmp_path, name, make, options, share
):
    monkeypatch.setattr(ranges, "READ_AHEAD_BYTES", 4 << 20)
    monkeypatch.chdir(tmp_path)
    site.habits, site.data = {"ranges"}, make()
    (tmp_path / name).write_bytes(site.data)
    assert values_of(f"{site.url}/{name}", **options) == values_of(name, **options)
    assert sum(site.sent) < (share + 0.2) * len(site.data)
    assert len(site.sent) < 80


def test_a_file_that_comes_only_whole_is_split_after_one_task_has_fetched_it(site, tmp_path):
    site.habits = set()
    site.data = b"a,b\n" + b'1,"x\n2,y"\n' * 500
    output, flags = tmp_path / "out", {"input_format": "csv", "output_format": "jsonl"}
    job = peermr.Job(mapper=lambda offset, row: [(offset, row["b"])])
    with peermr.connect(slots=2) as cluster:
        result = cluster.run(job, f"{site.url}/a.csv", output=output, maps=20, **flags)
    assert list(result) == [(4 + 10 * n, "x\n2,y") for n in range(500)]
    assert len(list(output.glob("part-*"))) == 20
    assert len(site.sent) < 10
