import importlib
import random
import re
from contextlib import suppress

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from peermr.errors import NodeError, Refused
from peermr.storage import ranges, urls
from peermr.storage.input.sources import is_visible, list_inputs, open_source
from peermr.storage.store_errors import StoreUnavailable
from tests.support.s3 import describe, s3, s3_server  # noqa: F401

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


def read(source):
    with open_source(source) as file:
        return file.read()


def test_an_object_with_a_folders_name_does_not_hide_the_folder(s3):
    for name in ("data", "data/sub", "data/sub_$folder$", "data/empty.txt"):
        s3.put(name, b"")
    for name in ("data/a.txt", "data/sub/b.txt", "both", "both/c.txt"):
        s3.put(name, b"x")
    for pattern in ("data", "data/", "dat?"):
        assert listed(s3, pattern) == ["data/a.txt", "data/empty.txt", "data/sub/b.txt"]
    assert listed(s3, "data/empty.txt") == ["data/empty.txt"]
    assert (listed(s3, "both"), listed(s3, "both/")) == (["both"], ["both/c.txt"])


def test_hidden_objects_are_named_once_for_each_folder(s3):
    for name in ("a", "_DSC1.jpg", "_tmp/x", "_tmp/y", "_SUCCESS", ".a.crc", ".peermr/o/0.claim"):
        s3.put(f"in/{name}", b"x")
    for pattern in ("in", "in/*"):
        hidden = []
        list_inputs(f"{s3.url}/{pattern}", hidden.append)
        assert hidden == [f"{s3.url}/in/_DSC1.jpg", f"{s3.url}/in/_tmp"]


def test_a_small_object_takes_one_request_which_is_repeated_if_it_must(s3):
    s3.put("in/a", b"data")
    (source,) = list_inputs(f"{s3.url}/in")
    requests = s3.watch()
    assert (read(source), requests) == (b"data", ["GET in/a"])
    failures = ["503 Slow Down"] * 20
    s3.server.intercept = lambda environ: failures.pop() if failures else None
    assert read(source) == b"data"


def test_silence_is_no_missing_input_and_no_reader_can_swallow_it(s3, no_patience):
    s3.put("a", b"data")
    (source,) = list_inputs(f"{s3.url}/a")
    s3.server.intercept = lambda environ: "500 Internal Server Error"
    with pytest.raises(Refused, match="does not answer"):
        list_inputs(source.path)
    with pytest.raises(StoreUnavailable), open_source(source) as file, suppress(Exception):
        file.read()


def test_a_public_bucket_needs_no_credentials_and_a_private_one_says_so(s3, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setattr(fsspec.get_filesystem_class("s3"), "_cache", {})
    s3.put("open/a", b"data")

    def let_strangers_see_only_what_is_open(environ):
        assert "HTTP_AUTHORIZATION" not in environ
        environ["HTTP_AUTHORIZATION"] = "Credential=a/20260101/us-east-1/s3/aws4_request"
        return None if "open" in describe(environ) else "403 Forbidden"

    s3.server.intercept = let_strangers_see_only_what_is_open
    assert list(map(read, list_inputs(f"{s3.url}/open"))) == [b"data"]
    with pytest.raises(Refused, match="set AWS_ACCESS_KEY_ID"):
        list_inputs(f"{s3.url}/closed")


def test_listed_files_keep_the_account_that_their_url_names(monkeypatch):
    class AzureLike(MemoryFileSystem):
        store, pseudo_dirs, root_marker = {}, [""], ""

        @classmethod
        def _strip_protocol(cls, path):
            return re.sub(r"^azurelike://(\w+)@[^/]+", r"\1", path).rstrip("/")

        @staticmethod
        def _get_kwargs_from_urls(url):
            assert "@account." in url
            return {}

    monkeypatch.setitem(
        importlib.import_module("fsspec.registry")._registry, "azurelike", AzureLike
    )
    AzureLike().pipe_file("box/in/a", b"data")
    root = "azurelike://box@account.example.net"
    for pattern in ("/in", "/in/a", "/in/*", ""):
        (source,) = list_inputs(root + pattern)
        assert (source.path, read(source)) == (f"{root}/in/a", b"data")


@pytest.mark.parametrize("chain", ["zip://a::b.zip", "tar://*.csv::b.zip", "simplecache::b.zip"])
def test_a_chain_of_urls_is_refused_with_what_to_give_instead(chain):
    with pytest.raises(Refused, match=r"give b\.zip itself"):
        list_inputs(chain)
