import functools
import http.server
import random
import threading

import fsspec
import pytest

from peermr.errors import NodeError, Refused
from peermr.storage import ranges, urls
from peermr.storage.input.sources import is_visible, list_inputs, open_source
from tests.support.s3 import s3, s3_server  # noqa: F401

# ruff: noqa: F811

DATA = random.Random(0).randbytes(100_000)


def listed(s3, pattern):
    return [s.path.removeprefix(f"{s3.url}/") for s in list_inputs(f"{s3.url}/{pattern}")]


def test_listing_follows_the_rules_for_folders(s3):
    names = ["in/a/x", "in/a.txt", "in/b1", "in/b[1]", "in/c::d"]
    for name in [*names, "in/", "in/a/", "in/_SUCCESS", "in/.peermr/x/0.claim", "in2/y"]:
        s3.put(name, b"" if name.endswith("/") else name.encode())
    for pattern in ("in", "in/", "in/*", "in/**"):
        assert listed(s3, pattern) == names
    assert listed(s3, "") == [*names, "in2/y"]
    assert listed(s3, "in/b[1]") == ["in/b[1]"]
    assert listed(s3, "in/b[0-9]") == ["in/b1"]
    for name, source in zip(names, list_inputs(f"{s3.url}/in"), strict=True):
        with open_source(source) as file:
            assert file.read() == name.encode()
    for pattern in ("missing", "in/*.csv"):
        with pytest.raises(Refused, match=s3.bucket):
            listed(s3, pattern)


def test_a_listing_has_more_than_one_page_and_is_never_stale(s3):
    names = [f"in/{number:04}" for number in range(1010)]
    s3.put(names[0], b"x")
    assert listed(s3, "in") == names[:1]
    for name in names[1:]:
        s3.put(name, b"x")
    assert listed(s3, "in") == names


def test_an_object_replaced_between_two_ranges_is_noticed(s3, monkeypatch):
    monkeypatch.setattr(ranges, "READ_AHEAD_BYTES", 1000)
    s3.put("data", DATA)
    (source,) = list_inputs(f"{s3.url}/data")
    assert is_visible(source)
    with pytest.raises(NodeError, match=f"{source.path} has changed"), open_source(source) as file:
        file.seek(50_000)
        assert file.read(10) == DATA[50_000:50_010]
        s3.put("data", DATA[::-1])
        file.seek(0)
        file.read(10)
        pytest.fail("bytes of another object were read")
    assert not is_visible(source)


def test_an_http_server_is_an_input(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "data").write_bytes(DATA)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            (source,) = list_inputs(f"{url}/data?page=1")
            with open_source(source) as file:
                assert file.read() == DATA
            # This server ignores ranges, which must not pass for the bytes asked for.
            with open_source(source) as file:
                file.seek(50_000)
                assert file.read(10) == DATA[50_000:50_010]
            with pytest.raises(Refused, match="404"):
                list_inputs(f"{url}/missing")
        finally:
            server.shutdown()


def test_any_other_file_system_is_an_input():
    memory = fsspec.filesystem("memory")
    memory.pipe({"/urls-test/a": b"one", "/urls-test/b": b"two"})
    try:
        for pattern in ("memory://urls-test", "memory:///urls-test/*"):
            with open_source(list_inputs(pattern)[1]) as file:
                assert file.read() == b"two"
    finally:
        memory.rm("/urls-test", recursive=True)


@pytest.mark.parametrize(
    "url",
    [
        "s3://KEY:hunter2@bucket/x",
        "s3://KEY:a/hunter2@bucket/x",
        "ftp://me:hunter2@host/x",
        "https://hunter2@host/x",
        "https://host/x?a=1&X-Amz-Signature=hunter2",
        "https://host/x?access_token=hunter2",
    ],
)
def test_credentials_in_a_url_are_refused_and_not_repeated(url, monkeypatch):
    monkeypatch.setattr(urls, "file_system", lambda url: pytest.fail("the URL was used"))
    with pytest.raises(Refused, match="credentials") as refusal:
        list_inputs(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "url",
    [
        "s3://bucket/me@example/12:30",
        "http://host:8080/logo@2x?page=2",
        "http://[::1]:8080/a@b",
        "sftp://me@host:22/x",
    ],
)
def test_look_alikes_are_no_credentials(url):
    assert urls.refuse_credentials(url) is None
