"""A script's functions behave on a worker as they do in a plain call."""

import os
import subprocess
import sys

import pytest

from tests.support.engine import write_job
from tests.support.nodes import ProcessCluster

SETTINGS = """
    import threading
    RATE = 1
    LOCK = {lock}

    def configure(rate):
        global RATE
        RATE = rate

    def scale(n):
        return n * RATE
    """


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with ProcessCluster(tmp_path_factory.mktemp("nodes")) as cluster:
        yield cluster.start(slots=1)[0]


@pytest.fixture
def script(tmp_path, node):
    def run(text):
        top = f"import peermr\ncluster = peermr.connect({node.address!r})\n"
        path = write_job(tmp_path, text, "script.py")
        path.write_text(f"{top}{path.read_text()}\ncluster.close()")
        done = subprocess.run([sys.executable, path], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run


def test_a_worker_has_each_module_once(tmp_path, script):
    write_job(tmp_path, SETTINGS.format(lock=None), "settings.py")
    write_job(tmp_path, SETTINGS.format(lock="threading.Lock()"), "locked.py")
    write_job(tmp_path, "", "pkg/__init__.py")
    write_job(tmp_path, SETTINGS.format(lock=None), "pkg/inner.py")
    write_job(tmp_path, "import second\ndef f(): return second.g()\nN = 3", "first.py")
    write_job(tmp_path, "import first\ndef g(): return first.N", "second.py")
    script("""
        import sys, first, locked, pkg.inner, settings
        from locked import scale as locked_scale
        from settings import configure

        def by_call(n):
            configure(n)
            return settings.RATE, settings.scale(1)

        def by_assignment(n):
            pkg.inner.RATE = n
            return pkg.inner.scale(1), sys.modules["pkg.inner"].RATE

        def by_late_import(n):
            import locked
            with locked.LOCK:
                locked.configure(n)
            return locked_scale(1)

        def as_the_script_left_it(n):
            from locked import scale
            return scale(n)

        def through_main(n):
            global SEEN
            SEEN = n
            return sys.modules["__main__"].SEEN

        def in_a_circle(n):
            first.N = n
            return first.f()

        for function in (
            by_call, by_assignment, by_late_import, as_the_script_left_it, through_main, in_a_circle
        ):
            got = list(cluster.map(function, [7]))
            assert got == [function(7)], (function, got)

        def mapper(key, n):
            peermr.task().params["configure"](n)
            yield key, settings.scale(1)

        job, params = peermr.Job(mapper=mapper), {"configure": configure}
        assert list(cluster.run(job, peermr.items([9]), params=params)) == [(0, 9)]
        """)


def test_settings_of_any_kind_reach_a_module_that_a_function_imports(tmp_path, script):
    text = """
        import enum
        Mode = enum.Enum("Mode", "FAST SLOW")
        NAMES = {Mode.FAST: "fast", Mode.SLOW: "slow"}
        RATE = 1
        FIRST_RATE = RATE
        MODE = None
        HOOKS = []
        CONNECTION = None

        class Scaler:
            def scale(self, n):
                return [hook(n * RATE) for hook in HOOKS], NAMES.get(MODE)
        """
    write_job(tmp_path, text, "settings.py")
    script("""
        import fractions, threading, warnings, settings

        def scale(n):
            import settings
            return settings.Scaler().scale(n)

        settings.RATE, settings.MODE = fractions.Fraction(7), settings.Mode.SLOW
        settings.HOOKS.append(lambda n: n + 1)
        assert list(cluster.map(scale, [2])) == [([15], "slow")]

        settings.CONNECTION = threading.Lock()
        with warnings.catch_warnings(record=True, action="always") as heard:
            assert list(cluster.map(scale, [2])) == [([], None)]
        assert "gave RATE, MODE, HOOKS, CONNECTION" in str(heard[0].message)
        """)


def test_a_class_is_one_class_though_a_function_imports_its_module(tmp_path, script):
    text = """
        import abc, dataclasses, enum, typing

        class Colour(enum.Enum):
            RED = 1
            def shout(self): return self.name

        class Mask(enum.IntFlag):
            A, B = 1, 2

        class Shape(abc.ABC):
            scale = 1
            @abc.abstractmethod
            def area(self): ...

        @dataclasses.dataclass(frozen=True, slots=True)
        class Square(Shape):
            side: int = 2
            def area(self): return self.side**2 * self.scale

        class Point(typing.NamedTuple):
            x: int

        NAMES = {Colour.RED: "red", Square(): "square", Mask.A | Mask.B: "both"}
        ORIGIN = Point(0)
        """
    write_job(tmp_path, text, "shapes.py")
    script("""
        from shapes import Colour, Mask, Point, Shape, Square

        def describe(colour):
            from shapes import NAMES, ORIGIN
            names = [NAMES.get(key) for key in (colour, Colour.RED, Square(), Mask(3))]
            return names, type(ORIGIN) is Point, Square().area(), colour.shout(), Square(3)

        Shape.scale = 10
        assert list(cluster.map(describe, [Colour.RED])) == [describe(Colour.RED)]
        """)


def test_a_class_comes_back_wherever_it_was_made(script):
    script("""
        import collections, dataclasses, enum

        Point = collections.namedtuple("Point", "x")

        class Outer:
            @dataclasses.dataclass
            class Inner:
                n: int

        def make_box():
            @dataclasses.dataclass(slots=True)
            class Box:
                n: int
            return Box

        def main():
            Local, Colour = collections.namedtuple("Point", "x"), enum.Enum("Colour", "RED")
            One, Two = make_box(), make_box()

            def make(n):
                return [Point(n), Local(n), Outer.Inner(n), One(n), Two(n), Colour(n)]

            first = cluster.run(peermr.Job(mapper=lambda k, n: [(k, make(n))]), peermr.items([1]))
            copied = cluster.run(peermr.Job(mapper=lambda k, v: [(k, v)]), first)
            for [(_, got)] in (first, copied):
                assert [(type(x), x) for x in got] == [(type(x), x) for x in make(1)], got

            kind = make_box()
            job = peermr.Job(mapper=lambda k, n: [(k, peermr.task().params["kind"](n))])
            result = cluster.run(job, peermr.items([1]), params={"kind": kind})
            assert list(result) == [(0, kind(1))]

        main()
        main()
        """)


def test_items_may_be_the_users_functions_and_of_local_classes(tmp_path, script):
    write_job(tmp_path, SETTINGS.format(lock=None), "settings.py")
    script("""
        import collections, settings

        def main():
            item = collections.namedtuple("Point", "x")(1)
            assert [type(got) for got in cluster.map(lambda point: point, [item])] == [type(item)]
            settings.configure(7)
            assert list(cluster.map(lambda function: function(2), [settings.scale])) == [14]

        main()
        """)


def test_children_that_are_not_forked_find_the_jobs_functions(tmp_path, script):
    text = """
        import concurrent.futures, multiprocessing, os, peermr
        OFFSET = 10

        def add(n):
            return n + OFFSET, os.getcwd()

        def mapper(key, method):
            context = multiprocessing.get_context(method)
            with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
                yield key, pool.submit(add, 1).result() == add(1)
        """
    write_job(tmp_path, text, "my-job.py")
    script(f"""{text}
        for job, method in ((peermr.Job(mapper=mapper), "forkserver"), ("my-job.py", "spawn")):
            result = cluster.run(job, peermr.items([method]))
            assert (list(result), "left_files" in result.notes) == ([(0, True)], False)
        """)


def test_tasks_run_in_the_callers_folder_and_nothing_there_is_removed(tmp_path, script):
    write_job(tmp_path, "a", "a.txt")
    write_job(tmp_path, "from pathlib import Path\nHERE = Path(__file__).parent", "late.py")
    script("""
        import os, pathlib

        def save(name):
            import late
            pathlib.Path(name).write_text((late.HERE / "a.txt").read_text())
            return os.path.exists("a.txt")

        assert list(cluster.map(save, ["b.txt"])) == [True]
        assert list(cluster.map(save, ["c.txt"], sequential=True)) == [True]
        """)
    assert sorted(os.listdir(tmp_path)) == ["a.txt", "b.txt", "c.txt", "late.py", "script.py"]


def test_the_same_script_has_the_same_code_in_each_run(tmp_path, script):
    text = """
        import dataclasses, random
        from peermr.job.travel.packing import pack_job

        @dataclasses.dataclass
        class Salt:
            n: int = {salt}

        job = peermr.Job(mapper=lambda key, value: [(key, Salt().n * random.random())])
        print(pack_job(job)[0].digest, file=open("digests", "a"), flush=True)
        """
    for salt in (1, 1, 2):
        script(text.format(salt=salt))
    first, second, changed = (tmp_path / "digests").read_text().split()
    assert first == second != changed
