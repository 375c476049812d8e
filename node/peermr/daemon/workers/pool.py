"""The node's workers. Each belongs to one client and one environment, and is made on demand.

It keeps the needs of its first task for life, and with them its thread counts and GPUs.

A worker ends when an attempt fails in it, when its client has gone, when it has long been idle, or
to make room for another.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from typing import TypeVar

from msgspec import Struct

from peermr.daemon.concurrency import Tasks, Threads
from peermr.daemon.data.data_folder import DataFolder, remove
from peermr.daemon.workers.channel import Begin, End, Unloaded
from peermr.daemon.workers.environments import Environments
from peermr.daemon.workers.forks import Forks, Template
from peermr.daemon.workers.holdings import Holdings
from peermr.daemon.workers.worker_process import Lender, WorkerProcess
from peermr.errors import NodeError
from peermr.job.environment import Environment, unseal, variables_for
from peermr.storage.sealed_files import KEY_VARIABLE
from peermr_protocol.records.attempts import Failure
from peermr_protocol.records.spec import ONE_SLOT, Code, Folder, JobSpec, Needs

T = TypeVar("T")

IDLE_SECONDS = 300.0  # as long as a person may think between two cells of a notebook
_LEFT_SECONDS = 1.0  # once its client has left, which may still reach it through another node
_REMEMBERED_CLIENTS = 1000
_DEATH_SECONDS = 2.0  # a killed process that takes longer is stuck in the kernel
_UNLOAD_SECONDS = 10.0  # an object's finalizer may hang
_FREEING_SECONDS = 60.0  # the kernel takes a while to free the memory of a large process


class Demand(Struct, frozen=True):
    """What a task or a batch asks of its worker."""

    client: str
    code: Code | None
    environment: Environment = {}
    spec: JobSpec | None = None  # None for calls
    needs: Needs = ONE_SLOT
    is_alone: bool = False  # it gets a new worker, and all idle ones end, since they hold memory
    must_be_unused: bool = False  # by any other program

    @classmethod
    def of_job(cls, spec: JobSpec, token: str) -> "Demand":
        """Raises NodeError if its --env cannot be decrypted."""
        environment = unseal(spec.sealed_env, token, spec.id) if spec.sealed_env else {}
        return cls(spec.client or spec.id, spec.code, environment, spec)

    @property
    def program(self) -> str:
        return self.spec.id if self.spec else "calls"


class _Kind(Struct, frozen=True):
    """All that a worker must have in common with a task, and has for life."""

    client: str
    environment: Environment
    site: str  # the folder of the packages that it has before the node's, if any
    needs: Needs


class _Worker(Struct, eq=False):
    process: WorkerProcess
    kind: _Kind
    slot: int  # for life, as it may have loaded a model onto that slot's GPU
    variables: Environment  # those that follow from its needs
    program: str | None = None
    has_a_job: bool = False  # its program is a job that has not ended
    is_ahead: bool = False  # it has only the preview of that job
    is_used: bool = False  # by an earlier program
    busy: bool = False
    preparing: asyncio.Task[None] | None = None  # connecting, or unloading its last program
    idle_timer: asyncio.TimerHandle | None = None

    @property
    def client(self) -> str:
        return self.kind.client

    def stop_timer(self) -> None:
        if self.idle_timer is not None:
            self.idle_timer.cancel()


class WorkerPool:
    def __init__(
        self,
        slots: int,
        holdings: Holdings,
        forks: Forks,
        sites: Environments,
        folder: DataFolder,
        tasks: Tasks,
        disk: Threads,
    ) -> None:
        self._slots = slots
        self._holdings = holdings
        self._released = asyncio.Event()
        self._limit = 2 * slots  # so that two programs can share the slots and keep their workers
        self._forks = forks
        self._sites = sites
        self._folder = folder
        self._tasks = tasks
        self._disk = disk
        self._workers: list[_Worker] = []  # the least recently used first
        self._gone: dict[str, None] = {}  # the latest clients that have left

    async def run(
        self,
        demand: Demand,
        converse: Callable[[WorkerProcess], Awaitable[T]],
        has_begun: Callable[[WorkerProcess], bool],
        on_output: Callable[[bytes], object],
        lend: Lender,
    ) -> T | Failure:
        """Lease a worker to `converse`, and give what that gives. Cancelling kills the worker.

        If the work has not begun in it, it is tried once more, as a fork server may have died.
        """
        for _ in range(2):
            try:
                worker = await self._take(demand)
                result = await self._lease(worker, converse, on_output, lend)
            except NodeError as error:
                return Failure("node", str(error))
            if has_begun(worker.process):
                return result
        if isinstance(result, Failure) and result.blame == "node":
            return result
        return Failure("node", "cannot start a worker; the node's log may say why")

    async def load_ahead(
        self, demand: Demand, origin: Folder, most: int | None
    ) -> list[WorkerProcess]:
        """Have workers in free slots load a job from its preview. Raises NodeError."""
        kind, job = await self._kind_for(demand), demand.program
        own = [worker for worker in self._living() if worker.program == job]
        if not all(worker.is_ahead for worker in own):  # the job itself has come
            return []
        taken = {worker.slot for worker in self._living() if worker.busy or worker in own}
        for slot in sorted(set(range(self._slots)) - taken)[: (most or self._slots) - len(own)]:
            warm = (
                w for w in self._living() if (w.kind, w.slot, w.has_a_job) == (kind, slot, False)
            )
            worker = next(warm, None) or self._new_worker(kind, demand, slot)
            if worker.program is not None:
                self._unload(worker)
            worker.stop_timer()
            worker.program, worker.has_a_job, worker.is_ahead = job, True, True
            begin = Begin(worker.process.scratch, slot, demand.environment, demand.spec, origin)
            worker.preparing = self._tasks.start(
                _send_after(worker.preparing, worker.process, begin)
            )
            own.append(worker)
        return [worker.process for worker in own]

    def drop_preview(self, job: str) -> None:
        for worker in self._living():
            if worker.program == job and worker.is_ahead and not worker.busy:
                self._unload(worker)
                self._release(worker)

    def end_program(self, program: str) -> None:
        """Have its workers unload it. Those that belong to the program alone end with it."""
        for worker in self._workers:
            if program not in (worker.program, worker.client):
                continue
            if worker.client == program or worker.client in self._gone:
                worker.process.kill()
            elif not (worker.busy or worker.process.killed):
                self._unload(worker)
                self._release(worker)

    def expect_client(self, client: str) -> None:
        self._gone.pop(client, None)

    def end_client(self, client: str) -> None:
        """Its workers end as soon as they have finished their job, or their batch of calls."""
        self._gone[client] = None
        if len(self._gone) > _REMEMBERED_CLIENTS:
            del self._gone[next(iter(self._gone))]
        for worker in self._workers:
            if worker.client == client and not (worker.busy or worker.has_a_job):
                worker.process.kill()

    async def wait_for_deaths(self, job: str) -> None:
        """Wait until the job's killed workers can write no more."""
        own = (worker.process for worker in self._workers if worker.program == job)
        if dying := [process.child.ended for process in own if process.killed]:
            await asyncio.wait(dying, timeout=_DEATH_SECONDS)

    async def _kind_for(self, demand: Demand) -> _Kind:
        # Each job has a key of its own for its files, which no library reads.
        lasting = {name: each for name, each in demand.environment.items() if name != KEY_VARIABLE}
        site = await self._sites.site_of(demand.code.packages if demand.code else None)
        return _Kind(demand.client, lasting, site, demand.needs)

    async def _take(self, demand: Demand) -> _Worker:
        """A worker that has begun the program."""
        kind, program = await self._kind_for(demand), demand.program
        while True:
            if demand.is_alone or demand.needs != ONE_SLOT:
                self._end_idle(demand)
            is_warm = bool(worker := self._idle_worker(kind, program, demand.must_be_unused))
            if worker is None:
                idle = (each.process for each in self._workers if not each.busy)
                if (gpus := self._holdings.make_room(demand.needs, idle)) is None:
                    self._released.clear()
                    await self._released.wait()
                    continue
                worker = self._new_worker(kind, demand, gpus=gpus)
            self._workers.remove(worker)
            self._workers.append(worker)
            worker.busy = True
            worker.stop_timer()
            if worker.program == program and not worker.is_ahead:
                return worker
            if worker.program not in (None, program):
                self._unload(worker)
            try:
                if worker.preparing is not None and not worker.preparing.done():
                    await asyncio.wait([worker.preparing])
            except asyncio.CancelledError:
                self._release(worker)
                raise
            if not (is_warm and worker.process.killed):
                break
        spec, process = demand.spec, worker.process
        worker.program, worker.has_a_job, worker.is_ahead = program, spec is not None, False
        process.hide(demand.environment)
        process.send(
            Begin(process.scratch, worker.slot, demand.environment | worker.variables, spec)
        )
        return worker

    async def _lease(
        self,
        worker: _Worker,
        converse: Callable[[WorkerProcess], Awaitable[T]],
        on_output: Callable[[bytes], object],
        lend: Lender,
    ) -> T:
        try:
            with worker.process.working(on_output, lend):
                return await converse(worker.process)
        except BaseException:
            worker.process.kill()
            raise
        finally:
            self._release(worker)

    def _release(self, worker: _Worker) -> None:
        worker.busy = False
        worker.stop_timer()
        self._released.set()
        if not worker.process.killed:
            is_left = worker.client in self._gone and not worker.has_a_job
            seconds = _LEFT_SECONDS if is_left else IDLE_SECONDS
            worker.idle_timer = asyncio.get_running_loop().call_later(seconds, worker.process.kill)

    def _living(self) -> list[_Worker]:
        return [worker for worker in self._workers if not worker.process.killed]

    def _end_idle(self, demand: Demand) -> None:
        """End those that loaded its preview without its needs, or all if it must run alone."""
        for worker in self._living():
            is_misfit = worker.is_ahead and worker.program == demand.program
            if not worker.busy and (demand.is_alone or is_misfit):
                worker.process.kill()

    def _idle_worker(self, kind: _Kind, program: str, unused: bool) -> _Worker | None:
        """The best idle worker: with this program, with no job, or in a full pool any."""
        living = self._living()
        taken = {worker.slot for worker in living if worker.busy}
        fitting = [
            worker
            for worker in reversed(living)
            if worker.kind == kind
            and worker.slot not in taken
            and not (unused and (worker.is_used or worker.program != program))
            and (worker.program == program or not worker.has_a_job or len(living) >= self._limit)
        ]
        return min(fitting, key=lambda w: (w.program != program, w.has_a_job), default=None)

    def _new_worker(
        self, kind: _Kind, demand: Demand, slot: int = 0, gpus: tuple[str, ...] = ()
    ) -> _Worker:
        living = self._living()
        idle = sorted((w for w in living if not w.busy), key=lambda worker: worker.has_a_job)
        for unwanted in idle[: max(0, len(living) + 1 - self._limit)]:
            unwanted.process.kill()
        taken = {worker.slot for worker in living if worker.busy}
        variables = variables_for(kind.needs.cpus, gpus)
        environment, code = kind.environment | variables, demand.code
        template = Template(kind.client, environment, code, kind.site) if code else None
        try:
            process = WorkerProcess(self._forks, template)
        except OSError as error:
            raise NodeError(f"cannot start a worker: {error}") from error
        slot = next(n for n in count(slot) if n not in taken)
        worker = _Worker(process, kind, slot, variables)
        self._holdings.add(process, kind.needs, gpus)
        dying = self._holdings.dying_before(process)
        if demand.is_alone:
            dying = [each.process for each in self._workers if each.process.killed]
        worker.preparing = self._tasks.start(_connect_after(dying, process))
        self._workers.append(worker)
        self._tasks.start(self._bury(worker))
        return worker

    def _unload(self, worker: _Worker) -> None:
        was_ahead, worker.is_used = worker.is_ahead, True
        worker.program, worker.has_a_job, worker.is_ahead = None, False, False
        if was_ahead and worker.preparing is not None and not worker.preparing.done():
            worker.process.kill()  # it has not even got the preview
            return
        worker.process.send(End())
        worker.preparing = self._tasks.start(_await_unloading(worker.process))

    async def _bury(self, worker: _Worker) -> None:
        await asyncio.shield(worker.process.child.ended)
        self._workers.remove(worker)
        worker.stop_timer()
        await self._disk.run(remove, self._folder.workers / worker.process.scratch)


async def _connect_after(dying: list[WorkerProcess], process: WorkerProcess) -> None:
    await process.connect()
    if dying:
        await asyncio.wait([each.child.ended for each in dying], timeout=_FREEING_SECONDS)


async def _send_after(
    preparing: asyncio.Task[None] | None, process: WorkerProcess, preview: Begin
) -> None:
    if preparing is not None:
        await asyncio.wait([preparing])
    process.hold_output()
    process.send(preview)


async def _await_unloading(process: WorkerProcess) -> None:
    process.read_output()
    with suppress(TimeoutError):
        async with asyncio.timeout(_UNLOAD_SECONDS):
            await process.receive(Unloaded)
            return
    process.kill()
