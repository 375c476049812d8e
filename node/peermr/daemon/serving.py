"""A node's life on the event loop: it serves until a signal comes or its owner is gone."""

import asyncio
import logging
import os
import signal
import socket
import sys
from typing import Any

from aiohttp import web

from peermr import core
from peermr.daemon.config import NodeConfig
from peermr.daemon.data.data_folder import DataFolder
from peermr.daemon.driver import Driver
from peermr.daemon.listener import BACKLOG
from peermr.daemon.workers.fork_control import ServerProcess
from peermr.interpreter import installation
from peermr.net.addresses import format_address
from peermr.net.live_requests import LiveRequests
from peermr.net.remote import Remote
from peermr.net.tls import server_context
from peermr.version import VERSION
from peermr_protocol.records.status import NodeInfo

log = logging.getLogger(__name__)

_LAST_REQUESTS_SECONDS = 0.05
_OFF_ROSTER_SECONDS = 4.0  # outlasts a failover, or a node's joining again


async def serve(
    config: NodeConfig,
    token: str,
    listener: socket.socket,
    address: str,
    folder: DataFolder,
    fork_server: ServerProcess,
    start_delay_seconds: float,
) -> bool:
    """Serve until told to stop. Returns whether the node's owner is gone."""
    assert config.slots is not None
    info = NodeInfo(
        address,
        incarnation=os.urandom(6).hex(),
        slots=config.slots,
        python=sys.version.split()[0],
        peermr=VERSION,
        pid=os.getpid(),
        plain_core=not core.COMPILED,
        memory_bytes=config.memory_bytes or 0,
        gpus=len(config.gpus or ()),
        installation=installation(),
    )
    ending = _Ending(config.lifeline_fd)
    log.info(
        "listening on %s as %s, with %d slots and data in %s",
        format_address(*listener.getsockname()[:2]),
        address,
        info.slots,
        folder.root,
    )
    async with Remote(token, LiveRequests(_OFF_ROSTER_SECONDS)) as remote:
        driver = Driver(config, info, folder, fork_server, remote, token, start_delay_seconds)
        runner = web.AppRunner(
            driver.server.app, access_log=None, shutdown_timeout=_LAST_REQUESTS_SECONDS
        )
        await runner.setup()
        site = web.SockSite(runner, listener, ssl_context=server_context(token), backlog=BACKLOG)
        driver.start()
        await site.start()
        ends: list[asyncio.Future[Any]] = [ending.reason, driver.crash]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if ending.reason.done():
            log.info("leaving: %s", ending.reason.result())
        await site.stop()
        await driver.stop()
        await runner.cleanup()
        if ending.abandoned:
            await driver.cancel_live_jobs()
    if driver.crash.done():
        raise driver.crash.result()
    return ending.abandoned


class _Ending:
    def __init__(self, lifeline: int | None) -> None:
        self._loop = asyncio.get_running_loop()
        self.reason: asyncio.Future[str] = self._loop.create_future()
        self.abandoned = False
        signals = (signal.SIGTERM, signal.SIGINT)
        for number in signals:
            self._loop.add_signal_handler(number, self._end, f"got {number.name}")
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
        if lifeline is not None:
            os.set_blocking(lifeline, False)
            self._loop.add_reader(lifeline, self._read_lifeline, lifeline)

    def _read_lifeline(self, lifeline: int) -> None:
        if not os.read(lifeline, 4096):
            self._loop.remove_reader(lifeline)
            self.abandoned = True
            self._end("the process that started this node is done with it")

    def _end(self, reason: str) -> None:
        if not self.reason.done():
            self.reason.set_result(reason)
