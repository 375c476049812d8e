"""The dashboard's HTTP server. It is a client of the cluster, and so outlives any node."""

import asyncio
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from pathlib import PurePath

from aiohttp import web
from prometheus_client import generate_latest
from prometheus_client.exposition import CONTENT_TYPE_LATEST

from peermr.client.cluster.connection import Connection
from peermr.client.reporting.attempt_numbers import AttemptNumbers
from peermr.dashboard.access import Access, add_response_headers, refuse_foreign_pages
from peermr.dashboard.metrics import ClusterMetrics
from peermr.dashboard.monitor import Monitor
from peermr.dashboard.views import describe_logs, describe_state
from peermr.errors import ClusterUnreachable, Refused
from peermr.net.routes import LogPiece

_HOST = "127.0.0.1"
_LAST_REQUESTS_SECONDS = 0.5
_CONTENT_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


async def serve_dashboard(
    addresses: list[str], token: str, port: int, announce: Callable[[str], None]
) -> None:
    """Serve until cancelled. Port 0 is any free one; `announce` gets lines for the user.

    Raises Refused for a busy port, and ClusterUnreachable if no node answers at the start.
    """
    with _listen(port) as listener:
        url = f"http://{_HOST}:{listener.getsockname()[1]}"
        async with Connection(addresses, token) as connection:
            monitor = Monitor(connection, await connection.status())
            access = Access(
                token, lambda key: announce(f"Link used. For another browser: {url}/#key={key}")
            )
            runner = web.AppRunner(
                _Routes(connection, monitor, access).app,
                access_log=None,
                shutdown_timeout=_LAST_REQUESTS_SECONDS,
            )
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                announce(f"Dashboard: {url}/#key={access.key} (the link works once)")
                announce(f"Metrics:   {url}/metrics (bearer secret: {access.metrics_secret})")
                await monitor.run()
            finally:
                await runner.cleanup()


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        raise Refused(f"cannot listen on {_HOST}:{port}: {cause}; choose another --port") from error


class _Routes:
    def __init__(self, connection: Connection, monitor: Monitor, access: Access) -> None:
        self._connection = connection
        self._monitor = monitor
        self._access = access
        self._static = {
            file.name: file.read_bytes()
            for file in files("peermr.dashboard").joinpath("static").iterdir()
            if PurePath(file.name).suffix in _CONTENT_TYPES
        }
        self.app = web.Application(middlewares=[refuse_foreign_pages])
        self.app.on_response_prepare.append(add_response_headers)
        self.app.add_routes(
            [
                web.get("/", self._file),
                web.get("/static/{name}", self._file),
                web.post("/api/session", self._session),
                web.get("/api/state", self._state),
                web.get("/api/logs", self._logs),
                web.get("/metrics", self._metrics),
            ]
        )

    async def _file(self, request: web.Request) -> web.Response:
        """Open to all: the page holds no data until it has a session."""
        name = request.match_info.get("name", "index.html")
        if name not in self._static:
            raise web.HTTPNotFound
        content_type = _CONTENT_TYPES[PurePath(name).suffix]
        return web.Response(body=self._static[name], content_type=content_type, charset="utf-8")

    async def _session(self, request: web.Request) -> web.Response:
        return web.json_response({"session": self._access.open_session(request)})

    async def _state(self, request: web.Request) -> web.Response:
        self._access.require_session(request)
        try:
            revision = int(request.query.get("revision", "0"))
        except ValueError:
            raise web.HTTPBadRequest(text="revision must be a whole number") from None
        return web.json_response(describe_state(self._monitor, request.query.get("job"), revision))

    async def _logs(self, request: web.Request) -> web.Response:
        self._access.require_session(request)
        job = request.query.get("job", "")
        if job not in self._monitor.jobs:
            raise web.HTTPNotFound(text="the cluster knows no such job")
        task, nodes = request.query.get("task") or None, self._monitor.status.nodes
        answers: dict[str, list[LogPiece]] = {}

        async def read(node: str) -> None:
            with suppress(ClusterUnreachable):
                answers[node] = await self._connection.remote.logs(node, job, task, {})

        await asyncio.gather(*(read(node.address) for node in nodes if node.alive))
        # A node that has left is no longer listed, but its logs are missing all the same.
        history = self._monitor.view(job)
        due = {node.address for node in nodes}.union(history.nodes if history else ())
        pieces = ((node, piece) for node, found in answers.items() for piece in found)
        logs = describe_logs(pieces, history.numbers if history else AttemptNumbers())
        return web.json_response(logs | {"missing": sorted(due - answers.keys())})

    async def _metrics(self, request: web.Request) -> web.Response:
        self._access.require_metrics_secret(request)
        body = generate_latest(ClusterMetrics(self._monitor))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
