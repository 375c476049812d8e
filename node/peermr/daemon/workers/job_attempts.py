"""A worker's attempts at the tasks of one job."""

from contextlib import ExitStack
from pathlib import Path

from peermr.daemon.data.data_folder import RECORD_VERSION, remove
from peermr.daemon.workers.channel import TaskResult, WorkerOrder
from peermr.daemon.workers.input_note import note_path, write_note
from peermr.daemon.workers.seat import Seat
from peermr.engine.runner import TaskRunner, Workspace
from peermr.errors import NodeError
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


class JobAttempts:
    def __init__(self, spec: JobSpec, seat: Seat) -> None:
        self._spec = spec
        self._seat = seat
        self._folder = seat.folder
        self._scratch = seat.scratch
        self._store = BlockStore(seat.folder.blocks)
        self._borrowed: list[Path] = []
        self._attempt_id = ""
        self._runner: TaskRunner | None = None
        self._opened = ExitStack()

    def run(self, work: WorkerOrder) -> TaskResult:
        result = self._attempt(work)
        for _ in range(_TRIES_AFTER_DELETION):
            if self._has_its_folders():
                break
            # The data folder was deleted, and with it the job's side files: trust no result.
            self.close()
            result = self._attempt(work)
        remove(*self._borrowed)
        self._borrowed.clear()
        return result

    def close(self) -> None:
        self._runner = None
        self._opened.close()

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
        self._runner = runner = self._runner or self._prepare()
        attempt = work.order.attempt
        self._attempt_id = attempt.id
        if attempt.kind == "reduce":
            return runner.run_reduce(work.order, work.regions)
        result = runner.run_map(work.order, Path(self._folder.map_runs(attempt.job, attempt.id)))
        if isinstance(result, MapOutput):
            record = self._folder.map_record(attempt.job, attempt.id)
            record.write_bytes(wire.pack(result, RECORD_VERSION))
        return result

    def _prepare(self) -> TaskRunner:
        spec, seat = self._spec, self._seat
        for folder in (self._scratch, self._folder.maps(spec.id), self._folder.scratch(spec.id)):
            folder.mkdir(parents=True, exist_ok=True)
        staging = (
            open_output(spec.claim)
            if spec.claim_visible
            else BlockStaging(self._store, self._block_path)
        )
        path = note_path(self._folder.scratch(spec.id), self._scratch.name)
        note = self._opened.enter_context(path.open("wb", buffering=0))

        def on_input(path: str) -> None:
            write_note(note.fileno(), self._attempt_id, path)

        workspace = Workspace(
            self._folder.code(spec.id),
            self._scratch,
            staging,
            self._block_path,
            on_input,
            seat.slot,
            seat.environment,
        )
        runner = TaskRunner(spec, workspace)
        self._opened.callback(runner.close)
        return runner

    def _block_path(self, block: str) -> Path:
        borrowed = self._scratch / f"{block}.block"
        if borrowed in self._borrowed:
            return borrowed
        if stored := self._store.path(block):
            return stored
        data = self._seat.borrow(block)
        if len(self._borrowed) == MAX_BORROWED_BLOCKS:
            remove(self._borrowed.pop(0))
        self._borrowed.append(borrowed)
        borrowed.write_bytes(data)
        return borrowed
