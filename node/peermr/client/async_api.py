"""The Python API for programs that run an event loop."""

import asyncio
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Set,
)
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload

from msgspec import Struct

from peermr.client.ahead.previews import Announce
from peermr.client.calling import Calls
from peermr.client.client_setup import ClientSetup
from peermr.client.cluster.cluster_runner import ClusterRunner
from peermr.client.cluster.waiting import in_thread
from peermr.client.in_memory.mapping import mapping_job
from peermr.client.in_memory.spooling import Items, as_items
from peermr.client.inputs import AnyInput, flatten
from peermr.client.local.sequential import ChildRun
from peermr.client.loop_thread import LoopThread
from peermr.client.options import RunOptions, StrPath, check_options
from peermr.client.outputs.result_modules import ResultModules
from peermr.client.planning import PackedJob, PlannedJob, pack, plan_job
from peermr.client.reporting.python_caller import PythonScreen, called_from_python
from peermr.client.result import Result
from peermr.errors import Refused
from peermr.formats import registry
from peermr.job.definition import Job
from peermr.job.sharing.shared import Shared, share
from peermr.job.sharing.stored import Stored, collecting
from peermr.job.travel.libraries import modules_of_formats
from peermr.net.token import load_token
from peermr.packages.requirements import GivenRequirements
from peermr.plan.needs import NeedsOptions, needs_given
from peermr.storage.files import unique_name
from peermr.storage.temporary import TemporaryPlace
from peermr_protocol.records.messages import Status
from peermr_protocol.records.status import JobStatus

if TYPE_CHECKING:
    from peermr.calls.executor import ClusterExecutor
    from peermr.calls.joblib_backend import JoblibBackend
    from peermr.client.local.spark import SparkRun
    from peermr.dataset.async_datasets import AsyncDataset

T = TypeVar("T")


class Prepared(Struct, frozen=True):
    """A planned job, with what must stay alive until it ends and while its result is read."""

    plan: PlannedJob
    packed: PackedJob
    temporary: TemporaryPlace | None
    stored: list[Stored]

    def result(self, status: JobStatus, screen: PythonScreen) -> Result:
        screen.on_end(status)
        self.stored.clear()  # a job's handle may be kept for long
        if self.temporary is not None and status.state != "succeeded":
            self.temporary.remove()
        draft, packed = self.plan.draft, self.packed
        named = packed.named | modules_of_formats(draft) if packed.requirements else packed.named
        modules = ResultModules(packed.modules, draft.code.packages, named)
        return Result(status, self.temporary, modules, packed.classes)


def prepare(
    packed: PackedJob,
    inputs: Sequence[AnyInput],
    options: RunOptions,
    screen: PythonScreen,
    detach: bool,
    stored: list[Stored],
) -> Prepared:
    """Plan a packed job, for a temporary output if it has none. `stored` is from its packing."""
    spooled = (each.path for each in flatten(inputs) if isinstance(each.path, Items))
    stored = list(dict.fromkeys([*stored, *(each for items in spooled for each in items.stored)]))
    if detach and options.get("sequential"):
        raise Refused("a sequential run cannot be detached")
    output, temporary = options.get("output"), None
    if output is None:
        temporary = TemporaryPlace()
        output = temporary.path
        options = {**options, "output_format": registry.EXACT, "output_compression": "none"}
    try:
        return Prepared(
            screen.announce(plan_job(packed, inputs, output, options)), packed, temporary, stored
        )
    except BaseException:
        if temporary is not None:
            temporary.remove()
        raise


def options_of_map(options: RunOptions) -> RunOptions:
    """A function that is mapped is often called for its effects, which a backup would repeat."""
    return {**options, "backups": False} if options.get("backups") is None else options


async def _run_in_a_thread(run: "ChildRun | SparkRun") -> JobStatus:
    running = asyncio.ensure_future(asyncio.to_thread(run.run))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        run.cancel()
        await running
        raise


class AsyncCluster:
    """`Cluster`, with `await`. It comes from `connect_async`, and connects in `async with`."""

    def __init__(self, setup: ClientSetup, loop: LoopThread | None = None) -> None:
        self._setup = setup
        self._loop = loop  # that of a `Cluster`, on which this runs
        self._calls = Calls(lambda: self._runner, loop, setup.requirements)
        self._open_runner: ClusterRunner | None = None
        self._detached: dict[str, AsyncJobHandle] = {}

    @property
    def addresses(self) -> list[str]:
        """The addresses that were given, or else those of the cluster's own nodes."""
        return self._setup.addresses

    async def __aenter__(self) -> Self:
        self._calls = Calls(lambda: self._runner, self._loop, self._setup.requirements)
        try:
            self._setup.start()
            if self._setup.is_on_spark:
                return self
            embedded = self._setup.embedded
            token = embedded.token if embedded else load_token()
            self._open_runner = await ClusterRunner(
                self.addresses, token, embedded, client=unique_name()
            ).__aenter__()
            await self._runner.assemble()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Disconnect, and end all calls. A cluster of its own is removed, with its running jobs."""
        await in_thread(self._calls.close)
        await self._disconnect()
        await in_thread(self._setup.end)

    async def _disconnect(self) -> None:
        runner, self._open_runner = self._open_runner, None
        if runner is not None:
            await runner.__aexit__()

    @property
    def _runner(self) -> ClusterRunner:
        if self._setup.spark_context is not None:
            raise Refused("calls, `detach`, `job` and `status` do not work on Spark")
        if self._open_runner is None:
            raise Refused("the cluster is not connected; use it inside its `with` block")
        return self._open_runner

    @overload
    async def run(
        self,
        job: StrPath | Job,
        *inputs: AnyInput,
        detach: Literal[False] = False,
        **options: Unpack[RunOptions],
    ) -> Result: ...

    @overload
    async def run(
        self,
        job: StrPath | Job,
        *inputs: AnyInput,
        detach: Literal[True],
        **options: Unpack[RunOptions],
    ) -> "AsyncJobHandle": ...

    @called_from_python
    async def run(
        self,
        job: StrPath | Job,
        *inputs: AnyInput,
        detach: bool = False,
        **options: Unpack[RunOptions],
    ) -> "Result | AsyncJobHandle":
        """See `Cluster.run`. Cancelling the call cancels the job."""
        with self._announcing(options) as announce:
            if isinstance(job, Job):  # on this thread, so that no task changes a global
                packed, stored = self._pack(job, inputs, options, announce)
            else:
                packed, stored = await asyncio.to_thread(self._pack, job, inputs, options, announce)
            screen = self._screen(options.get("progress"))
            prepared = await asyncio.to_thread(
                prepare, packed, inputs, options, screen, detach, stored
            )
            if options.get("sequential"):
                return prepared.result(await _run_in_a_thread(ChildRun(prepared.plan)), screen)
            if detach:
                return await self._detach(prepared, screen)
            return prepared.result(await self._run(prepared, screen), screen)

    @called_from_python
    async def map(
        self,
        function: Callable[[Any], Any],
        iterable: Iterable[Any],
        *,
        concurrency: int | None = None,
        cpus: int | None = None,
        task_memory: int | str | None = None,
        gpus: int | None = None,
        **options: Unpack[RunOptions],
    ) -> Iterator[Any]:
        """See `Cluster.map`."""
        job = mapping_job(
            function, concurrency, options, cpus=cpus, task_memory=task_memory, gpus=gpus
        )
        items = await asyncio.to_thread(as_items, iterable)
        result = await self.run(job, items, **options_of_map(options))
        return result._values()

    @called_from_python
    def read(
        self,
        *inputs: AnyInput,
        format: str | None = None,
        where: Callable[[dict[str, Any]], object] | None = None,
        types: Mapping[str, Callable[[str], Any]] | None = None,
        **options: Any,
    ) -> "AsyncDataset[Any]":
        """See `Cluster.read`."""
        from peermr.dataset.async_datasets import AsyncDataset
        from peermr.dataset.sources import node_of_read

        return AsyncDataset(self.run, node_of_read(inputs, format, where, types, options))

    @overload
    def dataset(self, values: Sequence[T] | Iterator[T] | Set[T]) -> "AsyncDataset[T]": ...

    @overload
    def dataset(self, values: object) -> "AsyncDataset[Any]": ...

    def dataset(self, values: Any) -> "AsyncDataset[Any]":
        """See `Cluster.dataset`."""
        from peermr.dataset.async_datasets import AsyncDataset
        from peermr.dataset.sources import node_of_values

        return AsyncDataset(self.run, node_of_values(values))

    def share(self, value: T) -> Shared[T]:
        """See `Cluster.share`."""
        return share(value)

    def executor(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        **needs: Unpack[NeedsOptions],
    ) -> "ClusterExecutor":
        """See `Cluster.executor`. It is for `loop.run_in_executor`, and for `async with`."""
        from peermr.calls.executor import ClusterExecutor

        needed = needs_given("executor", needs)
        return ClusterExecutor(self._calls.dispatcher, max_workers, initializer, initargs, needed)

    def imap(
        self,
        function: Callable[..., Any],
        *iterables: Iterable[Any] | AsyncIterable[Any],
        return_exceptions: bool = False,
        concurrency: int | None = None,
        **needs: Unpack[NeedsOptions],
    ) -> AsyncGenerator[Any, None]:
        """`Cluster.imap`, for `async for`. The iterables may be async too."""
        from peermr.calls.iterating import imap_async

        options = {"concurrency": concurrency, "needs": needs_given("imap", needs)}
        return imap_async(self._calls.dispatcher, function, iterables, return_exceptions, **options)

    def imap_unordered(
        self,
        function: Callable[..., Any],
        *iterables: Iterable[Any] | AsyncIterable[Any],
        return_exceptions: bool = False,
        concurrency: int | None = None,
        **needs: Unpack[NeedsOptions],
    ) -> AsyncGenerator[Any, None]:
        """Like `imap`, but no result waits for that of an earlier item."""
        from peermr.calls.iterating import imap_async

        needed = needs_given("imap_unordered", needs)
        options = {"concurrency": concurrency, "needs": needed, "is_ordered": False}
        return imap_async(self._calls.dispatcher, function, iterables, return_exceptions, **options)

    def joblib_backend(self, **needs: Unpack[NeedsOptions]) -> "JoblibBackend":
        """See `Cluster.joblib_backend`. joblib blocks, so run it with `asyncio.to_thread`."""
        from peermr.calls.joblib_backend import JoblibBackend

        return JoblibBackend(self._calls.dispatcher, needs_given("joblib_backend", needs))

    def _announcing(self, options: RunOptions) -> AbstractContextManager[Announce | None]:
        """Around a run: the way to have workers load its job file early, if there are nodes."""
        if self._setup.is_on_spark:
            check_options(options, "spark")
        return nullcontext() if self._open_runner is None else self._open_runner.announcing()

    def _pack(
        self,
        job: StrPath | Job,
        inputs: Sequence[AnyInput],
        options: RunOptions,
        announce: Announce | None,
    ) -> tuple[PackedJob, list[Stored]]:
        """The packed job, and the shared and large values that its pickles refer to."""
        with collecting() as stored:
            wanted = self._setup.requirements
            return pack(job, options, inputs, announce=announce, requirements=wanted), stored

    def _screen(self, progress: bool | None) -> PythonScreen:
        return PythonScreen(self._setup.progress if progress is None else progress)

    async def _run(
        self, prepared: Prepared, screen: PythonScreen, *, detach: bool = False
    ) -> JobStatus:
        plan, outlives = prepared.plan, detach or prepared.temporary is None
        if (context := self._setup.spark_context) is not None and not detach:
            from peermr.client.local.spark import SparkRun

            return await _run_in_a_thread(SparkRun(plan, context, prepared.stored))
        with screen:
            return await self._runner.run(
                plan, screen, detach=detach, outlives=outlives, stored=prepared.stored
            )

    async def _detach(self, prepared: Prepared, screen: PythonScreen) -> "AsyncJobHandle":
        """The handle is kept, since it holds the job's temporary inputs and output."""
        await self._forget_ended()
        job = await self._run(prepared, screen, detach=True)
        handle = self._detached[job.id] = AsyncJobHandle(self, job.id, prepared)
        return handle

    async def _forget_ended(self) -> None:
        """Let go of the detached jobs that have ended, unless their output is temporary."""
        held = {id: handle._prepared for id, handle in self._detached.items()}
        if ids := {id for id, prepared in held.items() if prepared and not prepared.temporary}:
            running = {job.id for job in (await self.status()).jobs if job.state == "running"}
            for id in ids - running:
                self._detached.pop(id, None)

    async def job(self, id: str) -> "AsyncJobHandle":
        """The handle of a job that any client submitted. Refused if the cluster knows none."""
        return self._detached.get(id) or AsyncJobHandle(
            self, (await self._runner.job_status(id)).id
        )

    async def status(self) -> Status:
        """The coordinator's ballot, the nodes, and the running and recent jobs."""
        return await self._runner.connection.status()


class AsyncJobHandle:
    """`JobHandle`, with `await`. It comes from `AsyncCluster.run` or `AsyncCluster.job`."""

    def __init__(self, cluster: AsyncCluster, id: str, prepared: Prepared | None = None) -> None:
        self.id = id
        self._cluster = cluster
        self._prepared = prepared

    def __repr__(self) -> str:
        return f"<peermr.AsyncJobHandle of job {self.id}>"

    async def status(self) -> JobStatus:
        """The job's `state`, `maps` and `reduces` now."""
        return await self._cluster._runner.job_status(self.id)

    @called_from_python
    async def wait(self, *, progress: bool | None = None) -> Result:
        """The job's result, or JobFailed. Cancelling the call leaves the job running."""
        with self._cluster._screen(progress) as screen:
            status = await self._end(screen, cancel=False)
        if self._prepared:
            return self._prepared.result(status, screen)
        screen.on_end(status)
        return Result(status)

    @called_from_python
    async def cancel(self) -> JobStatus:
        """End the job, and return its outcome: it may have succeeded or failed first."""
        return await self._end(PythonScreen(), cancel=True)

    async def _end(self, screen: PythonScreen, *, cancel: bool) -> JobStatus:
        status = await self._cluster._runner.wait(self.id, screen, cancel=cancel)
        self._cluster._detached.pop(self.id, None)
        return status


def connect_async(
    address: str | Sequence[str] | None = None,
    *,
    nodes: int | None = None,
    slots: int | None = None,
    memory: int | str | None = None,
    gpus: int | None = None,
    progress: bool | None = None,
    engine: Literal["cluster", "spark"] = "cluster",
    master: str | None = None,
    requirements: GivenRequirements | None = None,
) -> AsyncCluster:
    """`connect`, for a program that runs an event loop.

    >>> import asyncio
    >>> async def lengths(words):
    ...     async with peermr.connect_async(slots=1) as cluster:
    ...         return [length async for length in cluster.imap(len, words)]
    >>> asyncio.run(lengths(["to", "not"]))
    [2, 3]
    """
    return AsyncCluster(
        ClientSetup(
            address,
            nodes,
            slots,
            progress,
            memory=memory,
            gpus=gpus,
            engine=engine,
            master=master,
            requirements=requirements,
        )
    )
