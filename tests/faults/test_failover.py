"""The coordinator dies, alone or with everybody."""

import pytest

from tests.support.command import finish, start
from tests.support.nodes import await_no_job_files, kill_at_once


def test_a_waiting_client_outlives_the_coordinator_and_then_another_node(cluster, job):
    cluster.start(4)
    job.hold("map-5", "reduce-1")
    job.submit(8, 4)
    client = start("wait", job.id, "--cluster", cluster.coordinator().address)
    assert "runs on 4 nodes" in client.stderr.readline()
    job.await_arrivals("map", 8)
    cluster.coordinator().kill()
    cluster.coordinator()
    job.release("map-5")
    job.await_arrivals("reduce-1")[0].node.kill()
    job.release()
    assert "was elected coordinator" in finish(client).stderr
    job.finish()


def test_failover_repeats_only_the_maps_that_died_with_the_coordinator(cluster, job):
    cluster.start(3)
    job.hold("map-6", "map-7", "map-8")
    job.submit(9, 3)
    arrivals = job.await_arrivals("map", 9)
    coordinator = cluster.coordinator()
    coordinator.kill()
    cluster.coordinator()
    job.release()
    job.finish()
    assert job.repeated() == {each.gate for each in arrivals if each.node is coordinator}


def test_a_cluster_that_is_killed_whole_resumes_where_it_was(cluster, job):
    nodes = cluster.start(3)
    job.hold("reduce")
    job.submit(6, 9)
    finished = {arrival.gate for arrival in job.await_arrivals("reduce", 3)}
    job.let_through(*finished)
    interrupted = {arrival.gate for arrival in job.await_arrivals("reduce", 6)} - finished
    kill_at_once(nodes)
    job.release()
    for node in nodes:
        node.start()
    job.finish()
    assert job.repeated() == interrupted
    await_no_job_files(nodes)


@pytest.mark.parametrize("step", ["decide", "retire"])
def test_another_node_completes_a_commit(cluster, job, step):
    cluster.start(2)
    job.hold(step, once=True)
    job.submit(2, 2)
    (committer,) = job.await_arrivals(step)
    assert job.output.exists() == (step == "retire")
    committer.node.kill()
    job.finish()
    assert not job.repeated()
