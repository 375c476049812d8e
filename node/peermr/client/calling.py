"""A connection's calls: opening their link at their first use, and closing it."""

import threading
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING

from peermr.client.cluster.cluster_runner import ClusterRunner
from peermr.client.cluster.fitting import unseen_by
from peermr.client.cluster.waiting import LiveNodes
from peermr.client.loop_thread import LoopThread
from peermr.errors import Refused
from peermr.packages.requirements import Requirements
from peermr_protocol.records.spec import Folder

if TYPE_CHECKING:
    from peermr.calls.dispatcher import Dispatcher


class Calls:
    """The calls of one connection: their dispatcher, and its link to the coordinator.

    The link runs on a loop in another thread, since a caller may block its own to wait for a
    future. That is the `loop` of a `Cluster`. With none, it starts one, and connects again on that.
    """

    def __init__(
        self,
        runner: Callable[[], ClusterRunner],
        loop: LoopThread | None,
        requirements: Requirements,
    ) -> None:
        self._requirements = requirements
        self._runner = runner
        self._loop = loop
        self._has_own_loop = loop is None
        self._opened = AsyncExitStack()
        self._dispatcher: Dispatcher | None = None
        self._seen: dict[Folder, bool] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    @property
    def dispatcher(self) -> "Dispatcher":
        """The first use opens the link and waits for it, so must not come from its loop."""
        if self._dispatcher is None:
            with self._lock:
                if self._is_closed:
                    raise Refused("the cluster is closed; use it inside its `with` block")
                if self._dispatcher is None:
                    runner, self._loop = self._runner(), self._loop or LoopThread()
                    self._dispatcher = self._loop.call(self._open(runner))
        return self._dispatcher

    def close(self) -> None:
        """Stop the calls that are left, and fail them."""
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
        if was_closed or self._loop is None:
            return
        try:
            if self._has_own_loop:
                self._loop.close(self._opened.aclose())
            elif self._dispatcher is not None:
                self._loop.call(self._opened.aclose())
        finally:
            if self._dispatcher is not None:
                self._dispatcher.close()

    def _is_seen(self, runner: ClusterRunner, folder: Folder) -> bool:
        """Whether all the nodes see a folder of the client's."""

        async def ask() -> bool:
            nodes = LiveNodes(runner.connection.remote)
            nodes.update(await runner.connection.status())
            return not await unseen_by(nodes, [folder], [])

        assert self._loop is not None
        if folder not in self._seen:
            self._seen[folder] = self._loop.call(ask())
        return self._seen[folder]

    async def _open(self, runner: ClusterRunner) -> "Dispatcher":
        from peermr.calls.dispatcher import Dispatcher  # which jobs need not wait for
        from peermr.client.cluster.call_link import CallLink

        async with AsyncExitStack() as opening:
            if self._has_own_loop:
                runner = await opening.enter_async_context(runner.twin())
            dispatcher = Dispatcher(
                runner.values.send, partial(self._is_seen, runner), self._requirements
            )
            dispatcher.link = link = CallLink(runner.connection, dispatcher)
            opening.push_async_callback(link.close)
            await link.open()
            dispatcher.start()
            self._opened = opening.pop_all()
        return dispatcher
