"""Processes that are stopped, replaced, and then woken."""

import psutil

from tests.support.command import staged
from tests.support.gated import has_open, snapshot
from tests.support.nodes import await_no_job_files, wait_until


def test_a_coordinator_that_wakes_late_changes_nothing(cluster, job):
    nodes = cluster.start(2)
    job.hold("publish", once=True)
    job.submit(4, 2)
    (sleeper,) = job.await_arrivals("publish")
    assert sleeper.node is cluster.coordinator()
    sleeper.node.freeze()
    job.finish()
    # The output that it was about to publish has even been replaced since.
    job.submit(4, 3, overwrite=True)
    job.wait()
    published = snapshot(job.output)

    job.release()
    sleeper.node.thaw()
    wait_until(lambda: cluster.coordinator() is not sleeper.node, "it to step down")
    wait_until(lambda: sleeper.node in (each.node for each in job.arrivals("retire")), "its commit")
    await_no_job_files(nodes)
    assert sleeper.node.terminate() == 0
    assert (snapshot(job.output), staged(job.output)) == (published, [])


def test_a_reducer_that_wakes_after_its_backup_won_changes_nothing(cluster, job):
    nodes = cluster.start(2)
    job.hold("reduce-1")
    job.submit(4, 2, backups=True)
    loser, backup = job.await_arrivals("reduce-1", 2)[:2]
    assert loser.node is not backup.node
    worker = psutil.Process(loser.pid)
    # Its node too, which would otherwise kill it for losing.
    loser.node.freeze()
    worker.suspend()
    job.release()
    job.finish()
    published = snapshot(job.output)

    assert has_open(worker.pid, ".part")
    worker.resume()
    wait_until(lambda: not has_open(worker.pid, ".part"), "the loser to finish its part")
    loser.node.thaw()
    await_no_job_files(nodes)
    assert (snapshot(job.output), staged(job.output)) == (published, [])
