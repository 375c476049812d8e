"""No task finds what an earlier one left, on real workers."""

import random
import runpy
import textwrap
from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import peermr
from peermr.client import planning
from peermr.plan import stages
from tests.job.workers import packed_file, run_on_workers
from tests.support.command import read_parts
from tests.support.engine import write_job

# Each defines `held()`, which gives the Counter that a task gathers in.
HOLDERS = {
    "global": "counts = Counter()\ndef held(): return counts",
    "made when used": "c = None\ndef held():\n global c\n if c is None: c = Counter()\n return c",
    "closure": "def make(c): return lambda: c\nheld = make(Counter())",
    "default": "def held(counts=Counter()): return counts",
    "function attribute": "def held(): return held.counts\nheld.counts = Counter()",
    "class attribute": "class S: counts = Counter()\ndef held(): return S.counts",
    "added class attribute": (
        "class T: pass\ndef held():\n if not hasattr(T, 'c'): T.c = Counter()\n return T.c"
    ),
    "instance": "s = types.SimpleNamespace(counts=Counter())\ndef held(): return s.counts",
    "cache": "@functools.cache\ndef held(): return Counter()",
    "lock": (
        "class Safe:\n def __init__(self): self.lock, self.c = threading.Lock(), Counter()\n"
        "safe = Safe()\ndef held():\n with safe.lock: return safe.c"
    ),
    "own module": "import held_apart\ndef held(): return held_apart.counts",
    "module imported in a task": "def held():\n import held_apart\n return held_apart.counts",
    "param": "def held(): return peermr.task().params['counts']",
}
GATHERING = """
import functools, os, threading, types, peermr
from collections import Counter
{holder}

def gather(word):
    held()[word] += 1
    task = peermr.task()
    if task.attempt == 0 and word in task.params["failing"]:
        raise OSError("503")

def mapper(offset, word):
    gather(word)

def mapper_final():
    yield from held().items()

def reducer(word, counts):
    held()[word] += sum(counts)
    gather(word + "!")

reducer_final = mapper_final
"""


@pytest.fixture(scope="module")
def clusters():
    with peermr.connect(slots=1) as one, peermr.connect(slots=3) as several:
        yield one, several


@pytest.fixture
def cluster(clusters):
    return clusters[0]


def with_each_holder(test):
    for number, holder in enumerate(HOLDERS):
        test = example(holder, number, number % 2 == 0)(test)
    return test


@with_each_holder
@settings(max_examples=3)
@given(st.sampled_from(list(HOLDERS)), st.integers(0, 1000), st.booleans())
def test_a_job_with_a_final_hook_gives_the_same_bytes_anywhere(
    clusters, tmp_path_factory, holder, seed, is_file
):
    folder, rng = tmp_path_factory.mktemp("job"), random.Random(seed)
    words = rng.choices("abcde", k=rng.randrange(8, 30))
    (folder / "in").write_text("\n".join(words))
    write_job(folder, "from collections import Counter\ncounts = Counter()", "held_apart.py")
    job = write_job(folder, GATHERING.format(holder=HOLDERS[holder]))
    if not is_file and holder not in ("lock", "own module", "module imported in a task"):
        names = runpy.run_path(str(job))
        hooks = ("mapper", "mapper_final", "reducer", "reducer_final")
        job = peermr.Job(**{name: names[name] for name in hooks})

    def parts(cluster, *failing):
        output = folder / f"out-{id(cluster)}-{len(failing)}"
        params = {"counts": Counter(), "failing": failing}
        result = cluster.run(job, folder / "in", output=output, maps=4, reducers=2, params=params)
        assert (result.status.attempts.failed > 0) == bool(failing)
        return read_parts(output), dict(result)

    one, several = clusters
    expected = parts(one)
    assert parts(several) == expected
    assert parts(rng.choice(clusters), rng.choice(words), rng.choice(words) + "!") == expected
    totals = {word: str(count) for word, count in Counter(words).items()}
    assert expected[1] == totals | {f"{word}!": "1" for word in words}


def test_a_job_in_an_installed_package_is_fresh_too(tmp_path):
    text = "held = []\ndef mapper(_, word): held.append((word, 1))\ndef mapper_final(): return held"
    library = write_job(tmp_path, text, "site-packages/installed_job.py").parent
    path = write_job(tmp_path, "from installed_job import mapper, mapper_final", "jobs/job.py")
    parts = run_on_workers(*packed_file(path, library), ["b", "a"], [([0, 1], library)])
    assert parts == [[("b", 1)], [("a", 1)]]


@pytest.fixture
def run(cluster, tmp_path):
    """Runs a job file over eight lines, and gives its result and how often workers loaded it."""

    def run(text, **options):
        top = f"import peermr\nopen({str(tmp_path / 'loads')!r}, 'a').write('x')\n"
        (tmp_path / "in").write_text("a\nb\na\nb\na\nb\na\nb\n")
        job = write_job(tmp_path, top + textwrap.dedent(text))
        (tmp_path / "loads").write_text("")
        result = cluster.run(job, tmp_path / "in", **options)
        return result, len((tmp_path / "loads").read_text()) - 1

    return run


DISTINCT = """
    seen = set()
    def mapper(key, line):
        if line not in seen:
            seen.add(line)
            yield line, 1
    """
DISGUISED = DISTINCT.replace("set()", "{''}").replace("seen.add", "getattr(seen, 'add')")


def test_a_mapper_that_remembers_is_one_map_unless_maps_are_chosen(run):
    with pytest.warns(peermr.PeermrWarning, match="(?s)only one map.*`seen`.*per_worker"):
        assert list(run(DISTINCT)[0]) == [("a", 1), ("b", 1)]
    result, loads = run(DISTINCT, maps=2)
    assert (list(result), loads, result.notes) == ([("a", 1), ("b", 1)] * 2, 2, {})


@pytest.mark.parametrize("reducer", ["None", "lambda key, values: [(key, v) for v in values]"])
def test_so_is_one_in_a_later_step(run, reducer):
    first = f"peermr.Step(mapper=lambda key, line: [(key, line)], reducer={reducer})"
    result, _ = run(f"{DISTINCT}STEPS = [{first}, peermr.Step(mapper=mapper)]", reducers=3)
    assert list(result) == [("a", 1), ("b", 1)]
    assert result.notes["one_map"].examples == ("`seen` in step 2",)


def test_past_the_limit_it_is_refused_until_maps_are_chosen(tmp_path):
    with open(tmp_path / "in", "w") as file:
        file.write("a line\n" * 100_000)
        file.truncate(stages.MAX_SINGLE_MAP_BYTES + 1)
    packed = planning.pack(write_job(tmp_path, DISTINCT), {}, owns_process=True)
    with pytest.raises(peermr.Refused, match=r"`seen`.* over 256 MiB.* -m 1"):
        planning.plan_job(packed, [tmp_path / "in"], "out", {})
    for options in ({"maps": 1}, {"limit": 5}):
        assert len(planning.plan_job(packed, [tmp_path / "in"], "out", options).draft.splits) == 1


def test_memory_that_the_source_does_not_show_is_found_as_the_job_runs(run):
    with pytest.raises(peermr.JobFailed, match=r"changed `seen`.* maps=1"):
        run(DISGUISED)
    assert list(run(DISGUISED, maps=1)[0]) == [("a", 1), ("b", 1)]
    assert list(run(DISGUISED, maps=2)[0]) == [("a", 1), ("b", 1)] * 2


@pytest.mark.parametrize(
    ("top", "call", "name"),
    [
        ("import array\nbins = array.array('d', [0])", "operator.setitem(bins, 0, 1)", "bins"),
        ("class C: __slots__ = 'n'\nc = C()\nc.n = 0", "setattr(c, 'n', c.n + 1)", "n"),
        ("remember = set().add", "remember(line)", "remember"),
        ("n = [0]\ndef reducer(*_): pass\nreducer_final = lambda: []", "n.insert(0, 1)", "n"),
        ("", "from numbering import number; number(line)", "n"),
        ("seen = dict.fromkeys(range(5000), 0)", "operator.setitem(seen, 4000, 1)", "seen"),
        ("bins = bytearray(1 << 20)", "operator.setitem(bins, -1, 1)", "bins"),
    ],
    ids=[
        *("an array", "a slot", "a bound method", "beside a final hook", "a module imported late"),
        *("far into a table", "far into an array"),
    ],
)
def test_such_memory_is_found_wherever_it_lies(run, tmp_path, top, call, name):
    write_job(tmp_path, "n = 0\ndef number(line):\n global n\n n += 1", "numbering.py")
    with pytest.raises(peermr.JobFailed, match=f"the mapper changed `{name}`"):
        run(f"import operator\n{top}\ndef mapper(key, line): {call}")


def test_what_an_init_hook_or_a_late_import_changes_is_not_the_mappers_memory(run, tmp_path):
    write_job(tmp_path, "KINDS = {'a': 1}", "kinds.py")
    write_job(tmp_path, "import kinds\nkinds.KINDS['b'] = 2", "plugin.py")
    text = """
        import kinds
        OPTIONS = {"factor": 1}
        def configure(given): given["factor"] *= 10
        def mapper_init(): configure(OPTIONS)
        def mapper(key, line):
            import plugin
            yield line, kinds.KINDS[line] * OPTIONS["factor"]
        """
    assert list(run(text)[0]) == [("a", 10), ("b", 20)] * 4


@pytest.mark.parametrize("count", ["ranks.append(1)", "getattr(ranks, 'append')(1)"])
def test_a_reducer_that_remembers_starts_afresh_in_each_task(run, count):
    text = f"""
        ranks = [0]
        def partitioner(key, reducers): return key // 8
        def reducer(key, values):
            {count}
            yield key, len(ranks) - 1
        """
    assert [rank for _, rank in run(text, reducers=2)[0]] == [1, 2, 3, 4] * 2


def test_an_ordinary_job_is_cut_finely_and_loaded_once(run):
    result, loads = run(
        """
        import collections, functools, logging, random, re, sqlite3
        TABLE = {number: [number] for number in range(200_000)}
        WEIGHTS = collections.defaultdict(lambda: 1, a=2)
        WORD, log, rng = re.compile("[a-z]"), logging.getLogger("job"), random.Random(1)
        model = None

        class Scorer:
            @functools.cached_property
            def bonus(self): return 10
        scorer = Scorer()

        @functools.cache
        def stem(word): return WORD.match(word)[0]

        made = [0]
        @peermr.per_worker
        def table(): return made.append(1) or TABLE

        def mapper_init():
            global database, own_rng
            own_rng = random.Random(peermr.task().seed)
            database = sqlite3.connect(":memory:")

        def mapper(key, line):
            global model
            if model is None:
                model = dict(a=100, b=200)
            log.info("%s", database.execute("select ?", [rng.random()]).fetchone())
            assert own_rng.random() < 1 and table() and len(made) == 2
            yield stem(line), model[line] + scorer.bonus + WEIGHTS[line] + TABLE[0][0]
        """
    )
    assert list(result) == [("a", 112), ("b", 211)] * 4
    assert (result.status.maps.total, loads, result.notes) == (8, 1, {})


def test_the_summary_says_when_loading_took_a_large_share(run):
    text = "import time\ntime.sleep(0.1)\ndef mapper(k, v): pass\ndef mapper_final(): pass"
    with pytest.warns(peermr.PeermrWarning, match="(?s)loading the job.*per_worker"):
        run(text, maps=3)


SLOW_MODELS = {
    "mapper_init": "def model(): pass\ndef mapper_init(): time.sleep(0.15)",
    "model": "@functools.cache\ndef model(name='a'): time.sleep(0.15)",
    "m": "m = None\ndef model():\n global m\n if m is None: m = [time.sleep(0.15)]",
}
USES_A_MODEL = "import functools, time\n{}\ndef mapper(k, v): model()\ndef mapper_final(): pass"


@pytest.mark.parametrize("name", SLOW_MODELS)
def test_it_names_a_model_that_each_task_loads_again(run, name):
    with pytest.warns(peermr.PeermrWarning, match=f"(?s)loading the job.*`{name}`.*per_worker"):
        run(USES_A_MODEL.format(SLOW_MODELS[name]), maps=2)


@pytest.mark.parametrize("top", ["", "@peermr.per_worker\n"], ids=["a slow call", "per_worker"])
def test_it_names_nothing_that_is_slow_for_another_reason(run, top):
    result, _ = run(USES_A_MODEL.format(top + "def model(): time.sleep(0.06)"), maps=2)
    assert not any(note.examples for note in result.notes.values())


def test_an_error_in_a_second_load_says_why_there_was_one(run):
    text = "import multiprocessing as m\nm.set_start_method('spawn')\ndef mapper_final(): pass"
    with pytest.raises(peermr.JobFailed, match=r"(?s)already been set.*before.*per_worker"):
        run(text, maps=2, sequential=True)


def test_a_worker_whose_attempt_failed_is_never_used_again(run):
    text = """
        import os
        def mapper(key, line):
            if key == 6 and peermr.task().attempt == 0:
                os.environ["SPOILT"] = "yes"
                raise OSError("503")
            yield key, os.environ.get("SPOILT")
        """
    result, _ = run(text, maps=1)
    assert result.status.attempts.failed == 1
    assert [spoilt for _, spoilt in result] == [None] * 8


def test_what_an_earlier_load_held_is_freed(tmp_path):
    text = """
        import gc
        class Model(list): pass
        model = Model()
        def mapper(key, line): pass
        def mapper_final(): yield None, sum(type(o).__name__ == "Model" for o in gc.get_objects())
        """
    job, packed = packed_file(write_job(tmp_path, text, "jobs/job.py"))
    [(_, first)], [(_, second)] = run_on_workers(job, packed, ["a", "b"], [([0, 1], None)])
    assert second <= first
