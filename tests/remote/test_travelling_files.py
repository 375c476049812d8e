"""What a job needs of the client's files, on machines that cannot see them."""

import os
import sys

import pytest

import peermr
from tests.support.command import read_parts
from tests.support.engine import write_job
from tests.support.namespaces import needs_namespaces

pytestmark = needs_namespaces

SECRET = "s3cret-0123456789"


def test_what_the_import_opened_travels_and_is_never_stored_in_the_clear(site, folder):
    write_job(folder, SECRET, "conf.ini")
    write_job(folder, SECRET * 200_000, "model.bin")
    write_job(folder, "a\n", "in.txt")
    stores = [str(node.data_dir / name) for node in site.nodes for name in ("ledger", "blocks")]
    text = f"""
        import pathlib
        SMALL, LARGE = open("conf.ini").read(), open("model.bin").read()

        def mapper(offset, line):
            files = [file for store in {stores} for file in pathlib.Path(store).rglob("*")]
            stored = b"".join(file.read_bytes() for file in files if file.is_file())
            yield LARGE.count(SMALL), (len(stored) > len(LARGE), SMALL.encode() in stored)
        """
    job = write_job(folder, text)
    site.peermr("run", job, folder / "in.txt", "-o", folder / "out")
    assert read_parts(folder / "out") == [b"200000\t[true, false]\n"]


def test_functions_find_their_packages_data_and_may_save_no_file(site, folder, monkeypatch):
    write_job(folder, "the", "lib/stop/words/en.txt")
    text = """
        import pathlib
        from importlib import resources
        HERE = pathlib.Path(__file__).parent

        def words(_):
            places = HERE, pathlib.Path(__file__).parent, resources.files("stop")
            return [file.read_text() for place in places for file in place.glob("*/*.txt")]
        """
    write_job(folder, text, "lib/stop/__init__.py")
    monkeypatch.chdir(folder)
    for node in site.nodes:
        (node.view / folder.name).mkdir()  # another folder at the same path
    monkeypatch.syspath_prepend(folder / "lib")
    stop = __import__("stop")
    try:
        with peermr.connect(site.addresses) as cluster:
            assert list(cluster.map(stop.words, [0])) == [["the"] * 3]
            with pytest.raises(peermr.JobFailed, match="output_dir"):
                cluster.map(lambda name: os.mknod(name), ["thumb.png"])
    finally:
        del sys.modules["stop"]
