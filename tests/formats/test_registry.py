import runpy
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

import peermr
from peermr.formats import registry

JOB = """
import toy_format

INPUT_FORMAT = OUTPUT_FORMAT = "pairs"
TOTAL_ORDER = True

def reducer(key, values):
    yield key, sum(values)
"""


@pytest.mark.parametrize("sequential", [False, True])
def test_a_new_format_takes_one_module_and_one_registration(tmp_path, monkeypatch, sequential):
    for formats in (registry._inputs, registry._outputs):
        monkeypatch.setattr(formats, "classes", dict(formats.classes))
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(__file__).with_name("toy_format.py"), tmp_path)
    runpy.run_path("toy_format.py")  # for the client; the job file imports it for the workers
    Path("job.py").write_text(JOB)
    Path("in").write_bytes(b"".join(struct.pack("<II", n % 10, n) for n in range(100)))
    sums = [(key, sum(range(key, 100, 10))) for key in range(10)]
    with peermr.connect() as cluster:
        first = cluster.run("job.py", "in", output="a", maps=3, reducers=2, sequential=sequential)
        second = cluster.run("job.py", first, output="b", sequential=sequential)
        with pytest.raises(peermr.Refused, match='input_format="pairs"'):
            cluster.run("job.py", "a", input_format="lines")
    assert [Path(part).name for part in first.parts] == ["part-00000.pairs", "part-00001.pairs"]
    assert list(first) == list(second) == sums


def test_naming_the_formats_imports_none_of_them():
    code = "import sys, peermr.formats.registry as r; r.input_names(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in loaded if "peermr.formats." in name] == ["peermr.formats.registry"]


def test_a_user_cannot_choose_what_only_peermr_uses():
    with pytest.raises(peermr.Refused, match="unknown input format 'reader'; choose from lines"):
        registry.input_format(registry.JOB_READER, chosen=True)
