import asyncio
import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

import peermr
from peermr.engine.lifetimes import lasting
from peermr.engine.lifetimes.randomness import Generators
from tests.support.engine import write_job

JOB = """
import asyncio, collections, dataclasses, enum, logging, os, peermr
log = logging.getLogger("job")
SIZES, gathered = {"small": 1, "large": 2}, []
Entry = collections.namedtuple("Entry", "size")

@dataclasses.dataclass
class Model:
    entry: Entry
    def predict(self, line):
        gathered.append((line, self.entry))

@peermr.per_worker
def model(name):
    log.info("loading")
    peermr.count("loads")
    return Model(Entry(SIZES[name]))

def mapper(key, line):
    assert isinstance(model("small"), Model)
    model("large").predict(line)

def mapper_final():
    return [(line, entry.size * (type(entry) is Entry)) for line, entry in gathered]
"""


@pytest.fixture(autouse=True)
def new_worker():
    with lasting.as_a_new_worker():
        yield


@pytest.fixture(scope="module")
def cluster():
    with peermr.connect(slots=1) as cluster:
        yield cluster


@pytest.mark.parametrize("form", ["file", "own module", "functions"])
@pytest.mark.parametrize("engine", ["cluster", "sequential", "testing"])
def test_a_result_outlasts_fresh_loads_of_the_job(cluster, tmp_path, form, engine):
    job = write_job(tmp_path, JOB.replace("loading", form), "models.py")  # the worker is warm
    if form == "own module":
        job = write_job(tmp_path, "from models import mapper, mapper_final")
    elif form == "functions":
        names = {"__name__": "script"}
        exec(compile(JOB, job, "exec"), names)
        job = peermr.Job(mapper=names["mapper"], mapper_final=names["mapper_final"])
    if engine == "testing":
        result = peermr.testing.run(job, enumerate("abc"))
    else:
        result = cluster.run(job, peermr.items([*"abc"]), maps=3, sequential=engine == "sequential")
    assert list(result) == [("a", 2), ("b", 2), ("c", 2)]
    assert result.counters == {"loads": 2}


def test_it_works_in_the_function_of_a_map(cluster):
    @peermr.per_worker
    def token():
        return threading.Lock()

    assert len(set(cluster.map(lambda _: id(token()), range(8)))) == 1


@pytest.fixture
def load(tmp_path):
    """Loads a file as a worker does each time, and gives what its function `f` then returns."""

    def load(text, *arguments):
        path = write_job(tmp_path, f"import enum, sqlite3, threading, peermr\n{text}")
        names = {"__name__": "job"}
        exec(compile(path.read_text(), path, "exec"), names)
        with lasting.while_loaded(Generators()):
            return names["f"](*arguments)

    return load


MAKER = "@peermr.per_worker\ndef f(*arguments): return [{}]\n"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (MAKER.format(1), MAKER.format(2)),
        (MAKER.format("N") + "N = [1]", MAKER.format("N") + "N = [2]"),
        (MAKER.format("g()") + "def g(): return 1", MAKER.format("g()") + "def g(): return 2"),
        (MAKER.format("C.n") + "class C: n = 1", MAKER.format("C.n") + "class C: n = 2"),
        (MAKER.format("db") + "db = sqlite3.connect(':memory:')",) * 2,
    ],
)
def test_it_runs_again_if_its_code_or_what_it_uses_is_another(load, before, after):
    assert load(before) != load(after)


@pytest.mark.parametrize(
    "text",
    [
        MAKER.format("lock.locked()") + "lock = threading.Lock()",
        MAKER.format("len({'a', 'b'} | S)") + "S = {'c'}",
        MAKER.format("g(3)") + "def g(n): return n and g(n - 1)",
        MAKER.format("E.A.value") + "class E(enum.Enum): A = 1",
        MAKER.format("calls.append(1)") + "calls = []",
        MAKER.format("g()") + "@peermr.per_worker\ndef g(): return 1\ng()",
    ],
)
def test_and_not_otherwise(load, text):
    first = load(text, [1], {"a": 2})
    assert load(f"UNUSED = 1\n\n{text}", [1], {"a": 2}) is first
    assert load(text, [1], {"a": 3}) is not first


def test_the_result_of_an_older_version_is_let_go(load):
    first = weakref.ref(load(MAKER.format("threading.Event(), 1"))[0])
    load(MAKER.format("threading.Event(), 2"))
    gc.collect()
    assert first() is None


def test_within_one_load_it_follows_its_globals_but_not_its_own_changes():
    name, calls = "a", 0

    @peermr.per_worker
    def model(size):
        nonlocal calls
        calls += 1
        return name, size

    assert [model(1), model(2), model(1), model(1.0)] == [("a", 1), ("a", 2), ("a", 1), ("a", 1.0)]
    assert calls == 3
    name = "b"
    assert model(1) == ("b", 1)


def test_threads_wait_for_the_first_and_an_error_is_not_kept():
    load = Mock(side_effect=[OSError("503"), "model"])
    model, barrier = peermr.per_worker(lambda: load()), threading.Barrier(8)

    def call(_):
        barrier.wait()
        try:
            return model()
        except OSError:
            return "failed"

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(call, range(8))) == ["failed"] + ["model"] * 7


def test_coroutines_wait_for_the_first_even_if_it_is_cancelled():
    starts = []

    @peermr.per_worker
    async def session():
        starts.append(1)
        await (asyncio.Event().wait() if len(starts) == 1 else asyncio.sleep(0))
        return object()

    async def main():
        first, *others = [asyncio.create_task(session()) for _ in range(5)]
        await asyncio.sleep(0)
        first.cancel()
        return await asyncio.gather(*others)

    assert len(set(asyncio.run(main()))) == 1
    assert len(starts) == 2


def test_a_generator_is_refused():
    with pytest.raises(TypeError, match="used up"):
        peermr.per_worker(lambda: (yield))
