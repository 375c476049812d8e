"""MapReduce for Python on a peer-to-peer cluster that survives down to its last node.

`connect()` starts a cluster on this machine, and `connect("host:7470")` uses one that runs:

    with peermr.connect() as cluster:
        ...

There are three ways to give it work. A dataset is a pipeline, which runs as one job:

    >>> words = cluster.dataset(["to be or", "not to be"]).flat_map(str.split)
    >>> sorted(words.group_by(str.lower).count())
    [('be', 2), ('not', 1), ('or', 1), ('to', 2)]

Calls give each result as it is ready, also through `executor` and `joblib_backend`:

    >>> list(cluster.imap(pow, [2, 3], [5, 2]))
    [32, 9]

A job is the MapReduce model in full, as a job file or a `Job`:

    >>> job = peermr.Job(
    ...     mapper=lambda index, word: [(len(word), word)],
    ...     reducer=lambda length, words: [(length, max(words))],
    ... )
    >>> dict(cluster.run(job, peermr.items(["to", "be", "not"])))
    {2: 'to', 3: 'not'}

For more, call `help` on one of these:

    Connecting      connect, Cluster, connect_async
    Datasets        Dataset, GroupedDataset
    Calls           Cluster.imap, Cluster.executor, Cluster.joblib_backend
    Jobs            Job, Step, Cluster.run, RunOptions, Input, items, Result, testing.run
    Inside a task   count, emit, task, per_worker
    Errors          Refused, JobFailed, CallFailed, ClusterUnreachable, PeermrWarning
"""

import importlib

from peermr.version import VERSION

__version__ = VERSION
TYPE_CHECKING = False  # the command restarts itself, so it first imports as little as it can

# Every worker and command imports this package, so a name's module loads at the name's first use.
_MODULES = {
    "client.async_api": ("AsyncCluster", "AsyncJobHandle", "connect_async"),
    "client.api": ("Cluster", "JobHandle"),
    "calls.executor": ("ClusterExecutor",),
    "client.connecting": ("connect",),
    "dataset.datasets": ("Dataset",),
    "dataset.async_datasets": ("AsyncDataset",),
    "dataset.grouped": ("GroupedDataset",),
    "client.options": ("Input", "RunOptions"),
    "client.result": ("Result",),
    "client.in_memory.spooling": ("Items", "items"),
    "job.task_context": ("count", "task"),
    "job.task_info": ("TaskInfo",),
    "engine.side_outputs.emitting": ("emit",),
    "engine.lifetimes.per_worker": ("per_worker",),
    "job.sharing.shared": ("Shared",),
    "job.definition": ("Job", "Step"),
    "job.travel.finder": ("home_of",),  # only for pickles
    "errors": (
        "CallFailed",
        "ClusterUnreachable",
        "JobFailed",
        "PeermrError",
        "PeermrWarning",
        "Refused",
    ),
}

__all__ = [
    "AsyncCluster",
    "AsyncDataset",
    "AsyncJobHandle",
    "CallFailed",
    "Cluster",
    "ClusterExecutor",
    "ClusterUnreachable",
    "Dataset",
    "GroupedDataset",
    "Input",
    "Items",
    "Job",
    "JobFailed",
    "JobHandle",
    "PeermrError",
    "PeermrWarning",
    "Refused",
    "Result",
    "RunOptions",
    "Shared",
    "Step",
    "TaskInfo",
    "connect",
    "connect_async",
    "count",
    "emit",
    "items",
    "per_worker",
    "task",
    "testing",
]

if TYPE_CHECKING:
    from peermr import testing
    from peermr.calls.executor import ClusterExecutor
    from peermr.client.api import Cluster, JobHandle
    from peermr.client.async_api import AsyncCluster, AsyncJobHandle, connect_async
    from peermr.client.connecting import connect
    from peermr.client.in_memory.spooling import Items, items
    from peermr.client.options import Input, RunOptions
    from peermr.client.result import Result
    from peermr.dataset.async_datasets import AsyncDataset
    from peermr.dataset.datasets import Dataset
    from peermr.dataset.grouped import GroupedDataset
    from peermr.engine.lifetimes.per_worker import per_worker
    from peermr.engine.side_outputs.emitting import emit
    from peermr.errors import (
        CallFailed,
        ClusterUnreachable,
        JobFailed,
        PeermrError,
        PeermrWarning,
        Refused,
    )
    from peermr.job.definition import Job, Step
    from peermr.job.sharing.shared import Shared
    from peermr.job.task_context import count, task
    from peermr.job.task_info import TaskInfo
else:

    def __getattr__(name):
        if name == "testing":
            return importlib.import_module("peermr.testing")
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"peermr.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'peermr' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "__version__"]
