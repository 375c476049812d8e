"""How a call's code gets to a worker, and that each change to it is seen."""

import functools
import multiprocessing
import sys
import threading
import types
from collections import namedtuple
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import peermr
from peermr.calls import setups
from peermr.calls.snapshots import Snapshot
from tests.support.nodes import PATIENCE_SECONDS

CELL = """
import dataclasses, enum, functools, random, re
import numpy as np

number, table, nested, array = 1, {"a": 1}, ([1],), np.zeros(100_000)
large = dict.fromkeys(range(1000), "a")
pattern, generator = re.compile("a"), random.Random(1)

class Colour(enum.Enum):
    RED = 1

class Base:
    def inherited(self):
        return in_base

Base.last = 1

@dataclasses.dataclass
class Config(Base):
    size: int = 1
    limits = [1]
    __registry__ = {}

    @property
    def doubled(self):
        return in_property

    @functools.cached_property
    def kept(self):
        return 1

@functools.cache
def cached():
    return in_cached

@functools.singledispatch
def dispatched(value):
    return 1

def closing():
    count = 0
    def bump():
        nonlocal count
        count += 1
    return bump, lambda: count

def helper(default=[1], *, keyword=1):
    return in_helper

config, (bump, closure), by_name = Config(), closing(), {"f": lambda: in_table}
in_base = in_property = in_cached = in_helper = in_table = unused = 1

def function():
    return (number, table, nested, array, pattern, generator, Colour, config, cached, dispatched,
        closure, helper, by_name, large, not_yet_defined)
"""
CHANGES = """\
number = 2
number = 1.0
table["a"] = True
table["b"] = 1
large[500] = "b"
large[500] = []
large.update({500: "b"})
large.popitem()
large[0] = large.pop(0)
large.clear()
nested[0].append(2)
array[77_777] = 1
config.size = 2
Config.limits.append(2)
Config.added = 1
Config.__registry__["a"] = 1
Config.__bases__ = (type("Other", (), {}),)
del Base.last; Base.renamed = 1
Base.inherited = lambda self: 2
in_base = 2
in_property = 2
in_cached = 2
in_helper = 2
in_table = 2
bump()
helper.__defaults__[0].append(2)
helper.__kwdefaults__["keyword"] = 2
helper.__code__ = (lambda default, *, keyword: 2).__code__
helper.attribute = 1
dispatched.register(int, lambda value: 2)
def helper(): pass
del number
not_yet_defined = 1
""".splitlines()


@pytest.fixture
def cell():
    names = {"__name__": "__main__"}
    exec(CELL, names)
    return names


@pytest.mark.parametrize("change", CHANGES)
def test_a_snapshot_notices(change, cell):
    snapshot = Snapshot(cell["function"])
    assert snapshot.is_current()
    exec(change, cell)
    assert not snapshot.is_current()


def test_a_snapshot_overlooks_what_does_not_travel(cell):
    snapshot = Snapshot(cell["function"])
    exec("unused = 2; cached(); dispatched(1); generator.random(); isinstance(1, Base)", cell)
    assert snapshot.is_current()


@pytest.fixture
def executor(cluster):
    with cluster.executor() as executor:
        yield executor


def square(n):
    return n * n


def squares_in_a_child():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
        return list(child.map(square, [2]))


@pytest.fixture
def packings(monkeypatch):
    packed, pickle_code = [], setups.pickle_code
    monkeypatch.setattr(setups, "pickle_code", lambda *args: packed.append(1) or pickle_code(*args))
    return packed


def test_each_call_has_the_globals_that_it_was_submitted_with(executor):
    factor, offsets, calls = 0, [0], []

    def scale(n):
        return n * factor + offsets[0]

    for factor in range(4):  # noqa: B007
        for offsets[0] in (0, 100):
            calls += [executor.submit(scale, 1) for _ in range(3)]
    assert [each.result() for each in calls] == [
        n + offset for n in range(4) for offset in (0, 100) for _ in range(3)
    ]


def test_unchanged_code_is_packed_once_however_it_is_wrapped(executor, packings):
    Pair = namedtuple("Pair", "left right")

    def adder(n):
        def add(m, depth=2):
            return add(m, depth - 1) if depth else Pair(n, m)

        return add

    calls = [executor.submit(adder(n), 1) for n in range(100)]
    calls += [executor.submit(functools.partial(adder(n), 1)) for n in range(100)]
    calls += [executor.submit(lambda n=n: Pair(n, 1)) for n in range(100)]
    assert [each.result() for each in calls] == [(n, 1) for n in range(100)] * 3
    assert {type(each.result()) for each in calls} == {Pair}
    assert len(packings) <= 5


def test_a_returned_lambda_leaves_the_clients_class_alone(executor):
    class Model:
        def predict(self):
            return 1

    predict = Model.predict
    model, function = executor.submit(lambda: (Model(), lambda n: n + 1)).result()
    assert (type(model), function(1), Model.predict) == (Model, 2, predict)


def test_a_function_that_cannot_be_pickled_harms_no_other(executor):
    held = [1]
    first = executor.submit(length := lambda: len(held))
    held.append(n for n in ())
    assert isinstance(executor.submit(length).exception(), TypeError)
    assert (first.result(), executor.submit(lambda: 2).result()) == (1, 2)


def test_a_function_may_spawn_processes_that_use_its_helpers(executor):
    assert executor.submit(lambda: 1).result() == 1  # so that the next is added to loaded code
    assert executor.submit(squares_in_a_child).result(PATIENCE_SECONDS) == [4]


def test_a_new_executor_finds_nothing_that_calls_have_left_in_globals(cluster):
    seen = []

    def note():
        seen.append(0)
        return len(seen)

    for _ in range(3):
        with cluster.executor() as executor:
            assert executor.submit(note).result() == 1


def test_a_module_that_no_node_has_is_named(cluster, executor, monkeypatch):
    library = types.ModuleType("only_on_the_client")
    library.__file__ = np.__file__
    monkeypatch.setitem(sys.modules, library.__name__, library)
    with pytest.raises(ModuleNotFoundError, match="only_on_the_client"):
        executor.submit(lambda: library.__name__).result()

    def import_for_0(n):
        if n == 0:
            import nowhere  # noqa: F401

    results = cluster.imap(import_for_0, range(-50, 50), return_exceptions=True)
    assert [n for n, each in enumerate(results) if isinstance(each, ModuleNotFoundError)] == [50]


def test_a_large_global_that_slows_every_submit_is_pointed_out(cluster, monkeypatch):
    monkeypatch.setattr(setups, "_SLOW_CHECK_SECONDS", -1)
    monkeypatch.setattr(setups, "_WARN_AFTER_SECONDS", 1e-9)
    table = list(range(20_000))

    def look_up(n):
        return table[n]

    with (
        cluster.executor(initializer=int) as executor,
        pytest.warns(peermr.PeermrWarning, match="globals of look_up .* cluster.share") as caught,
    ):
        for n in range(3):
            executor.submit(look_up, n)
    assert [each.filename for each in caught] == [__file__]


def test_imap_keeps_its_globals_when_an_item_brings_a_class(cluster):
    factor, has_changed = 1, threading.Event()

    def items():
        has_changed.wait(PATIENCE_SECONDS)
        for name in ("First", "Second"):
            yield namedtuple(name, "n")(10)

    results = cluster.imap(lambda item: (item, item.n * factor), items())
    factor = 2
    has_changed.set()
    assert [(type(item).__name__, n) for item, n in results] == [("First", 10), ("Second", 10)]


def test_a_name_that_was_given_anew_means_the_new_thing(script):
    program = script(
        """
        import helpers
        from helpers import first, second

        executor = cluster.executor()
        call = lambda *args: executor.submit(*args).result()

        def helper(): return "old"
        call(helper)
        def helper(): return "new"
        print(call(lambda: helper()))

        class Box: pass
        call(id, old := Box())
        class Box: kind = "new"
        print(call(lambda: Box.kind), type(call(lambda box: box, old)) is type(old))

        def late():
            import helpers

        helpers.MADE = "set"
        print([call(each) for each in (late, first, second)][-1])
        """,
        helpers="MADE = str(1)\ndef first(): pass\ndef second(): return MADE",
    )
    out, err = program.communicate(timeout=PATIENCE_SECONDS)
    assert out.splitlines() == ["new", "new True", "set"], err


NEWER_SYNTAX = {
    (3, 12): "type Pair[T] = tuple[T, T]\ndef function(pair: Pair[int]): return pair",
    (3, 14): """
import dataclasses

@dataclasses.dataclass
class Box:
    value: OnlyForCheckers

def function(value: OnlyForCheckers): return Box(value).value
""",
}


@pytest.mark.parametrize("version", NEWER_SYNTAX)
def test_the_annotations_of_newer_pythons_travel(version, executor, packings):
    if sys.version_info < version:
        pytest.skip("this Python is older")
    exec(NEWER_SYNTAX[version], names := {"__name__": "__main__"})
    assert [executor.submit(names["function"], n).result() for n in range(3)] == [0, 1, 2]
    assert len(packings) == 1


def test_a_script_and_its_modules(script):
    program = script(
        """
        import importlib, os, pathlib, sys
        import helpers

        sys.dont_write_bytecode = True
        executor = cluster.executor()
        call = lambda *args: executor.submit(*args).result()

        class Box:
            def __init__(self, value):
                self.value = value

        def top():
            return Box(helpers.answer())

        def late():
            import settings
            return settings.LEVEL

        print(type(call(top)) is Box, call(top).value)
        helpers.BASE = 20
        print(call(top).value)
        pathlib.Path("helpers.py").write_text("def answer(): return 'edited'")
        importlib.reload(helpers)
        print(call(top).value)

        print(call(late))
        pathlib.Path("settings.py").write_text("LEVEL = 'on disk'")
        print(call(late))
        import settings
        settings.LEVEL = "in memory"
        print(call(late))

        os.mkdir("below")
        os.chdir("below")
        print(os.path.basename(call(os.getcwd)))
        """,
        helpers="BASE = 10\ndef answer(): return BASE + 1",
        settings="LEVEL = 'first'",
    )
    out, err = program.communicate(timeout=PATIENCE_SECONDS)
    expected = ["True 11", "21", "edited", "first", "on disk", "in memory", "below"]
    assert out.splitlines() == expected, err
