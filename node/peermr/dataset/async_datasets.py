"""`AsyncDataset`: the methods that run a dataset, for programs that have an event loop."""

import asyncio
from collections.abc import (
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Sequence,
)
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, TypeVar, Unpack, cast, overload

from peermr.client.options import StrPath
from peermr.client.reporting.python_caller import called_from_python
from peermr.client.result import Result
from peermr.dataset import actions, taking
from peermr.dataset.actions import DatasetOptions
from peermr.dataset.arguments import checked_number
from peermr.dataset.graph import called_here
from peermr.dataset.grouped import Aggregation, K_co, Key, Row
from peermr.dataset.previews import preview
from peermr.dataset.transformations import Transformations

if TYPE_CHECKING:
    import pandas
    import pyarrow

    from peermr.client.async_api import AsyncJobHandle

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")
R = TypeVar("R")

_ITEMS_AT_ONCE = 1024  # that a thread reads for `async for`


class AsyncDataset(Transformations[T_co]):
    """The `Dataset` of an `AsyncCluster`. What runs it is awaited, and `async for` iterates.

    Cancelling such a call cancels its job.

    >>> async def lengths():
    ...     async with peermr.connect_async(slots=1) as cluster:
    ...         return await cluster.dataset(["to", "not"]).map(len).collect()
    >>> asyncio.run(lengths())
    [2, 3]
    """

    async def _perform(self, action: actions.Action[R]) -> R:
        def advance(result: Any) -> actions.Launch | StopIteration:
            try:
                return action.send(result)
            except StopIteration as end:
                return end

        step = await asyncio.to_thread(advance, None)  # it may list inputs, or read an output
        while not isinstance(step, StopIteration):
            step = await asyncio.to_thread(advance, await step.on(self._runner))
        return cast(R, step.value)

    @called_from_python
    async def collect(self, **options: Unpack[DatasetOptions]) -> list[T_co]:
        """See `Dataset.collect`."""
        return await self._perform(actions.collect(self._node, options))

    async def __aiter__(self) -> AsyncIterator[T_co]:
        items = actions.items_of(await self.run())
        while some := await asyncio.to_thread(list, islice(items, _ITEMS_AT_ONCE)):
            for item in some:
                yield item

    @called_from_python
    async def take(self, n: int, **options: Unpack[DatasetOptions]) -> list[T_co]:
        """See `Dataset.take`."""
        n = checked_number("take's n", n, 0)
        return await self._perform(taking.take(self._node, n, called_here("take"), options))

    @called_from_python
    async def show(self, n: int = 20, **options: Unpack[DatasetOptions]) -> None:
        """See `Dataset.show`."""
        print(preview(await self.take(n, **options)))

    @called_from_python
    async def to_pandas(self, **options: Unpack[DatasetOptions]) -> "pandas.DataFrame":
        """See `Dataset.to_pandas`."""
        return await self._perform(actions.to_pandas(self._node, options))

    @called_from_python
    async def to_arrow(self, **options: Unpack[DatasetOptions]) -> "pyarrow.Table":
        """See `Dataset.to_arrow`."""
        return await self._perform(actions.to_arrow(self._node, options))

    @called_from_python
    async def count(self, **options: Unpack[DatasetOptions]) -> int:
        """See `Dataset.count`."""
        return await self._perform(actions.count(self._node, called_here("count"), options))

    @called_from_python
    async def reduce(
        self, function: Callable[[T_co, T_co], Any], **options: Unpack[DatasetOptions]
    ) -> T_co:
        """See `Dataset.reduce`."""
        action = actions.reduce(self._node, function, called_here("reduce"), options)
        return cast(T_co, await self._perform(action))

    @called_from_python
    async def top(
        self, n: int, key: Key[T_co] | None = None, **options: Unpack[DatasetOptions]
    ) -> list[T_co]:
        """See `Dataset.top`."""
        return await self._perform(actions.top(self._node, n, key, called_here("top"), options))

    @called_from_python
    async def cache(self, **options: Unpack[DatasetOptions]) -> Self:
        """See `Dataset.cache`."""
        node = await self._perform(actions.cache(self._node, called_here("cache"), options))
        return type(self)(self._runner, node)

    @called_from_python
    async def run(self, **options: Unpack[DatasetOptions]) -> Result:
        """See `Dataset.run`."""
        return await self._perform(actions.run(self._node, options))

    @overload
    async def write(
        self,
        path: StrPath | None = None,
        /,
        partition_by: str | Sequence[str] | None = None,
        *,
        output_schema: Any = None,
        detach: Literal[False] = False,
        **options: Unpack[DatasetOptions],
    ) -> Result: ...

    @overload
    async def write(
        self,
        path: StrPath | None = None,
        /,
        partition_by: str | Sequence[str] | None = None,
        *,
        output_schema: Any = None,
        detach: Literal[True],
        **options: Unpack[DatasetOptions],
    ) -> "AsyncJobHandle": ...

    @called_from_python
    async def write(
        self,
        path: StrPath | None = None,
        /,
        partition_by: str | Sequence[str] | None = None,
        **options: Any,
    ) -> "Result | AsyncJobHandle":
        """See `Dataset.write`."""
        origin = called_here("write")
        return await self._perform(actions.write(self._node, path, partition_by, origin, options))

    if TYPE_CHECKING:  # each of these gives an object of its own class, which Python cannot say

        @overload  # type: ignore[override, no-overload-impl]
        def map(self, function: Callable[[T_co], Awaitable[U]], **_: Any) -> "AsyncDataset[U]": ...
        @overload
        def map(self, function: Callable[[T_co], U], **_: Any) -> "AsyncDataset[U]": ...

        def flat_map(  # type: ignore[override]
            self,
            function: Callable[[T_co], Iterable[U] | AsyncIterable[U] | Awaitable[Iterable[U]]],
            **_: Any,
        ) -> "AsyncDataset[U]": ...

        def union(self, *others: Transformations[U]) -> "AsyncDataset[T_co | U]": ...  # type: ignore[override]

        select: Callable[..., "AsyncDataset[Row]"]  # type: ignore[assignment]
        drop: Callable[..., "AsyncDataset[Row]"]  # type: ignore[assignment]
        rename: Callable[..., "AsyncDataset[Row]"]  # type: ignore[assignment]
        map_batches: Callable[..., "AsyncDataset[Any]"]  # type: ignore[assignment]
        join: Callable[..., "AsyncDataset[Any]"]  # type: ignore[assignment]

        @overload  # type: ignore[override, no-overload-impl]
        def group_by(
            self, key: Callable[[T_co], U], order_by: Key[T_co] | None = None
        ) -> "_AsyncGroups[U, T_co]": ...
        @overload
        def group_by(
            self, key: str | Sequence[str], order_by: Key[T_co] | None = None
        ) -> "_AsyncGroups[Any, T_co]": ...


class _AsyncGroups(Protocol[K_co, T_co]):
    """For type checkers: the `GroupedDataset` of an `AsyncDataset`."""

    def map_groups(
        self, function: Callable[[K_co, Iterator[T_co]], Iterable[U]], **_: Any
    ) -> AsyncDataset[U]: ...
    def count(self) -> AsyncDataset[tuple[K_co, int]]: ...
    def reduce(self, function: Callable[[T_co, T_co], Any]) -> AsyncDataset[tuple[K_co, T_co]]: ...
    def aggregate(self, /, **columns: Aggregation) -> AsyncDataset[Row]: ...
    def map_batches(
        self, function: Callable[..., Any], *_: Any, **__: Any
    ) -> AsyncDataset[Any]: ...
