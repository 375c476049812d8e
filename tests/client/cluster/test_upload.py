"""Jobs on nodes that say they see none of the client's files: uploads, and collecting offers."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

import peermr
from peermr.client.cluster import pace, real_surroundings, upload
from peermr.client.cluster.upload import group_blocks
from peermr.net.remote import Remote
from peermr.storage import state_folder
from peermr_protocol.records.spec import BLOCK_BYTES, BLOCK_COPIES, Source, Split
from tests.support.command import Gate, read_parts, staged, write
from tests.support.nodes import ProcessCluster, wait_until


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with ProcessCluster(tmp_path_factory.mktemp("nodes")) as nodes:
        nodes.start(4)
        yield nodes


@pytest.fixture
def cluster(nodes, monkeypatch):
    async def sees_nothing(remote, address, claim, sources):
        return False, [False] * len(sources)

    monkeypatch.setattr(Remote, "sees", sees_nothing)
    # On a busy machine any node may seem slow.
    monkeypatch.setattr(pace, "LATE_MARGIN_SECONDS", 60)
    monkeypatch.setattr(upload, "LAST_COPIES_SECONDS", 60)
    with peermr.connect(nodes.addresses) as cluster:
        yield cluster


@pytest.fixture
def uploads(monkeypatch):
    """The size of each block that the client itself sent."""
    sizes = []

    async def put_blocks(remote, address, blocks, real=Remote.put_blocks):
        await real(remote, address, blocks)
        sizes.extend(map(len, blocks))

    monkeypatch.setattr(Remote, "put_blocks", put_blocks)
    return sizes


def write_blocks(path, count):
    lines = (f"{path}{n:>{4095 - len(path)}}\n" for n in range(count * BLOCK_BYTES // 4096))
    return write(path, "".join(lines))


def detach(cluster, gate):
    write("words.txt", f"{gate.path}\n")  # a block that no node holds yet
    params = {"gate": gate.path}
    return cluster.run(gate.job, "words.txt", output="a/out", params=params, detach=True).id


def test_blocks_are_grouped_by_the_first_task_that_reads_them():
    big = Source("big", 3 * BLOCK_BYTES + 1, "", blocks=("a", "b", "a", "c"))
    seen, side = Source("seen", 5, ""), Source("side", 5, "", blocks=("d",))
    middle = BLOCK_BYTES + 1
    tasks = [[Split(0, 0, middle)], [Split(0, middle, big.size), Split(1, 0, 5)]]
    groups = group_blocks([big, seen, side], tasks)
    assert [[block.id for block in group] for group in groups] == [["a", "b"], ["c"], ["d"]]
    assert groups[1][0].size == 1


def test_input_is_sent_once_spread_evenly_and_comes_back_as_the_same_bytes(cluster, nodes, uploads):
    job = write("same.py", "def mapper(offset, line):\n    yield line.split()[1], None\n")
    first = cluster.run(job, write_blocks("big", 4), maps=4)
    assert uploads == [BLOCK_BYTES] * 4
    assert first.status.attempts.block_maps == 4

    inputs = [
        [
            path.name
            for path in (node.data_dir / "blocks").rglob("?" * 64)
            if path.stat().st_size == BLOCK_BYTES
        ]
        for node in nodes.nodes
    ]
    assert min(Counter(id for held in inputs for id in held).values()) >= BLOCK_COPIES
    assert min(map(len, inputs)) >= BLOCK_COPIES

    cluster.run(job, "big", maps=4, output="again")
    cluster.run(job, "big", maps=4, output="here", sequential=True)
    assert read_parts("again") == read_parts("here")
    assert len(list(cluster.run(peermr.Job(mapper=lambda k, v: [(k, v)]), first))) == 4096
    assert uploads == [BLOCK_BYTES] * 4


def test_empty_parts_are_collected_too(cluster):
    cluster.run("wordcount.py", "words.txt", output="out", reducers=8)
    assert len(read_parts("out")) == 8
    assert sorted(b"".join(read_parts("out")).splitlines()) == [b"a\t3", b"b\t2", b"c\t1"]


def test_wait_sends_lost_blocks_again_and_collects(cluster, nodes, folder, uploads):
    blocker = Gate(folder)
    params = {"gate": blocker.path}
    write("four.txt", "1\n2\n3\n4\n")
    busy = cluster.run(blocker.job, "four.txt", maps=4, params=params, detach=True)
    wait_until(lambda: busy.status().maps.running == 4)
    write("late.txt", "only here\n")
    late = cluster.run("wordcount.py", "late.txt", output="out", detach=True).id
    (block,) = state_folder.recall_sources(late)[0].blocks
    for node in nodes.nodes:
        for path in (node.data_dir / "blocks").rglob(block):
            path.unlink()
    busy.cancel()
    assert read_parts(cluster.job(late).wait().output) == [b"here\t1\nonly\t1\n"]
    assert uploads.count(len("only here\n")) == 2
    assert state_folder.recall_sources(late) == []


def test_cancel_works_with_no_shared_disk(cluster, folder):
    assert cluster.job(detach(cluster, Gate(folder))).cancel().state == "cancelled"
    assert staged("a/out") == []


def test_a_claim_that_is_gone_fails_the_job_on_its_own_host_only(cluster, folder, monkeypatch):
    gate = Gate(folder)
    job = cluster.job(detach(cluster, gate))
    shutil.rmtree("a")
    gate.open()
    with monkeypatch.context() as patch, pytest.raises(peermr.Refused, match="needs the machine"):
        patch.setattr(real_surroundings, "this_host", lambda: "elsewhere")
        job.wait()
    with pytest.raises(peermr.JobFailed, match="is gone"):
        job.wait()
    assert not Path("a").exists()


def test_a_node_that_dies_during_the_upload_is_passed_over(cluster, nodes, monkeypatch):
    victims = []

    async def put_blocks(remote, address, blocks, real=Remote.put_blocks):
        await real(remote, address, blocks)
        if not victims:
            victims.extend(node for node in nodes.nodes if node.address == address)
            victims[0].kill()

    monkeypatch.setattr(Remote, "put_blocks", put_blocks)
    assert cluster.run("wordcount.py", write_blocks("other", 3)).counters == {"lines": 3072}
    victims[0].start()
    nodes.coordinator()
