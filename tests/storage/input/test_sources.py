import os
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from peermr.errors import NodeError, Refused
from peermr.storage.blocks import BlockStore
from peermr.storage.input.sources import is_visible, list_inputs, open_source, pin
from tests.storage.helpers import publish

NAMES = ["a/x.txt", "a/y/z.txt", "a.txt", "b1.txt", "b[1].txt", "empty"]
HIDDEN = ["_SUCCESS", ".hidden", "_temporary/t.txt", "a/.git/g.txt", "a/_log.txt"]


@pytest.fixture(autouse=True)
def tree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in NAMES + HIDDEN:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("" if name == "empty" else name)


def listed(pattern):
    return [os.path.relpath(source.path) for source in list_inputs(pattern)]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (".", NAMES),
        ("*", NAMES),
        ("**", NAMES),
        ("**/*.txt", NAMES[:-1]),
        ("a/", NAMES[:2]),
        ("b[1].txt", ["b[1].txt"]),
        ("b[0-9].txt", ["b1.txt"]),
        ("_SUCCESS", ["_SUCCESS"]),
        ("_temporary/*", ["_temporary/t.txt"]),
        ("a/_*", ["a/_log.txt"]),
        ("a/../a.txt", ["a.txt"]),
        ("file://{cwd}/a", NAMES[:2]),
        ("~/a.*", ["a.txt"]),
    ],
)
def test_listing(pattern, expected, monkeypatch):
    monkeypatch.setenv("HOME", os.getcwd())
    assert listed(pattern.format(cwd=os.getcwd())) == expected


def test_one_jobs_output_is_the_next_ones_input():
    publish("results/out", "job", b"a", b"b")
    for pattern in ("results", "results/out", "results/out/*"):
        assert listed(pattern) == ["results/out/part-00000", "results/out/part-00001"]


def test_linked_folders_are_followed_but_not_round_a_loop():
    os.symlink("..", "a/y/up")
    os.symlink("y", "a/z")
    assert listed("a") == ["a/x.txt", "a/y/z.txt", "a/z/z.txt"]


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("missing", "missing does not exist"),
        ("", "does not exist"),
        ("*.csv", "matches no files"),
        ("nothing", "holds no files"),
        ("pipe", "not a regular file"),
        ("broken", "broken/link: No such file"),
        ("nonsense://x", "Protocol not known"),
    ],
)
def test_refusals_name_their_cause(pattern, cause):
    os.mkdir("nothing")
    os.mkfifo("pipe")
    os.mkdir("broken")
    os.symlink("gone", "broken/link")
    with pytest.raises(Refused, match=cause):
        list_inputs(pattern)


def grow(path):
    with open(path, "a") as file:
        file.write("more")


def replace_with_a_twin(path):
    before = os.stat(path)
    Path("twin").write_text("x" * before.st_size)
    os.utime("twin", ns=(before.st_atime_ns, before.st_mtime_ns))
    os.replace("twin", path)


@pytest.mark.parametrize("change", [grow, replace_with_a_twin, os.unlink])
def test_a_change_is_noticed_before_and_after_reading(change):
    source = pin("a.txt")
    assert is_visible(source)
    with pytest.raises(NodeError, match=r"a\.txt"), open_source(source) as file:
        assert file.read() == b"a.txt"
        change("a.txt")
    assert not is_visible(source)
    with pytest.raises(NodeError, match=r"a\.txt"), open_source(source):
        pytest.fail("a changed file was opened")


def test_a_change_explains_the_readers_error_and_otherwise_that_error_passes():
    source = pin("a.txt")
    with pytest.raises(PermissionError), open_source(source):
        raise PermissionError
    with pytest.raises(NodeError, match="has changed"), open_source(source):
        grow("a.txt")
        raise EOFError


def test_a_source_with_blocks_never_reads_a_file_at_its_path():
    store = BlockStore("blocks")
    source = msgspec.structs.replace(pin("a.txt"), blocks=(store.put(b"block"),))
    with open_source(source, store.path) as file:
        assert file.read() == b"block"


def test_local_storage_imports_nothing_heavy():
    code = (
        "import sys, peermr.storage.output.claims, peermr.storage.input.sources\n"
        "print(sorted({'asyncio', 'fsspec', 'psutil'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (".", [".hidden", "_temporary", "a/_log.txt"]),
        ("*", [".hidden", "_temporary", "a/_log.txt"]),
        ("**/*.txt", ["_temporary", "a/_log.txt"]),
        ("a/_*", []),
    ],
)
def test_what_is_left_out_for_its_name_is_told_unless_it_is_bookkeeping(pattern, expected):
    hidden = []
    list_inputs(pattern, hidden.append)
    assert sorted(map(os.path.relpath, hidden)) == expected
