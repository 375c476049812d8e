import os
import shutil
import time
from types import SimpleNamespace

import pytest

from peermr.daemon.data.data_folder import DataFolder
from peermr.daemon.data.kept_work import KEEP_SECONDS, KeptWork
from peermr_protocol.records.spec import Claim


@pytest.fixture
def keep(tmp_path):
    def keep(job, age_seconds=0):
        folder = DataFolder(tmp_path / "node")
        folder.maps(job).mkdir(parents=True)
        (folder.maps(job) / "a.runs").write_bytes(b"runs")
        KeptWork(tmp_path / "kept").keep(folder, Claim(job, f"/{job}", 0, "host"))
        for entry in tmp_path.glob(f"kept/{job}-*"):
            os.utime(entry, (time.time() - age_seconds,) * 2)

    return keep


def left_after_a_sweep(tmp_path):
    kept = KeptWork(tmp_path / "kept")
    kept.sweep()
    return kept.discard(lambda claim: True)


def test_work_is_dropped_after_a_week(keep, tmp_path):
    keep("old", KEEP_SECONDS + 60)
    keep("new", KEEP_SECONDS - 60)
    assert left_after_a_sweep(tmp_path) == [("/new", 4)]


def test_the_oldest_work_is_dropped_until_the_disk_is_no_longer_short(keep, tmp_path, monkeypatch):
    keep("older", 120)
    keep("newer", 60)
    free = iter([5, 50])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=100, free=next(free)))
    assert left_after_a_sweep(tmp_path) == [("/newer", 4)]


def test_a_folder_that_others_may_write_to_is_not_used(keep, tmp_path):
    keep("earlier")
    (tmp_path / "kept").chmod(0o777)
    keep("later")
    assert (left_after_a_sweep(tmp_path), list(tmp_path.glob("kept/later*"))) == ([], [])
