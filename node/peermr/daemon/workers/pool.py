"""The node's workers: made on demand, and reused for one job's tasks until an attempt fails."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from peermr.daemon.concurrency import Tasks, Threads
from peermr.daemon.data.data_folder import DataFolder, remove
from peermr.daemon.logs.capture import AttemptLog
from peermr.daemon.workers.channel import (
    LENGTH,
    Borrow,
    FromWorker,
    TaskResult,
    WorkerOrder,
    frame,
    scratch_name,
)
from peermr.daemon.workers.forks import Forks
from peermr.daemon.workers.input_note import read_note
from peermr.errors import PeermrError
from peermr.job.environment import Environment, SecretFilter, unseal
from peermr_protocol import wire
from peermr_protocol.records.attempts import Failure
from peermr_protocol.records.spec import JobSpec

Lender = Callable[[str], Awaitable[bytes | None]]

_PIPE_BYTES = 1 << 20  # the most that a pipe holds, so one read empties it
_DEATH_SECONDS = 2.0  # a killed process that takes longer is stuck in the kernel


class _Worker:
    """One process, with the channel to it and the pipe that carries its output."""

    def __init__(self, job: str, slot: int, environment: Environment, forks: Forks) -> None:
        self.job = job
        self.slot = slot  # for life, as the job may have loaded a model onto that slot's GPU
        self._environment = environment
        self._secrets = SecretFilter(environment)
        self.busy = False
        self.killed = False
        self._forks = forks
        self._log: AttemptLog | None = None
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        with ExitStack() as theirs, ExitStack() as ours:
            self._channel, channel = socket.socketpair()
            ours.enter_context(self._channel)
            theirs.enter_context(channel)
            self._output, output = os.pipe()
            ours.callback(os.close, self._output)
            theirs.callback(os.close, output)
            self.child = forks.fork(channel.fileno(), output)
            ours.pop_all()
        os.set_blocking(self._output, False)
        asyncio.get_running_loop().add_reader(self._output, self._read_output)
        self.child.ended.add_done_callback(self._on_death)

    async def run(
        self, spec: JobSpec, work: WorkerOrder, log: AttemptLog, lend: Lender
    ) -> TaskResult:
        self.busy, self._log = True, log
        try:
            return await self._converse(spec, work, lend)
        except (OSError, EOFError, wire.PeerError):
            # It has died, or user code has closed or written to its channel.
            self.kill()
            return await asyncio.shield(self.child.ended)
        except asyncio.CancelledError:
            self.kill()
            raise
        finally:
            self._read_output()
            if rest := self._secrets.rest():
                log.add(rest)
            self.busy, self._log = False, None

    def kill(self) -> None:
        self.killed = True
        self._forks.kill(self.child)

    async def _converse(self, spec: JobSpec, work: WorkerOrder, lend: Lender) -> TaskResult:
        if self._streams is None:
            self._streams = await asyncio.open_unix_connection(sock=self._channel.dup())
            self._streams[1].write(frame(spec))
        reader, writer = self._streams
        message: WorkerOrder | bytes | None
        message = replace(work, slot=self.slot, environment=self._environment)
        while True:
            if writer.is_closing():
                raise EOFError
            writer.write(frame(message))
            answer = await _receive(reader)
            if isinstance(answer, Borrow):
                message = await lend(answer.block)
            elif isinstance(answer, Failure) or answer.attempt == work.order.attempt:
                return answer
            else:  # the state machine trusts its own node's results
                raise wire.PeerError("the result of another attempt")

    def _read_output(self) -> None:
        if self._output < 0:
            return
        try:
            data = os.read(self._output, _PIPE_BYTES)
        except BlockingIOError:
            return
        if not data:
            self._close_output()
        elif self._log is not None:
            self._log.add(self._secrets.filter(data))

    def _close_output(self) -> None:
        if self._output >= 0:
            asyncio.get_running_loop().remove_reader(self._output)
            os.close(self._output)
            self._output = -1

    def _on_death(self, _: object) -> None:
        self.killed = True
        self._read_output()
        self._close_output()
        self._channel.close()
        if self._streams is not None:
            # A process that it forked may still hold the other end open.
            self._streams[1].transport.abort()


async def _receive(reader: asyncio.StreamReader) -> FromWorker:
    (size,) = LENGTH.unpack(await reader.readexactly(LENGTH.size))
    if size > wire.MAX_MESSAGE_BYTES:
        raise wire.PeerError("oversized")
    answer: FromWorker = wire.unpack(await reader.readexactly(size), FromWorker)
    return answer


class WorkerPool:
    def __init__(
        self, slots: int, forks: Forks, folder: DataFolder, tasks: Tasks, disk: Threads, token: str
    ) -> None:
        self._token = token
        self._limit = 2 * slots  # so that two jobs can share the slots and keep their workers
        self._forks = forks
        self._folder = folder
        self._tasks = tasks
        self._disk = disk
        self._workers: list[_Worker] = []  # the least recently used first

    async def run(
        self, spec: JobSpec, work: WorkerOrder, log: AttemptLog, lend: Lender
    ) -> TaskResult:
        """Run a map or a reduce. Cancelling it kills its worker."""
        for _ in range(2):  # a fork server may have just died, and its successor do better
            try:
                worker = self._take(spec)
            except (OSError, PeermrError) as error:
                return Failure("node", f"cannot start a worker: {error}")
            result = await worker.run(spec, work, log, lend)
            if worker.child.pid is not None or not worker.killed:
                if isinstance(result, Failure):
                    worker.kill()  # or a retry would meet the failed attempt's globals and threads
                return await self._with_input(result, worker, work)
        return Failure("node", "cannot start a worker; the node's log may say why")

    def end_job(self, job: str) -> None:
        for worker in self._workers:
            if worker.job == job:
                worker.kill()

    async def wait_for_deaths(self, job: str) -> None:
        """Wait until the job's killed workers can write no more."""
        dying = [each.child.ended for each in self._workers if each.job == job and each.killed]
        if dying:
            await asyncio.wait(dying, timeout=_DEATH_SECONDS)

    async def _with_input(
        self, result: TaskResult, worker: _Worker, work: WorkerOrder
    ) -> TaskResult:
        if not (isinstance(result, Failure) and result.blame == "died"):
            return result
        path = await self._disk.run(read_note, self._scratch(worker), work.order.attempt.id)
        return replace(result, path=path)

    def _scratch(self, worker: _Worker) -> Path:
        return self._folder.scratch(worker.job) / scratch_name(worker.child.number)

    def _take(self, spec: JobSpec) -> _Worker:
        living = [worker for worker in self._workers if not worker.killed]
        idle = [worker for worker in living if not worker.busy]
        taken = {worker.slot for worker in living if worker.busy}
        fitting = (w for w in reversed(idle) if w.job == spec.id and w.slot not in taken)
        worker = next(fitting, None)
        if worker is None:
            for unwanted in idle[: max(0, len(living) + 1 - self._limit)]:
                unwanted.kill()
            slot = next(slot for slot in count() if slot not in taken)
            environment = unseal(spec.sealed_env, self._token, spec.id) if spec.sealed_env else {}
            worker = _Worker(spec.id, slot, environment, self._forks)
            self._tasks.start(self._bury(worker))
        else:
            self._workers.remove(worker)
        self._workers.append(worker)
        return worker

    async def _bury(self, worker: _Worker) -> None:
        await asyncio.shield(worker.child.ended)
        self._workers.remove(worker)
        await self._disk.run(remove, self._scratch(worker))
