"""Nodes that can dial but not be dialled, as behind NAT or at the far end of a tunnel."""

import os

import peermr
from peermr.net.addresses import DEFAULT_PORT
from tests.calls.work import Gate
from tests.support.command import read_parts, write
from tests.support.links import hide
from tests.support.namespaces import needs_namespaces
from tests.support.nodes import wait_until
from tests.support.site import Site

JOB = """
def mapper(offset, line):
    yield from ((word, 1) for word in line.split())

def reducer(word, counts):
    yield word, sum(counts)
"""


@needs_namespaces
def test_it_hands_over_and_its_parts_arrive_with_and_without_a_shared_disk(tmp_path):
    with Site(tmp_path, 2) as site:
        hide(site.network.machines[0])
        hidden, idle = site.add(), site.add(flags=["--slots", "0"])
        hidden.start()
        wait_until(lambda: "coordinating" in hidden.log(), "the hidden node to stand")
        idle.start()
        wait_until(lambda: "cannot reach this node" in hidden.log(), "it to be told")
        status = idle.status()
        assert [bool(node.problem) for node in status.nodes if node.alive] == [True, False]

        for folder in (site.home, tmp_path):  # the nodes see only the second
            job, text = write(folder / "job.py", JOB), write(folder / "text", "a b\nb\n")
            site.peermr("run", job, text, "-o", folder / "out", "-r", 1, "--cluster", idle.address)
            assert read_parts(folder / "out") == [b"a\t1\nb\t2\n"]


@needs_namespaces
def test_a_job_ends_if_only_a_node_with_no_slots_sees_its_files(tmp_path):
    with Site(tmp_path, 2) as site:
        hide(site.network.machines[1])
        idle, hidden = site.add(flags=["--slots", "0"]), site.add()
        idle.view = site.home
        idle.start()
        wait_until(lambda: "coordinating" in idle.log(), "the first node to stand")
        hidden.start()
        wait_until(lambda: "cannot reach this node" in hidden.log(), "it to be told")
        job, text = write(site.home / "job.py", JOB), write(site.home / "text", "a b\nb\n")
        done = site.peermr("run", job, text, "-o", "out", "--cluster", idle.address, status=1)
    assert "no node is left that can run the job" in done.stderr


@needs_namespaces
def test_a_client_that_reaches_only_one_follower_runs_calls_and_jobs_on_all_nodes(tmp_path):
    with Site(tmp_path, 3) as site:
        first, second, third = site.network.machines
        entrance, client = f"{second.host}0", site.network.hub.host
        second.ip(f"address add {entrance}/24 dev eth0")
        second.nft(f"add rule ip links input ip saddr {client} ip daddr {second.host} drop")
        site.network.cut([site.network.hub], [first, third])
        coordinator = site.add().start()
        wait_until(lambda: "coordinating" in coordinator.log(), "the first node to stand")
        listen = ["--listen", f"0.0.0.0:{DEFAULT_PORT}"]
        site.add(flags=[*listen, "--advertise", f"{second.host}:{DEFAULT_PORT}"]).start()
        site.add().start()
        wait_until(lambda: coordinator.log().count("joined") == 2, "the others to join")

        with peermr.connect(f"{entrance}:{DEFAULT_PORT}") as cluster:
            data = os.urandom(3 << 20)
            shared, executor, gate = (
                cluster.share(data),
                cluster.executor(),
                Gate(tmp_path / "gate"),
            )
            futures = [executor.submit(lambda n: (gate(n), shared.value), n) for n in "abc"]
            wait_until(lambda: len(gate.arrivals()) == 3, "a call on each node")
            gate.open()
            assert [future.result() for future in futures] == [(n, data) for n in "abc"]
            assert list(cluster.map(abs, [-1, -2])) == [1, 2]
