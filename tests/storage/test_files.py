import os

import pytest

from peermr.storage.files import absolute_path, write_atomically


@pytest.mark.parametrize("sync", [False, True])
def test_a_reader_of_the_old_file_never_sees_the_new_one(tmp_path, sync):
    path = tmp_path / "file"
    write_atomically(path, b"old", sync=sync)
    with open(path, "rb") as reader:
        write_atomically(path, b"new", sync=sync)
        assert reader.read() == b"old"
    assert path.read_bytes() == b"new"
    assert os.listdir(tmp_path) == ["file"]


def test_a_failed_write_leaves_nothing(tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        write_atomically(tmp_path / "folder", b"data", sync=False)
    assert os.listdir(tmp_path) == ["folder"]


def test_dots_after_a_link_mean_what_they_mean_to_the_system(tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "a" / "b")
    assert absolute_path(f"{tmp_path}/link/../x") == f"{tmp_path}/a/x"
    assert absolute_path(f"{tmp_path}/link/..") == f"{tmp_path}/a"
    assert absolute_path(f"{tmp_path}/link/../../link/odd../x") == f"{tmp_path}/link/odd../x"
