"""Tasks that take more memory than there is."""

import os
import signal
import time
from pathlib import Path

import pytest

import peermr
from peermr.daemon.machine_limits import memory_kills
from peermr_protocol import timing
from tests.needs.stays import Stay, peak, stay
from tests.support.nodes import ProcessCluster, wait_until

LIMIT_BYTES = 400 << 20


@pytest.fixture(scope="module")
def small_cgroup():
    """A memory cgroup inside this process's own, in version 1 or 2."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = {controllers: name for _, controllers, name in (line.split(":", 2) for line in lines)}
    if "memory" in own:
        parent, limits = f"memory{own['memory']}", {"limit_in_bytes": LIMIT_BYTES, "swappiness": 0}
    else:
        parent, limits = f".{own.get('', '')}", {"max": LIMIT_BYTES, "swap.max": 0}
    group = Path("/sys/fs/cgroup", parent, f"peermr-test-{os.getpid()}")
    try:
        group.mkdir()
        for name, value in limits.items():
            with (group / f"memory.{name}").open("r+") as file:
                file.write(str(value))
    except OSError as error:
        if group.is_dir():
            group.rmdir()
        pytest.skip(f"cannot make a memory cgroup: {error}")
    yield group
    wait_until(lambda: not (group / "cgroup.procs").read_text(), "the cgroup to be empty")
    group.rmdir()


@pytest.fixture(scope="module")
def node(small_cgroup, tmp_path_factory):
    enter = ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(small_cgroup / "cgroup.procs")]
    with ProcessCluster(tmp_path_factory.mktemp("small")) as nodes:
        yield nodes.start(slots=2, prefix=enter)[0]


def test_a_node_offers_no_more_than_its_cgroup_has(node):
    assert LIMIT_BYTES // 2 < node.status().nodes[0].info.memory_bytes < LIMIT_BYTES


def test_two_tasks_that_do_not_fit_together_end_one_by_one(node, tmp_path):
    def mapper(index, _):
        held = b"x" * (LIMIT_BYTES // 2)
        while not (tmp_path / "killed").exists():
            time.sleep(0.01)
        yield index, (peermr.task().attempt, len(held))

    with peermr.connect(node.address) as cluster:
        job = cluster.run(peermr.Job(mapper=mapper), range=2, maps=2, detach=True)
        wait_until(lambda: job.status().attempts.failed)
        (tmp_path / "killed").touch()
        assert sorted(attempt for _, (attempt, _) in job.wait()) == [0, 1]
        assert job.status().attempts.failed == 1
    assert node.running


def test_the_error_names_the_record_that_no_memory_is_enough_for(node, tmp_path):
    def mapper(offset, line):
        yield line, len(b"x" * (2 * LIMIT_BYTES if line == "huge" else 1))

    (tmp_path / "in.txt").write_text("small\n" * 500 + "huge\n" + "small\n" * 500)
    with peermr.connect(node.address) as cluster, pytest.raises(peermr.JobFailed) as raised:
        cluster.run(peermr.Job(mapper=mapper), tmp_path / "in.txt", maps=1)
    text = str(raised.value)
    assert all(word in text for word in ("in.txt", "3000", "'huge'", "alone", "TASK_MEMORY")), text
    assert "ran out of memory" in text
    assert node.running


def test_a_call_that_no_memory_is_enough_for_says_so(node):
    with peermr.connect(node.address) as cluster:
        error = cluster.executor().submit(lambda: len(b"x" * (2 * LIMIT_BYTES))).exception()
    assert "ran out of memory; `task_memory=`" in str(error)


# These kill as a person or a watchdog would, and need no cgroup.


def die_at(bad, item):
    if item == bad:
        os.kill(os.getpid(), signal.SIGKILL)
    return item


def test_a_task_whose_worker_a_person_has_killed_waits_for_no_empty_node(tmp_path):
    def until_the_gate_opens():
        (tmp_path / "began").touch()
        while not (tmp_path / "gate").exists():
            time.sleep(0.01)

    job = peermr.Job(mapper=lambda *_: [(0, die_at(0, peermr.task().attempt))])
    earlier_kills = memory_kills()
    with peermr.connect(slots=2) as cluster:
        call = cluster.executor().submit(until_the_gate_opens)
        wait_until((tmp_path / "began").exists)
        handle = cluster.run(job, range=1, detach=True)
        try:  # another test may have run out of memory meanwhile
            wait_until(lambda: handle.status().maps.done or memory_kills() > earlier_kills)
        finally:
            (tmp_path / "gate").touch()
        assert (list(handle.wait()), call.result()) == ([(0, 1)], None)


@pytest.mark.parametrize("has_memory_error", [False, True])
def test_a_task_that_may_lack_memory_runs_again_with_nothing_beside_it(cluster, has_memory_error):
    def once(item):
        if item == 0 and has_memory_error and not peermr.task().attempt:
            raise MemoryError
        if not has_memory_error and peermr.task().attempt < timing.KILLS_BEFORE_ALONE:
            die_at(0, item)
        return stay(0.02)

    with cluster.executor() as executor:
        calls = [executor.submit(stay, 0.02) for _ in range(60)]
        again, *others = (Stay(*each) for each in cluster.map(once, range(20), maps=20))
    others += [Stay(*call.result()) for call in calls]
    beside = [(each, 1) for each in others if each.node == again.node]
    assert peak([(again, 100), *beside]) == 100


def test_the_error_names_a_reducers_key_and_a_datasets_item(cluster):
    job = peermr.Job(reducer=lambda key, _: [(die_at(7, key), 0)])
    with pytest.raises(peermr.JobFailed, match=r"(?s)TASK_MEMORY.*key 7"):
        cluster.run(job, range=20, reducers=1)
    items = cluster.dataset([f"item {n}" for n in range(20)])
    with pytest.raises(peermr.JobFailed, match=r"(?s)task_memory.*'item 13'"):
        items.map(lambda item: die_at("item 13", item)).collect()


def test_the_error_names_the_record_of_any_death_and_says_if_it_may_be_a_neighbour(cluster):
    with pytest.raises(peermr.JobFailed, match=r"(?s)status 3.*'b'") as raised:
        cluster.dataset(["a", "b", "c"]).map(lambda item: item == "b" and os._exit(3)).collect()
    assert "TASK_MEMORY" not in str(raised.value)

    async def mapper(index, _):
        yield die_at(7, index), 0

    with pytest.raises(peermr.JobFailed, match="one of those in flight near"):
        cluster.run(peermr.Job(mapper=mapper), range=20, maps=1)


def test_a_killed_calls_error_names_the_setting(cluster):
    with pytest.raises(peermr.CallFailed, match="task_memory="):
        cluster.executor().submit(die_at, 1, 1).result()


def test_a_job_is_resumed_with_the_memory_that_it_lacked(cluster, tmp_path):
    (tmp_path / "in.txt").write_text("a\nb\n")

    def run(reducer, **needs):
        def mapper(offset, line):
            (tmp_path / f"{line}-{len(needs)}").touch()
            yield line, 1

        job = peermr.Job(mapper=mapper, reducer=reducer, **needs)
        return cluster.run(job, tmp_path / "in.txt", output=tmp_path / "out", resume=True)

    with pytest.warns(peermr.PeermrWarning):
        with pytest.raises(peermr.JobFailed, match="TASK_MEMORY"):
            run(lambda key, _: [(key, bytes(1 << 60))])
        assert dict(run(lambda key, _: [(key, 0)], task_memory="1G")) == {"a": "0", "b": "0"}
    assert sorted(path.name for path in tmp_path.glob("?-?")) == ["a-0", "b-0"]


def test_no_record_is_blamed_for_a_death_between_two(cluster, tmp_path):
    def reader(file):
        yield 0, "innocent"
        die_at(1, 1)

    (tmp_path / "in.txt").write_text("a")
    with pytest.raises(peermr.JobFailed, match=r"in\.txt") as raised:
        cluster.run(peermr.Job(reader=reader, mapper=lambda *_: None), tmp_path / "in.txt")
    assert "innocent" not in str(raised.value)
