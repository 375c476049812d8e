"""The node's side of the fork server: it asks for processes, and hears how they end."""

import asyncio
import errno
import logging
import os
import signal
import socket
import sys
from collections import deque
from dataclasses import dataclass, field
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
# macOS may drop a descriptor that its sender closes before it has arrived.
_HOLDS_SENT_DESCRIPTORS = sys.platform != "linux"
# These too mean that the socket has no room, though it may still count as writable.
_NO_ROOM = (errno.EMSGSIZE, errno.ENOBUFS, errno.ETOOMANYREFS)
_NO_ROOM_SECONDS = 0.01


@dataclass(slots=True)
class Child:
    number: int
    ended: asyncio.Future[Failure]  # what its end means for an attempt that it was running
    pid: int | None = None
    descriptors: list[int] = field(default_factory=list)  # our copies, until the server has its own

    def close_descriptors(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())


class Forks:
    def __init__(self, server: ServerProcess, data_dir: Path, threads: Threads) -> None:
        self._data_dir = data_dir
        self._threads = threads
        self._loop = asyncio.get_running_loop()
        self._children: dict[int, Child] = {}
        self._last_number = 0
        self._unsent: deque[tuple[NoteKind, Child]] = deque()  # waiting for room in the socket
        self._server: ServerProcess | None = self._watch(server)

    def fork(self, channel: int, output: int) -> Child:
        """Start a worker on these descriptors, which the caller then closes. Raises OSError."""
        if self._server is None:
            self._server = self._watch(start_fork_server(self._data_dir))
        self._last_number += 1
        child = Child(self._last_number, self._loop.create_future())
        try:
            child.descriptors.append(os.dup(channel))
            child.descriptors.append(os.dup(output))
        except OSError:
            child.close_descriptors()
            raise
        self._children[child.number] = child
        self._send(NoteKind.FORK, child)
        return child

    def kill(self, child: Child) -> None:
        # Only its parent knows that the pid is still the worker's.
        if not child.ended.done():
            self._send(NoteKind.KILL, child)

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
        self._unsent.clear()
        return server

    def _send(self, kind: NoteKind, child: Child) -> None:
        self._unsent.append((kind, child))
        if len(self._unsent) == 1:
            self._flush()

    def _flush(self) -> None:
        if self._server is None:
            return  # it was lost while a note waited
        control = self._server.control
        self._loop.remove_writer(control.fileno())
        try:
            while self._unsent:
                _send_note(control, *self._unsent[0])
                self._unsent.popleft()
        except BlockingIOError:  # hundreds of tasks start faster than the server can fork
            self._loop.add_writer(control.fileno(), self._flush)
        except OSError as error:
            if error.errno in _NO_ROOM:
                self._loop.call_later(_NO_ROOM_SECONDS, self._flush)
            else:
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
        if kind == NoteKind.FORKED:
            child.pid = value
            child.close_descriptors()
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
        child.close_descriptors()
        child.ended.set_result(failure)


def _send_note(control: socket.socket, kind: NoteKind, child: Child) -> None:
    note = NOTE.pack(kind, child.number, 0)
    if kind != NoteKind.FORK:
        control.send(note)
        return
    socket.send_fds(control, [note], child.descriptors)
    if not _HOLDS_SENT_DESCRIPTORS:
        child.close_descriptors()


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    if -status == signal.SIGKILL:
        return "was killed by SIGKILL, perhaps because the machine ran out of memory"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
