"""What a job file's import reads in its folder is there for the tasks too."""

import sqlite3
import warnings
from contextlib import closing

import pytest

from peermr import PeermrWarning
from peermr.job.travel.job_file import load_job_file
from peermr.job.travel.packing import pack_job_file
from tests.job.workers import packed_file, run_on_workers
from tests.support.engine import run, write_job

TOP = "import configparser, glob, os, pathlib, sqlite3\nHERE = pathlib.Path(__file__).parent\n"


@pytest.fixture
def home(tmp_path):
    home = tmp_path / "jobs"
    for name in ("a.txt", ".env", "lists/b.txt", "lists/deep/c.txt", "../above.txt", "other.bin"):
        write_job(home, "[s]\nn = 7", name)
    with closing(sqlite3.connect(home / "t.db")) as database:
        database.executescript("create table t (n); insert into t values (7)")
    return home


def job(home, top, value="VALUE"):
    return write_job(home, f"{TOP}{top}\ndef mapper(key, line): yield key, {value}")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("configparser.ConfigParser().read(['a.txt', 'absent.txt'])", ["a.txt"]),
        ("len((HERE / '.env').read_text()) if os.path.exists('.env') else 0", 9),
        ("configparser.ConfigParser().read('../above.txt')", ["../above.txt"]),
        ("len(os.read(os.open(b'a.txt', os.O_RDWR), 99))", 9),
        ("sqlite3.connect('t.db').execute('select n from t').fetchone()", (7,)),
        (
            "sqlite3.connect('file:t.db?mode=ro', uri=True).execute('select 1 from t').fetchone()",
            (1,),
        ),
        ("glob.glob('*.txt')", ["a.txt"]),
        ("sorted(path.name for path in HERE.rglob('*.txt'))", ["a.txt", "b.txt", "c.txt"]),
        ("sorted(os.listdir('lists'))", ["b.txt", "deep"]),
        ("[names for _, _, names in os.walk('lists')]", [["b.txt"], ["c.txt"]]),
        ("os.path.exists('a.txt'), os.path.exists('absent.txt')", (True, False)),
        ("(HERE / 'lists/b.txt').is_file(), HERE.resolve().is_dir()", (True, True)),
        ("os.path.exists('absent/..'), os.path.getsize('../above.txt')", (False, 9)),
        ("os.access('.env', os.R_OK), os.stat in os.supports_dir_fd", (True, True)),
    ],
)
def test_tasks_find_what_the_import_found_and_no_more_travels(home, value, expected):
    path = job(home, f"VALUE = {value}")
    code, _ = pack_job_file(path, load_job_file(path, {}))
    assert {name for name in code.files if not name.endswith(("/", ".py"))} == set(code.sealed)
    assert not any("other.bin" in name for name in code.files)
    assert run(path, "a").pairs == [(0, expected)]


def test_what_the_import_writes_stays_behind_but_its_folder_is_made(home):
    top = "with open('lists/log', 'a') as log: log.write('x')\nVALUE = open('lists/log').read()"
    write_job(home, "earlier", "lists/log")
    assert run(job(home, top), "a").pairs == [(0, "x")]


@pytest.mark.parametrize("test", ["os.path.isdir('lists')", "(HERE / 'lists').exists()"])
def test_a_folder_that_the_import_tests_for_arrives_with_its_files(home, test):
    path = job(home, f"FOUND = {test}", "FOUND and sorted(glob.glob('lists/**/*.txt'))")
    assert run(path, "a").pairs == [(0, ["lists/deep/c.txt"])]


def test_a_large_folder_that_is_only_tested_for_stays_behind_with_a_warning(home):
    with open(home / "lists/model.bin", "wb") as file:
        file.truncate(32 << 20)
    path = job(home, "VALUE = os.path.isdir('lists')")
    with pytest.warns(PeermrWarning, match="name it in FILES"):
        assert list(pack_job_file(path, load_job_file(path, {}))[0].files) == ["job.py"]
    path = job(home, "VALUE = os.path.isdir('lists')\nFILES = ['lists']")
    with warnings.catch_warnings(action="error"):
        assert "lists/b.txt" in pack_job_file(path, load_job_file(path, {}))[0].files


@pytest.mark.parametrize(
    "unpack",
    [
        "os.mkdir('model'); pathlib.Path('model/n').write_text('7')",
        "os.system('mkdir model; printf 7 > model/n')",
    ],
)
def test_an_import_that_unpacks_a_folder_once_works_the_first_time_and_the_next(home, unpack):
    path = job(home, f"if not os.path.isdir('model'): {unpack}", "(HERE / 'model/n').read_text()")
    assert [run(path, "a").pairs for _ in range(2)] == [[(0, "7")]] * 2


def test_folders_on_the_way_to_other_things_stay_behind(home):
    path = job(home, "os.makedirs('lists', exist_ok=True); (HERE / 'lists').resolve()")
    assert list(pack_job_file(path, load_job_file(path, {}))[0].files) == ["job.py"]


def test_what_libraries_keep_in_a_home_folder_stays_behind(home, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    write_job(home, "", ".aws/credentials")
    write_job(home, "", "venv/lib/site-packages/data.txt")
    top = """
import importlib.metadata
importlib.metadata.entry_points()
for name in (".aws/credentials", "venv/lib/site-packages/data.txt", ".env"):
    open(os.path.expanduser("~/" + name)).close()
"""
    path = job(home, top)
    assert sorted(pack_job_file(path, load_job_file(path, {}))[0].files) == [".env", "job.py"]


@pytest.mark.parametrize("module", ["settings.py", "settings/__init__.py"])
def test_a_module_from_elsewhere_brings_what_its_import_opened(home, tmp_path, module):
    file = write_job(tmp_path / "lib", f"{TOP}N = (HERE / '.n').read_text()", module)
    write_job(file.parent, "7", ".n")
    loaded, packed = packed_file(job(home, "import settings", "settings.N"), tmp_path / "lib")
    (tmp_path / "lib").rename(tmp_path / "gone")
    assert run_on_workers(loaded, packed, ["a"], [([0], None)]) == [[(0, "7")]]


def test_a_task_that_rewrites_a_large_file_leaves_the_users_own_alone(home):
    size = 40 << 20
    with open(home / "cache.bin", "wb") as cache:
        cache.truncate(size)
    text = job(home, "open('cache.bin').close()", "pathlib.Path('cache.bin').write_text('new')")
    assert run(text, "a\n").pairs == [(0, 3)]
    assert (home / "cache.bin").stat().st_size == size
