"""A waiting client, while the nodes come and go."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import peermr
from peermr.client.cluster import following
from tests.support.command import Gate, read_parts
from tests.support.nodes import ProcessCluster, wait_until

LINES = [b"a b\t1\na c\t1\nb a\t1\n"]


@pytest.fixture
def nodes(tmp_path_factory):
    with ProcessCluster(tmp_path_factory.mktemp("nodes")) as nodes:
        yield nodes


@pytest.fixture
def gate(folder):
    return Gate(folder)


@pytest.fixture
def begin(gate, monkeypatch):
    """Starts the gated job through one address, and returns the future of its result."""
    # A task can start before the client hears that the job is stored, and begins to wait.
    waiting, wait = [], following.Follower.wait
    monkeypatch.setattr(following.Follower, "wait", lambda self: waiting.append(1) or wait(self))
    with ThreadPoolExecutor(1) as thread:
        clusters = []

        def begin(node):
            clusters.append(cluster := peermr.connect(node.address))
            params = {"gate": gate.path}
            result = thread.submit(cluster.run, gate.job, "words.txt", output="out", params=params)
            wait_until(lambda: waiting and gate.is_reached())
            return result

        yield begin
        for cluster in clusters:
            cluster.close()


def test_it_leaves_a_frozen_coordinator_for_a_node_that_it_was_never_given(nodes, gate, begin):
    nodes.start(2)
    coordinator = nodes.coordinator()
    result = begin(coordinator)
    coordinator.freeze()
    gate.open()
    assert read_parts(result.result().output) == LINES


def test_it_submits_again_to_a_restarted_cluster_that_lost_the_job(nodes, gate, begin):
    (node,) = nodes.start(1)
    result = begin(node)
    node.close()
    shutil.rmtree(node.data_dir)
    gate.open()
    node.start()
    assert read_parts(result.result().output) == LINES


def test_after_its_patience_it_says_how_to_wait_later(nodes, gate, begin, monkeypatch):
    monkeypatch.setattr(following, "JOB_PATIENCE_SECONDS", 0.3)
    (node,) = nodes.start(1)
    result = begin(node)
    node.kill()
    # A call that the dying node's socket still took is reset; a later one is refused.
    message = r'(?s)connection (refused|reset).*cluster\.job\("\w+"\)\.wait\(\)'
    with pytest.raises(peermr.ClusterUnreachable, match=message) as caught:
        result.result()
    assert not Path("out").exists()
    gate.open()
    node.start()
    with peermr.connect(node.address) as cluster:
        assert read_parts(cluster.job(caught.value.job_id).wait().output) == LINES
