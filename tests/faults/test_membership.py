"""Nodes that join, leave and come back, and a client that takes its nodes with it."""

import os

import psutil

from tests.support.command import Gate, finish, staged, start, write
from tests.support.nodes import await_no_job_files, is_alive, wait_until


def test_a_node_that_joins_takes_work_and_finishes_for_one_that_leaves(cluster, job):
    (first,) = cluster.start()
    job.hold("map")
    job.let_through("map-0")
    job.submit(6, 2)
    job.await_arrivals("map", 2)
    (joiner,) = cluster.start()
    assert cluster.coordinator() is first
    assert job.await_arrivals("map", 3)[2].node is joiner
    job.await_status(lambda status: status.maps.running == 2)  # the client so learns of it too

    workers = first.descendants()
    assert first.terminate() == 0
    wait_until(lambda: not any(map(is_alive, workers)), "its workers to exit")
    job.release()
    job.finish()
    assert job.repeated() == {"map-0", "map-1"}


def test_a_node_that_was_away_removes_its_shuffle_files(cluster, job):
    nodes = cluster.start(2)
    job.hold("reduce")
    job.submit(4, 2)
    away = job.await_arrivals("reduce", 2)[0].node
    away.kill()
    job.release()
    job.finish()
    assert list(away.data_dir.glob("jobs/*/maps/*.runs"))
    away.start()
    await_no_job_files(nodes)


def test_random_keys_and_a_lost_mapper_give_every_record_once(cluster, job):
    cluster.start(2)
    job.hold("reduce")
    job.submit(4, 8, random=True)
    finished, _ = job.await_arrivals("reduce", 2)
    job.let_through(finished.gate)
    job.await_status(lambda status: status.reduces.done == 1)
    finished.node.kill()
    job.release()
    job.finish_shuffled()
    # The maps came out different, so what was made of their first outputs could not stand.
    assert finished.gate in job.repeated("reduce")


def test_a_killed_client_takes_its_own_cluster_with_it(tmp_path):
    gate, output, temp = Gate(tmp_path), tmp_path / "output", tmp_path / "temp"
    temp.mkdir()
    run = ["run", gate.job, write(tmp_path / "input.txt", "a\n"), "-o", output, *gate.flags]
    client = start(*run, "--nodes", 2, env={"TMPDIR": str(temp)})
    wait_until(gate.is_reached)
    descendants = psutil.Process(client.pid).children(recursive=True)
    client.kill()
    finish(client, status=-9)
    wait_until(lambda: not any(map(is_alive, descendants)), "its nodes and workers to exit")
    assert (output.exists(), staged(output), os.listdir(temp)) == (False, [], [])
