"""Which folders a node takes, and what it deletes in them."""

import os

import pytest

from peermr.daemon.data.data_folder import DataFolder
from peermr.daemon.data.ledger_files import LedgerFiles
from peermr.daemon.data.leftovers import clear_temp_folder
from peermr.errors import Refused
from peermr.storage.blocks import BlockStore
from tests.daemon.data.test_ledger_files import spec

JOB = "202401011200"


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        "kept/thesis/one.tex",
        "peermr.lock",
        "temporary",
        "jobs",
        "ledger/members",
        "ledger/members.csv",
        f"blocks/{'a' * 64}",
    ],
)
def test_a_folder_with_a_file_of_the_users_is_refused_untouched(tmp_path, name):
    mine = put(tmp_path / name)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(Refused, match="new or empty folder"), DataFolder(tmp_path).locked():
        pass
    assert (sorted(tmp_path.rglob("*")), mine.read_text()) == (before, "mine")


def test_a_new_disk_and_a_service_users_home_count_as_empty(tmp_path):
    (tmp_path / "lost+found").mkdir()
    put(tmp_path / ".bashrc")
    with DataFolder(tmp_path).locked():
        assert (tmp_path / "ledger").is_dir()


def test_a_folder_whose_lock_file_was_deleted_opens_with_all_it_holds(tmp_path):
    folder = DataFolder(tmp_path)
    with folder.locked():
        block = BlockStore(folder.blocks).put(b"data")
        LedgerFiles(folder).store_spec(spec(JOB))
        LedgerFiles(folder).store_members(("a:1",))
    (tmp_path / "peermr.lock").unlink()
    with folder.locked():
        saved = LedgerFiles(folder).load(tuple(BlockStore(folder.blocks).ids()))
    assert (saved.specs, saved.members, saved.blocks) == ((spec(JOB),), ("a:1",), (block,))


def test_a_lock_file_that_is_a_link_is_not_written_through(tmp_path):
    folder, mine = DataFolder(tmp_path / "data"), put(tmp_path / "mine")
    with folder.locked():
        (folder.root / "peermr.lock").unlink()
    (folder.root / "peermr.lock").symlink_to(mine)
    with pytest.raises(Refused), folder.locked():
        pass
    assert mine.read_text() == "mine"


def test_the_folder_of_a_job_that_the_ledger_lost_goes_and_its_namesake_stays(tmp_path):
    folder = DataFolder(tmp_path)
    with folder.locked():
        put(folder.maps("0123456789ab") / "0123456789ab-7.runs")
        put(folder.code(JOB) / "train.py")
        LedgerFiles(folder).load(())
    assert os.listdir(folder.jobs) == [JOB]


def test_half_deleted_code_goes_once_its_job_is_known_again(tmp_path):
    folder = DataFolder(tmp_path)
    with folder.locked():
        put(folder.code(JOB) / "half.py")
        ledger = LedgerFiles(folder)
        ledger.load(())
        ledger.store_spec(spec(JOB))
    assert not folder.code(JOB).exists()


@pytest.mark.parametrize("is_temporary", [False, True])
def test_only_a_runs_own_node_is_cleared_out_of_the_temp_folder(tmp_path, is_temporary):
    folder = DataFolder(tmp_path / "peermr-node-worker01", is_temporary=is_temporary)
    with folder.locked():
        LedgerFiles(folder).store_spec(spec(JOB))
        clear_temp_folder(tmp_path)
        assert folder.root.exists()
    clear_temp_folder(tmp_path)
    assert folder.root.exists() != is_temporary


def test_the_empty_log_folder_of_a_known_job_is_deleted(tmp_path):
    folder = DataFolder(tmp_path / "data")
    with folder.locked():
        (folder.specs / "0123456789ab").touch()
        (folder.logs / "job-0123456789ab").mkdir()
    folder.delete()
    assert not folder.root.exists()
