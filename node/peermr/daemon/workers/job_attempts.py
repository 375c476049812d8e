"""A worker's attempts at the tasks of one job."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn

from peermr.daemon.data.data_folder import RECORD_VERSION, remove
from peermr.daemon.workers.channel import (
    Begin,
    Limit,
    Paced,
    StartOver,
    TaskResult,
    ToWorker,
    WorkerOrder,
)
from peermr.daemon.workers.input_note import note_path, write_note
from peermr.daemon.workers.seat import Seat
from peermr.engine.reading.gauge import watching
from peermr.engine.runner import TaskRunner, Workspace
from peermr.errors import NodeError, PeermrError
from peermr.storage.blocks import BlockStaging, BlockStore
from peermr.storage.files import describe_scratch_error
from peermr.storage.outages import task_patience
from peermr.storage.output.claims import open_output
from peermr.storage.store_errors import StoreError
from peermr_protocol import wire
from peermr_protocol.records.attempts import Attempt, Failure, MapOutput, Order
from peermr_protocol.records.spec import Folder, JobSpec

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
        self._unanswered: list[Order] = []
        self._last_index = 0  # of the maps that are to run
        self._is_spoiled = False
        self._runner: TaskRunner | None = None
        self._opened = ExitStack()
        self._is_watched = False
        self._takes_job: Callable[[JobSpec, Workspace], bool] = lambda *_: False

    def run(
        self, work: WorkerOrder, answer: Callable[[TaskResult], None], mark: Callable[[str], None]
    ) -> None:
        """Answer the order with results, until all its tasks have one or one has failed."""
        self._unanswered = [work.order, *work.then]
        self._last_index = self._unanswered[-1].attempt.index
        for tries_left in reversed(range(_TRIES_AFTER_DELETION + 1)):
            self._is_spoiled = False
            self._attempt(work, partial(self._report, answer, tries_left > 0), mark)
            if not self._is_spoiled:
                break
            self.close()
        remove(*self._borrowed)
        self._borrowed.clear()

    def load_ahead(self, origin: Folder) -> None:
        """Load the job from its preview, which is the spec so far. `take_job` is to follow."""
        from peermr.daemon.workers.loading_ahead import RunnerAhead

        seat, code = self._seat, self._folder.preview(self._spec.id) / "code"
        staging = BlockStaging(self._store, self._block_path)
        workspace = Workspace(code, self._scratch, staging, self._block_path, slot=seat.slot)
        workspace = replace(workspace, environment=seat.environment)
        runner = RunnerAhead(self._spec, workspace, origin, lambda: self.take_job(seat.receive()))
        self._runner, self._takes_job = runner, runner.take_job
        self._opened.callback(runner.close)
        if not runner.load():
            self._start_over()

    def take_job(self, message: ToWorker) -> None:
        """Go on with the job that the preview stood for, or leave it to a new worker."""
        if not isinstance(message, Begin) or message.spec is None:
            os._exit(0)  # it will not come, and a load cannot be left in the middle
        self._spec, self._seat.environment = message.spec, message.environment
        with suppress(OSError, PeermrError):
            if self._takes_job(self._spec, self._workspace()):
                return
        self._start_over()

    def _start_over(self) -> NoReturn:
        self._seat.receive()  # the first order, which this answers
        self._seat.send(StartOver())
        os._exit(0)

    def close(self) -> None:
        self._runner, self._is_watched = None, False
        self._opened.close()

    def _has_its_folders(self) -> bool:
        return self._scratch.exists() and self._folder.maps(self._spec.id).exists()

    def _report(
        self, answer: Callable[[TaskResult], None], may_retry: bool, result: TaskResult
    ) -> None:
        # If the data folder was deleted, so were the job's side files: trust no result.
        self._is_spoiled |= may_retry and not self._has_its_folders()
        if self._is_spoiled:
            return
        if isinstance(result, MapOutput):
            record = self._folder.map_record(self._spec.id, result.attempt.id)
            record.write_bytes(wire.pack(result, RECORD_VERSION))
        del self._unanswered[: len(result.maps) if isinstance(result, MapOutput) else 1]
        answer(result)

    def _attempt(
        self, work: WorkerOrder, report: Callable[[TaskResult], None], mark: Callable[[str], None]
    ) -> None:
        try:
            with task_patience(self._spec.task_timeout_seconds):
                self._runner = runner = self._runner or self._prepare()
                self._watch(runner)
                self._attempt_id = work.order.attempt.id
                if work.order.attempt.kind == "reduce":
                    report(runner.run_reduce(work.order, work.regions))
                else:
                    runner.run_maps(self._maps(mark), self._path, report, watched=bool(work.then))
        except StoreError as error:
            report(error.failure())
        except (OSError, NodeError) as error:
            report(Failure("node", describe_scratch_error(error, self._folder.root)))

    def _watch(self, runner: TaskRunner) -> None:
        def tell(attempt_id: str, seconds: float) -> None:
            self._seat.send(Paced(attempt_id, seconds))

        if not self._is_watched:
            self._is_watched = True
            self._opened.enter_context(watching(lambda: runner.gauge, tell))

    def _maps(self, mark: Callable[[str], None]) -> Iterator[Order]:
        first, *then = self._unanswered
        self._attempt_id = first.attempt.id
        yield first
        for order in then:
            if self._is_spoiled or order.attempt.index > self._last_index:
                return
            mark(order.attempt.id)
            if self._seat.has_message():
                self._seat.receive()  # a Hold
                limit = self._seat.receive()
                assert isinstance(limit, Limit)
                self._last_index = limit.last_index
                if order.attempt.index > self._last_index:
                    return
            self._attempt_id = order.attempt.id
            yield order

    def _path(self, attempt: Attempt) -> Path:
        return Path(self._folder.map_runs(attempt.job, attempt.id))

    def _prepare(self) -> TaskRunner:
        runner = TaskRunner(self._spec, self._workspace())
        self._opened.callback(runner.close)
        return runner

    def _workspace(self) -> Workspace:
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

        def on_input(
            path: str | None, offset: int | None = None, record: str | None = None
        ) -> None:
            write_note(note.fileno(), self._attempt_id, path, offset, record)

        return Workspace(
            self._folder.code(spec.id),
            self._scratch,
            staging,
            self._block_path,
            on_input,
            seat.slot,
            seat.environment,
            on_record=on_input,
        )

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
