"""More nodes than cores. scripts/benchmarks/election.py does the same with 64, and times it."""


def count(cluster, words):
    return sum(node.log().count(words) for node in cluster.nodes)


def test_three_coordinators_in_a_row_are_each_followed_by_few_candidates(cluster, job):
    cluster.start(12)
    assert count(cluster, "coordinating in term") <= 3
    job.hold("map")
    job.submit(14, 2)
    job.await_arrivals("map", 12)
    for _ in range(3):
        stood = count(cluster, "coordinating in term")
        cluster.coordinator().kill()
        cluster.coordinator()
        assert count(cluster, "coordinating in term") - stood <= 3
    job.release()
    job.finish()
