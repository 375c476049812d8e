"""The node's end of one worker: the process, the channel to it and the pipe for its output."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import zip_longest
from typing import Any

from peermr.daemon.workers.channel import LENGTH, MARK, Borrow, Lent, Paced, frame
from peermr.daemon.workers.forks import Forks, Template
from peermr.job.environment import Environment, SecretFilter
from peermr.storage.files import unique_name
from peermr_protocol import wire

Lender = Callable[[Borrow], Awaitable[bytes | None]]

_PIPE_BYTES = 1 << 20  # the most that a pipe holds, so one read empties it
_MARKS_SECONDS = 0.005  # marks pile up for this long, so that each does not wake the node


class WorkerProcess:
    def __init__(self, forks: Forks, template: Template | None = None) -> None:
        self.killed = False
        self.scratch = f"worker.{unique_name()}"
        """The name of its folder."""
        self.on_mark: Callable[[str], None] | None = None
        """Hears of each map of a range as it begins, until the lease ends."""
        self.on_paced: Callable[[Paced], None] | None = None
        self._forks = forks
        self._holds_output = False
        self._secrets = SecretFilter({})
        self._on_output: Callable[[bytes], object] | None = None
        self._lend: Lender | None = None
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        with ExitStack() as theirs, ExitStack() as ours:
            self._channel, channel = socket.socketpair()
            ours.enter_context(self._channel)
            theirs.enter_context(channel)
            self._output, output = os.pipe()
            ours.callback(os.close, self._output)
            theirs.callback(os.close, output)
            self.child = forks.fork(channel.fileno(), output, template)
            ours.pop_all()
        os.set_blocking(self._output, False)
        self._listen()
        self.child.ended.add_done_callback(self._on_death)

    async def connect(self) -> None:
        try:
            self._streams = await asyncio.open_unix_connection(sock=self._channel.dup())
        except OSError:
            self.kill()
        if self.killed and self._streams is not None:
            self._streams[1].transport.abort()

    def hold_output(self) -> None:
        """Leave what it prints in the pipe, for its next lease."""
        self._holds_output = True
        if self._output >= 0:
            asyncio.get_running_loop().remove_reader(self._output)

    def read_output(self) -> None:
        """Stop holding it."""
        if self._holds_output:
            self._holds_output = False
            self._listen()

    def hide(self, environment: Environment) -> None:
        self._secrets = SecretFilter(environment)

    @contextmanager
    def working(self, on_output: Callable[[bytes], object], lend: Lender) -> Iterator[None]:
        self._on_output, self._lend = on_output, lend
        self.read_output()
        try:
            yield
        finally:
            self.flush_output()
            if rest := self._secrets.rest():
                on_output(rest)
            self._on_output = self._lend = self.on_mark = self.on_paced = None

    def send(self, record: object) -> None:
        """If the worker has died, `receive` says so."""
        if self._streams is not None and not self._streams[1].is_closing():
            self._streams[1].write(frame(record))

    def send_at_once(self, record: object) -> bool:
        """Put a small record where the worker can see it now. False if others wait before it."""
        if self._streams is None or self._streams[1].transport.get_write_buffer_size():
            return False
        try:
            self._channel.send(frame(record))
        except OSError:
            return False
        return True

    def send_descriptors(self, descriptors: list[int]) -> None:
        """Send them. The worker must be waiting for them, with nothing else on its way."""
        with suppress(OSError):  # it has died, and `receive` says so
            socket.send_fds(self._channel, [b"\0"], descriptors)

    async def receive(self, kind: Any) -> Any:
        """Its next record, of this tagged kind or union. A Failure if it dies first."""
        try:
            while isinstance(answer := await self._read(kind | Borrow | Paced), Borrow | Paced):
                if isinstance(answer, Borrow):
                    self.send(Lent(await self._lend(answer) if self._lend else None))
                elif self.on_paced is not None:
                    self.on_paced(answer)
        except (OSError, EOFError, wire.PeerError):
            # It has died, or user code has closed or written to its channel.
            return await self.end()
        return answer

    def kill(self) -> None:
        self.killed = True
        self._forks.kill(self.child)

    async def end(self) -> Any:
        """Kill it, and give the Failure that says how it ended."""
        self.kill()
        return await asyncio.shield(self.child.ended)

    def flush_output(self) -> bool:
        """Pass on what it has printed so far. Returns whether that was nothing but marks."""
        if self._output < 0:
            return False
        try:
            data = os.read(self._output, _PIPE_BYTES)
        except BlockingIOError:
            return False
        if not data:
            self._close_output()
            return False
        pieces = MARK.split(data)
        for printed, attempt_id in zip_longest(pieces[::2], pieces[1::2]):
            if self._on_output is not None and printed:
                self._on_output(self._secrets.filter(printed))
            if self._on_output is not None and self.on_mark is not None and attempt_id:
                if rest := self._secrets.rest():
                    self._on_output(rest)
                self.on_mark(attempt_id.decode())
        return not any(pieces[::2])

    def _on_readable(self) -> None:
        if self.flush_output():
            loop = asyncio.get_running_loop()
            loop.remove_reader(self._output)
            loop.call_later(_MARKS_SECONDS, self._listen)

    def _listen(self) -> None:
        if self._output >= 0 and not self._holds_output:
            asyncio.get_running_loop().add_reader(self._output, self._on_readable)

    async def _read(self, kind: Any) -> Any:
        if self._streams is None:
            raise EOFError
        reader = self._streams[0]
        (size,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
        if size > wire.MAX_MESSAGE_BYTES:
            raise wire.PeerError("oversized")
        return wire.unpack(await reader.readexactly(size), kind)

    def _close_output(self) -> None:
        if self._output >= 0:
            asyncio.get_running_loop().remove_reader(self._output)
            os.close(self._output)
            self._output = -1

    def _on_death(self, _: object) -> None:
        self.killed = True
        self.flush_output()
        self._close_output()
        self._channel.close()
        if self._streams is not None:
            # A process that it forked may still hold the other end open.
            self._streams[1].transport.abort()
