"""A node whose own disk is busy, or does not answer at all."""

import os

import peermr
from tests.support.nodes import ProcessCluster, wait_until

# While the file that HANG names exists, the node's calls of one kind on its data folder hang.
HANGING = """
import os, sys, time

def hang(event, arguments):
    if event == os.environ["HANG_EVENT"] and os.environ["HANG_PATH"] in str(arguments[0]):
        while os.path.exists(os.environ["HANG"]):
            time.sleep(0.02)

if "peermr.daemon" in sys.orig_argv:
    sys.addaudithook(hang)
"""


def start_hanging_node(nodes, event, path):
    """Returns the node, and the file to remove so that its disk answers again."""
    (nodes.folder / "sitecustomize.py").write_text(HANGING)
    switch = nodes.folder / "hang"
    settings = {"HANG": str(switch), "HANG_EVENT": event, "HANG_PATH": path}
    (node,) = nodes.start(env=os.environ | {"PYTHONPATH": str(nodes.folder), **settings})
    switch.touch()
    return node, switch


def problems(nodes):
    return {node.address for node in nodes.coordinator().status().nodes if node.problem}


def count_by_parity():
    return peermr.Job(
        mapper=lambda key, number: [(number % 2, 1)],
        reducer=lambda key, ones: [(key, sum(ones))],
    )


def test_jobs_are_accepted_beside_a_hung_disk_and_the_status_names_its_node(tmp_path):
    with ProcessCluster(tmp_path) as nodes:
        nodes.start()
        hung, switch = start_hanging_node(nodes, "open", "/ledger/specs/")
        with peermr.connect(nodes.addresses) as client:
            job = client.run(count_by_parity(), range=8, output=tmp_path / "out", detach=True)
            wait_until(lambda: problems(nodes) == {hung.address}, "the status to show the disk")
            assert job.wait().status.state == "succeeded"
            assert list(client.map(abs, [-1, -2, -3], maps=3)) == [1, 2, 3]
        switch.unlink()
        wait_until(lambda: not problems(nodes), "the problem to go")


def test_an_upload_passes_over_a_node_whose_disk_hangs(tmp_path, no_links):
    with ProcessCluster(tmp_path) as nodes:
        nodes.start()
        hung, switch = start_hanging_node(nodes, "open", "/blocks/")
        with peermr.connect(nodes.addresses) as client:
            model = os.urandom(5_000_000)  # two blocks, so that one goes to each node
            assert list(client.map(lambda n: model[n], [0, 1])) == list(model[:2])
        assert not os.listdir(hung.data_dir / "blocks")
        switch.unlink()


def test_regions_that_are_slow_to_read_cost_only_time(cluster, job):
    cluster.start(2)
    job.hold("fetch")
    job.submit(4, 2)
    wait_until(lambda: problems(cluster), "a fetch to have waited for seconds")
    job.release()
    assert (job.finish().benched, job.repeated()) == ({}, set())


def test_removals_that_take_long_hold_up_no_fetch(tmp_path):
    with ProcessCluster(tmp_path) as nodes:
        _, switch = start_hanging_node(nodes, "shutil.rmtree", "/jobs/")
        with peermr.connect(nodes.addresses) as client:
            for _ in range(10):  # more removals than the node has threads for its disk
                assert dict(client.run(count_by_parity(), range=8, maps=2)) == {0: 4, 1: 4}
        switch.unlink()
