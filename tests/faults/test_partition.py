"""Real links between network namespaces are cut, and healed while the job runs."""

from tests.support.gated import GatedJob
from tests.support.namespaces import needs_namespaces
from tests.support.nodes import await_no_job_files
from tests.support.watched import WatchedCluster


@needs_namespaces
def test_both_sides_work_and_one_result_is_published(tmp_path):
    with (
        WatchedCluster(tmp_path, 3, in_namespaces=True) as cluster,
        GatedJob(tmp_path, cluster.processes) as job,
    ):
        network = cluster.network
        cluster.assemble()
        job.hold("map", "reduce-5")
        job.submit(6, 6, random=True)
        job.await_arrivals("map", 3)  # so that each node has a map to lose
        job.release("map")
        job.await_status(lambda status: status.reduces.done >= 4)
        alone = job.await_arrivals("reduce-5")[0].node
        others = [node.namespace for node in cluster.nodes if node is not alone]
        network.cut([alone.namespace], others)
        network.cut(others, [alone.namespace])
        # The others make the lost maps again, with other random keys, and so a rival result.
        assert job.await_arrivals("reduce-5", 2)[1].node is not alone
        assert job.repeated("map")

        network.heal()
        cluster.assemble()
        job.release()
        job.finish_shuffled()
        await_no_job_files(cluster.nodes)
