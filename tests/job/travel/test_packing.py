import dis
import os
import pickle
import subprocess
import sys
import threading

import pytest

from peermr.errors import Refused
from peermr.job.definition import Job
from peermr.job.travel import packing
from peermr.job.travel.job_file import load_job_file
from peermr.job.travel.packing import pack_job, pack_job_file
from tests.support.engine import run, write_job


def test_loading_leaves_no_trace_and_sees_edits(tmp_path, capsys):
    path = write_job(
        tmp_path,
        """
        import peermr, settings
        print("loading")
        def reducer(key, values): pass
        REDUCERS = settings.N * int(peermr.task().params["scale"]) * len(open("job.py").read(1))
        """,
    )
    before = os.getcwd(), sys.path.copy()
    for n in (1, 2):
        write_job(tmp_path, f"N = {n}", "settings.py")
        assert load_job_file(path, {"scale": "10"}).reducers == 10 * n
    assert (os.getcwd(), sys.path) == before
    assert not {"job", "settings"} & sys.modules.keys()
    assert sorted(os.listdir(tmp_path)) == ["job.py", "settings.py"]
    assert capsys.readouterr() == ("", "loading\nloading\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x = 1\nx / 0", "ZeroDivisionError"),
        ("x = 1\ndef mapper(:", "SyntaxError"),
        ("x = 1\nimport not_installed", "ModuleNotFoundError"),
        ("import sys\nsys.exit(2)", "SystemExit"),
    ],
)
def test_a_broken_file_is_refused_with_its_own_line(tmp_path, text, cause):
    with pytest.raises(Refused) as refusal:
        load_job_file(write_job(tmp_path, text), {})
    lines = str(refusal.value).splitlines()
    assert lines[2:4] == ['  File "job.py", line 2, in <module>', f"    {text.splitlines()[1]}"]
    assert lines[4].startswith(cause)


def test_a_missing_job_file_is_refused(tmp_path):
    with pytest.raises(Refused, match="no job file"):
        load_job_file(tmp_path / "job.py", {})


def test_local_imports_travel_and_nothing_else(tmp_path):
    write_job(tmp_path, "from . import deep", "tools/__init__.py")
    write_job(tmp_path, "WORD = 'deep'", "tools/deep.py")
    write_job(tmp_path, "WORD = 'late'", "bare/late.py")
    write_job(tmp_path, "WORD = 'dynamic'", "dynamic.py")
    write_job(tmp_path, "", "unused.py")
    path = write_job(
        tmp_path,
        """
        import json, tools
        dynamic = __import__("dyna" + "mic")
        def mapper(key, value):
            from bare import late
            yield tools.deep.WORD, (late.WORD, dynamic.WORD)
        """,
    )
    packed, _ = pack_job_file(path, load_job_file(path, {}))
    names = ["bare/late.py", "dynamic.py", "job.py", "tools/__init__.py", "tools/deep.py"]
    assert sorted(packed.files) == names
    assert run(path, "line").pairs == [("deep", ("late", "dynamic"))]


def test_side_files_open_by_their_names(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "MAX_EMBEDDED_BYTES", 10)
    write_job(tmp_path, "up", "above.txt")
    write_job(tmp_path, "x" * 20, "jobs/model/large.txt")
    write_job(tmp_path, "", "jobs/run.sh").chmod(0o755)
    path = write_job(
        tmp_path,
        """
        import os
        FILES = ["../above.txt", "model", "run.sh"]
        def mapper(key, value):
            yield open("../above.txt").read(), len(open("model/large.txt").read())
            yield os.getcwd() == value, os.access("run.sh", os.X_OK)
        """,
        "jobs/job.py",
    )
    assert list(pack_job_file(path, load_job_file(path, {}))[1]) == ["jobs/model/large.txt"]
    assert run(path, str(path.parent)).pairs == [("up", 20), (False, True)]


@pytest.mark.parametrize(("name", "cause"), [("gone.txt", "there is no"), ("/a.txt", "relative")])
def test_a_bad_side_file_is_refused(tmp_path, name, cause):
    path = write_job(tmp_path, f"FILES = [{name!r}]\ndef mapper(key, value): pass")
    with pytest.raises(Refused, match=cause):
        pack_job_file(path, load_job_file(path, {}))


@pytest.mark.parametrize("name", ["job.py", "my-job.py", "random.py"])
def test_a_job_files_classes_are_values_and_its_globals_last(tmp_path, name):
    text = """
        from __future__ import annotations
        from dataclasses import dataclass

        @dataclass
        class Seen:
            calls: int

        calls = 0

        def mapper(key, value):
            global calls
            calls += 1
            yield "k", Seen(calls)

        def reducer(key, values):
            yield key, Seen(sum(value.calls for value in values if type(value) is Seen))
        """
    assert repr(run(write_job(tmp_path, text, name), "a", "b").pairs) == "[('k', Seen(calls=3))]"


def test_a_scripts_functions_run_in_a_process_that_lacks_the_script(tmp_path):
    write_job(tmp_path, "SCALE = 1\ndef scale(n): return n * SCALE\nclass Tag: pass", "helper.py")
    write_job(tmp_path, "ONE = 1", "late.py")
    script = write_job(
        tmp_path,
        """
        import pickle, sys
        from dataclasses import dataclass
        import helper, peermr
        from peermr.job.travel.packing import pack_job

        @dataclass
        class Box:
            n: int

        def mapper(key, value):
            import late
            yield "k", (Box(helper.scale(int(value)) + late.ONE), helper.Tag())

        def reducer(key, values):
            yield key, [box.n for box, tag in values if type(tag) is helper.Tag]

        helper.SCALE = 10
        sys.stdout.buffer.write(pickle.dumps(pack_job(peermr.Job(mapper=mapper, reducer=reducer))))
        """,
        "script.py",
    )
    packed = pickle.loads(subprocess.check_output([sys.executable, script]))
    assert sorted(packed[0].files) == [".peermr-job", "late.py"]
    shape = Job(reducer=lambda key, values: None)
    assert run(shape, "1\n2", packed=packed).pairs == [("k", [11, 21])]
    assert "helper" not in sys.modules


def test_an_unpicklable_global_is_refused():
    lock = threading.Lock()
    with pytest.raises(Refused, match=r"cannot be pickled.*mapper_init"):
        pack_job(Job(mapper=lambda key, value: lock))


def test_a_module_named_like_a_standard_one_is_never_imported_and_earns_a_warning(tmp_path):
    (tmp_path / "colorsys.py").write_text("raise SystemExit")
    path = tmp_path / "job.py"
    path.write_text("import colorsys\ndef mapper(key, value): ...")
    with pytest.warns(UserWarning, match="Python's own colorsys"):
        pack_job_file(path, load_job_file(path, {}))


def test_a_functions_imports_are_found_however_python_loads_constants(tmp_path, monkeypatch):
    def renamed(code, real=dis.get_instructions):
        for each in real(code):
            is_constant = each.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
            yield each._replace(opname="LOAD_SOMETHING_NEW") if is_constant else each

    write_job(tmp_path, "", "late_one.py")
    write_job(tmp_path, "", "bare/late_two.py")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(dis, "get_instructions", renamed)
    names = {"__name__": "typed_at_a_prompt"}
    exec("def mapper(key, value):\n import late_one\n from bare import late_two", names)
    code, _ = pack_job(Job(mapper=names["mapper"]))
    assert sorted(code.files) == [".peermr-job", "bare/late_two.py", "late_one.py"]
