"""The node's side of the fork server: it asks for processes, and hears how they end."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import TimeoutExpired

from peermr.daemon.concurrency import Threads
from peermr.daemon.workers.fork_control import (
    NOTE,
    Note,
    ServerProcess,
    kill_group,
    start_fork_server,
)
from peermr_protocol.records.attempts import Failure

log = logging.getLogger(__name__)

_EXIT_SECONDS = 2.0


@dataclass(slots=True)
class Child:
    number: int
    ended: asyncio.Future[Failure]  # what its end means for an attempt that it was running
    pid: int | None = None


class Forks:
    def __init__(self, server: ServerProcess, data_dir: Path, threads: Threads) -> None:
        self._data_dir = data_dir
        self._threads = threads
        self._loop = asyncio.get_running_loop()
        self._children: dict[int, Child] = {}
        self._last_number = 0
        self._server: ServerProcess | None = self._watch(server)

    def fork(self, channel: int, output: int) -> Child:
        """Start a worker on these descriptors, which the caller then closes. Raises OSError."""
        if self._server is None:
            self._server = self._watch(start_fork_server(self._data_dir))
        self._last_number += 1
        child = Child(self._last_number, self._loop.create_future())
        self._children[child.number] = child
        self._send(Note.FORK, child, [channel, output])
        return child

    def kill(self, child: Child) -> None:
        # Only its parent knows that the pid is still the worker's.
        if not child.ended.done():
            self._send(Note.KILL, child)

    async def close(self) -> None:
        """End the fork server, and so every worker."""
        for child in list(self._children.values()):
            self._end(child, Failure("node", "the node shut down"))
        if (server := self._unwatch()) is not None:
            with suppress(TimeoutExpired):
                await self._threads.run(server.process.wait, _EXIT_SECONDS)

    def _watch(self, server: ServerProcess) -> ServerProcess:
        server.control.setblocking(False)
        self._loop.add_reader(server.control.fileno(), self._on_note, server.control)
        return server

    def _unwatch(self) -> ServerProcess | None:
        server, self._server = self._server, None
        if server is not None:
            self._loop.remove_reader(server.control.fileno())
            server.control.close()
        return server

    def _send(self, kind: Note, child: Child, descriptors: Sequence[int] = ()) -> None:
        assert self._server is not None, "a child ends with its server"
        note = NOTE.pack(kind, child.number, 0)
        try:
            if descriptors:
                socket.send_fds(self._server.control, [note], descriptors)
            else:
                self._server.control.send(note)
        except OSError:
            self._on_server_lost()

    def _on_note(self, control: socket.socket) -> None:
        try:
            data = control.recv(NOTE.size)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self._on_server_lost()
            return
        kind, number, value = NOTE.unpack(data)
        child = self._children[number]
        if kind == Note.FORKED:
            child.pid = value
        elif kind == Note.NOT_FORKED:
            self._end(child, Failure("node", f"cannot start a worker: {os.strerror(value)}"))
        else:
            self._end(child, Failure("died", f"the worker {_describe_exit(value)}"))

    def _on_server_lost(self) -> None:
        log.warning("the fork server died, and its workers with it; the next task starts another")
        if (server := self._unwatch()) is not None:
            server.process.kill()
            self._threads.run(server.process.wait)
        for child in list(self._children.values()):
            if child.pid is not None:
                kill_group(child.pid)
            self._end(child, Failure("died", "the worker was lost with its node's fork server"))

    def _end(self, child: Child, failure: Failure) -> None:
        del self._children[child.number]
        child.ended.set_result(failure)


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    if -status == signal.SIGKILL:
        return "was killed by SIGKILL, perhaps because the machine ran out of memory"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
