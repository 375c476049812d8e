"""Inputs on web servers of every habit."""

import gzip
import http.server
import random
import re
import socket
import threading
from contextlib import suppress

import pytest

from peermr.errors import NodeError, Refused
from peermr.storage import outages, ranges
from peermr.storage.input.sources import is_visible, list_inputs, open_source

DATA = random.Random(0).randbytes(100_000)


class Site(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Page)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.data, self.version = DATA, '"1"'
        self.habits = set()
        self.mishaps = []  # one for each of the next requests: a status, or "cut"
        self.paths = []


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        site, status, headers = self.server, 200, {"ETag": self.server.version}
        site.paths.append(self.path)
        mishap = site.mishaps.pop(0) if site.mishaps else None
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
