"""What nodes offer: by default, by their flags, and where several share a machine."""

import json
import os

import pytest

import peermr
from peermr.daemon.machine_limits import default_memory, find_gpus
from peermr.launch.hosts_file import read_hosts
from peermr.launch.node_process import FOUND, NodeSize, Portion, share_machine
from tests.support import command

GIB = 1 << 30
VARIABLE = "CUDA_VISIBLE_DEVICES"


@pytest.mark.parametrize(
    ("visible", "count", "found"),
    [
        (None, None, ("0", "1")),
        (None, 3, ("0", "1", "2")),
        ("3, 1", None, ("3", "1")),
        ("GPU-8f2a,MIG-77,4", 2, ("GPU-8f2a", "MIG-77")),
        ("2,-1,0", None, ("2",)),
        ("1,1", None, ("1",)),
        ("", None, ()),
        ("NoDevFiles", None, ()),
    ],
)
def test_a_node_finds_the_gpus_that_cuda_would(tmp_path, monkeypatch, visible, count, found):
    (tmp_path / "dev").mkdir()
    for name in ("nvidia2", "nvidia5", "nvidiactl", "nvidia-uvm"):
        (tmp_path / "dev" / name).touch()
    monkeypatch.setenv(VARIABLE, visible or "")
    if visible is None:
        monkeypatch.delenv(VARIABLE)
    assert find_gpus(count, tmp_path) == found


def test_a_node_cannot_offer_more_gpus_than_it_is_shown():
    done = command.peermr("node", "--gpus", 2, env={VARIABLE: "3"}, status=2)
    assert "CUDA_VISIBLE_DEVICES='3' names 1" in done.stderr


def test_nodes_on_one_machine_share_its_memory_and_no_gpu(monkeypatch):
    monkeypatch.setenv(VARIABLE, "4,5,6")
    whole = default_memory()
    equal = share_machine([FOUND] * 2)
    assert [each.gpus for each in equal] == [("4", "5"), ("6",)]
    assert whole - GIB < sum(each.memory_bytes for each in equal) <= whole
    rest, given = share_machine([FOUND, NodeSize(GIB, 2)])
    assert (rest.gpus, given) == (("4",), Portion(GIB, ("5", "6")))
    assert whole - 2 * GIB < rest.memory_bytes <= whole - GIB
    assert share_machine([FOUND], earlier=equal) == [Portion(0, ())]
    assert share_machine([NodeSize(GIB, 1)], earlier=[given]) == [Portion(GIB, ("4",))]


def test_a_hosts_file_gives_sizes(tmp_path):
    hosts = read_hosts(command.write(tmp_path / "hosts", "a memory=2G gpus=4\nb"))
    assert [host.size for host in hosts] == [NodeSize(2 * GIB, 4), FOUND]


def test_a_connections_own_nodes_have_different_gpus(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    with peermr.connect(nodes=2, memory="1G", gpus=1) as cluster:
        assert [node.info.memory_bytes for node in cluster.status().nodes] == [GIB, GIB]
        executor = cluster.executor(gpus=1)
        calls = [executor.submit(os.getenv, VARIABLE) for _ in range(50)]
        assert {call.result() for call in calls} == {"0", "1"}


def test_the_nodes_of_cluster_up_have_the_given_size(tmp_path):
    env = {"XDG_STATE_HOME": str(tmp_path), VARIABLE: "0,1,2"}
    try:
        command.peermr("cluster", "up", "-n", 1, "--memory", "2G", "--gpus", 2, env=env)
        command.peermr("cluster", "add", "--memory", "1G", env=env)
        nodes = json.loads(command.peermr("status", "--json", env=env).stdout)["nodes"]
    finally:
        command.peermr("cluster", "down", env=env)
    assert {(node["memory_bytes"], node["gpus"]) for node in nodes} == {(2 * GIB, 2), (GIB, 1)}


JOB = """
import os
GPUS = 1
def mapper(key, value):
    yield "sees", os.environ["CUDA_VISIBLE_DEVICES"]
"""


@pytest.mark.parametrize(
    ("flags", "visible", "status", "text"),
    [
        (["--node-gpus", 1, "--node-memory", "1G"], "7,8", 0, "sees\t7\n"),
        (["--sequential"], "7,8", 0, "sees\t7\n"),
        (["--sequential"], "", 2, "GPUS is more than --sequential can give"),
        (["--engine", "spark"], "7", 2, "GPUS, or `gpus=`, does not work on Spark"),
    ],
)
def test_a_run_without_a_cluster(tmp_path, flags, visible, status, text):
    job, env = command.write(tmp_path / "job.py", JOB), {VARIABLE: visible}
    done = command.peermr(
        "run", job, "--range", 1, "-o", tmp_path / "out", *flags, env=env, status=status
    )
    assert text in (done.stderr if status else command.read_parts(tmp_path / "out")[0].decode())
