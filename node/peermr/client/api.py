"""The blocking Python API: the async one, on a loop in a thread of its own."""

import asyncio
import atexit
import concurrent.futures
import os
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any, Literal, Self, TypeVar, Unpack, overload

from peermr.client.async_api import AsyncCluster, AsyncJobHandle, options_of_map, prepare
from peermr.client.connecting import ClientSetup
from peermr.client.inputs import AnyInput
from peermr.client.local.sequential import ChildRun
from peermr.client.options import RunOptions, StrPath
from peermr.client.planning import pack
from peermr.client.reporting.python_caller import called_from_python
from peermr.client.result import Result
from peermr.client.values.mapping import mapping_job
from peermr.client.values.spooling import as_items
from peermr.errors import Refused
from peermr.job.definition import Job
from peermr.job.sharing.shared import Shared, share
from peermr.job.sharing.stored import collecting
from peermr_protocol.records.messages import Status
from peermr_protocol.records.status import JobStatus

T = TypeVar("T")


class _LoopThread:
    """Runs coroutines for any thread, also for one whose own loop is running, as in Jupyter."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="peermr", daemon=True)
        self._thread.start()
        self._pid = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that has the thread."""
        return os.getpid() != self._pid

    @property
    def is_closed(self) -> bool:
        return self._loop.is_closed()

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """An interrupted call is cancelled, and has cleaned up before the interrupt goes on."""
        if self.is_inherited:
            coroutine.close()
            raise Refused("a forked process cannot use its parent's cluster; let it connect anew")
        if self.is_closed:
            coroutine.close()
            raise Refused("the cluster is closed; use it inside its `with` block")
        tasks: list[asyncio.Task[T]] = []
        ended: concurrent.futures.Future[asyncio.Task[T]] = concurrent.futures.Future()

        def start() -> None:
            tasks.append(self._loop.create_task(coroutine))
            tasks[0].add_done_callback(ended.set_result)

        self._loop.call_soon_threadsafe(start)
        try:
            ended.result()
        except BaseException:
            self._loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            ended.result()
            raise
        if tasks[0].cancelled():
            raise Refused("the cluster was closed during the call")
        return tasks[0].result()

    def close(self, last: Coroutine[Any, Any, None]) -> None:
        """Cancel other threads' calls, run `last`, and stop."""

        async def finish() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            await last

        try:
            self.call(finish())
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()


class Cluster:
    """A connection to a cluster, from `connect`. Several threads may use it at once."""

    def __init__(self, setup: ClientSetup) -> None:
        self._setup = setup
        self._cluster = AsyncCluster(setup)
        self._loop = _LoopThread()
        try:
            self._loop.call(self._cluster.__aenter__())
        except BaseException:
            self.close()
            raise
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<peermr.Cluster at {','.join(self.addresses)}>"

    @property
    def addresses(self) -> list[str]:
        """The addresses that were given, or else those of the cluster's own nodes."""
        return self._cluster.addresses

    def close(self) -> None:
        """Disconnect. A cluster of its own is removed, and its running jobs are cancelled."""
        atexit.unregister(self.close)
        if self._loop.is_inherited:  # the connection and the processes are the parent's
            return
        if not self._loop.is_closed:
            self._loop.close(self._cluster._disconnect())
        self._setup.end()  # on this thread: an exiting Python starts no other

    @overload
    def run(
        self,
        job: StrPath | Job,
        *inputs: AnyInput,
        detach: Literal[False] = False,
        **options: Unpack[RunOptions],
    ) -> Result: ...

    @overload
    def run(
        self,
        job: StrPath | Job,
        *inputs: AnyInput,
        detach: Literal[True],
        **options: Unpack[RunOptions],
    ) -> "JobHandle": ...

    @called_from_python
    def run(
        self,
        job: StrPath | Job,
        *inputs: AnyInput,
        detach: bool = False,
        **options: Unpack[RunOptions],
    ) -> "Result | JobHandle":
        """Run a job file or a `Job`, and return its result.

        An input is a file, folder, glob or URL, `peermr.items(...)`, an `Input`, an earlier
        `Result`, or a list of these. The keywords are the flags of `peermr run`, listed in
        `RunOptions`. With no `output`, the result's pairs keep their types. A `Job`'s functions run
        with their globals as they are at this call. With `detach`, a `JobHandle` comes back as soon
        as the nodes have the job.

        Raises Refused if the job cannot start, and JobFailed, with the remote traceback, if it
        fails or is cancelled. Ctrl-C cancels the job. What the command would point out, such as
        files that were left out, comes as a PeermrWarning.
        """
        with collecting() as stored:
            packed = pack(job, options, inputs)
        screen = self._cluster._screen(options.get("progress"))
        prepared = prepare(packed, inputs, options, screen, detach, stored)
        if options.get("sequential"):
            return prepared.result(ChildRun(prepared.plan).run(), screen)
        if detach:
            return JobHandle(self._loop, self._loop.call(self._cluster._detach(prepared, screen)))
        return prepared.result(self._loop.call(self._cluster._run(prepared, screen)), screen)

    @called_from_python
    def map(
        self,
        function: Callable[[Any], Any],
        iterable: Iterable[Any],
        *,
        concurrency: int | None = None,
        **options: Unpack[RunOptions],
    ) -> Iterator[Any]:
        """Call `function` on every item, as a job, and then give what it returned, in order.

        `iterable` is whatever `peermr.items` takes. The function may be async. `concurrency` is as
        in a `Job`, and the other keywords are those of `run`. A slow call is made a second time
        only with `backups=True`.
        """
        job = mapping_job(function, concurrency, options)
        result = self.run(job, as_items(iterable), **options_of_map(options))
        return (value for _, value in result)

    def share(self, value: T) -> Shared[T]:
        """A small handle on the value as it is now, for any job or call to read as `.value`.

            points = cluster.share(numpy.load("points.npy"))
            sums = cluster.map(lambda column: points.value[:, column].sum(), range(16))

        The value is sent once, at its first use. Its arrays are mapped read-only, and once for
        each node. The nodes keep it until the handle or the connection is gone.
        """
        return share(value)

    def job(self, id: str) -> "JobHandle":
        """The handle of a job that any client submitted. Refused if the cluster knows none."""
        return JobHandle(self._loop, self._loop.call(self._cluster.job(id)))

    def status(self) -> Status:
        """The coordinator's ballot, the nodes, and the running and recent jobs."""
        return self._loop.call(self._cluster.status())


class JobHandle:
    """A job that runs without its client, from `run(..., detach=True)` or `Cluster.job`."""

    def __init__(self, loop: _LoopThread, handle: AsyncJobHandle) -> None:
        self.id = handle.id
        """What `peermr wait`, `peermr cancel` and `Cluster.job` take."""
        self._loop = loop
        self._handle = handle

    def __repr__(self) -> str:
        return f"<peermr.JobHandle of job {self.id}>"

    def status(self) -> JobStatus:
        """The job's `state`, `maps` and `reduces` now."""
        return self._loop.call(self._handle.status())

    def wait(self, timeout: float | None = None, *, progress: bool | None = None) -> Result:
        """The job's result, or JobFailed. After Ctrl-C, or TimeoutError, the job goes on."""
        return self._loop.call(asyncio.wait_for(self._handle.wait(progress=progress), timeout))

    def cancel(self) -> JobStatus:
        """End the job, and return its outcome: it may have succeeded or failed first."""
        return self._loop.call(self._handle.cancel())
