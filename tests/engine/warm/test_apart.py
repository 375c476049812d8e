"""From Python, a job gets the caller's values and leaves the caller's process alone."""

import asyncio
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

import peermr
from peermr.job.variables.generators import draw_shared_seeds
from tests.support.engine import write_job
from tests.support.nodes import is_alive, wait_until


@pytest.fixture(scope="module")
def cluster():
    with peermr.connect() as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").write_text("a\nb\n")


def run_script(folder, text):
    ran = subprocess.run(
        [sys.executable, write_job(folder, text, "script.py")], capture_output=True
    )
    assert ran.returncode == 0, ran.stderr.decode()


@pytest.mark.parametrize("sequential", [False, True])
def test_the_callers_process_is_never_touched(cluster, tmp_path, monkeypatch, capfd, sequential):
    write_job(tmp_path, "side", "jobs/side.txt")
    text = """
        import asyncio, os, random
        FILES = ["side.txt"]
        SIDE = open("side.txt").read()
        os.environ["SET_BY_THE_JOB"] = asyncio.run(asyncio.sleep(0, "1"))
        random.seed(1)
        print("loading")
        def mapper(key, line): yield line, SIDE
        """
    monkeypatch.setattr(os, "chdir", lambda path: pytest.fail(f"entered {path}"))
    random.seed(2)
    draw_shared_seeds()
    state = random.getstate()
    random.seed(2)
    result = cluster.run(write_job(tmp_path, text, "jobs/job.py"), "in", sequential=sequential)
    assert list(result) == [("a", "side"), ("b", "side")]
    assert random.getstate() == state
    assert "SET_BY_THE_JOB" not in os.environ
    printed = capfd.readouterr()
    assert printed.out == ""
    assert "loading" in printed.err


async def test_the_loop_goes_on_while_a_job_loads_and_runs_and_can_cancel_it(tmp_path):
    text = f"""
        import os, time
        def wait(name):
            open({str(tmp_path)!r} + "/at-" + name, "w").close()
            while not os.path.exists({str(tmp_path)!r} + "/pass-" + name):
                time.sleep(0.01)
        wait("load")
        def mapper(key, line): wait("map")
        """
    async with peermr.connect_async() as own:
        run = asyncio.create_task(
            own.run(write_job(tmp_path, text), "in", output="out", sequential=True)
        )
        await asyncio.to_thread(wait_until, Path("at-load").exists)
        Path("pass-load").touch()
        await asyncio.to_thread(wait_until, Path("at-map").exists)
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run
    assert not Path("out").exists()


def test_a_result_holds_the_job_files_own_classes(cluster, tmp_path):
    text = """
        import collections, dataclasses, threading
        LOCK = threading.Lock()
        UNIT = open("job.py").read(6)

        @dataclasses.dataclass
        class Box:
            n: int
            def label(self): return f"{self.n} {UNIT}"

        def empty(): return Box(0)

        def mapper(key, line):
            with LOCK:
                yield Box(key), collections.defaultdict(empty)
        """
    result = cluster.run(write_job(tmp_path, text, "jobs/job.py"), "in")
    [(first, boxes), (second, _)] = result
    assert second.label() == "2 import"
    assert boxes["new"] == first


def test_a_job_file_that_ends_its_process_is_refused(cluster, tmp_path):
    with pytest.raises(peermr.Refused, match="ended early, with status 3"):
        cluster.run(write_job(tmp_path, "import os\nos._exit(3)"), "in")


def test_an_import_ends_with_its_killed_client(tmp_path):
    job = "import os, time\nos.symlink(str(os.getpid()), 'pid')\ntime.sleep(600)"
    script = f"import peermr\npeermr.connect().run('{write_job(tmp_path, job)}', 'in')"
    with subprocess.Popen([sys.executable, "-c", script]) as client:
        wait_until(Path("pid").is_symlink, "the import to begin")
        client.kill()
    wait_until(lambda: not is_alive(int(os.readlink("pid"))), "the import to end")


def test_a_large_param_is_no_side_file_of_a_job_that_lies_in_the_temp_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    write_job(tmp_path, "import os\ndef mapper(key, line): yield key, os.listdir()")
    script = """
        import peermr
        with peermr.connect() as cluster:
            result = cluster.run("job.py", peermr.items([0]), params={"large": bytes(1 << 20)})
            assert list(result) == [(0, ["job.py"])], list(result)
        """
    run_script(tmp_path, script)


def test_params_arrive_as_the_values_themselves(tmp_path):
    write_job(tmp_path, "import enum\nclass Unit(enum.Enum): METRE = 1", "units.py")
    job = """
        import enum, peermr
        from units import Unit
        ON = peermr.task().params.get("on")
        class Mode(enum.Enum): FAST = 1

        def mapper(key, line):
            p = peermr.task().params
            yield ON, (p["c"].sum(), p["unit"] is Unit.METRE, p["mode"] is Mode.FAST, p["f"](2))
        """
    write_job(tmp_path, job)
    script = """
        import numpy, peermr, job, units
        params = {"on": False, "c": numpy.arange(2000), "unit": units.Unit.METRE}
        params |= {"mode": job.Mode.FAST, "f": lambda n: n + 1}
        expected = [(False, (1999000, True, True, 3))] * 2
        with peermr.connect() as cluster:
            assert list(cluster.run("job.py", "in", params=params)) == expected
            job.ON = False
            functions = peermr.Job(mapper=job.mapper)
            assert list(cluster.run(functions, "in", params=params)) == expected
        assert peermr.testing.run("job.py", enumerate("ab"), params=params) == expected
        """
    run_script(tmp_path, script)


def test_a_param_that_cannot_travel_is_refused_by_name(cluster):
    with pytest.raises(peermr.Refused, match="the param 'rows' cannot be pickled"):
        cluster.run(peermr.Job(mapper=print), "in", params={"rows": (n for n in range(3))})


def test_a_scripts_decorated_functions_work(tmp_path):
    script = """
        import collections, contextlib, functools, typing, peermr, string

        capitalize = functools.cache(string.capwords)

        @functools.lru_cache(maxsize=None)
        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        @functools.singledispatch
        def kind(value): return "other"

        @kind.register
        def _(value: int): return "int"

        @contextlib.contextmanager
        def unit(): yield "m"

        Name = typing.NewType("Name", str)

        class Word:
            @functools.cached_property
            def size(self): return 4

            @functools.cache
            def double(self): return 2 * self.size

        def zero(): return 0

        def mapper(key, line):
            with unit() as metre:
                facts = fibonacci(80), kind(1), kind(""), Word().double(), capitalize(metre)
            yield Name("k"), collections.defaultdict(zero, facts=facts)

        def reducer(key, tables):
            table = next(tables)
            yield table["new"], table["facts"]

        with peermr.connect() as cluster:
            result = list(cluster.run(peermr.Job(mapper=mapper, reducer=reducer), "in"))
        assert result == [(0, (23416728348467685, "int", "other", 8, "M"))], result
        """
    run_script(tmp_path, script)
