"""A job's libraries are imported once for a node, where a fork can have them unharmed."""

import os
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import peermr
from tests.support.nodes import is_alive, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has templates")

SLOTS = 3
# Each map waits for the others, so each has a worker of its own.
MAPPER = """
import os, time, peermr

def mapper(offset, line):
    folder = peermr.task().params["meeting"]
    open(f"{{folder}}/{{line}}", "w").close()
    while len(os.listdir(folder)) < {slots}:
        time.sleep(0.005)
    yield os.getpid(), {expression}
"""
LIBRARY = """
import os
IMPORTER = int(os.readlink("/proc/self"))  # `os.getpid` would keep it from being shared
IS_ON_A_NODE = "PYTHONHASHSEED" in os.environ
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("python") / "site-packages").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder))
        patch.delenv("PYTHONHASHSEED", raising=False)
        patch.syspath_prepend(folder)
        yield folder


@pytest.fixture(scope="module")
def cluster(installed):
    with peermr.connect(slots=SLOTS + 1) as cluster:
        yield cluster


class Bench:
    def __init__(self, cluster, installed, folder):
        self.cluster, self.installed, self.folder = cluster, installed, folder

    def library(self, text=""):
        """Install one, and give its name."""
        name = f"library_{os.urandom(4).hex()}"
        (self.installed / f"{name}.py").write_text(LIBRARY + textwrap.dedent(text))
        return name

    def run(self, top, expression, slots=SLOTS, env=None, **options):
        """The value of the expression in each of several new workers, by their pids."""
        (meeting := self.folder / os.urandom(4).hex()).mkdir()
        job, source = self.folder / f"job_{meeting.name}.py", meeting.with_suffix(".txt")
        job.write_text(textwrap.dedent(top) + MAPPER.format(slots=slots, expression=expression))
        source.write_text("".join(f"{n}\n" for n in range(slots)))
        options |= {"params": {"meeting": str(meeting)}, "maps": slots, "backups": False}
        env = {"NO_WARM_WORKER": meeting.name, **(env or {})}
        found = dict(self.cluster.run(job, source, env=env, **options))
        assert len(found) == slots
        return found


@pytest.fixture
def bench(cluster, installed, tmp_path):
    return Bench(cluster, installed, tmp_path)


def is_shared(importers):
    """Whether one other process did the import for all these workers, or each did its own."""
    if all(worker == importer for worker, importer in importers.items()):
        return False
    assert len(set(importers.values()) - importers.keys()) == 1
    return True


def test_leading_imports_are_done_once_and_see_the_jobs_environment(bench):
    first = bench.library("SEEN = os.environ.get('COLOUR'), os.environ.get('OMP_NUM_THREADS')")
    second = bench.library()
    top, values = f"import {first} as a\nimport {second} as b\n", "(a.IMPORTER, b.IMPORTER, a.SEEN)"
    for colour, threads in [("red", "1"), ("blue", "3")]:
        env = {"COLOUR": colour} | ({"OMP_NUM_THREADS": "3"} if threads == "3" else {})
        found = bench.run(top, values, env=env)
        assert is_shared({worker: each[0] for worker, each in found.items()})
        assert is_shared({worker: each[1] for worker, each in found.items()})
        assert {each[2] for each in found.values()} == {(colour, threads)}


def test_a_library_sees_a_variable_that_the_job_sets_before_importing_it(bench):
    name = bench.library("DEVICE = os.environ.get('DEVICE')")
    top = f"import os, peermr\nos.environ['DEVICE'] = str(peermr.task().slot)\nimport {name} as a\n"
    assert sorted(bench.run(top, "a.DEVICE").values()) == ["0", "1", "2"]


UNSAFE = {
    "thread": "import threading, time\n"
    "threading.Thread(target=time.sleep, args=[600], daemon=True).start()",
    "file": "FILE = open(__file__)",
    "socket": "import socket\nPAIR = socket.socketpair()",
    "shared memory": "import mmap\nMEMORY = mmap.mmap(-1, 4096)",
    "lock": "import multiprocessing\nLOCK = multiprocessing.get_context('fork').Lock()",
    "child": "import subprocess\nCHILD = IS_ON_A_NODE and subprocess.Popen(['sleep', '600'])",
    "timer": "import signal\nIS_ON_A_NODE and signal.alarm(600)",
    "random name": "import uuid\nNAME = uuid.uuid4()",
    "pid": "SCRATCH = f'/tmp/scratch-{os.getpid()}'",
    "secret": "import secrets\nSALT = secrets.randbits(128)",
    "own generator": "import random\nSALT = random.Random().random()",
    "own NumPy generator": "import numpy\nSALT = (G := numpy.random.default_rng()).random()",
    "temp file": "import tempfile\ntempfile.NamedTemporaryFile().close()",
    "temp folder": "import tempfile\nos.rmdir(tempfile.mkdtemp())",
    "fork that fails": "os.register_at_fork(after_in_child=lambda: IS_ON_A_NODE and os._exit(1))",
    "slot": "import peermr\nSLOT = peermr.task().slot",
}


@pytest.mark.parametrize("text", UNSAFE.values(), ids=UNSAFE)
def test_each_worker_imports_what_is_not_safe_in_a_fork_but_shares_what_came_before(bench, text):
    top = f"import {bench.library()} as safe\nimport {bench.library(text)} as unsafe\n"
    found = bench.run(top, "(safe.IMPORTER, unsafe.IMPORTER)", slots=2)
    assert is_shared({worker: each[0] for worker, each in found.items()})
    assert not is_shared({worker: each[1] for worker, each in found.items()})


def test_a_librarys_generators_differ_between_workers_unless_it_seeded_them(bench):
    text = """
        import random, numpy, tempfile
        tempfile.gettempdir()
        FREE = [random.Random(), numpy.random.default_rng(), numpy.random.RandomState()]
        SEEDED = [random.Random(7), numpy.random.default_rng(2**127), numpy.random.RandomState(7)]
        """
    top = f"import {bench.library(text)} as a\nimport {bench.library()}\n"
    top += "DRAWN = [float(each.random()) for each in a.FREE + a.SEEDED]\n"
    found = bench.run(top, "(a.IMPORTER, *DRAWN)")
    assert [len(set(each)) for each in zip(*found.values(), strict=True)] == [1, 3, 3, 3, 1, 1, 1]


def test_a_library_that_keeps_the_current_folder_has_each_workers_own(bench):
    top = f"import {bench.library('HERE = os.getcwd()')} as a\n"
    found = bench.run(top, "(a.IMPORTER, os.path.samefile(a.HERE, '.'))")
    assert is_shared({worker: each[0] for worker, each in found.items()})
    assert all(each[1] for each in found.values())


def test_a_library_may_keep_a_watched_function_in_a_class(bench):
    top = f"import {bench.library('class Salts: draw = os.urandom')} as a\n"
    assert len(set(bench.run(top, "a.Salts().draw(8)", slots=2).values())) == 2


def test_a_library_gets_the_settings_and_modules_that_lie_beside_the_job(bench):
    (bench.folder / "colour.conf").write_text("green")
    (bench.folder / "local_settings.py").write_text("COLOUR = 'green'")
    reads = "COLOUR = open('colour.conf').read() if os.path.exists('colour.conf') else 'grey'"
    imports = (
        "try:\n    from local_settings import COLOUR\nexcept ImportError:\n    COLOUR = 'grey'"
    )
    for text in (reads, imports):
        found = bench.run(f"import {bench.library(text)} as a\n", "a.COLOUR", slots=1)
        assert [*found.values()] == ["green"]


def test_a_crash_in_an_import_is_reported_with_what_it_printed(bench):
    name = bench.library("if IS_ON_A_NODE:\n    print('no driver')\n    os._exit(7)")
    with pytest.raises(peermr.JobFailed, match=r"(?s)exited with status 7.*no driver"):
        bench.run(f"import {name}\n", "1", slots=1)


def test_what_a_shared_import_prints_is_in_the_log_of_a_task(bench):
    name = bench.library("if IS_ON_A_NODE:\n    print('running without a GPU')")
    with pytest.raises(peermr.JobFailed, match="running without a GPU"):
        bench.run(f"import {name}\n", "1 / 0", slots=1)


def test_an_import_that_hangs_holds_up_no_other_job_and_is_ended_by_the_timeout(bench):
    note = bench.folder / "hanging"
    text = f"""
        if IS_ON_A_NODE and not os.path.exists({str(note)!r}):
            os.symlink(str(os.getpid()), {str(note)!r} + ".pid")
            open({str(note)!r}, "w").close()
            import time
            time.sleep(600)
        """
    with ThreadPoolExecutor() as threads:
        top = f"import {bench.library(text)} as a\n"
        retried = threads.submit(bench.run, top, "a.IMPORTER", slots=1, task_timeout=2)
        wait_until(note.exists, "the import to hang")
        hanging = psutil.Process(int(os.readlink(f"{note}.pid")))
        assert is_shared(bench.run(f"import {bench.library()} as a\n", "a.IMPORTER", slots=2))
        assert hanging.pid not in retried.result().values()
    wait_until(lambda: not is_alive(hanging), "the template to be killed")


def test_a_function_shares_the_libraries_that_it_uses(bench):
    library = __import__(bench.library())

    def importer(_):
        return os.getpid(), library.IMPORTER

    assert is_shared(dict(bench.cluster.map(importer, range(3), env={"NO_WARM_WORKER": "yes"})))


@pytest.mark.parametrize("library", ["pandas", "sklearn.ensemble", "s3fs"])
def test_the_common_libraries_are_found_safe(bench, library):
    top = f"import {library}\nimport {bench.library()} as after\n"
    assert is_shared(bench.run(top, "after.IMPORTER", slots=2))


def test_pyarrow_is_imported_once_for_a_parquet_output(bench):
    def mapper(key, value):
        with open(f"/proc/{os.getppid()}/maps") as parents:
            yield None, {"a": "pyarrow" in parents.read()}

    job = peermr.Job(mapper=mapper)  # a file's first worker may be there before its output is known
    output = bench.folder / "out.parquet"
    result = bench.cluster.run(job, peermr.items([1]), output=output, env={"NO_WARM_WORKER": "1"})
    assert result.to_arrow().to_pylist() == [{"a": True}]
