"""Real links between network namespaces are cut, and healed while the job runs."""

import pytest

from scripts.lab.cluster import Cluster
from scripts.lab.network import Network, obstacle
from tests.faults.rig import Job, await_no_job_files


def test_both_sides_work_and_one_result_is_published(tmp_path, monkeypatch):
    if reason := obstacle():
        pytest.skip(reason)
    with (
        Network(3) as network,
        network.hub.entered(),
        Cluster(tmp_path, 3, network.machines) as cluster,
        Job(tmp_path, cluster) as job,
    ):
        monkeypatch.setenv("PEERMR_TOKEN", cluster.environment["PEERMR_TOKEN"])
        cluster.assemble()
        job.hold("reduce-5")
        job.submit(6, 6, random=True)
        job.await_status(lambda status: status.reduces.done >= 4)
        alone = job.await_arrivals("reduce-5")[0].node
        for other in cluster.nodes:
            if other is not alone:
                network.cut(alone.machine, other.machine)
                network.cut(other.machine, alone.machine)
        # The others make the lost maps again, with other random keys, and so a rival result.
        assert job.await_arrivals("reduce-5", 2)[1].node is not alone
        assert job.repeated("map")

        network.heal()
        cluster.assemble()
        job.release()
        job.finish_shuffled()
        await_no_job_files(cluster.nodes)
