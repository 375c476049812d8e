"""The user's own code travels, wherever it lies, and wins over a node's copy."""

import os
import sys
from importlib.util import spec_from_file_location

import pytest

from peermr.errors import Refused
from tests.job.workers import packed_file, run_on_workers
from tests.support.command import peermr
from tests.support.engine import write_job
from tests.support.nodes import ProcessCluster

UTIL = """
    from pathlib import Path
    from .deep import VERSION

    def late():
        from . import lazy
        return lazy.VERSION

    def table():
        return (Path(__file__).parent / "table.txt").read_text()
    """


def write_project(root, version, *, regular=True):
    for name in ("proj/deep.py", "proj/lazy.py", "proj/plugins/en.py", "single.py"):
        write_job(root, f"VERSION = {version!r}", name)
    for name in ("proj/table.txt", "proj/.secret"):
        write_job(root, version, name)
    write_job(root, UTIL, "proj/util.py")
    for name in ("proj", "proj/jobs", "proj/plugins") if regular else ("proj/plugins",):
        write_job(root, "", f"{name}/__init__.py")
    return root


def run_everywhere(tmp_path, job, packed):
    """On a node with an older copy, one with the same, and one with none."""
    (tmp_path / "client").rename(tmp_path / "out-of-sight")
    old, new = write_project(tmp_path / "old", "old"), write_project(tmp_path / "same", "new")
    parts = run_on_workers(job, packed, ["en"] * 3, [([0], old), ([1], new), ([2], None)])
    assert parts.notes == {}
    return [value for [(_, value)] in parts]


def job_text(top, value):
    return f"{top}\ndef mapper(key, line): yield key, {value}"


@pytest.mark.parametrize("regular", [True, False])
@pytest.mark.parametrize(
    ("top", "value"),
    [
        ("import proj.util", "proj.util.VERSION"),
        ("from proj.util import late", "late()"),
        ("from proj import util", "util.table()"),
        ("def f():\n  import single\n  return single.VERSION", "f()"),
        ("import importlib, proj", "importlib.import_module('proj.plugins.' + line).VERSION"),
        ("import importlib", "importlib.import_module('single').VERSION"),
    ],
)
def test_modules_from_the_import_path_travel(tmp_path, top, value, regular):
    root = write_project(tmp_path / "client", "new", regular=regular)
    job, packed = packed_file(write_job(tmp_path, job_text(top, value), "jobs/job.py"), root)
    assert run_everywhere(tmp_path, job, packed) == ["new"] * 3
    assert not any("secret" in name for name in packed[0].files)


@pytest.mark.parametrize(
    "top",
    [
        "from ..util import late",
        "import sys, pathlib\nsys.path.insert(0, str(pathlib.Path(__file__).parents[2]))\n"
        "from proj.util import late",
    ],
)
def test_a_job_file_inside_a_package_reaches_the_rest_of_it(tmp_path, top):
    root = write_project(tmp_path / "client", "new")
    job, packed = packed_file(write_job(root, job_text(top, "late()"), "proj/jobs/job.py"))
    assert run_everywhere(tmp_path, job, packed) == ["new"] * 3


def test_an_editable_install_with_a_finder_of_its_own_travels(tmp_path, monkeypatch):
    root = write_project(tmp_path / "client", "new")
    (root / "proj").rename(root / "src")

    class Finder:
        def find_spec(name, path, target=None):
            if name == "proj":
                return spec_from_file_location(name, root / "src" / "__init__.py")
            return None

    with monkeypatch.context() as patch:
        patch.setattr(sys, "meta_path", [*sys.meta_path, Finder])
        path = write_job(tmp_path, job_text("from proj.util import late", "late()"), "jobs/job.py")
        job, packed = packed_file(path)
    assert run_everywhere(tmp_path, job, packed) == ["new"] * 3


def test_a_module_still_finds_what_lies_around_an_identical_copy(tmp_path):
    root = tmp_path / "client"
    write_job(root, "", "proj/__init__.py")
    write_job(root, "import pathlib\nHOME = pathlib.Path(__file__).parents[1]", "proj/paths.py")
    write_job(root, "weights", "models/large.bin")
    text = job_text("from proj.paths import HOME", "(HOME / 'models/large.bin').read_text()")
    job, packed = packed_file(write_job(tmp_path, text, "jobs/job.py"), root)
    assert run_on_workers(job, packed, ["a"], [([0], root)]) == [[(0, "weights")]]


@pytest.mark.parametrize("place", ["client", "jobs"])
@pytest.mark.parametrize("nodes_size", [None, 5])
def test_a_package_is_whole_whatever_its_size_and_the_nodes_copy(tmp_path, place, nodes_size):
    def write(root, size):
        files = "resources.files('proj').rglob('*.txt')"
        total = f"sum(len(file.read_text()) for file in {files})"
        text = f"from importlib import resources\ndef size(): return {total}"
        write_job(root, text, "proj/__init__.py")
        for name in ("lists/a.txt", "lists/.b.txt", "env/pyvenv.cfg", "env/c.txt"):
            write_job(root, "x", f"proj/{name}")
        write_job(root, "x" * size, "proj/lists/large.txt")
        return root

    path = write_job(tmp_path, job_text("import proj", "proj.size()"), "jobs/job.py")
    job, packed = packed_file(path, write(tmp_path / place, 3 << 20))
    assert [name.rpartition("/")[2] for name in packed[1]] == ["large.txt"]
    (tmp_path / place / "proj/lists/a.txt").write_text("edited after the job was packed")
    workers = [([0], nodes_size and write(tmp_path / "node", nodes_size))]
    assert run_on_workers(job, packed, ["a"], workers) == [[(0, (3 << 20) + 1)]]


def test_a_package_of_too_many_files_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("peermr.job.travel.packing._MAX_UNNAMED_FILES", 3)
    root = write_project(tmp_path / "client", "new")
    with pytest.raises(Refused, match=r"client/proj travels whole, and has more than 3 files"):
        packed_file(write_job(tmp_path, job_text("import proj", "1"), "jobs/job.py"), root)


def test_real_nodes_run_the_clients_code_and_the_summary_names_what_differed(tmp_path):
    text = f"""
        import os, random, time, installed, proj.util
        random.seed(42)

        def mapper(offset, line):
            open({str(tmp_path)!r} + "/ran-" + installed.NODE, "w").close()
            while not all(os.path.exists({str(tmp_path)!r} + "/ran-" + n) for n in ("1.0", "2.0")):
                time.sleep(0.01)
            yield proj.util.late(), random.random()
        """

    def environment(name, project, version):
        packages = tmp_path / name / "site-packages"
        write_job(packages, f"NODE = {version!r}", "installed.py")
        write_job(packages, "installed.py,,", f"installed-{version}.dist-info/RECORD")
        root = write_project(tmp_path / name / "code", project)
        return {**os.environ, "PYTHONPATH": f"{root}:{packages}"}

    (tmp_path / "in").write_text("a\n" * 4)
    with ProcessCluster(tmp_path / "nodes") as cluster:
        [node] = cluster.start(env=environment("first", "old", "1.0"))
        cluster.start(env=environment("second", "new", "2.0"))
        job = [write_job(tmp_path, text, "jobs/job.py"), tmp_path / "in", "-m4"]
        ran = peermr(
            "run", *job, "--cluster", node.address, env=environment("client", "new", "2.0")
        )
    versions, draws = zip(*map(str.split, ran.stdout.splitlines()), strict=True)
    assert (set(versions), len(set(draws))) == ({"new"}, 4)
    assert "installed: 1.0, 2.0" in ran.stderr
