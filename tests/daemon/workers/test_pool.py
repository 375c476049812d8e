import asyncio

import pytest
from msgspec.structs import replace

from peermr.daemon.concurrency import Tasks, Threads
from peermr.daemon.data.data_folder import DataFolder
from peermr.daemon.logs.capture import LogFolder
from peermr.daemon.workers.assignment import Assignment
from peermr.daemon.workers.channel import WorkerOrder
from peermr.daemon.workers.environments import Environments
from peermr.daemon.workers.fork_control import start_fork_server
from peermr.daemon.workers.forks import Forks
from peermr.daemon.workers.holdings import Holdings
from peermr.daemon.workers.pool import Demand, WorkerPool
from peermr.storage.folders import pin_folder
from peermr_protocol.records.attempts import Attempt, Order
from tests.daemon.jobs import HandMadeJob
from tests.support.nodes import is_alive

CODE = "def mapper(key, line): peermr.count('pid', os.getpid())"


@pytest.fixture
async def pid_for(tmp_path):
    """Runs a map of a job on a pool of one slot."""
    folder, tasks, disk = DataFolder(tmp_path / "data"), Tasks(), Threads(1)
    forks = Forks(start_fork_server(folder.root), folder.root, disk)
    sites = Environments(print, tasks)
    pool = WorkerPool(1, Holdings(0, ()), forks, sites, folder, tasks, disk)

    async def pid_for(job):
        attempt = Attempt("attempt", job.id, "map")
        work = Assignment(WorkerOrder(Order(attempt)), LogFolder(folder.logs, None), None, None)
        result = await pool.run(Demand.of_job(job.spec, ""), work.run, bool, work.add_output, None)
        return result.tally.counters["pid"]

    pid_for.pool = pool

    yield pid_for
    await tasks.close(30)
    await forks.close()


async def death_of(pid):
    async with asyncio.timeout(60):
        while is_alive(pid):
            await asyncio.sleep(0.01)


async def test_one_slot_keeps_the_workers_of_the_two_latest_jobs(pid_for, tmp_path):
    a, b, c = (HandMadeJob(tmp_path, CODE, reducers=1) for _ in range(3))
    pids = [await pid_for(job) for job in (a, b, a, c, a)]
    assert pids[0] == pids[2] == pids[4]
    assert len(set(pids)) == 3
    await death_of(pids[1])
    assert is_alive(pids[3])


async def test_a_clients_jobs_take_turns_in_a_worker_only_when_there_is_no_room(pid_for, tmp_path):
    a, b, c = jobs = [HandMadeJob(tmp_path, CODE, reducers=1) for _ in range(3)]
    for job in jobs:
        job.spec = replace(job.spec, client="client")
    first, second, third = [await pid_for(job) for job in (a, b, c)]
    assert first != second == third


async def test_an_idle_worker_ends(pid_for, tmp_path, monkeypatch):
    monkeypatch.setattr("peermr.daemon.workers.pool.IDLE_SECONDS", 0.01)
    job = HandMadeJob(tmp_path, CODE, reducers=1)
    await death_of(first := await pid_for(job))
    assert await pid_for(job) != first


async def test_a_worker_that_loaded_ahead_and_got_no_task_ends_too(pid_for, tmp_path, monkeypatch):
    job = HandMadeJob(tmp_path, CODE, reducers=1)
    job.spec = replace(job.spec, client="client")
    monkeypatch.setattr("peermr.daemon.workers.pool.IDLE_SECONDS", 0.01)
    pool = pid_for.pool
    [process] = await pool.load_ahead(Demand.of_job(job.spec, ""), pin_folder(str(tmp_path)), 1)
    await pool._workers[0].preparing  # until it has been sent the preview
    pool.end_program(job.id)
    async with asyncio.timeout(60):
        assert "SIGKILL" in (await process.child.ended).message
