"""Real nodes that are given tasks and calls with needs."""

import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest

import peermr
from tests.needs.stays import Stay, blas_threads, peak, stay
from tests.support import command
from tests.support.nodes import is_alive, wait_until


def stays(cluster, count, seconds, **needs):
    return [Stay(*each) for each in cluster.map(stay, [seconds] * count, maps=count, **needs)]


def test_heavy_and_light_work_stays_within_what_nodes_offer_and_the_heavy_ends(cluster, nodes):
    is_done, light = threading.Event(), []

    def light_jobs():
        while not is_done.is_set():
            light.extend((each, 1, 1) for each in stays(cluster, 20, 0.02, task_memory="1G"))

    def light_calls():
        endless = iter(lambda: is_done.is_set() or 0.02, True)
        light.extend((Stay(*each), 1, 0) for each in cluster.imap(stay, endless))

    with ThreadPoolExecutor() as threads:
        streams = [threads.submit(light_jobs), threads.submit(light_calls)]
        try:
            wait_until(lambda: {gib for _, _, gib in light} == {0, 1})
            wide = threads.submit(stays, cluster, 3, 0.1, cpus=3, task_memory="2G")
            held = [(each, 1, 7) for each in stays(cluster, 4, 0.1, task_memory="7G")]
            held += [(each, 3, 2) for each in wide.result()]
        finally:
            is_done.set()
        for stream in streams:
            stream.result()
    for node, slots, gib in zip(nodes.nodes, (4, 1), (8, 9), strict=True):
        there = [each for each in held + light if each[0].node == node.pid]
        assert peak((each, cpus) for each, cpus, _ in there) <= slots
        assert peak((each, size) for each, _, size in there) <= gib


def test_a_task_sees_only_its_own_gpu_and_its_worker_stays_with_that(cluster):
    with cluster.executor(gpus=1) as executor:
        calls = [executor.submit(stay, 0.05) for _ in range(6)]
        found = stays(cluster, 6, 0.05, gpus=1) + [Stay(*call.result()) for call in calls]
    assert {each.gpus for each in found} == {"5", "GPU-seven"}
    for gpu in ("5", "GPU-seven"):
        assert peak((each, 1) for each in found if each.gpus == gpu) == 1
    workers = {each.worker for each in found}
    assert len({(each.worker, each.gpus) for each in found}) == len(workers) < len(found)
    assert {each.gpus for each in stays(cluster, 2, 0, gpus=2)} == {"5,GPU-seven"}


def test_a_task_that_declares_no_gpu_sees_what_its_node_does(cluster):
    stays(cluster, 2, 0, gpus=1)
    assert {each.gpus for each in stays(cluster, 5, 0)} == {os.environ.get("CUDA_VISIBLE_DEVICES")}


@pytest.mark.parametrize("needs", [{"gpus": 2}, {"cpus": 2, "task_memory": "5G"}], ids=str)
def test_an_idle_worker_has_died_before_another_gets_what_it_held(cluster, nodes, needs):
    (first,) = stays(cluster, 1, 0, **needs)
    assert stays(cluster, 1, 0, **needs)[0].worker == first.worker
    with peermr.connect(nodes.addresses) as other:
        exists = other.executor(**needs).submit(os.path.exists, f"/proc/{first.worker}")
        assert not exists.result()


def test_an_idle_worker_is_spared_while_there_is_room(cluster):
    (first,) = stays(cluster, 1, 0, gpus=1)
    (second,) = stays(cluster, 1, 0, gpus=1, task_memory="1G")
    assert first.gpus != second.gpus
    assert is_alive(first.worker)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="OpenBLAS keeps to the cores")
def test_cpus_is_the_number_of_threads_in_warm_workers_too(cluster, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for cpus in (1, 2, 1):
        assert list(cluster.map(blas_threads, [0], cpus=cpus)) == [(cpus, str(cpus))]
    assert cluster.executor(cpus=2).submit(blas_threads).result() == (2, "2")
    assert list(cluster.imap(blas_threads, [0], cpus=2)) == [(2, "2")]
    with joblib.parallel_config(backend=cluster.joblib_backend(cpus=2)):
        assert joblib.Parallel()([joblib.delayed(blas_threads)()]) == [(2, "2")]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="OpenBLAS keeps to the cores")
@pytest.mark.parametrize("sequential", [False, True])
def test_each_step_has_its_own_needs(cluster, sequential):
    def mapper(key, seen):
        yield key, [*(seen or ()), blas_threads()]

    steps = [peermr.Step(mapper=mapper, cpus=cpus) for cpus in (None, 1, None)]
    result = cluster.run(peermr.Job(steps=steps, cpus=2), range=1, sequential=sequential)
    assert [threads for _, seen in result for threads, _ in seen] == [2, 1, 2]


def test_a_datasets_function_has_its_own_needs(cluster):
    def gpus(*seen):
        return *seen, os.getenv("CUDA_VISIBLE_DEVICES")

    chain = cluster.dataset([0]).map(gpus, gpus=2).map(lambda seen: gpus(*seen))
    assert chain.collect() == [(0, "5,GPU-seven", os.getenv("CUDA_VISIBLE_DEVICES"))]


@pytest.mark.parametrize(
    ("needs", "cause"),
    [
        ({"cpus": 5}, "CPUS is more than any node offers: a task needs cpus=5, .* has 4 "),
        ({"gpus": 3}, "GPUS .* gpus=3, .* has 2 "),
        ({"task_memory": "9.5G"}, "TASK_MEMORY .* task_memory=9.5G, .* has 9G "),
        ({"gpus": 1, "task_memory": "9G"}, "no one node offers .*gpus=1, task_memory=9G"),
    ],
)
def test_what_no_node_could_hold_is_refused_at_once(cluster, tmp_path, needs, cause):
    job = peermr.Job(mapper=lambda key, value: None, **needs)
    with pytest.raises(peermr.Refused, match=cause):
        cluster.run(job, range=1, output=tmp_path / "out")
    assert not list(tmp_path.iterdir())
    with pytest.raises(peermr.Refused, match=cause):
        cluster.executor(**needs)
    with pytest.raises(peermr.Refused, match=cause):
        cluster.imap(abs, [1], **needs)


def test_a_job_file_is_loaded_only_where_it_has_room_and_status_shows_that(nodes, tmp_path):
    loads = tmp_path / "loads"
    top = f"""
import os, time
time.sleep(0.3)  # slow enough for a preview
print(os.getenv("CUDA_VISIBLE_DEVICES"), file=open({str(loads)!r}, "a"), flush=True)
CPUS, TASK_MEMORY, GPUS = 3, "1.5G", 1
"""
    job, gate = command.write(tmp_path / "job.py", top + command.GATED), tmp_path / "gate"
    client = nodes.launch("run", job, "--range", 1, "--param", f"gate={gate}")
    wait_until(gate.with_suffix(".reached").exists)
    table = command.finish(nodes.launch("status")).stdout
    status = json.loads(command.finish(nodes.launch("status", "--json")).stdout)
    gate.touch()
    command.finish(client)
    assert re.search(r"3/4 .* 1.5G/8G +1/2 +1 slot, 6.5G, 1 GPU\n", table)
    (large,) = (node for node in status["nodes"] if node["gpus"])
    assert (large["busy_memory_bytes"], large["memory_bytes"]) == (3 << 29, 8 << 30)
    assert (large["busy_gpus"], large["gpus"]) == (1, 2)
    _, *in_workers = loads.read_text().split()
    assert in_workers and set(in_workers) <= {"5", "GPU-seven"}
