"""A worker process: it runs one job's tasks, one at a time, as its node sends them."""

import os
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from peermr.daemon.data.data_folder import RECORD_VERSION, DataFolder, remove
from peermr.daemon.workers.channel import (
    LENGTH,
    Borrow,
    TaskResult,
    WorkerOrder,
    frame,
    scratch_name,
)
from peermr.daemon.workers.input_note import note_path, write_note
from peermr.engine.runner import TaskRunner, Workspace
from peermr.errors import BlockUnavailable, NodeError
from peermr.formats.compression import codec_in
from peermr.storage.blocks import BlockStaging, BlockStore
from peermr.storage.files import describe_scratch_error
from peermr.storage.outages import task_patience
from peermr.storage.output.claims import open_output
from peermr.storage.store_errors import StoreError
from peermr_protocol import wire
from peermr_protocol.records.attempts import Failure, MapOutput
from peermr_protocol.records.spec import JobSpec

MAX_BORROWED_BLOCKS = 8
_TRIES_AFTER_DELETION = 3  # a deletion that is still going on takes the new folders too

# Both prepare what they need at their first use, which takes milliseconds. Done here, in the fork
# server, that is not repeated in every worker.
msgspec.msgpack.Decoder(tuple[JobSpec, WorkerOrder])
codec_in(b"")


class Worker:
    def __init__(self, channel: socket.socket, folder: DataFolder, number: int) -> None:
        self._channel = channel
        self._incoming = channel.makefile("rb")
        self._folder = folder
        self._spec: JobSpec = self._receive(JobSpec)
        self._scratch = folder.scratch(self._spec.id) / scratch_name(number)
        self._store = BlockStore(folder.blocks)
        self._borrowed: list[Path] = []
        self._attempt_id = ""
        self._runner: TaskRunner | None = None

    def serve(self) -> None:
        pid = os.getpid()
        while True:
            work: WorkerOrder = self._receive(WorkerOrder)
            result = self._attempt(work)
            for _ in range(_TRIES_AFTER_DELETION):
                if self._has_its_folders():
                    break
                # The data folder was deleted, and with it the job's side files: trust no result.
                runner, self._runner = self._runner, None
                if runner is not None:
                    runner.close()
                result = self._attempt(work)
            if os.getpid() != pid:  # it must not answer for this worker, or take its next task
                raise RuntimeError("a process that the job forked did not end with os._exit")
            remove(*self._borrowed)
            self._borrowed.clear()
            flush_output()
            self._channel.sendall(frame(result))

    def _has_its_folders(self) -> bool:
        return self._scratch.exists() and self._folder.maps(self._spec.id).exists()

    def _attempt(self, work: WorkerOrder) -> TaskResult:
        try:
            with task_patience(self._spec.task_timeout_seconds):
                return self._run(work)
        except StoreError as error:
            return error.failure()
        except (OSError, NodeError) as error:
            return Failure("node", describe_scratch_error(error, self._folder.root))

    def _run(self, work: WorkerOrder) -> TaskResult:
        self._runner = runner = self._runner or self._prepare(work)
        attempt = work.order.attempt
        self._attempt_id = attempt.id
        if attempt.kind == "reduce":
            return runner.run_reduce(work.order, work.regions)
        result = runner.run_map(work.order, Path(self._folder.map_runs(attempt.job, attempt.id)))
        if isinstance(result, MapOutput):
            record = self._folder.map_record(attempt.job, attempt.id)
            record.write_bytes(wire.pack(result, RECORD_VERSION))
        return result

    def _prepare(self, work: WorkerOrder) -> TaskRunner:
        spec = self._spec
        self._scratch.mkdir(parents=True, exist_ok=True)
        self._folder.maps(spec.id).mkdir(exist_ok=True)
        staging = (
            open_output(spec.claim)
            if spec.claim_visible
            else BlockStaging(self._store, self._block_path)
        )
        note = open(note_path(self._scratch), "wb", buffering=0)  # noqa: SIM115 (for good)

        def on_input(path: str) -> None:
            write_note(note.fileno(), self._attempt_id, path)

        workspace = Workspace(
            self._folder.code(spec.id), self._scratch, staging, self._block_path, on_input
        )
        return TaskRunner(spec, replace(workspace, slot=work.slot, environment=work.environment))

    def _block_path(self, block: str) -> Path:
        borrowed = self._scratch / f"{block}.block"
        if borrowed in self._borrowed:
            return borrowed
        if stored := self._store.path(block):
            return stored
        self._channel.sendall(frame(Borrow(block)))
        data: bytes | None = self._receive(bytes | None)
        if data is None:
            raise BlockUnavailable(f"no node could supply block {block}")
        if len(self._borrowed) == MAX_BORROWED_BLOCKS:
            remove(self._borrowed.pop(0))
        self._borrowed.append(borrowed)
        borrowed.write_bytes(data)
        return borrowed

    def _receive(self, kind: Any) -> Any:
        header = self._incoming.read(LENGTH.size)
        if not header:
            os._exit(0)  # the node is gone, or done with this worker
        return wire.unpack(self._incoming.read(*LENGTH.unpack(header)), kind)


def flush_output() -> None:
    """Get what the task printed into its log before the node hears that it ended."""
    for stream in (sys.stdout, sys.stderr):
        # User code may have closed or replaced either.
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()
