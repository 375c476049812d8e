"""Growing and mending the cluster of `cluster up`."""

import json
import shutil

import psutil
import pytest

from tests.support.command import Gate, read_parts, write
from tests.support.namespaces import needs_namespaces
from tests.support.nodes import is_alive, wait_until
from tests.support.site import Site

# A dead node's port must stay free, and other tests' clusters would take it.
pytestmark = needs_namespaces


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with Site(tmp_path, machines=0) as site:
        yield site
        site.peermr("cluster", "down")


def live_nodes(site):
    nodes = json.loads(site.peermr("status", "--json").stdout)["nodes"]
    return {node["address"]: node for node in nodes if node["alive"]}


def kill(nodes):
    processes = [psutil.Process(node["pid"]) for node in nodes]
    for process in processes:
        process.kill()
    wait_until(lambda: not any(map(is_alive, processes)), "the nodes to die")


def test_added_nodes_join_restarted_ones_resume_and_down_ends_them_all(site):
    peermr = site.peermr
    write(site.home / "words.txt", "b\na\nb\n")
    assert "no cluster is up" in peermr("cluster", "add", status=2).stderr
    peermr("cluster", "up", "-n", 1, "--slots", 3)
    assert "started 1 node" in peermr("cluster", "add").stderr
    first = live_nodes(site)
    assert [node["slots"] for node in first.values()] == [3, 3]
    assert "every node is running" in peermr("cluster", "restart").stderr

    gate = Gate(site.home)
    job = peermr("run", gate.job, "words.txt", "-o", "out", "--detach", *gate.flags).stdout.strip()
    kill(first.values())
    gate.open()
    other = site.launch("node", "--listen", min(first), "--data-dir", site.folder / "other")
    assert "listening" in other.stderr.readline()
    assert "already in use" in peermr("cluster", "restart", status=2).stderr
    other.terminate()
    other.wait()
    assert "started 2 nodes" in peermr("cluster", "restart").stderr
    peermr("wait", job)
    assert read_parts(site.home / "out") == [b"a\t1\nb\t2\n"]

    kill([live_nodes(site)[max(first)]])
    peermr("cluster", "add", "--slots", 1)
    last = live_nodes(site)
    assert min(first) in last and max(first) not in last and len(last) == 2
    processes = [psutil.Process(node["pid"]) for node in last.values()]
    assert "ended 2 nodes" in peermr("cluster", "down").stderr
    assert not any(map(is_alive, processes))


def test_up_after_a_reboot_goes_on_with_the_jobs_whatever_else_has_changed(site):
    peermr = site.peermr
    write(site.home / "words.txt", "b\na\nb\n")
    peermr("cluster", "up", "-n", 3, "--slots", 1)
    gate = Gate(site.home)
    job = peermr("run", gate.job, "words.txt", "-o", "out", "--detach", *gate.flags).stdout.strip()
    first = live_nodes(site)
    kill(first.values())
    gate.open()
    hosts = write(site.folder / "hosts", "127.0.0.1 address=127.0.0.1:7480\n")
    assert f"hold job {job}" in peermr("cluster", "up", "--hosts", hosts, status=2).stderr

    # The first node was away when the job came, and another program now has its port.
    folders = sorted(site.folder.glob("state/peermr/cluster-*/node-*/"))
    shutil.rmtree(folders[0] / "ledger")
    other = site.launch("node", "--listen", min(first), "--data-dir", site.folder / "other")
    assert "listening" in other.stderr.readline()
    said = peermr("cluster", "up", "-n", 1).stderr
    assert f"job {job}, which the earlier nodes held" in said
    assert "started 2 nodes" in said
    assert [folder.exists() for folder in folders] == [True, True, False]
    peermr("wait", job)
    assert read_parts(site.home / "out") == [b"a\t1\nb\t2\n"]

    mine = write(folders[0] / "notes.txt", "mine")
    gate.path.unlink()
    job = peermr("run", gate.job, "words.txt", "-o", "two", "--detach", *gate.flags).stdout.strip()
    kill(live_nodes(site).values())
    peermr("cluster", "add")  # a live node that has never heard of the job
    assert peermr("cluster", "down").stderr == f"job {job} was cancelled\nended 1 node\n"
    assert [str(p) for p in site.folder.glob("state/peermr/cluster-*/*/*")] == [mine]
    gate.open()
    peermr("run", gate.job, "words.txt", "-o", "two", "--sequential", *gate.flags)
