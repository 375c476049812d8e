"""The node's end of one fork server's socket: it asks for processes, and hears how they end."""

import asyncio
import errno
import os
import signal
import socket
import sys
from collections import deque
from collections.abc import Callable

from msgspec import Struct, field

from peermr.daemon.machine_limits import memory_kills
from peermr.daemon.workers.fork_control import NOTE, NoteKind, kill_group
from peermr_protocol.records.attempts import Failure

LOST = Failure("died", "the worker was lost with its node's fork server")

# macOS may drop a descriptor that its sender closes before it has arrived.
_HOLDS_SENT_DESCRIPTORS = sys.platform != "linux"
# These too mean that the socket has no room, though it may still count as writable.
_NO_ROOM = (errno.EMSGSIZE, errno.ENOBUFS, errno.ETOOMANYREFS)
_NO_ROOM_SECONDS = 0.01


class Child(Struct, eq=False):
    number: int
    ended: asyncio.Future[Failure]  # what its end means for an attempt that it was running
    pid: int | None = None
    descriptors: list[int] = field(default_factory=list)  # our copies, until the server has its own
    has_started: asyncio.Event = field(default_factory=asyncio.Event)  # or never will
    kill: Callable[[], None] = lambda: None  # set by whoever has it at present
    earlier_memory_kills: int = field(default_factory=memory_kills)

    def close_descriptors(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())

    def end(self, failure: Failure) -> None:
        self.close_descriptors()
        self.has_started.set()
        self.ended.set_result(failure)


class ForkLink:
    def __init__(
        self, control: socket.socket, on_ready: Callable[[], None], on_lost: Callable[[], None]
    ) -> None:
        self.children: dict[int, Child] = {}
        self.is_open = True
        self._control = control
        self._on_ready = on_ready
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop()
        self._unsent: deque[tuple[NoteKind, Child]] = deque()  # waiting for room in the socket
        control.setblocking(False)
        self._loop.add_reader(control.fileno(), self._on_note)

    def start(self, kind: NoteKind, child: Child) -> None:
        self.children[child.number] = child
        # Only its parent knows that the pid is still the child's.
        child.kill = lambda: self._send(NoteKind.KILL, child)
        self._send(kind, child)

    def close(self, failure: Failure) -> None:
        """Stop listening, and take all children for ended. The socket is the caller's to close."""
        if self.is_open:
            self.is_open = False
            self._loop.remove_reader(self._control.fileno())
            self._loop.remove_writer(self._control.fileno())
            self._unsent.clear()
            while self.children:
                self.children.popitem()[1].end(failure)

    def _send(self, kind: NoteKind, child: Child) -> None:
        self._unsent.append((kind, child))
        if len(self._unsent) == 1:
            self._flush()

    def _flush(self) -> None:
        if not self.is_open:
            return  # it was lost while a note waited
        self._loop.remove_writer(self._control.fileno())
        try:
            while self._unsent:
                _send_note(self._control, *self._unsent[0])
                self._unsent.popleft()
        except BlockingIOError:  # hundreds of tasks start faster than the server can fork
            self._loop.add_writer(self._control.fileno(), self._flush)
        except OSError as error:
            if error.errno in _NO_ROOM:
                self._loop.call_later(_NO_ROOM_SECONDS, self._flush)
            else:
                self._loop.call_soon(self._lose)

    def _on_note(self) -> None:
        try:
            data = self._control.recv(NOTE.size)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        # In a template, a library may have written anything here.
        kind, number, value = NOTE.unpack(data) if len(data) == NOTE.size else (None, 0, 0)
        if kind == NoteKind.READY:
            self._on_ready()
        elif number not in self.children:
            self._lose()
        elif kind == NoteKind.FORKED:
            self.children[number].pid = value
            self.children[number].has_started.set()
            self.children[number].close_descriptors()
        elif kind == NoteKind.NOT_FORKED:
            failure = Failure("node", f"cannot start a worker: {os.strerror(value)}")
            self.children.pop(number).end(failure)
        else:
            child = self.children.pop(number)
            child.end(_death(child, value))

    def _lose(self) -> None:
        if self.is_open:
            for child in self.children.values():
                if child.pid is not None:
                    kill_group(child.pid)
            self._on_lost()


def _send_note(control: socket.socket, kind: NoteKind, child: Child) -> None:
    note = NOTE.pack(kind, child.number, 0)
    if kind == NoteKind.KILL:
        control.send(note)
        return
    socket.send_fds(control, [note], child.descriptors)
    if not _HOLDS_SENT_DESCRIPTORS:
        child.close_descriptors()


def _death(child: Child, status: int) -> Failure:
    if status >= 0:
        return Failure("died", f"the worker exited with status {status}")
    names = {member.value: member.name for member in signal.Signals}
    cause = f"the worker was killed by {names.get(-status, f'signal {-status}')}"
    if -status != signal.SIGKILL:
        return Failure("died", cause)
    if memory_kills() > child.earlier_memory_kills:
        cause += " when its machine or container ran out of memory"
        return Failure("died", cause, lacked_memory=True, was_killed=True)
    return Failure("died", f"{cause}, from a person or a watchdog of memory", was_killed=True)
