"""The node's workers. Each belongs to one client and one environment, and is made on demand.

It keeps the needs of its first task for life, and with them its thread counts and GPUs.

A worker ends when an attempt fails in it, when its client has gone, when it has long been idle, or
to make room for another.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count

from msgspec import Struct, field

from peermr.daemon.concurrency import Tasks, Threads
from peermr.daemon.data.data_folder import DataFolder, remove
from peermr.daemon.workers.assignment import Assignment
from peermr.daemon.workers.channel import Begin, End, StartOver, TaskResult, Unloaded
from peermr.daemon.workers.environments import Environments
from peermr.daemon.workers.forks import Forks, Template
from peermr.daemon.workers.holdings import Holdings
from peermr.daemon.workers.input_note import note_path, with_note
from peermr.daemon.workers.worker_process import Lender, WorkerProcess
from peermr.errors import NodeError
from peermr.job.environment import Environment, unseal, variables_for
from peermr.storage.files import unique_name
from peermr.storage.sealed_files import KEY_VARIABLE
from peermr_protocol.records.attempts import Attempt, Failure
from peermr_protocol.records.needs import needs_of
from peermr_protocol.records.spec import ONE_SLOT, Code, Folder, JobSpec, Needs

IDLE_SECONDS = 300.0  # as long as a person may think between two cells of a notebook
_LEFT_SECONDS = 1.0  # if its client has left. One that only this node has lost may send more
_REMEMBERED_CLIENTS = 1000
_DEATH_SECONDS = 2.0  # a killed process that takes longer is stuck in the kernel
_TRIES_IN_USED_WORKERS = 2  # a task may fail for what an earlier program left in a library
_UNLOAD_SECONDS = 10.0  # an object's finalizer may hang
_FREEING_SECONDS = 60.0  # the kernel takes a while to free the memory of a large process


class Demand(Struct, frozen=True):
    """What a task or a batch asks of its worker."""

    needs: Needs = ONE_SLOT
    is_alone: bool = False  # it gets a new worker, and all idle ones end, since they hold memory


class _Kind(Struct, frozen=True):
    """All that a worker must have in common with a task, and has for life."""

    client: str
    environment: Environment
    site: str  # the folder of the packages that it has before the node's, if any
    needs: Needs = ONE_SLOT


class _Worker(Struct, eq=False):
    process: WorkerProcess
    kind: _Kind
    slot: int  # for life, as it may have loaded a model onto that slot's GPU
    variables: Environment  # those that follow from its needs
    scratch: str = field(default_factory=lambda: f"worker.{unique_name()}")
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
        token: str,
    ) -> None:
        self._token = token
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
        self._environments: dict[str, Environment] = {}  # by job
        self._gone: dict[str, None] = {}  # the latest clients that have left
        # The client and name of jobs whose previews did not fit, and cost warm workers their lives.
        self._misfits: deque[tuple[str, str]] = deque(maxlen=_REMEMBERED_CLIENTS)

    async def run(self, spec: JobSpec, work: Assignment, lend: Lender) -> TaskResult:
        """Run maps or a reduce, and give the last result. Cancelling it kills its worker."""
        tries = 2  # a fork server may have just died, and its successor do better
        demand = Demand(needs_of(spec, work.first), work.is_alone)
        while tries:
            try:
                client, environment = spec.client or spec.id, self._environment_of(spec)
                unused = work.first.number >= _TRIES_IN_USED_WORKERS
                worker = await self._take(
                    client, environment, spec.id, spec.code, demand, spec, unused
                )
            except NodeError as error:
                return Failure("node", str(error))
            async with self._leased(worker, work.add_output, lend) as process:
                result = await work.run(process)
            if isinstance(result, StartOver):
                self._misfits.append((spec.client or spec.id, spec.name))
                continue
            tries -= 1
            is_told = isinstance(result, Failure) and result.blame == "node" and not tries
            if process.child.pid is not None or not process.killed or is_told:
                return await self._with_input(result, worker, work)
        return Failure("node", "cannot start a worker; the node's log may say why")

    @asynccontextmanager
    async def lease(
        self,
        client: str,
        environment: Environment,
        program: str,
        on_output: Callable[[bytes], object],
        lend: Lender,
        code: Code | None,
        demand: Demand,
    ) -> AsyncIterator[WorkerProcess]:
        """A worker for a client's calls. An exception kills it. NodeError if none can start."""
        worker = await self._take(client, environment, program, code, demand)
        async with self._leased(worker, on_output, lend) as process:
            yield process

    def load_ahead(
        self, preview: JobSpec, site: str, origin: Folder, most: int | None
    ) -> list[WorkerProcess]:
        """Have a worker in each free slot load a job from its preview. Raises NodeError."""
        client, job = preview.client or preview.id, preview.id
        own = [worker for worker in self._living() if worker.program == job]
        if (client, preview.name) in self._misfits or not all(each.is_ahead for each in own):
            return []
        environment = unseal(preview.sealed_env, self._token, job) if preview.sealed_env else {}
        kind = _Kind(client, environment, site)
        taken = {worker.slot for worker in self._living() if worker.busy or worker in own}
        for slot in sorted(set(range(self._slots)) - taken)[: (most or self._slots) - len(own)]:
            warm = (
                worker
                for worker in self._living()
                if (worker.kind, worker.slot) == (kind, slot) and not worker.has_a_job
            )
            worker = next(warm, None) or self._new_worker(kind, preview.code, slot)
            if worker.program is not None:
                self._unload(worker)
            if worker.idle_timer is not None:
                worker.idle_timer.cancel()
            worker.program, worker.has_a_job, worker.is_ahead = job, True, True
            begin = Begin(worker.scratch, slot, environment, preview, origin)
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
        self._environments.pop(program, None)
        for worker in self._workers:
            if program not in (worker.program, worker.client):
                continue
            if worker.client == program or worker.client in self._gone:
                worker.process.kill()
            elif not (worker.busy or worker.process.killed):
                self._unload(worker)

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

    async def with_place(self, failure: Failure, attempt: Attempt) -> Failure:
        """The failure of an attempt that still runs, with the input that its worker is reading."""
        scratch = self._folder.scratch(attempt.job)
        own = [worker for worker in self._workers if worker.busy and worker.program == attempt.job]
        for note in [note_path(scratch, worker.scratch) for worker in own]:
            failure = await self._disk.run(with_note, failure, note, attempt.id)
        return failure

    def _environment_of(self, spec: JobSpec) -> Environment:
        if spec.sealed_env and spec.id not in self._environments:
            self._environments[spec.id] = unseal(spec.sealed_env, self._token, spec.id)
        return self._environments.get(spec.id, {})

    async def _with_input(
        self, result: TaskResult, worker: _Worker, work: Assignment
    ) -> TaskResult:
        if not (isinstance(result, Failure) and result.blame == "died"):
            return result
        attempt = work.first
        note = note_path(self._folder.scratch(attempt.job), worker.scratch)
        return await self._disk.run(with_note, result, note, attempt.id)

    async def _take(
        self,
        client: str,
        environment: Environment,
        program: str,
        code: Code | None,
        demand: Demand,
        spec: JobSpec | None = None,
        unused: bool = False,
    ) -> _Worker:
        """A worker that has begun the program. An `unused` one has had no other."""
        # Each job has a key of its own for its files, which no library reads.
        lasting = {name: value for name, value in environment.items() if name != KEY_VARIABLE}
        site = await self._sites.site_of(code.packages if code else None)
        kind = _Kind(client, lasting, site, demand.needs)
        while True:
            if demand.is_alone or demand.needs != ONE_SLOT:
                self._end_idle(program, demand)
            is_warm = bool(worker := self._idle_worker(kind, program, unused))
            if worker is None:
                idle = (each.process for each in self._workers if not each.busy)
                if (gpus := self._holdings.make_room(demand.needs, idle)) is None:
                    self._released.clear()
                    await self._released.wait()
                    continue
                worker = self._new_worker(kind, code, gpus=gpus, is_alone=demand.is_alone)
            self._workers.remove(worker)
            self._workers.append(worker)
            worker.busy, worker.process.is_new_to_program = True, worker.program != program
            if worker.idle_timer is not None:
                worker.idle_timer.cancel()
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
        worker.program, worker.has_a_job, worker.is_ahead = program, spec is not None, False
        worker.process.hide(environment)
        worker.process.send(
            Begin(worker.scratch, worker.slot, environment | worker.variables, spec)
        )
        return worker

    @asynccontextmanager
    async def _leased(
        self, worker: _Worker, on_output: Callable[[bytes], object], lend: Lender
    ) -> AsyncIterator[WorkerProcess]:
        try:
            with worker.process.working(on_output, lend):
                yield worker.process
        except BaseException:
            worker.process.kill()
            raise
        finally:
            self._release(worker)

    def _release(self, worker: _Worker) -> None:
        worker.busy = False
        self._released.set()
        if not worker.process.killed:
            is_left = worker.client in self._gone and not worker.has_a_job
            seconds = _LEFT_SECONDS if is_left else IDLE_SECONDS
            worker.idle_timer = asyncio.get_running_loop().call_later(seconds, worker.process.kill)

    def _living(self) -> list[_Worker]:
        return [worker for worker in self._workers if not worker.process.killed]

    def _end_idle(self, program: str, demand: Demand) -> None:
        """A worker that has loaded the program's preview did so without its needs."""
        for worker in self._living():
            is_misfit = worker.is_ahead and worker.program == program
            if not worker.busy and (demand.is_alone or is_misfit):
                worker.process.kill()

    def _idle_worker(self, kind: _Kind, program: str, unused: bool) -> _Worker | None:
        """One that has the program, or else has no job. Another job's only if there is no room."""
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
        self,
        kind: _Kind,
        code: Code | None,
        slot: int = 0,
        *,
        gpus: tuple[str, ...] = (),
        is_alone: bool = False,
    ) -> _Worker:
        living = self._living()
        idle = sorted((w for w in living if not w.busy), key=lambda worker: worker.has_a_job)
        for unwanted in idle[: max(0, len(living) + 1 - self._limit)]:
            unwanted.process.kill()
        taken = {worker.slot for worker in living if worker.busy}
        variables = variables_for(kind.needs.cpus, gpus)
        try:
            process = WorkerProcess(
                self._forks,
                Template(kind.client, kind.environment | variables, code, kind.site)
                if code
                else None,
            )
        except OSError as error:
            raise NodeError(f"cannot start a worker: {error}") from error
        slot = next(n for n in count(slot) if n not in taken)
        worker = _Worker(process, kind, slot, variables)
        self._holdings.add(process, kind.needs, gpus)
        dying = self._holdings.dying_before(process)
        if is_alone:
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
        if worker.idle_timer is not None:
            worker.idle_timer.cancel()
        await self._disk.run(remove, self._folder.workers / worker.scratch)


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
