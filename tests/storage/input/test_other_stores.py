"""Inputs in stores other than S3, through stand-ins with the habits of their libraries."""

import gzip
import importlib
import random

import fsspec
import pytest

from peermr.errors import NodeError
from peermr.storage import ranges
from peermr.storage.input.sources import is_visible, list_inputs, open_source
from tests.support.running import values_of

TEXT = b"".join(b"line %d\n" % number for number in range(5000))


class Store(fsspec.AbstractFileSystem):
    """One folder, `in`. A listing and a look-up may describe an object differently."""

    protocol, cachable = "store", False

    def ls(self, path, detail=True, **options):
        found = [self._described(name, self.listed) for name in self.objects]
        return found if detail else [details["name"] for details in found]

    def info(self, path, **options):
        if (name := self._strip_protocol(path)) == "in":
            return {"name": name, "type": "directory", "size": 0}
        if name not in self.objects:
            raise FileNotFoundError(path)
        return self._described(name, self.looked_up or self.listed)

    def _described(self, name, further):
        return {"name": name, "type": "file", "size": len(self.objects[name]), **further}

    def _open(self, path, mode="rb", **options):
        return StoredFile(self, path)

    def cat_file(self, path, **options):
        return self.objects[self._strip_protocol(path)]


class StoredFile(fsspec.spec.AbstractBufferedFile):
    def _fetch_range(self, start, end):
        self.fs.sent.append(len(data := self.fs.objects[self.path][start:end]))
        return data


def register(monkeypatch, kind):
    monkeypatch.setitem(importlib.import_module("fsspec.registry")._registry, kind.protocol, kind)


@pytest.fixture
def store(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    state = {"objects": {"in/a": TEXT}, "listed": {}, "looked_up": {}, "sent": []}
    kind = type("Store", (Store,), state)
    register(monkeypatch, kind)
    return kind


def read(source):
    with open_source(source) as file:
        return file.read()


def test_each_byte_is_fetched_once(store, monkeypatch):
    monkeypatch.setattr(ranges, "READ_AHEAD_BYTES", 30_000)
    store.objects["in/a"] = data = random.Random(0).randbytes(100_000)
    assert read(*list_inputs("store://in")) == data
    assert sum(store.sent) == len(data)


def test_an_etag_is_the_same_with_quotes_and_without(store):
    store.listed, store.looked_up = {"etag": "0x8D"}, {"etag": '"0x8D"'}
    (source,) = list_inputs("store://in")
    assert read(source) == TEXT
    store.looked_up = {"etag": '"0x8E"'}
    assert not is_visible(source)


@pytest.mark.parametrize("field", ["blob_id", "xet_hash"])
def test_a_file_on_the_hub_is_pinned_by_its_content_and_not_by_a_kept_listing(
    store, monkeypatch, field
):
    class Hub(store):
        protocol = "hf"

        def info(self, path, refresh=False, expand_info=False):
            current = {field: versions[-1] if expand_info else None}
            return super().info(path) | (current if refresh else {})

    register(monkeypatch, Hub)
    versions = ["1"]
    store.listed = {"blob_id": None, "xet_hash": None, field: "1"}
    (source,) = list_inputs("hf://in")
    assert read(source) == TEXT
    versions.append("2")
    with pytest.raises(NodeError, match="has changed"):
        read(source)


@pytest.mark.parametrize("name", ["in/a.txt", "in/a.txt.gz"])
@pytest.mark.parametrize(
    "encoding", [{"contentEncoding": "gzip"}, {"content_settings": {"content_encoding": "gzip"}}]
)
def test_an_object_that_its_store_decompresses_is_read_whole(store, name, encoding):
    store.objects = {name: TEXT}
    store.listed = {"size": len(gzip.compress(TEXT)), "generation": "1", **encoding}
    assert values_of("store://in", maps=4) == TEXT.decode().splitlines()
    assert values_of(f"store://{name}", input_format="binary") == [TEXT]
