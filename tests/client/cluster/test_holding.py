"""Warm workers and shared values on real nodes: whose they are, when they go, and their loss."""

import os
import subprocess
import sys

import pytest

import peermr
from peermr.net.remote import Remote
from tests.support.engine import write_job
from tests.support.nodes import ProcessCluster, is_alive, kill_at_once, wait_until

numpy = pytest.importorskip("numpy")


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory):
    with ProcessCluster(tmp_path_factory.mktemp("nodes")) as nodes:
        nodes.start(2, slots=1)
        yield nodes


@pytest.fixture
def nodes(two_nodes):
    two_nodes.revive()
    wait_until(lambda: not blocks(two_nodes), "earlier blocks to go")
    return two_nodes


@pytest.fixture
def client(nodes):
    with peermr.connect(nodes.addresses) as client:
        yield client


@pytest.fixture
def sent(monkeypatch, no_links):
    """The size of each block that this process uploads."""
    sizes, put = [], Remote.put_blocks

    def counting(self, address, blocks):
        sizes.extend(map(len, blocks))
        return put(self, address, blocks)

    monkeypatch.setattr(Remote, "put_blocks", counting)
    return sizes


@pytest.fixture
def seven(tmp_path):
    (path := tmp_path / "input").write_text("7\n")
    return path


def blocks(nodes):
    return [path for node in nodes.nodes for path in (node.data_dir / "blocks").iterdir()]


def mapped_file(array):
    address = array.ctypes.data
    with open("/proc/self/maps") as maps:
        for place, access, *_, path in map(str.split, maps):
            start, end = (int(number, 16) for number in place.split("-"))
            if start <= address < end:
                return access, path
    return None


def test_a_value_is_sent_once_is_mapped_from_the_node_and_goes_with_its_handle(client, nodes, sent):
    def look(item):
        handle, index = item
        return int(handle.value[index]), mapped_file(handle.value)

    handle = client.share(numpy.arange(1_000_000))
    for index in (1, 999_999):
        ((number, (access, path)),) = client.map(look, [(handle, index)])
        assert (number, access) == (index, "r--p")
        assert path in map(str, blocks(nodes))
    assert next(client.map(look, [(handle, 5)], sequential=True))[0] == 5
    assert 8_000_000 < sum(sent) < 8_001_000
    del handle
    wait_until(lambda: not blocks(nodes), "the blocks to go")

    def is_mapped():
        workers = (process for node in nodes.nodes for process in node.descendants())
        return any("/blocks/" in each.path for worker in workers for each in worker.memory_maps())

    wait_until(lambda: not is_mapped(), "the workers to let go")


def test_nodes_on_the_clients_disk_all_map_its_own_file(client, nodes):
    handle = client.share(numpy.arange(100_000))
    assert list(client.map(lambda index: int(handle.value[index]), [7])) == [7]
    first, second = blocks(nodes)
    assert first.samefile(second)
    assert first.stat().st_nlink > 2  # the client's, and those of any cluster that it had before


def test_a_large_global_is_sent_once_may_be_written_to_and_is_seen_to_change(client, sent):
    array, table, turn = numpy.arange(100_000), {n: str(n) for n in range(50_000)}, 0

    def change(_):
        found = int(array[0]), table[0], turn
        array[0] = table[0] = -1
        return found

    assert list(client.map(change, [0])) == [(0, "0", 0)]
    assert len(sent) == 2
    turn = 1
    assert list(client.map(change, [0])) == [(0, "0", 1)]
    assert len(sent) == 2
    array[0] = 7
    assert list(client.map(change, [0])) == [(7, "0", 1)]
    assert sent[2:] == [array.nbytes]


def test_a_job_files_large_and_shared_params_are_sent_once(client, sent, tmp_path):
    code = """
        import peermr
        params = peermr.task().params
        SIZES = len(params["text"]), len(params["array"]), params["handle"].value
        def mapper(key, item): yield None, SIZES
    """
    params = {"text": "x" * 300_000, "array": numpy.ones(50_000), "handle": client.share("small")}
    for _ in range(2):
        result = client.run(write_job(tmp_path, code), peermr.items([0]), params=params)
        assert (list(result), len(sent)) == ([(None, (300_000, 50_000, "small"))], 3)


def test_a_handle_in_a_result_works_until_the_original_is_gone(client, nodes):
    handle = client.share("value")
    result = client.run(peermr.Job(mapper=lambda key, item: [(key, item)]), peermr.items([handle]))
    opening = peermr.Job(mapper=lambda key, item: [(key, item.value)])
    assert list(result) == [(0, handle)]
    assert list(client.run(opening, result)) == [(0, "value")]
    del handle
    wait_until(lambda: not blocks(nodes), "the blocks to go")
    with pytest.raises(peermr.JobFailed, match="lasts as long as the handle"):
        client.run(opening, result, env={"NEW": "workers"})


def test_a_shared_object_has_its_class_as_it_is_now(client):
    class Model:
        factor = 2

    handle = client.share(Model())
    Model.factor = 3
    seen = client.map(lambda _: (type(handle.value) is Model, handle.value.factor), [0])
    assert list(seen) == [(True, 3)]


def test_a_client_sends_a_value_again_if_all_nodes_lose_it_during_a_job(
    client, nodes, tmp_path, seven
):
    handle, gate = client.share(numpy.arange(100_000)), tmp_path / "gate"

    def mapper(key, item):
        wait_for(gate)
        yield key, int(handle.value[int(item)])

    job = client.run(peermr.Job(mapper=mapper), seven, detach=True)
    kill_at_once(nodes.nodes)
    for block in blocks(nodes):
        block.unlink()
    nodes.revive()
    gate.touch()
    assert list(job.wait()) == [(0, 7)]


def test_calls_share_a_jobs_worker_and_get_a_value_again_after_its_loss(client, nodes, sent):
    handle, executor = client.share(numpy.arange(100_000)), client.executor()

    @peermr.per_worker
    def model():
        return os.getpid(), os.urandom(8)

    of_jobs = dict(client.map(lambda _: model(), range(8), maps=8))
    pid, token = executor.submit(model).result()
    assert of_jobs.get(pid, token) == token
    assert [executor.submit(lambda h: h.value[5], handle).result() for _ in range(3)] == [5] * 3
    assert len(sent) == 1
    kill_at_once(nodes.nodes)
    for block in blocks(nodes):
        block.unlink()
    nodes.revive()
    assert executor.submit(lambda h: h.value[6], handle).result() == 6
    del handle
    wait_until(lambda: not blocks(nodes), "the restarted nodes to free the value")


def test_a_detached_job_keeps_its_values_and_outlives_its_client_and_coordinator(
    nodes, tmp_path, seven
):
    gate, large = tmp_path / "gate", numpy.arange(100_000)
    with peermr.connect(nodes.addresses) as client:
        handle = client.share("shared")

        def mapper(key, item):
            wait_for(gate)
            yield handle.value, int(large[int(item)])

        job = peermr.Job(mapper=mapper)
        id = client.run(job, seven, output=tmp_path / "out", detach=True).id
    handle = None
    nodes.coordinator().kill()
    gate.touch()
    with peermr.connect(nodes.addresses) as client:
        client.job(id).wait()
    assert [path.read_text() for path in (tmp_path / "out").glob("part*")] == ["shared\t7\n"]


def wait_for(path):
    import time

    while not path.exists():
        time.sleep(0.01)


KILLED_CLIENT = """
import os, sys, peermr
client = peermr.connect(sys.argv[1])
handle = client.share(b"value")
print(*set(client.map(lambda _: handle.value and os.getpid(), range(8), maps=8)), flush=True)
input()
"""


def test_two_clients_share_no_worker_and_a_killed_one_leaves_nothing(client, nodes):
    command = [sys.executable, "-c", KILLED_CLIENT, nodes.addresses]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        theirs = set(map(int, other.stdout.readline().split()))
        ours = set(client.map(lambda _: os.getpid(), range(8), maps=8))
        assert (theirs & ours, all(map(is_alive, theirs)), bool(blocks(nodes))) == (
            set(),
            True,
            True,
        )
        other.kill()
    wait_until(lambda: not any(map(is_alive, theirs)), "its workers to end")
    wait_until(lambda: not blocks(nodes), "its blocks to go")
    assert all(map(is_alive, ours))
    client.close()
    wait_until(lambda: not any(map(is_alive, ours)), "our workers to end")
