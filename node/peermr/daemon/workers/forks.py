"""Where a node's workers come from: its fork server, and the templates that branch from it.

A template is a fork server that has imported one more library than the one it was forked from. A
worker is forked from the last template on the way to its libraries. If a library fails, crashes or
is not safe in a fork, the way ends before it, and each worker imports the rest itself.

For a job with an environment of its own, the way begins with a fork server that has entered that.
No worker does without this step.
"""

import asyncio
import logging
import os
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, groupby
from pathlib import Path
from typing import IO, Any

from msgspec import Struct

from peermr.daemon.concurrency import Threads
from peermr.daemon.workers.fork_control import (
    Imports,
    NoteKind,
    ServerProcess,
    memory_file,
    start_fork_server,
)
from peermr.daemon.workers.fork_link import LOST, Child, ForkLink
from peermr.job.travel.libraries import OF_THE_FORMATS, own_top_names
from peermr_protocol import wire
from peermr_protocol.records.attempts import Failure
from peermr_protocol.records.spec import Code

log = logging.getLogger(__name__)

_EXIT_SECONDS = 2.0
_IDLE_SECONDS = 5.0  # a template outlasts its last worker for the retry, or the client's next job
_MAX_DEPTH = 8  # the last template on a way imports all that is left
_MAX_IDLE_TEMPLATES = 16

_ERROR_BYTES = 2000

# Whose template it is, and its packed `Imports`. Or else None, and an environment's folder.
_Step = tuple[str | None, bytes]


class Template(Struct, frozen=True):
    """Asks for a worker that has the libraries of `code` imported, as far as that is safe."""

    owner: str  # no two share a template, so a new client or command sees an upgraded library
    environment: Mapping[str, str]
    code: Code
    site: str = ""  # the folder of its environment

    def steps(self) -> list[_Step]:
        entering: list[_Step] = [(None, os.fsencode(self.site))] if self.site else []
        return entering + self._importing()

    def _importing(self) -> list[_Step]:
        names = [name for name in self.code.libraries if name != OF_THE_FORMATS]
        if not names or sys.platform != "linux":  # macOS's own libraries are not safe in a fork
            return []
        groups = [tuple(group) for _, group in groupby(names, lambda name: name.partition(".")[0])]
        groups[_MAX_DEPTH - 1 :] = filter(None, [sum(groups[_MAX_DEPTH - 1 :], ())])
        around = dict(sorted(self.environment.items())), own_top_names(self.code), self.code.folder
        return [(self.owner, wire.pack(Imports(group, *around))) for group in groups]


class _Server:
    """The fork server, or a template."""

    def __init__(self, control: socket.socket, numbers: Iterator[int]) -> None:
        self.link = ForkLink(control, self._on_ready, self._on_lost)
        self.branches: dict[_Step, _Branch] = {}
        self._numbers = numbers

    def place(self, child: Child, steps: Sequence[_Step]) -> None:
        """Fork it as far along `steps` as can be."""
        if not self.link.is_open:
            child.end(LOST)
        elif steps and (branch := self.branches.get(steps[0]) or self._branch(steps[0])):
            branch.take(child, steps[1:])
        elif steps and steps[0][0] is None:
            child.end(Failure("node", "cannot start a worker: no file or socket can be opened"))
        else:
            self.link.start(NoteKind.FORK, child)

    def close(self, failure: Failure) -> None:
        self.link.close(failure)
        for branch in list(self.branches.values()):
            branch.drop(failure)

    def _branch(self, step: _Step) -> "_Branch | None":
        idle = [each for each in self.branches.values() if each.is_idle]
        for oldest in idle[:-_MAX_IDLE_TEMPLATES]:
            oldest.drop(LOST)
        process = Child(next(self._numbers), asyncio.get_running_loop().create_future())
        said = None
        try:
            if step[0] is None:
                said = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            process.descriptors.append(os.dup(said.fileno()) if said else memory_file())
            os.write(process.descriptors[0], step[1])
            ours, theirs = socket.socketpair()
        except OSError:
            process.close_descriptors()
            return None
        process.descriptors.insert(0, theirs.detach())
        self.link.start(NoteKind.ENTER if said else NoteKind.BRANCH, process)
        place = ours, self._numbers, self, step, process
        self.branches[step] = _InEnvironment(said, *place) if said else _Branch(*place)
        return self.branches[step]

    def _on_ready(self) -> None:
        pass

    def _on_lost(self) -> None:
        log.warning("the fork server died, and its workers with it; the next task starts another")
        self.close(LOST)


class _Branch(_Server):
    """A template. One that has failed is kept for a while too, so that it is not tried again."""

    def __init__(
        self,
        control: socket.socket,
        numbers: Iterator[int],
        parent: _Server,
        step: _Step,
        process: Child,
    ) -> None:
        super().__init__(control, numbers)
        self._control = control
        self._parent = parent
        self._step = step
        self._process = process
        self._is_ready = False
        self._waiting: dict[Child, Sequence[_Step]] = {}  # for its import
        self._is_wanted = True  # since the last look
        self._look()
        # A process that the import started may hold the socket open.
        process.ended.add_done_callback(lambda _: self._on_lost())

    @property
    def is_idle(self) -> bool:
        return not self.link.children and not self._waiting

    def take(self, child: Child, steps: Sequence[_Step]) -> None:
        self._is_wanted = True
        if not self.link.is_open:
            self._parent.place(child, ())
        elif self._is_ready:
            self.place(child, steps)
        else:
            self._waiting[child] = steps
            child.kill = lambda: self._give_up(child)

    def drop(self, failure: Failure) -> None:
        self._timer.cancel()
        del self._parent.branches[self._step]
        self.close(failure)
        while self._waiting:
            self._waiting.popitem()[0].end(failure)

    def close(self, failure: Failure) -> None:
        if self.link.is_open:
            super().close(failure)
            self._control.close()
            if not self._process.ended.done():
                self._process.kill()

    def _give_up(self, child: Child) -> None:
        del self._waiting[child]
        child.end(Failure("died", "the worker was killed while its libraries were imported"))
        if not self._waiting:  # the import may hang, and a retry must not wait for the same one
            self.drop(LOST)

    def _look(self) -> None:
        if self.is_idle and not self._is_wanted:
            self.drop(LOST)
        else:
            self._is_wanted = False
            self._timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._look)

    def _on_ready(self) -> None:
        self._is_ready = True
        self._pass_on()

    def _on_lost(self) -> None:
        self.close(LOST)
        self._pass_on()

    def _pass_on(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for child, steps in waiting.items():
            self.take(child, steps)


class _InEnvironment(_Branch):
    """The fork server of an environment. If it is lost, the next worker gets a new one."""

    def __init__(self, said: IO[bytes], *place: Any) -> None:
        super().__init__(*place)
        self._said = said
        self._is_ready = True  # notes wait in its socket

    def drop(self, failure: Failure) -> None:
        self._said.close()
        super().drop(failure)

    def _on_lost(self) -> None:
        if self._said.closed:
            return
        self._said.seek(max(0, self._said.seek(0, os.SEEK_END) - _ERROR_BYTES))
        text = self._said.read().decode(errors="replace")
        if '  File "' not in text:
            self.drop(LOST)
            return
        cause = text.strip().rpartition("\n")[2]
        self.drop(Failure("node", f"peermr does not start with the job's packages: {cause}"))


class Forks:
    def __init__(self, server: ServerProcess, data_dir: Path, threads: Threads) -> None:
        self._data_dir = data_dir
        self._threads = threads
        self._numbers = count(1)
        self._process, self._root = server, _Server(server.control, self._numbers)

    def fork(self, channel: int, output: int, template: Template | None = None) -> Child:
        """Start a worker on these descriptors, which the caller then closes. Raises OSError."""
        if not self._root.link.is_open:
            lost, self._process = self._process, start_fork_server(self._data_dir)
            self._root = _Server(self._process.control, self._numbers)
            self._threads.run(lost.end, _EXIT_SECONDS)
        child = Child(next(self._numbers), asyncio.get_running_loop().create_future())
        try:
            child.descriptors.append(os.dup(channel))
            child.descriptors.append(os.dup(output))
        except OSError:
            child.close_descriptors()
            raise
        self._root.place(child, template.steps() if template else ())
        return child

    def kill(self, child: Child) -> None:
        if not child.ended.done():
            child.kill()

    async def close(self) -> None:
        """End the fork server, and so every template and worker."""
        self._root.close(Failure("node", "the node shut down"))
        await self._threads.run(self._process.end, _EXIT_SECONDS)
