"""Runs attempts and their fetches, and removes what they leave behind."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine
from contextlib import closing
from typing import Any

from msgspec.structs import replace

from peermr.daemon.concurrency import Tasks, Threads
from peermr.daemon.data.block_keeper import BlockKeeper
from peermr.daemon.data.data_folder import DataFolder, remove
from peermr.daemon.logs.capture import LogFolder
from peermr.daemon.shuffle.fetcher import RegionFetcher
from peermr.daemon.workers.assignment import Assignment
from peermr.daemon.workers.channel import StartOver, TaskResult, WorkerOrder
from peermr.daemon.workers.input_note import note_path, with_note
from peermr.daemon.workers.pool import Demand, WorkerPool
from peermr.daemon.workers.worker_process import WorkerProcess
from peermr.errors import BlockUnavailable, NodeError
from peermr.formats.agreement import with_terms
from peermr.formats.runs import Region
from peermr.storage.outages import brief_patience
from peermr.storage.output.claims import open_output
from peermr.storage.store_errors import StoreError
from peermr_protocol.events import AttemptEnded, Event, Fetch, StartAttempt
from peermr_protocol.records.attempts import (
    Attempt,
    AttemptResult,
    Failure,
    Verdict,
)
from peermr_protocol.records.bulk import made_whole
from peermr_protocol.records.needs import needs_of
from peermr_protocol.records.spec import Claim, JobSpec
from peermr_protocol.wire import PeerError

_TRIES_IN_USED_WORKERS = 2  # a task may fail for what an earlier program left in a library


class AttemptRunner:
    def __init__(
        self,
        *,
        feed: Callable[[Event], None],
        folder: DataFolder,
        pool: WorkerPool,
        shuffle: RegionFetcher,
        blocks: BlockKeeper,
        logs: LogFolder,
        tasks: Tasks,
        removals: Threads,
        stores: Threads,
        token: str,
        on_misfit: Callable[[JobSpec], None],
    ) -> None:
        """`on_misfit` hears of each job for which a warm worker had to be replaced."""
        self._token = token
        self._on_misfit = on_misfit
        self._feed = feed
        self._folder = folder
        self._pool = pool
        self._shuffle = shuffle
        self._blocks = blocks
        self._logs = logs
        self._tasks = tasks
        self._removals = removals
        self._stores = stores
        self._active: dict[Attempt, set[asyncio.Task[None]]] = {}
        self._assignments: dict[asyncio.Task[None], Assignment] = {}
        self._dropped: dict[str, dict[str, list[asyncio.Task[None]]]] = {}  # by job and attempt
        self._demands: dict[str, Demand] = {}  # by job, each with its whole spec
        self._reading_bulk: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    def start(self, start: StartAttempt) -> None:
        attempt = start.order.attempt
        if not attempt.takes_slot:
            self._begin(attempt, self._use_store(start))
            return
        regions: list[Region] = []
        for location in start.locations:
            fetched = self._shuffle.regions(attempt.job, attempt.id, location)
            if fetched is None:
                message = f"the output of map {location.index} was not fetched"
                failure = Failure("region", message, task=attempt.task, map_index=location.index)
                self._feed(AttemptEnded(attempt.id, failure))
                return
            regions += fetched
        order = WorkerOrder(start.order, tuple(regions), start.then)
        work = Assignment(order, self._logs, self._feed, self._adopt)
        task = self._tasks.start(self._run(start, work))
        self._assignments[task] = work
        task.add_done_callback(self._assignments.pop)

    def cut(self, attempt: Attempt) -> None:
        for work in list(self._assignments.values()):
            if work.first == attempt:
                work.cut()

    def fetch(self, fetch: Fetch) -> None:
        self._begin(fetch.attempt, self._fetch(fetch))

    def fail(self, attempt: Attempt, failure: Failure) -> None:
        self._begin(attempt, self._fail(attempt, failure))

    def drop(self, attempt: Attempt) -> None:
        if not self._shuffle.forget_attempt(attempt.job, attempt.id) and attempt.kind == "reduce":
            self._cancel(attempt.__eq__)
            return
        # The end of a stage drops all its map outputs at once, and one thread removes them all.
        if attempt.job not in self._dropped:
            self._tasks.start(self._remove_files(attempt.job))
        self._dropped.setdefault(attempt.job, {})[attempt.id] = self._cancel(attempt.__eq__)

    def end_job(self, job: str) -> None:
        self._cancel(lambda attempt: attempt.job == job)
        self._shuffle.forget_job(job)
        self._pool.end_program(job)
        self._demands.pop(job, None)
        self._reading_bulk.pop(job, None)

    async def wait_until_still(self, job: str) -> None:
        """Wait until nothing writes to the files of a job that has ended."""
        await self._wait_for(job, self._cancel(lambda attempt: attempt.job == job))

    def _begin(self, attempt: Attempt, work: Coroutine[Any, Any, None]) -> None:
        task = self._tasks.start(work)
        self._active.setdefault(attempt, set()).add(task)
        task.add_done_callback(lambda _: self._forget(attempt, task))

    def _forget(self, attempt: Attempt, task: asyncio.Task[None]) -> None:
        self._active[attempt].remove(task)
        if not self._active[attempt]:
            del self._active[attempt]

    def _cancel(self, is_meant: Callable[[Attempt], bool]) -> list[asyncio.Task[None]]:
        """Cancel the tasks of these attempts. A range counts as its first unfinished one."""
        tasks = [task for attempt, own in self._active.items() if is_meant(attempt) for task in own]
        tasks += (task for task, work in self._assignments.items() if is_meant(work.first))
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        return tasks

    async def _wait_for(self, job: str, stopping: list[asyncio.Task[None]]) -> None:
        if stopping:
            await asyncio.wait(stopping)
        await self._pool.wait_for_deaths(job)

    async def _remove_files(self, job: str) -> None:
        dropped, folder = self._dropped.pop(job), self._folder
        await self._wait_for(job, [task for stopping in dropped.values() for task in stopping])

        def remove_all() -> None:
            for id in dropped:
                remove(
                    folder.map_record(job, id), folder.map_runs(job, id), folder.scratch(job) / id
                )

        await self._removals.run(remove_all)

    async def _fail(self, attempt: Attempt, failure: Failure) -> None:
        for work in [work for work in self._assignments.values() if work.first == attempt]:
            failure = await self._with_input(failure, work)
        own = [work for work in self._assignments.values() if work.first == attempt]
        self._feed(AttemptEnded(attempt.id, own[0].with_logs(failure) if own else failure))

    async def _with_input(self, failure: Failure, work: Assignment) -> Failure:
        """The failure, with the input that the worker was reading."""
        note = note_path(self._folder.scratch(work.first.job), work.scratch)
        return await self._removals.run(with_note, failure, note, work.first.id)

    async def _fetch(self, fetch: Fetch) -> None:
        self._feed(await self._shuffle.fetch(fetch))

    async def _use_store(self, start: StartAttempt) -> None:
        claim, order = start.spec.claim, start.order
        result = await self._stores.run(use_store, claim, order.verdict, order.decision_only)
        if isinstance(result, Failure):
            result = replace(result, task=order.attempt.task)
        self._feed(AttemptEnded(order.attempt.id, result))

    async def _demand_of(self, spec: JobSpec) -> Demand:
        """What all the job's tasks ask of a worker. The first reads its bulk."""
        async with self._reading_bulk[spec.id]:
            if spec.id not in self._demands:
                if pieces := [await self._blocks.read(block) for block in spec.bulk]:
                    spec = made_whole(spec, b"".join(pieces))
                self._demands[spec.id] = Demand.of_job(spec, self._token)
            return self._demands[spec.id]

    async def _adopt(self, blocks: tuple[str, ...]) -> None:
        await self._blocks.adopt(blocks)
        self._blocks.stop_sparing(blocks)

    async def _run(self, start: StartAttempt, work: Assignment) -> None:
        with closing(work), self._blocks.worker_writing():
            result = work.with_logs(await self._run_in_worker(start, work))
        self._feed(AttemptEnded(work.first.id, result))

    async def _run_in_worker(self, start: StartAttempt, work: Assignment) -> TaskResult:
        try:
            of_job = await self._demand_of(start.spec)
        except BlockUnavailable as error:
            return Failure("block", str(error))
        except NodeError as error:
            return Failure("node", str(error))
        except (OSError, PeerError) as error:
            return Failure("node", f"cannot read the job's code: {error}")
        holders = {node: None for order in (start.order, *start.then) for node in order.holders}
        lend = self._blocks.lender(tuple(holders))
        while True:
            demand = replace(
                of_job,
                needs=needs_of(start.spec, work.first),
                is_alone=work.is_alone,
                must_be_unused=work.first.number >= _TRIES_IN_USED_WORKERS,
            )
            result = await self._pool.run(demand, work.run, _was_forked, work.add_output, lend)
            if not isinstance(result, StartOver):
                break
            self._on_misfit(start.spec)
        if isinstance(result, Failure) and result.blame == "died":
            return await self._with_input(result, work)
        return result


def _was_forked(process: WorkerProcess) -> bool:
    return process.child.pid is not None or not process.killed


def use_store(claim: Claim, verdict: Verdict | None, decision_only: bool = False) -> AttemptResult:
    """Survey an output store or, given a verdict, decide and publish. This blocks."""
    try:
        with brief_patience():
            store = open_output(claim)
            if verdict is None:
                survey = store.survey(decision_only=decision_only)
                # Those of an earlier release have none.
                return replace(survey, receipts=tuple(map(with_terms, survey.receipts)))
            return store.conclude(verdict)
    except StoreError as error:
        return error.failure()
    except Exception as error:  # a file system's driver may raise anything
        return Failure("node", str(error) or type(error).__name__)
