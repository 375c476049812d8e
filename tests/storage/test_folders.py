"""Tasks may save files in the caller's folder, so a look-alike must never pass for it."""

import os

import psutil
import pytest
from msgspec.structs import replace

from peermr.storage import folders
from peermr.storage.folders import pin_folder, sees_folder
from peermr.storage.mounts import Mount, mount_of


def test_a_folder_is_seen_while_files_are_saved_in_it_and_not_once_it_is_replaced(tmp_path):
    (path := tmp_path / "work").mkdir()
    folder = pin_folder(str(path))
    (path / "saved").touch()
    assert sees_folder(folder)
    path.rename(tmp_path / "old")
    assert not sees_folder(folder)
    path.mkdir()
    assert not sees_folder(folder, may_have_restarted=True)


def test_another_boot_counts_only_for_a_running_job_on_a_machine_of_that_name(tmp_path):
    folder = replace(pin_folder(str(tmp_path)), boot="another")
    assert not sees_folder(folder)
    assert sees_folder(folder, may_have_restarted=True)
    assert not sees_folder(replace(folder, host="another"), may_have_restarted=True)


@pytest.mark.parametrize(
    ("clients_share", "inode_offset", "is_seen"),
    [("server:/home", 1, True), ("", 0, True), ("", 1, False), ("other:/home", 1, False)],
)
def test_a_network_mount_is_known_by_its_source_or_its_inode(
    tmp_path, monkeypatch, clients_share, inode_offset, is_seen
):
    monkeypatch.setattr(folders, "mount_of", lambda path: Mount("nfs4", "server:/home"))
    here = pin_folder(str(tmp_path))
    clients = replace(here, boot="another", share=clients_share, inode=here.inode + inode_offset)
    assert sees_folder(clients) == is_seen


def test_the_mounts_are_those_that_psutil_lists():
    listed = {each.mountpoint: each for each in psutil.disk_partitions(all=True)}
    for place, each in listed.items():
        if os.path.realpath(place) == place and not each.device.endswith(("root", "rootfs")):
            assert mount_of(place) == Mount(each.fstype, each.device)
