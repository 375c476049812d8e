import asyncio

from peermr.daemon.concurrency import Tasks, Threads
from peermr.daemon.data.data_folder import DataFolder
from peermr.daemon.logs.capture import LogFolder
from peermr.daemon.workers.assignment import Assignment
from peermr.daemon.workers.channel import WorkerOrder
from peermr.daemon.workers.fork_control import start_fork_server
from peermr.daemon.workers.forks import Forks
from peermr.daemon.workers.pool import WorkerPool
from peermr_protocol.records.attempts import Attempt, Order
from tests.daemon.jobs import HandMadeJob
from tests.support.nodes import is_alive

CODE = "def mapper(key, line): peermr.count('pid', os.getpid())"


async def test_one_slot_keeps_the_workers_of_the_two_latest_jobs(tmp_path):
    folder, tasks, disk = DataFolder(tmp_path / "data"), Tasks(), Threads(1)
    forks = Forks(start_fork_server(folder.root), folder.root, disk)
    pool = WorkerPool(1, forks, folder, tasks, disk, token="unused")
    a, b, c = (HandMadeJob(tmp_path, CODE, reducers=1) for _ in range(3))

    async def pid_for(job):
        attempt = Attempt("attempt", job.id, "map")
        work = Assignment(WorkerOrder(Order(attempt)), LogFolder(folder.logs, None), None, None)
        return (await pool.run(job.spec, work, None)).tally.counters["pid"]

    try:
        pids = [await pid_for(job) for job in (a, b, a, c, a)]
        assert pids[0] == pids[2] == pids[4]
        assert len(set(pids)) == 3
        async with asyncio.timeout(60):
            while is_alive(pids[1]):
                await asyncio.sleep(0.01)
        assert is_alive(pids[3])
    finally:
        await tasks.close(30)
        await forks.close()
