"""Telling a copy of the pinned file from a different file at its path."""

import os
import shutil

import pytest
from msgspec.structs import replace

from peermr.errors import NodeError
from peermr.storage.input import pins
from peermr.storage.input.sources import is_visible, pin
from peermr.storage.mounts import Mount

DATA = bytes(100_000)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").write_bytes(DATA)
    return str(tmp_path / "data")


@pytest.fixture
def too_large_to_read(monkeypatch):
    monkeypatch.setattr(pins, "CHECKSUM_BYTES", len(DATA) - 1)


def put_in_its_place(path, data):
    """A file with another inode, and the same size and modification time."""
    with open(f"{path}.new", "wb") as file:
        file.write(data)
    shutil.copystat(path, f"{path}.new")
    os.replace(f"{path}.new", path)


def expect_only_a_copy_to_pass(source):
    put_in_its_place(source.path, DATA)
    assert is_visible(source)
    put_in_its_place(source.path, DATA[:50_000] + b"x" + DATA[50_001:])
    assert not is_visible(source)


def test_a_copy_is_read_and_a_file_that_differs_in_one_byte_is_not(path):
    expect_only_a_copy_to_pass(pin(path))


def test_a_large_files_copy_is_read_only_once_the_pin_has_its_checksum(path, too_large_to_read):
    source = pin(path)
    proven = pins.with_checksum(source)
    put_in_its_place(path, DATA)
    with pytest.raises(NodeError, match=pins.UNPROVEN_COPY):
        pins.check_pin(source)
    expect_only_a_copy_to_pass(proven)


def test_where_inodes_are_made_up_the_mounts_source_counts(path, too_large_to_read, monkeypatch):
    mounts = [Mount("fuse.sshfs", "ann@store:/data")]
    monkeypatch.setattr(pins, "mount_of", lambda path: mounts[-1])
    source = pin(path)
    put_in_its_place(path, DATA)
    assert is_visible(source)
    for other in (Mount("fuse.sshfs", "ann@other:/data"), Mount("ext4", "/dev/sda1")):
        mounts.append(other)
        assert not is_visible(source)


def test_a_pin_of_the_first_release_still_holds(path):
    status = os.stat(path)
    source = replace(pin(path), version=f"{status.st_mtime_ns}-{status.st_ino}")
    assert is_visible(source)
    put_in_its_place(path, DATA[::-1])
    assert not is_visible(source)
