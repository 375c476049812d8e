"""Jobs and records that the first release stored. Never rewrite the files in stored/1-pickles.

Each spec was planned for one map over TEXT, with the param mark="!".
"""

import io
import pickle
import shutil
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

import peermr
from peermr.client.local.stage_loop import run_sequentially
from peermr.daemon.data.data_folder import DataFolder
from peermr.daemon.data.ledger_files import LedgerFiles
from peermr.formats.records import read_records
from peermr.job.travel.packing import pack_job
from peermr.stored_pickles import StoredUnpickler
from tests.support.engine import make_staging, write_input

STORED = Path(__file__).parent / "stored" / "1-pickles"
TEXT = "b a b\nc b\n"


def run_from_the_ledger(job, tmp_path):
    folder = DataFolder(tmp_path / "node")
    with folder.locked():
        shutil.copy(STORED / "specs" / job, folder.specs)
        [spec] = LedgerFiles(folder).load(()).specs
    here = write_input(tmp_path / "in", TEXT)
    source = replace(spec.sources[0], path=here.path, version=here.version)
    staging = make_staging(tmp_path)
    verdict = run_sequentially(replace(spec, sources=(source,)), staging, tmp_path / "work")
    assert verdict.failure is None
    [part] = verdict.parts
    with staging.open_part(part) as file:
        return file.read().decode(), verdict.tally.counters


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it holds the bytecode of Python 3.11")
def test_pickled_functions_in_a_ledger_still_run(tmp_path):
    assert run_from_the_ledger("functions", tmp_path) == (
        "a!\t[1, true]\nb!\t[3, true]\nc!\t[1, true]\n",
        {"words": 5, "kinds": 3},
    )


def test_a_job_file_in_a_ledger_still_runs(tmp_path):
    assert run_from_the_ledger("file", tmp_path) == ("b a b!\t1\nc b!\t1\n", {"words": 5})


def test_shell_commands_in_a_ledger_still_run(tmp_path):
    assert run_from_the_ledger("commands", tmp_path) == ("1a\n3b\n1c\n", {})


def test_records_that_hold_one_of_our_own_classes_still_open():
    with open(STORED / "task.records", "rb") as file:
        [(keys, values)] = read_records(file, "task.records")
    assert (keys, values) == (["task"], [peermr.TaskInfo("/in", None, {"k": "v"}, {}, 3, 1)])


def test_a_cached_function_as_the_second_release_pickled_it_still_loads():
    data = b"cpeermr.job.pickled\n_cached\n(cbuiltins\nabs\n(dVmaxsize\nI3\nstR."
    cached = StoredUnpickler(io.BytesIO(data)).load()
    assert (cached(-2), cached.cache_info().maxsize) == (2, 3)


def test_new_pickles_use_only_public_names():
    count, task = peermr.count, peermr.task
    code, _ = pack_job(peermr.Job(mapper=lambda key, _: count(task().params[key])))
    for data in (code.files[code.entry], pickle.dumps(peermr.TaskInfo())):
        assert b"peermr" in data
        assert b"peermr.job" not in data
