"""Machines that cannot see the client's files, and lose their nodes or their blocks."""

import shutil

import pytest

import peermr
from tests.plan.graph import Shop, planned_as_a_graph
from tests.remote.jobs import EXAMPLES, HeldJob, local_parts, write_books
from tests.support.command import finish, read_parts, staged
from tests.support.namespaces import needs_namespaces
from tests.support.nodes import wait_until

pytestmark = needs_namespaces


@pytest.mark.parametrize(
    ("example", "hook", "killed"),
    [
        ("wordcount", "mapper_init", 1),
        ("sort", "reducer_init", 1),
        ("tfidf", "mapper_init", 1),
        ("wordcount", "reducer_init", 2),
        ("sort", "mapper_init", 2),
        ("tfidf", "reducer_init", 2),
    ],
)
def test_the_bytes_stay_when_the_coordinator_is_killed(
    site, folder, tmp_path, example, hook, killed
):
    books, output = write_books(folder / "books"), folder / "out"
    held = HeldJob(example, folder, tmp_path, hook, first=2)
    coordinator = site.coordinator()
    client = site.launch("run", held.path, books, "-o", output, "-m4", "-r3")
    held.await_hold()
    for node in sorted(site.nodes, key=lambda node: node is not coordinator)[:killed]:
        node.kill()
    held.release()
    assert "elected coordinator" in finish(client).stderr
    assert read_parts(output) == local_parts(example, books, folder / "here", maps=4, reducers=3)
    assert staged(output) == []


def lose_every_block(site):
    for node in site.nodes:
        node.close()
    for node in site.nodes:
        shutil.rmtree(node.data_dir / "blocks")
    site.revive()


def test_the_client_sends_again_what_every_node_has_lost(site, folder, tmp_path):
    books, output = write_books(folder / "books"), folder / "out"
    held = HeldJob("wordcount", folder, tmp_path)
    job = site.peermr("run", held.path, books, "-o", output, "-m4", "--detach").stdout.strip()
    held.await_hold()
    lose_every_block(site)
    held.release()
    site.await_job(job, lambda job: job.missing_blocks, "the job to ask for its input")
    assert f"job {job} has lost input" in site.peermr("status").stdout
    site.peermr("wait", job)
    assert read_parts(output) == local_parts("wordcount", books, folder / "here", maps=4)


def test_offered_parts_that_are_lost_are_made_again(site, folder):
    books, output = write_books(folder / "books"), folder / "out"
    job = site.peermr("run", EXAMPLES / "tfidf.py", books, "-o", output, "--detach").stdout.strip()
    site.await_job(job, lambda job: job.offer, "the nodes to offer their parts")
    # Behind the backs of running nodes, which only find out when they are asked.
    for node in site.nodes:
        for path in node.blocks():
            path.write_bytes(b"rotten")
    site.peermr("wait", job)
    assert read_parts(output) == local_parts("tfidf", books, folder / "here")


def test_a_join_finds_the_parts_of_early_steps_after_two_kills(site, folder, tmp_path, monkeypatch):
    planned_as_a_graph(monkeypatch)
    shop, gate = Shop(folder), tmp_path / "gate"
    coordinator = site.coordinator()
    options = {"output": folder / "out", "output_format": "jsonl", "maps": 3}
    with peermr.connect(site.addresses) as cluster:
        job = cluster.run(shop.job, shop.inputs, params={"gate": str(gate)}, detach=True, **options)
        wait_until(gate.with_suffix(".reached").exists, "the last step")
        for node in sorted(site.nodes, key=lambda node: node is not coordinator)[:2]:
            node.kill()
        gate.touch()
        assert list(job.wait()) == shop.pairs
    assert any(node.blocks() for node in site.nodes)
