"""The node's side of the fork server: it asks for processes, and hears how they end."""

import asyncio
import logging
import os
import signal
import socket
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from peermr.daemon.concurrency import Threads
from peermr.daemon.workers.fork_control import (
    NOTE,
    NoteKind,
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
        # Notes that wait for room in the socket, each with its own copies of the descriptors.
        self._unsent: deque[tuple[bytes, list[int]]] = deque()
        self._server: ServerProcess | None = self._watch(server)

    def fork(self, channel: int, output: int) -> Child:
        """Start a worker on these descriptors, which the caller then closes. Raises OSError."""
        if self._server is None:
            self._server = self._watch(start_fork_server(self._data_dir))
        self._last_number += 1
        child = Child(self._last_number, self._loop.create_future())
        descriptors = [os.dup(channel)]
        try:
            descriptors.append(os.dup(output))
        except OSError:
            os.close(descriptors[0])
            raise
        self._children[child.number] = child
        self._send(NoteKind.FORK, child, descriptors)
        return child

    def kill(self, child: Child) -> None:
        # Only its parent knows that the pid is still the worker's.
        if not child.ended.done():
            self._send(NoteKind.KILL, child, [])

    async def close(self) -> None:
        """End the fork server, and so every worker."""
        for child in list(self._children.values()):
            self._end(child, Failure("node", "the node shut down"))
        if (server := self._unwatch()) is not None:
            await self._threads.run(server.end, _EXIT_SECONDS)

    def _watch(self, server: ServerProcess) -> ServerProcess:
        server.control.setblocking(False)
        self._loop.add_reader(server.control.fileno(), self._on_note, server.control)
        return server

    def _unwatch(self) -> ServerProcess | None:
        server, self._server = self._server, None
        if server is not None:
            self._loop.remove_reader(server.control.fileno())
            self._loop.remove_writer(server.control.fileno())
        while self._unsent:
            self._drop_oldest_note()
        return server

    def _send(self, kind: NoteKind, child: Child, descriptors: list[int]) -> None:
        assert self._server is not None, "a child ends with its server"
        self._unsent.append((NOTE.pack(kind, child.number, 0), descriptors))
        if len(self._unsent) == 1:
            self._flush(self._server.control)

    def _flush(self, control: socket.socket) -> None:
        try:
            while self._unsent:
                note, descriptors = self._unsent[0]
                socket.send_fds(control, [note], descriptors)
                self._drop_oldest_note()
        except BlockingIOError:  # hundreds of tasks start faster than the server can fork
            self._loop.add_writer(control.fileno(), self._flush, control)
        except OSError:
            self._on_server_lost()
        else:
            self._loop.remove_writer(control.fileno())

    def _drop_oldest_note(self) -> None:
        for descriptor in self._unsent.popleft()[1]:
            os.close(descriptor)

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
        if kind == NoteKind.FORKED:
            child.pid = value
        elif kind == NoteKind.NOT_FORKED:
            self._end(child, Failure("node", f"cannot start a worker: {os.strerror(value)}"))
        else:
            self._end(child, Failure("died", f"the worker {_describe_exit(value)}"))

    def _on_server_lost(self) -> None:
        log.warning("the fork server died, and its workers with it; the next task starts another")
        if (server := self._unwatch()) is not None:
            self._threads.run(server.end, _EXIT_SECONDS)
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
