"""Four of five nodes, the coordinator among them, are killed at once, in each phase."""

import pytest

from tests.support.nodes import await_no_job_files, kill_at_once


@pytest.fixture
def leave_one(cluster, job):
    cluster.start(5)

    def leave_one():
        coordinator = cluster.coordinator()
        # The last in line for the election, which has the most dead nodes to wait for.
        others = (node for node in cluster.nodes if node is not coordinator)
        survivor = max(others, key=lambda node: node.address)
        kill_at_once([node for node in cluster.nodes if node is not survivor])
        job.release()
        job.finish()
        await_no_job_files([survivor])

    return leave_one


def test_in_the_map_phase(job, leave_one):
    job.hold("map")
    job.let_through(*(f"map-{index}" for index in range(5)))
    job.submit(12, 4)
    job.await_arrivals("map", 10)
    leave_one()
    assert job.repeated("map")


def test_in_the_shuffle(job, leave_one):
    job.hold("map-9")
    job.submit(10, 5)
    job.await_status(lambda status: status.shuffle.done == 9 * 5)
    fetches = len(job.arrivals("fetch"))
    job.hold("fetch")
    job.release("map-9")
    job.await_arrivals("fetch", fetches + 1)
    assert not job.arrivals("reduce")
    leave_one()
    assert job.repeated("map")


def test_in_the_reduce_phase(job, leave_one):
    job.hold("reduce")
    job.submit(10, 12)
    finished = {arrival.gate for arrival in job.await_arrivals("reduce", 5)}
    job.let_through(*finished)
    job.await_arrivals("reduce", 10)
    leave_one()
    assert len(job.repeated("reduce")) == 4
    assert not job.repeated("reduce") & finished


def test_while_publishing(job, leave_one):
    job.hold("publish")
    job.submit(10, 4)
    job.await_arrivals("publish")
    assert not job.output.exists()
    leave_one()
    assert not job.repeated()
