"""Jobs of one connection share workers, and each gives what it would give in a new one."""

import os
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

import peermr
from tests.support.engine import write_job
from tests.support.nodes import is_alive, wait_until


@pytest.fixture(scope="module")
def cluster():
    with peermr.connect(slots=1) as cluster:
        yield cluster


@pytest.fixture
def run(cluster, tmp_path):
    """Run a job file that ends in an expression. Gives its worker's pid, and that value."""

    def run(code, **options):
        *top, last = textwrap.dedent(code).strip().splitlines()
        text = "\n".join(["import os, sys, peermr", *top, ""])
        text += f"def mapper(key, item): yield os.getpid(), ({last})\n"
        (pair,) = cluster.run(write_job(tmp_path, text), peermr.items([0]), **options)
        return pair

    return run


MODEL = """
    import os, helper
    SIZE = 1
    @peermr.per_worker
    def model(name):
        return os.urandom(8), SIZE, helper.used()
    model("a")
"""
HELPER = "def used(): return 1\ndef other(): return 1\n"


def test_a_result_lasts_while_its_code_globals_and_arguments_are_the_same(run, tmp_path):
    write_job(tmp_path, HELPER, "helper.py")
    pid, first = run(MODEL)
    write_job(tmp_path, HELPER.replace("other(): return 1", "other(): return 2"), "helper.py")
    assert run(MODEL + "    [model('a')][0]") == (pid, first)
    _, other_argument = run(MODEL.replace('"a"', '"b"'))
    assert other_argument != first
    assert run(MODEL) == (pid, first)
    assert run(MODEL.replace("SIZE = 1", "SIZE = 2"))[1][1:] == (2, 1)
    write_job(tmp_path, HELPER.replace("used(): return 1", "used(): return 3"), "helper.py")
    again, last = run(MODEL)
    assert (again, last[1:]) == (pid, (1, 3))


@pytest.mark.parametrize(
    ("top", "reading"),
    [
        ("", "open(os.path.join('{folder}', 'data.txt')).read()"),
        ("FILES = ['data.txt']", "os.popen('cat data.txt').read()"),
        ("DATA = '{folder}/data.txt'", "os.popen('cat ' + DATA).read()"),
        ("", "__import__('data').TEXT"),
    ],
    ids=["opened", "side file", "named", "imported"],
)
def test_a_result_is_made_again_when_a_file_behind_it_changes(run, tmp_path, top, reading):
    code = f"{top}\n@peermr.per_worker\ndef read(): return {reading}, os.urandom(8)\nread()"
    results = []
    for text in ("one", "one", "two"):
        if not results or text != results[-1][1][0]:
            (tmp_path / "data.txt").write_text(text)
            (tmp_path / "data.py").write_text(f"TEXT = {text!r}")
        results.append(run(code.format(folder=tmp_path)))
    assert results[0] == results[1]
    assert (results[2][0], results[2][1][0]) == (results[0][0], "two")


@pytest.mark.parametrize(
    "reading",
    [
        "os.popen('cat ' + os.path.join(DATA, 'new' + SUFFIX)).read()",
        "os.listdir(DATA.strip())",
        "os.path.exists('{data}/new.txt')",
    ],
    ids=["in a named folder", "listed", "absent"],
)
def test_a_result_is_made_again_when_a_file_appears(run, tmp_path, reading):
    (data := tmp_path / "data").mkdir()
    name = f"{data} " if "listdir" in reading else str(data)
    code = f"DATA, SUFFIX = {name!r}, '.txt'\n@peermr.per_worker\n"
    code += f"def read(): return {reading.format(data=data)}, os.urandom(8)\nread()"
    first = run(code)
    assert run(code) == first
    (data / "new.txt").write_text("new")
    pid, (found, _) = run(code)
    assert (pid, bool(first[1][0]), bool(found)) == (first[0], False, True)


def test_a_result_is_not_for_a_job_with_other_side_files_or_in_another_folder(
    cluster, run, tmp_path, monkeypatch
):
    (tmp_path / "key").write_text("secret")
    code = "@peermr.per_worker\ndef read(): return os.popen('cat key').read()\nread()"
    pid, key = run(f"FILES = ['key']\n{code}")
    assert (key, run(code)) == ("secret", (pid, ""))

    @peermr.per_worker
    def read():
        return Path("name").read_text()

    for name in "ab":
        monkeypatch.chdir(write_job(tmp_path, name, f"{name}/name").parent)
        assert list(cluster.map(lambda _: read(), [0])) == [name]


def test_an_unpickled_result_is_of_the_users_class_as_it_is_now(run, tmp_path_factory, tmp_path):
    (file := tmp_path_factory.mktemp("model") / "pickle").write_bytes(b"cmodels\nModel\n)R.")
    code = f"""
        import models, pickle
        @peermr.per_worker
        def model(): return pickle.load(open("{file}", "rb")), os.urandom(8)
        type(model()[0]) is models.Model and model()[0].size, model()[1]
    """
    results = []
    for size in (1, 1, 2):
        write_job(tmp_path, f"class Model:\n  def __init__(self): self.size = {size}", "models.py")
        results.append(run(code)[1])
    assert (results[0], results[0][0], results[2][0]) == (results[1], 1, 2)


def test_a_result_is_made_again_for_another_value_of_a_variable_that_it_names(run):
    code = "@peermr.per_worker\ndef read(): return os.environ['NAME']\n"
    code += "os.environ.update(NAME='{}') or read()"
    assert [run(code.format(name))[1] for name in "ab"] == ["a", "b"]


@pytest.fixture
def registry(tmp_path_factory):
    """The beginning of a job that imports a library in which a name can be taken only once."""
    (library := tmp_path_factory.mktemp("library") / "site-packages").mkdir()
    text = "names = set()\ndef take(name):\n    assert name not in names\n    names.add(name)"
    (library / "registry.py").write_text(text)
    return f"import sys; sys.path.append('{library}'); import registry\n"


def test_a_load_that_fails_for_what_an_earlier_job_left_is_done_in_a_new_process(
    cluster, registry, tmp_path
):
    code = registry + "import peermr; registry.take('load')\n"
    job = write_job(tmp_path, code + "def mapper(key, item): yield key, peermr.task().attempt")
    for _ in range(3):
        assert list(cluster.run(job, peermr.items([0]))) == [(0, 0)]


def test_a_task_does_not_spend_all_its_tries_in_used_workers(registry, tmp_path):
    code = registry + textwrap.dedent(f"""
        import os, time
        def mapper(key, count):
            registry.take("task")
            open(f"{tmp_path}/{{os.getpid()}}.pid", "w").close()
            while sum(name.endswith(".pid") for name in os.listdir("{tmp_path}")) < count:
                time.sleep(0.01)
            yield key, count
    """)
    with peermr.connect(slots=5) as cluster:
        cluster.run(job := write_job(tmp_path, code), peermr.items([5] * 5), maps=5)
        assert list(cluster.run(job, peermr.items([1]))) == [(0, 1)]


def test_a_lock_that_a_jobs_global_holds_goes_with_the_job(run, tmp_path):
    code = f"import fcntl\nLOCK = open('{tmp_path}/lock', 'w')\n"
    code += "fcntl.flock(LOCK, fcntl.LOCK_EX)\nNone"
    assert len({run(code, task_timeout=10) for _ in range(4)}) == 1


def test_a_job_files_libraries_are_imported_once_for_its_client(run, tmp_path_factory, capfd):
    (library := tmp_path_factory.mktemp("library") / "site-packages").mkdir()
    (library / "loud.py").write_text(
        "import threading, time\n"
        "threading.Thread(target=time.sleep, args=[600], daemon=True).start()\n"
        "print('imported')"
    )
    code = f"sys.path.append('{library}'); import loud\nprint('round {{}}')\nNone"
    for number in range(3):
        run(code.format(number))
    lines = capfd.readouterr().err.splitlines()
    assert [line for line in lines if line[:5] in ("impor", "round")] == [
        *("imported", "round 0", "round 1", "round 2")
    ]


def test_a_file_that_a_library_reads_only_once_travels_with_each_job(run, tmp_path):
    (library := tmp_path / "elsewhere" / "site-packages").mkdir(parents=True)
    (library / "once.py").write_text(
        "import functools\nread = functools.cache(lambda name: open(name).read())"
    )
    (tmp_path / "words").write_text("a b")
    code = f"sys.path.append('{library}'); import once\nonce.read('words')\nos.listdir()"
    assert ["words" in run(code)[1] for _ in range(2)] == [True, True]


def test_a_file_that_the_function_writes_to_is_no_reason_to_run_it_again(run, tmp_path):
    code = f"""
        LOG = "{tmp_path}/log"
        @peermr.per_worker
        def model(): print("ran", file=open(LOG, "a"), flush=True)
        model()
    """
    run(code)
    with open(tmp_path / "log", "a") as log:
        print("another worker", file=log)
    run(code)
    assert (tmp_path / "log").read_text() == "ran\nanother worker\n"


def test_changed_functions_globals_and_classes_of_a_script_are_seen(cluster):
    class Scale:
        factor, gone = 2, True

    offset = 0

    def function(item):
        return os.getpid(), item * Scale.factor + offset, hasattr(Scale, "gone")

    ((pid, *first),) = cluster.map(function, [1])
    Scale.factor, offset = 3, 10
    del Scale.gone
    assert (first, *cluster.map(function, [1])) == ([2, True], (pid, 13, False))


CHANGES = {
    "os.environ.update(LEFT='x', TZ='Asia/Tokyo'), time.tzset()": "os.getenv('LEFT'), time.tzname",
    "os.chdir('/')": "os.getcwd() == '/'",
    "sys.path.append('/left')": "'/left' in sys.path",
    "sys.setrecursionlimit(77_777)": "sys.getrecursionlimit()",
    "os.umask(0o123)": "os.umask(0o22)",
    "signal.signal(14, print), signal.alarm(600)": "signal.alarm(0), signal.getsignal(14)",
    "setattr(sys, 'stdout', None)": "sys.stdout is None",
    "warnings.simplefilter('error')": "warnings.filters[0][0]",
    "logging.basicConfig(level=5)": "logging.root.level, len(logging.root.handlers)",
    "setattr(decimal.getcontext(), 'prec', 3)": "str(decimal.Decimal(1) / 3)",
    "csv.register_dialect('left')": "csv.list_dialects()",
    "multiprocessing.set_start_method('spawn')": "multiprocessing.get_start_method(True)",
    "numpy.set_printoptions(precision=1), numpy.seterr(all='raise')": "repr(numpy.ones(1) / 3), numpy.geterr()",  # noqa: E501
    "pandas.set_option('display.max_rows', 2)": "str(pandas.Series(range(9)))",
}


def test_what_a_job_does_to_the_process_is_undone(run):
    pytest.importorskip("pandas")
    top = "import csv, decimal, logging, multiprocessing, signal, time, warnings, numpy, pandas\n"
    looking = top + ", ".join(CHANGES.values())
    _, before = run(looking)
    pid, changed = run(f"{top}[{', '.join(CHANGES)}] and ({', '.join(CHANGES.values())})")
    assert [value for value, old in zip(changed, before, strict=True) if value == old] == []
    assert run(looking) == (pid, before)


def test_a_seeded_generator_is_not_left_to_the_next_job(run, monkeypatch):
    pytest.importorskip("numpy")
    monkeypatch.delitem(sys.modules, "numpy.random.mtrand", raising=False)  # so it sends no seed
    code = "import numpy.random\n{}\nnumpy.random.rand()"
    pid, seeded = run(code.format("numpy.random.seed(1)"))
    (again, first), (_, second) = run(code.format("")), run(code.format(""))
    assert (again, len({seeded, first, second})) == (pid, 3)
    assert run(code.format("numpy.random.seed(1)")) == (pid, seeded)


def test_what_a_library_draws_at_its_import_moves_no_job(cluster, run, tmp_path_factory):
    library = tmp_path_factory.mktemp("library") / "site-packages"
    library.mkdir()
    (library / "drawing.py").write_text("import random; random.random()")
    code = f"import random; random.seed(1); sys.path.append('{library}'); import drawing\n"
    code += "FIRST = random.random()\nFIRST"
    assert run(code) == run(code)


@pytest.mark.parametrize("module", ["random", "numpy.random"])
def test_a_seed_that_a_library_sets_at_its_import_makes_a_job_repeatable(
    run, tmp_path_factory, module
):
    pytest.importorskip(module)
    (library := tmp_path_factory.mktemp("library") / "site-packages").mkdir()
    name = f"seeding_{len(module)}"
    (library / f"{name}.py").write_text(f"import {module} as r; r.seed(1); r.random()")
    code = f"sys.path.append('{library}'); import {{}}, {module} as r\nr.random()"
    seeded = {run(code.format(name), sequential=alone)[1] for alone in (False, False, True)}
    assert len(seeded) == 1
    assert len({*seeded, *(run(code.format("json"))[1] for _ in range(2))}) == 3


@pytest.mark.parametrize(
    "action",
    [
        "setattr(json, 'dumps', lambda value: 'patched')",
        "setattr(json.JSONEncoder, 'item_separator', ';')",
        "setattr(__import__('builtins'), 'LEFT', 1)",
        "sys.modules.update(json=None)",
        "threading.Thread(target=lambda: time.sleep(600), daemon=True).start()",
        "subprocess.Popen(['sleep', '600']).pid",
        "sys.stderr.close()",
    ],
    ids=["module", "class", "new name", "stand-in", "thread", "child", "closed stream"],
)
def test_a_worker_ends_if_a_job_leaves_what_cannot_be_undone(run, action):
    pid, _ = run(f"import json, subprocess, threading, time\n{action}")
    wait_until(lambda: not is_alive(pid), "the worker to end")
    assert run("import json\njson.dumps([1, 2])")[1] == "[1, 2]"


def test_what_a_per_worker_function_sets_up_holds_for_the_jobs_that_use_it(run):
    code = """
        import decimal, subprocess, threading, time
        @peermr.per_worker
        def set_up():
            decimal.getcontext().prec = 3
            threading.Thread(target=lambda: time.sleep(600), daemon=True).start()
            return subprocess.Popen(["sleep", "600"]).pid
        {}, decimal.getcontext().prec
    """
    pid, (child, precision) = run(code.format("set_up()"), env={"OWN": "worker"})
    assert run(code.format("None"), env={"OWN": "worker"}) == (pid, (None, 28))
    assert run(code.format("set_up()"), env={"OWN": "worker"}) == (pid, (child, precision))
    assert precision == 3


def test_jobs_that_set_other_variables_get_other_workers(run):
    code = "os.environ['DEVICE'] = '{}'\nos.getenv('GIVEN')"
    first, second, third = (run(code.format(device))[0] for device in "aab")
    assert first == second != third
    other, given = run(code.format("b"), env={"GIVEN": "x"})
    assert (other != third, given) == (True, "x")
    assert run(code.format("b")) == (third, None)


def test_a_worker_whose_attempt_failed_ends(run):
    pid, _ = run("None")
    with pytest.raises(peermr.JobFailed):
        run("1 / 0")
    assert run("None")[0] != pid
    assert not is_alive(pid)


def test_only_an_output_that_outlasts_its_client_is_synced(cluster, tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", synced.append)
    job = peermr.Job(mapper=lambda key, item: [(key, item)])
    assert (list(cluster.run(job, peermr.items([1]))), synced) == ([(0, 1)], [])
    cluster.run(job, peermr.items([1]), output=tmp_path / "out")
    assert synced


def test_many_rounds_leave_no_files_or_descriptors_in_a_worker(cluster):
    def look(_):
        return os.getpid(), len(os.listdir("/proc/self/fd")), len(sys.modules), len(sys.meta_path)

    rounds = [next(cluster.map(look, [0])) for _ in range(8)]
    assert len(set(rounds[2:])) == 1
    assert psutil.Process(rounds[0][0]).is_running()
