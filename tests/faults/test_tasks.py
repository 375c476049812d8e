"""Tasks that behave and tasks that do not, on one cluster that must outlive them all.

The first four are the checks of the MapReduce lab of MIT's course 6.5840.
"""

import pytest

from peermr import JobFailed
from peermr_protocol.timing import SILENCE_SECONDS
from tests.support.command import staged
from tests.support.gated import GatedCluster, GatedJob, snapshot
from tests.support.nodes import await_no_job_files, is_alive, wait_until

SLOTS = 4


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with GatedCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start(2, slots=SLOTS // 2)
        yield cluster
        assert all(node.running for node in cluster.nodes)


@pytest.mark.parametrize("kind", ["map", "reduce"])
def test_tasks_overlap(job, kind):
    job.hold(kind)
    job.submit(SLOTS, SLOTS)
    assert len({arrival.pid for arrival in job.await_arrivals(kind, SLOTS)}) == SLOTS
    job.release()
    job.finish()


def test_without_faults_each_task_runs_once(job):
    job.submit(12, 6, backups=True)
    attempts = job.finish().attempts
    # On a busy machine a task can be slow enough to deserve a backup.
    assert attempts.started - attempts.backups == 18
    assert len(job.repeated()) <= attempts.backups


def test_the_output_is_absent_until_it_is_final(cluster, job):
    job.hold("reduce-2")
    job.submit(4, 3)
    job.await_status(lambda status: status.reduces.done == 2)
    assert not job.output.exists()
    job.release()
    job.wait()
    on_return = snapshot(job.output)
    await_no_job_files(cluster.nodes)
    assert snapshot(job.output) == on_return
    job.finish()


def test_functions_that_sometimes_exit_raise_or_stall_still_give_the_result(job):
    for kind in ("map", "reduce"):
        job.at(f"{kind}-0", "import os; os._exit(1)", once=True)
        job.at(f"{kind}-1", "1 / 0", once=True)
        job.hold(f"{kind}-2", once=True)
    job.submit(6, 5, backups=True)
    # Each of them had counted all its records by then, and `finish` compares the counters.
    attempts = job.finish().attempts
    assert job.repeated() >= {f"{kind}-{index}" for kind in ("map", "reduce") for index in range(3)}
    assert attempts.failed == 4
    assert attempts.backups >= 2


@pytest.mark.parametrize(
    ("poison", "cause"),
    [("import os; os._exit(3)", "status 3"), ("import ctypes; ctypes.string_at(0)", "SIGSEGV")],
    ids=["exit", "segfault"],
)
def test_a_poison_task_fails_the_job_by_name_and_no_node(cluster, job, poison, cause):
    job.at("map-2", f"import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); {poison}")
    job.submit(4, 2)
    with pytest.raises(JobFailed, match=rf"(?s)in task map-2.*{cause}"):
        job.wait()
    assert {arrival.node for arrival in job.arrivals("map-2")} == set(cluster.nodes)
    assert (job.output.exists(), staged(job.output)) == (False, [])


def test_a_call_that_holds_the_gil_is_not_taken_for_a_death(cluster, job):
    ballot = cluster.coordinator().status().ballot
    # Unlike CDLL, PyDLL keeps the GIL during the call.
    job.at("map", f"import ctypes; ctypes.PyDLL(None).sleep({int(2 * SILENCE_SECONDS)})")
    job.submit(SLOTS, 2)
    assert job.finish().attempts.lost == 0
    assert cluster.coordinator().status().ballot == ballot
    assert not job.repeated()


def test_a_task_over_its_timeout_is_killed_and_run_again(job):
    job.hold("map-1", once=True)
    job.hold("reduce-0", once=True)
    job.submit(2, 1, task_timeout=2)
    stalled = job.await_arrivals("map-1")[0]
    job.await_arrivals("reduce-0")
    wait_until(lambda: not is_alive(stalled.pid), "the stalled worker to be killed")
    job.release()
    assert job.finish().attempts.failed >= 1


def test_an_input_that_changes_fails_the_job_by_name(job):
    job.hold("map")
    job.submit(2 * SLOTS, 2)
    job.await_arrivals("map", SLOTS)
    with job.input.open("a") as file:
        file.write("one more\n")
    job.release()
    with pytest.raises(JobFailed, match=r"input\.txt.*changed"):
        job.wait()
    assert (job.output.exists(), staged(job.output)) == (False, [])


def test_a_second_job_gets_half_of_the_slots_as_they_come_free(cluster, job, tmp_path):
    job.hold("map")
    job.submit(10 * SLOTS, 2)
    job.await_arrivals("map", SLOTS)
    with GatedJob(tmp_path / "second", cluster) as second:
        second.hold("map")
        second.submit(10 * SLOTS, 2)

        def started():
            return len(job.arrivals("map")) + len(second.arrivals("map"))

        for count in range(8 * SLOTS):
            job.let_through(job.arrivals("map")[count].gate)
            wait_until(lambda count=count: started() == SLOTS + count + 1, "the slot to be taken")
        assert len(second.arrivals("map")) == SLOTS // 2
        job.release()
        second.release()
        job.finish()
        second.finish()
