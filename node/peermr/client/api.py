"""The blocking Python API: the async one, on a loop in a thread of its own."""

import asyncio
import atexit
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack, overload

from peermr.client.async_api import AsyncCluster, AsyncJobHandle, options_of_map, prepare
from peermr.client.client_setup import ClientSetup
from peermr.client.in_memory.mapping import mapping_job
from peermr.client.in_memory.spooling import as_items
from peermr.client.inputs import AnyInput
from peermr.client.local.sequential import ChildRun
from peermr.client.loop_thread import LoopThread
from peermr.client.options import RunOptions, StrPath
from peermr.client.reporting.python_caller import called_from_python
from peermr.client.result import Result
from peermr.habits import OF_A_CLUSTER, called_as, no_attribute
from peermr.job.definition import Job
from peermr.job.sharing.shared import Shared, share
from peermr.plan.needs import NeedsOptions, needs_given
from peermr_protocol.records.messages import Status
from peermr_protocol.records.status import JobStatus

if TYPE_CHECKING:
    from peermr.calls.executor import ClusterExecutor
    from peermr.calls.joblib_backend import JoblibBackend
    from peermr.dataset.datasets import Dataset

T = TypeVar("T")


class Cluster:
    """A connection to a cluster, from `connect`. Several threads may use it at once.

    `run` and `map` run jobs. `read` and `dataset` make datasets. `executor`, `imap` and
    `joblib_backend` make calls.

    >>> list(cluster.map(len, ["to", "not"]))
    [2, 3]
    """

    def __init__(self, setup: ClientSetup) -> None:
        self._setup = setup
        self._loop = LoopThread()
        self._cluster = AsyncCluster(setup, self._loop)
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

    if not TYPE_CHECKING:  # a type checker must go on reporting these mistakes

        def __getattr__(self, name):
            raise no_attribute(self, name, OF_A_CLUSTER)

    def __repr__(self) -> str:
        place = "on Spark" if self._setup.is_on_spark else f"at {','.join(self.addresses)}"
        return f"<peermr.Cluster {place}>"

    @property
    def addresses(self) -> list[str]:
        """The addresses that were given, or else those of the cluster's own nodes."""
        return self._cluster.addresses

    def close(self) -> None:
        """Disconnect, and end all calls. A cluster of its own is removed, with its running jobs.

        The end of a `with` block calls it, and so does Python's exit.

        >>> other = peermr.connect(slots=1)
        >>> other.close()
        """
        atexit.unregister(self.close)
        if self._loop.is_inherited:  # the connection and the processes are the parent's
            return
        if not self._loop.is_closed:
            self._cluster._calls.close()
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

        >>> job = peermr.Job(
        ...     mapper=lambda index, line: [(word, 1) for word in line.split()],
        ...     reducer=lambda word, ones: [(word, sum(ones))],
        ... )
        >>> dict(cluster.run(job, peermr.items(["to be or", "not to be"])))
        {'be': 2, 'not': 1, 'or': 1, 'to': 2}
        """
        with self._cluster._announcing(options) as announce:
            packed, stored = self._cluster._pack(job, inputs, options, announce)
            screen = self._cluster._screen(options.get("progress"))
            prepared = prepare(packed, inputs, options, screen, detach, stored)
            if options.get("sequential"):
                return prepared.result(ChildRun(prepared.plan).run(), screen)
            if detach:
                return JobHandle(
                    self._loop, self._loop.call(self._cluster._detach(prepared, screen))
                )
            return prepared.result(self._loop.call(self._cluster._run(prepared, screen)), screen)

    @called_from_python
    @called_as("map(f, items), with no chunksize; or imap(f, firsts, seconds)")
    def map(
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
        """Call `function` on every item, as a job, and then give what it returned, in order.

        `iterable` is whatever `peermr.items` takes. The function may be async. `concurrency`,
        `cpus`, `task_memory` and `gpus` are as in a `Job`, and the other keywords are those of
        `run`. A slow call is made a second time only with `backups=True`. To get each result as
        soon as it is ready, use `imap`.

        >>> list(cluster.map(lambda n: n * n, range(4)))
        [0, 1, 4, 9]
        """
        job = mapping_job(
            function, concurrency, options, cpus=cpus, task_memory=task_memory, gpus=gpus
        )
        result = self.run(job, as_items(iterable), **options_of_map(options))
        return result._values()

    @called_from_python
    def read(
        self,
        *inputs: AnyInput,
        format: str | None = None,
        where: Callable[[dict[str, Any]], object] | None = None,
        types: Mapping[str, Callable[[str], Any]] | None = None,
        **options: Any,
    ) -> "Dataset[Any]":
        """A dataset of the inputs' lines, or of their rows as dicts. Nothing is read until it runs.

        Each file's format follows from its name or its `_SUCCESS`; "files" and "binary" give
        `(path, content)`. `where` gets a file's `key=value` folders as a dict, and chooses the
        files. `types` converts CSV cells. The other keywords are those of `Input`.

        >>> _ = cluster.dataset([{"user": "ada", "cents": 250}]).write("orders.csv")
        >>> cluster.read("orders.csv", types={"cents": int}).collect()
        [{'user': 'ada', 'cents': 250}]
        """
        from peermr.dataset.datasets import Dataset
        from peermr.dataset.sources import node_of_read

        return Dataset(self.run, node_of_read(inputs, format, where, types, options))

    @overload
    def dataset(self, values: Sequence[T] | Iterator[T] | Set[T]) -> "Dataset[T]": ...

    @overload
    def dataset(self, values: object) -> "Dataset[Any]": ...

    def dataset(self, values: Any) -> "Dataset[Any]":
        """A dataset of whatever `peermr.items` takes, such as a list or a DataFrame, as it is now.

        >>> cluster.dataset(range(4)).map(lambda n: n * n).collect()
        [0, 1, 4, 9]
        """
        from peermr.dataset.datasets import Dataset
        from peermr.dataset.sources import node_of_values

        return Dataset(self.run, node_of_values(values))

    def share(self, value: T) -> Shared[T]:
        """A small handle on the value as it is now, for any job or call to read as `.value`.

        The value is sent once, at its first use. Its arrays are mapped read-only, and once for
        each node. The nodes keep it until the handle or the connection is gone.

        >>> prices = cluster.share({"tea": 3, "cake": 5})
        >>> list(cluster.imap(lambda name: prices.value[name], ["cake", "tea"]))
        [5, 3]
        """
        return share(value)

    @called_as("executor(max_workers=8, initializer=f, initargs=(1, 2))")
    def executor(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        **needs: Unpack[NeedsOptions],
    ) -> "ClusterExecutor":
        """A `concurrent.futures.Executor` whose calls run on the nodes.

        At most `max_workers` of its calls run at once; by default, one in each slot. A worker calls
        `initializer(*initargs)` before its first call, and again if the code has changed. Each call
        holds `cpus`, `task_memory` and `gpus` while it runs.

        >>> with cluster.executor() as executor:
        ...     future = executor.submit(divmod, 17, 5)
        >>> future.result()
        (3, 2)
        """
        return self._cluster.executor(
            max_workers, initializer=initializer, initargs=initargs, **needs
        )

    @called_as("imap(f, items), with no chunksize")
    def imap(
        self,
        function: Callable[..., Any],
        *iterables: Iterable[Any],
        return_exceptions: bool = False,
        concurrency: int | None = None,
        **needs: Unpack[NeedsOptions],
    ) -> Generator[Any, None, None]:
        """Call `function` on every item, and give each result as soon as those before it are in.

        Another thread reads the iterables as needed, so they may be slow or endless. A call's
        exception is raised in its turn, or with `return_exceptions` given in place of its result.
        Of an async function, each slot keeps `concurrency` calls in flight (default 32). The calls
        stop when the generator ends, is closed or is dropped.

        >>> list(cluster.imap(int, ["1", "two"], return_exceptions=True))
        [1, ValueError("invalid literal for int() with base 10: 'two'")]
        """
        from peermr.calls.iterating import imap

        dispatcher = self._cluster._calls.dispatcher
        options = {"concurrency": concurrency, "needs": needs_given("imap", needs)}
        return imap(dispatcher, function, iterables, return_exceptions, **options)

    @called_as("imap_unordered(f, items), with no chunksize")
    def imap_unordered(
        self,
        function: Callable[..., Any],
        *iterables: Iterable[Any],
        return_exceptions: bool = False,
        concurrency: int | None = None,
        **needs: Unpack[NeedsOptions],
    ) -> Generator[Any, None, None]:
        """Like `imap`, but no result waits for that of an earlier item.

        >>> sorted(cluster.imap_unordered(pow, [2, 3], [5, 2]))
        [9, 32]
        """
        from peermr.calls.iterating import imap

        dispatcher = self._cluster._calls.dispatcher
        options = {"concurrency": concurrency, "needs": needs_given("imap_unordered", needs)}
        return imap(dispatcher, function, iterables, return_exceptions, is_ordered=False, **options)

    def joblib_backend(self, **needs: Unpack[NeedsOptions]) -> "JoblibBackend":
        """A back end for joblib, and so for scikit-learn. With it, `n_jobs=-1` is the default.

        >>> import joblib
        >>> with joblib.parallel_config(backend=cluster.joblib_backend()):
        ...     joblib.Parallel()(joblib.delayed(pow)(n, 2) for n in range(4))
        [0, 1, 4, 9]
        """
        return self._cluster.joblib_backend(**needs)

    def job(self, id: str) -> "JobHandle":
        """The handle of a job that any client submitted. Refused if the cluster knows none.

        >>> job = peermr.Job(mapper=lambda n, _: [(n, n * n)])
        >>> id = cluster.run(job, range=2, output="numbers", detach=True).id
        >>> len(cluster.job(id).wait())
        2
        """
        return JobHandle(self._loop, self._loop.call(self._cluster.job(id)))

    def status(self) -> Status:
        """The coordinator's ballot, the nodes, and the running and recent jobs.

        >>> [node.alive for node in cluster.status().nodes]
        [True]
        """
        return self._loop.call(self._cluster.status())


class JobHandle:
    """A job that runs without its client, from `run(..., detach=True)` or `Cluster.job`.

    >>> job = peermr.Job(mapper=lambda n, _: [(n, n * n)])
    >>> handle = cluster.run(job, range=3, detach=True)
    >>> list(handle.wait(timeout=60))
    [(0, 0), (1, 1), (2, 4)]
    >>> handle.status().state
    'succeeded'
    >>> handle.cancel().state  # too late
    'succeeded'
    """

    def __init__(self, loop: LoopThread, handle: AsyncJobHandle) -> None:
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
