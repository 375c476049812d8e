"""The previews of jobs that their clients are still importing, which workers load ahead.

A client sends one on a WebSocket, and keeps that open for as long as the job may come. With an
empty message it says that its import has ended.
"""

import asyncio
from collections import deque
from contextlib import suppress

from aiohttp import WSMsgType, web

from peermr.daemon.concurrency import Tasks, Threads
from peermr.daemon.data.data_folder import DataFolder, remove
from peermr.daemon.workers.pool import Demand, WorkerPool
from peermr.errors import NodeError
from peermr.net import routes
from peermr.net.remote import watch_socket
from peermr_protocol import wire
from peermr_protocol.records.spec import JobSpec

# One worker loads first. The others follow if the client is still importing this long after the
# libraries are imported here, since then the job's own code is slow too.
_OTHERS_SECONDS = 0.05
_GRACE_SECONDS = 2.0  # a client that detaches has gone before its first task begins
_REMEMBERED_MISFITS = 1000


class Previews:
    def __init__(
        self,
        pool: WorkerPool,
        folder: DataFolder,
        tasks: Tasks,
        disk: Threads,
        token: str,
    ) -> None:
        self._pool = pool
        self._folder = folder
        self._tasks = tasks
        self._disk = disk
        self._token = token
        self._misfits: deque[tuple[str, str]] = deque(maxlen=_REMEMBERED_MISFITS)

    def on_misfit(self, spec: JobSpec) -> None:
        """The job has cost a warm worker its life, so its next previews are not loaded."""
        self._misfits.append((spec.client or spec.id, spec.name))

    async def serve(self, request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(max_msg_size=wire.MAX_MESSAGE_BYTES, compress=False)
        if request.transport is None:
            return web.Response(status=400)
        watch_socket(request.transport.get_extra_info("socket"))
        with suppress(ConnectionError, wire.PeerError):
            await socket.prepare(request)
            if (message := await socket.receive()).type == WSMsgType.BINARY:
                preview: routes.Preview = wire.unpack(message.data, routes.Preview)
                loading = self._tasks.start(self._load(preview))
                try:
                    async for _ in socket:
                        loading.cancel()
                finally:
                    loading.cancel()
                    self._tasks.start(self._drop(preview.spec.id))
        return socket if socket.prepared else web.Response(status=400)

    async def _load(self, preview: routes.Preview) -> None:
        with suppress(NodeError):  # the job will meet it too
            demand = Demand.of_job(preview.spec, self._token)
            if (demand.client, preview.spec.name) in self._misfits:
                return
            if first := await self._pool.load_ahead(demand, preview.origin, 1):
                await first[0].child.has_started.wait()
                await asyncio.sleep(_OTHERS_SECONDS)
                await self._pool.load_ahead(demand, preview.origin, preview.most_tasks)

    async def _drop(self, job: str) -> None:
        await asyncio.sleep(_GRACE_SECONDS)
        self._pool.drop_preview(job)
        await self._disk.run(remove, self._folder.preview(job))
