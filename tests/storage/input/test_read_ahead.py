import itertools
import os
import resource
import threading
from types import SimpleNamespace

import pytest

from peermr.errors import NodeError
from peermr.storage.input.read_ahead import AT_ONCE, ReadAhead
from peermr.storage.input.sources import list_inputs
from tests.support.s3 import describe, s3, s3_server  # noqa: F401

# ruff: noqa: F811


def test_small_objects_are_fetched_once_each_and_together_and_a_change_is_still_noticed(s3):
    names = [f"in/{number:02}" for number in range(AT_ONCE + 3)]
    for name in names:
        s3.put(name, name.encode())
    *sources, changed = list_inputs(f"{s3.url}/in")
    s3.put(names[-1], b"other")
    requests, together = [], threading.Barrier(AT_ONCE, timeout=60)

    def meet(environ):
        requests.append(request := describe(environ))
        if request.removeprefix("GET ") in names[1 : AT_ONCE + 1]:
            together.wait()

    s3.server.intercept = meet
    ahead = ReadAhead("job", [*sources, changed], None)
    for name, source in zip(names, sources, strict=False):
        with ahead.open(source) as file:
            assert file.read() == name.encode()
    with pytest.raises(NodeError, match="has changed"), ahead.open(changed) as file:
        file.read()
    assert sorted(requests) == [f"GET {name}" for name in [*names, names[-1]]]
    assert not together.broken


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="this system takes no hints")
@pytest.mark.parametrize(("disk_reads", "hints"), [(0, 0), (8, 3)])
def test_later_files_are_hinted_at_once_the_disk_is_read(tmp_path, monkeypatch, disk_reads, hints):
    for number in range(5):
        (tmp_path / str(number)).write_text("a")
    sources, hinted, counts = list_inputs(str(tmp_path)), [], itertools.count(0, disk_reads)
    monkeypatch.setattr(resource, "getrusage", lambda _: SimpleNamespace(ru_inblock=next(counts)))
    monkeypatch.setattr(os, "posix_fadvise", lambda *arguments: hinted.append(arguments))
    ahead = ReadAhead("job", sources, None)
    for source in sources:
        with ahead.open(source) as file:
            assert file.read() == b"a"
    assert len(hinted) == hints
