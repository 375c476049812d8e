"""Machines that differ: in how they are reached, in what they see, and in their room for blocks."""

import json
import random

from peermr_protocol.records.spec import BLOCK_BYTES
from tests.remote.jobs import EXAMPLES, HeldJob, local_parts, write_books
from tests.support.command import finish, read_parts, write
from tests.support.namespaces import needs_namespaces
from tests.support.nodes import wait_until
from tests.support.site import Site

pytestmark = needs_namespaces

WORDCOUNT = EXAMPLES / "wordcount.py"


def test_host_names_and_ipv6(tmp_path):
    with Site(tmp_path, machines=3) as site:
        site.network.hub.ip("address add fd74::fe/64 dev hub nodad")
        for number, machine in enumerate(site.network.machines, 1):
            machine.ip(f"address add fd74::{number}/64 dev eth0 nodad")
        hosts = f"{site.network.machines[0].host} alpha.lab\nfd74::2 beta.lab\n"
        site.stand_ins["/etc/hosts"] = write(tmp_path / "hosts", hosts)
        alpha = site.add(["--listen", "0.0.0.0", "--advertise", "Alpha.lab"])
        beta = site.add(["--listen", "[::]:7471", "--advertise", "beta.lab"])
        gamma = site.add(["--listen", "[FD74:0::3]"])
        addresses = ["alpha.lab:7470", "beta.lab:7471", "[fd74::3]:7470"]
        alpha.address, beta.address, gamma.address = addresses
        for node in site.nodes:
            node.start()
        for node in site.nodes:
            wait_until(lambda: "listening" in node.log(), "the node to start")  # noqa: B023

        def roster():
            nodes = json.loads(site.peermr("status", "--json").stdout)["nodes"]
            return {node["address"] for node in nodes if node["alive"] and not node["problem"]}

        wait_until(lambda: roster() == set(addresses), "the nodes to meet")
        books = write_books(site.home / "books")
        site.peermr("run", WORDCOUNT, books, "-o", "out", "-m4", "-r3", "--cluster", gamma.address)
        assert all(node.blocks() for node in site.nodes)
    expected = local_parts("wordcount", books, tmp_path / "here", maps=4, reducers=3)
    assert read_parts(site.home / "out") == expected


def test_an_advertised_address_that_cannot_be_reached_is_named(tmp_path):
    with Site(tmp_path, machines=2) as site:
        (first,) = site.start(1)
        wrong = f"{site.network.machines[1].host}:7999"
        second = site.add(["--advertise", wrong]).start()
        advice = f"cannot reach this node at {wrong} (connection refused); open that port"
        wait_until(lambda: advice in second.log(), "the node to be told")
        assert advice in site.peermr("status", "--cluster", first.address).stdout
        books = write_books(site.home / "books")
        assert advice in site.peermr("run", WORDCOUNT, books, "-o", "out").stderr
    assert read_parts(site.home / "out") == local_parts("wordcount", books, tmp_path / "here")


def test_a_late_joiner_that_cannot_see_the_files_takes_no_part(tmp_path):
    with Site(tmp_path, machines=2) as site:
        first = site.add()
        first.view = site.home
        first.start()
        site.coordinator()
        books = write_books(site.home / "books")
        held = HeldJob("wordcount", site.home, tmp_path)
        client = site.launch("run", held.path, books, "-o", "out", "-m4", "--json")
        held.await_hold()
        (late,) = site.start(1)
        (job,) = first.status().jobs
        site.await_job(job.id, lambda job: job.benched, "the late node to be benched")
        held.release()
        done = finish(client)
    assert f"node {late.address} is benched for this job" in done.stderr
    assert str(site.home) in json.loads(done.stdout)["benched"][late.address]
    assert list(late.view.iterdir()) == []
    expected = local_parts("wordcount", books, tmp_path / "here", maps=4)
    assert read_parts(site.home / "out") == expected


def test_blocks_beyond_the_cache_limit_go_when_their_job_ends(tmp_path):
    with Site(tmp_path, machines=1) as site:
        (node,) = site.start(1, flags=("--cache", "5M"))
        text = random.Random(1).randbytes(3 * BLOCK_BYTES // 2).hex().replace("00", "\n") + "\n"
        (site.home / "lines.txt").write_text(text)
        job = write(site.home / "copy.py", "def mapper(offset, line):\n    yield None, line\n")
        site.peermr("run", job, "lines.txt", "-o", "out")
        assert b"".join(read_parts(site.home / "out")) == text.encode()
        wait_until(lambda: node.cached_bytes() <= 5 << 20, "blocks to be evicted")
        assert "uploaded nothing" not in site.peermr("run", job, "lines.txt", "-o", "again").stderr
        assert b"".join(read_parts(site.home / "again")) == text.encode()
