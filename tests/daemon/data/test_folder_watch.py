"""A node's data folder is deleted or damaged."""

import shutil

import pytest

from peermr.daemon.data.data_folder import DataFolder
from peermr.errors import Refused
from tests.daemon.jobs import HandMadeJob
from tests.support.nodes import wait_until

COUNT = """
    def mapper(key, line):
        if line == "wait":
            pause()
        yield line, 1

    def reducer(key, values):
        yield key, sum(values)
"""


def problem(node):
    return node.status().nodes[0].problem


@pytest.mark.parametrize("restarts", [False, True])
def test_a_lone_node_whose_folder_is_deleted_says_so_and_finishes(cluster, tmp_path, restarts):
    (node,) = cluster.start(slots=1)
    job = HandMadeJob(tmp_path, COUNT, ["a\n", "wait\n", "a\n"], reducers=1).submit(node)
    job.paused()
    shutil.rmtree(node.data_dir)
    assert f"{node.data_dir} was deleted" in wait_until(lambda: problem(node), "the problem")
    if restarts:
        wait_until((node.data_dir / "ledger" / "specs" / job.id).exists, "the ledger's return")
        node.restart()
    job.go()
    assert job.wait(node).state == "succeeded"
    assert job.lines() == ["a\t2", "wait\t1"]
    assert (problem(node) is None) == restarts


@pytest.mark.parametrize("content", [b"", bytes(30), b"\xff" * 200])
def test_a_damaged_lock_file_is_written_again(tmp_path, content):
    folder = DataFolder(tmp_path)
    with folder.locked():
        (folder.specs / "kept").write_text("a job")
        (tmp_path / "peermr.lock").write_bytes(content)
        assert not folder.is_intact()
    with folder.locked():
        assert folder.is_intact()
    assert (folder.specs / "kept").read_text() == "a job"


def test_without_a_lock_file_only_a_nodes_own_remains_are_taken_over(tmp_path):
    (tmp_path / "jobs" / "0123456789ab" / "maps").mkdir(parents=True)
    (tmp_path / "logs" / "mine").mkdir(parents=True)
    with pytest.raises(Refused, match="not a peermr data folder"), DataFolder(tmp_path).locked():
        pass
    (tmp_path / "logs" / "mine").rmdir()
    with DataFolder(tmp_path).locked():
        assert (tmp_path / "peermr.lock").exists()


def test_the_empty_folder_that_an_ended_job_leaves_after_a_deletion_is_taken_over(tmp_path):
    (tmp_path / "jobs").mkdir()
    with DataFolder(tmp_path).locked():
        assert (tmp_path / "peermr.lock").exists()
