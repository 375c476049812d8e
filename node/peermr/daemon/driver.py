"""Feeds events to the state machine, and performs the effects that come out."""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, assert_never

from peermr.daemon import allocator
from peermr.daemon.attempt_runner import AttemptRunner, use_store
from peermr.daemon.calls.batch_runner import BatchRunner
from peermr.daemon.concurrency import Tasks, Threads
from peermr.daemon.config import NodeConfig
from peermr.daemon.data.block_keeper import BlockKeeper
from peermr.daemon.data.data_folder import DataFolder, remove
from peermr.daemon.data.folder_watch import watch_folder
from peermr.daemon.data.ledger_files import LedgerFiles
from peermr.daemon.data.leftovers import clear_temp_folder, drop_kept_maps
from peermr.daemon.logs.capture import LogFolder
from peermr.daemon.open_links import OpenLinks
from peermr.daemon.previews import Previews
from peermr.daemon.relay import Relay
from peermr.daemon.server import Server
from peermr.daemon.shuffle.fetcher import RegionFetcher
from peermr.daemon.workers.environments import Environments
from peermr.daemon.workers.fork_control import ServerProcess
from peermr.daemon.workers.forks import Forks
from peermr.daemon.workers.holdings import Holdings
from peermr.daemon.workers.pool import WorkerPool
from peermr.net import routes
from peermr.net.remote import Remote
from peermr.storage.blocks import BlockStore
from peermr_protocol import events
from peermr_protocol.node import Node
from peermr_protocol.records.attempts import Failure, Verdict
from peermr_protocol.records.bulk import bulk_blocks, input_blocks
from peermr_protocol.records.spec import JobSpec
from peermr_protocol.records.status import JobStatus, NodeInfo
from peermr_protocol.timing import TICK_SECONDS

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 2.0  # at exit, for a disk that may hang
_CANCEL_SECONDS = 10.0
_LARGE_JOB_BYTES = 1 << 20


class Driver:
    def __init__(
        self,
        config: NodeConfig,
        info: NodeInfo,
        folder: DataFolder,
        fork_server: ServerProcess,
        remote: Remote,
        token: str,
        start_delay_seconds: float = 0.0,
    ) -> None:
        self._folder = folder
        self._tasks = tasks = Tasks()
        self.crash = tasks.crash
        self._events: deque[events.Event] = deque()
        self._handling = False
        self._stopped = False
        self._remote = remote
        # Apart, so that neither an output store that hangs nor the removal of a large folder holds
        # up the ledger or the shuffle.
        self._ledger_thread = Threads(1)
        self._disk = disk = Threads(8)
        self._removals = removals = Threads(2)
        self._stores = stores = Threads(64)

        store = BlockStore(folder.blocks)
        self._is_clients_own = config.lifeline_fd is not None
        self._ledger = LedgerFiles(folder)
        saved = self._ledger.load(tuple(store.ids()))
        self._claims = {spec.id: spec.claim for spec in saved.specs}
        self._node = Node(info, config.join, saved, time.time(), start_delay_seconds)

        self._links = OpenLinks(self.feed, remote, tasks)
        self._forks = Forks(fork_server, folder.root, disk)
        if config.log_dir is None:
            self._logs = LogFolder(folder.logs, None)
        else:
            self._logs = LogFolder(Path(config.log_dir).absolute(), info.address)
        self._blocks = BlockKeeper(
            store,
            saved.blocks,
            config.cache_bytes,
            address=info.address,
            node=self._node,
            announce=self.feed,
            remote=remote,
            tasks=tasks,
            disk=disk,
            removals=removals,
        )
        self._blocks.never_cache(block for spec in saved.specs for block in bulk_blocks(spec))
        self._environments = Environments(self.feed, tasks)
        holdings = Holdings(info.memory_bytes, config.gpus or ())
        pool = WorkerPool(
            info.slots, holdings, self._forks, self._environments, folder, tasks, removals
        )
        previews = Previews(pool, folder, tasks, removals, token)
        self._batches = BatchRunner(self.feed, pool, self._blocks.lender(), tasks)
        self._attempts = AttemptRunner(
            feed=self.feed,
            folder=folder,
            pool=pool,
            shuffle=RegionFetcher(info.address, folder, remote, disk),
            blocks=self._blocks,
            logs=self._logs,
            tasks=tasks,
            removals=removals,
            stores=stores,
            token=token,
            on_misfit=previews.on_misfit,
        )
        self.server = Server(
            folder=folder,
            links=self._links,
            blocks=self._blocks,
            pool=pool,
            logs=self._logs,
            remote=remote,
            relay=Relay(remote, lambda: self._node.peers),
            disk=disk,
            stores=stores,
        )
        self.server.app.router.add_get(routes.PREVIEW_PATH, previews.serve)

    def start(self) -> None:
        asyncio.get_running_loop().set_exception_handler(_on_loop_error)
        self._tasks.start(self._tick())
        self._tasks.start(watch_folder(self._folder, self._disk, self.feed))
        self._tasks.start(self._blocks.keep_in_bounds())
        self._removals.run(drop_kept_maps, self._folder.kept)

    async def stop(self) -> None:
        """Say goodbye, kill the workers, and let queued writes reach the disk."""
        self.feed(events.Shutdown())
        self._stopped = True
        ledger_flushed = self._ledger_thread.run(lambda: None)
        await self._links.close_all()
        await self._tasks.close(_FLUSH_SECONDS)
        self._environments.close()
        await self._forks.close()
        logs_flushed = asyncio.create_task(self._logs.flush())
        await asyncio.wait([ledger_flushed, logs_flushed], timeout=_FLUSH_SECONDS)
        logs_flushed.cancel()

    async def cancel_live_jobs(self) -> None:
        """Decide in each job's output store that it is cancelled, unless it has been decided."""
        cancels = {
            job: self._stores.run(use_store, claim, Verdict("cancelled"))
            for job, claim in self._claims.items()
        }
        if cancels:
            await asyncio.wait(cancels.values(), timeout=_CANCEL_SECONDS)
        for job, cancel in cancels.items():
            if cancel.done() and isinstance(failure := cancel.result(), Failure):
                log.warning("cannot cancel job %s: %s", job, failure.message)

    def feed(self, event: events.Event) -> None:
        if self._stopped:
            return
        # An effect can cause an event at once, which must wait for the effects before it.
        self._events.append(event)
        if self._handling:
            return
        self._handling = True
        try:
            while self._events:
                for effect in self._node.handle(self._events.popleft(), time.time()):
                    self._perform(effect)
        except Exception as error:
            # A state that cannot be trusted is worse than none, and the cluster outlives a node.
            self._stopped = True
            self._tasks.fail(error)
        finally:
            self._handling = False

    def _perform(self, effect: events.Effect) -> None:
        match effect:
            case events.Send(link, message):
                self._links.send(link, message)
            case events.StartBatch(batch):
                self._batches.start(batch)
            case events.FeedBatch() | events.PauseBatch() | events.KillBatch():
                self._batches.steer(effect)
            case events.Dial(link, address):
                self._links.dial(link, address)
            case events.Close(link, complaint):
                self._links.close(link, complaint)
            case events.StartAttempt():
                self._attempts.start(effect)
            case events.CutRange(attempt):
                self._attempts.cut(attempt)
            case events.Fetch():
                self._attempts.fetch(effect)
            case events.FailAttempt(attempt, failure):
                self._attempts.fail(attempt, failure)
            case events.DropAttempt(attempt):
                self._attempts.drop(attempt)
            case events.CopyBlocks(blocks):
                self._blocks.copy(blocks)
            case events.GiveBlocks(node, given):
                self._tasks.start(self._blocks.give(node, given))
            case events.StartBuild(id, packages):
                self._environments.start(id, packages)
            case events.DropBuild(id):
                self._environments.drop(id)
            case events.CheckDisk():
                self._tasks.start(self._check_disk())
            case events.StoreSpec(spec):
                self._store_spec(spec)
            case events.StoreOutcome(outcome):
                self._store_outcome(outcome)
            case events.ForgetOutcome(job):
                self._write(self._ledger.forget_outcome, job)
            case events.StoreMembers(members):
                self._write(self._ledger.store_members, members)
            case events.StoreReceipt(receipt):
                self._write(self._ledger.store_receipt, receipt)
            case events.StoreUnfinished():
                self._write(self._ledger.store_unfinished, effect)
            case events.Log(text, level):
                log.log(logging.getLevelNamesMapping()[level.upper()], "%s", text)
            case _:
                assert_never(effect)

    def _store_spec(self, spec: JobSpec) -> None:
        self._claims[spec.id] = spec.claim
        self._blocks.stop_sparing(input_blocks(spec))
        if code := bulk_blocks(spec):
            self._blocks.never_cache(code)
            if spec.claim.owner is None:  # else its client is there to send them again
                self._write(self._blocks.sync, code)
        written = self._write(self._ledger.store_spec, spec)
        written.add_done_callback(lambda _: self.feed(events.SpecStored(spec.id, written.result())))
        if self._is_clients_own and spec.claim.number:  # an earlier run may have been killed
            self._removals.run(clear_temp_folder, self._folder.root.parent)

    def _store_outcome(self, outcome: JobStatus) -> None:
        self._claims.pop(outcome.id, None)
        written = self._write(self._ledger.store_outcome, outcome)
        self._attempts.end_job(outcome.id)
        self._blocks.stop_needless_copies()
        self._tasks.start(self._clear_job(outcome, written))

    async def _clear_job(self, outcome: JobStatus, written: asyncio.Future[str | None]) -> None:
        await self._attempts.wait_until_still(outcome.id)
        error = await asyncio.shield(written)
        await self._removals.run(remove, self._folder.job(outcome.id))
        if error is not None:
            self._write(self._ledger.store_outcome, outcome)  # there may be room now
        del self._logs.job_bytes[outcome.id]
        self._blocks.sweep_soon()
        if outcome.shuffle_bytes + outcome.output_bytes >= _LARGE_JOB_BYTES:
            await self._disk.run(allocator.release_free_memory)

    def _write(self, store: Callable[[Any], None], entry: object) -> asyncio.Future[str | None]:
        """Queue a write to the ledger. Its result is what went wrong, if anything."""

        def write() -> str | None:
            try:
                store(entry)
            except OSError as error:
                problem = f"cannot write to the data folder {self._folder.root}: {error}"
                log.warning("%s", problem)
                return problem
            return None

        return self._ledger_thread.run(write)

    async def _check_disk(self) -> None:
        with suppress(OSError):  # an error is an answer too
            await self._ledger_thread.run(os.utime, self._folder.root)
        await self._disk.catch_up()
        self.feed(events.DiskAnswered())

    async def _tick(self) -> None:
        while True:
            self.feed(events.Tick(self._remote.incoming.bytes_per_second()))
            self._links.keep_talking()
            if self._remote.live_requests:
                self._remote.live_requests.keep_only(set(self._node.peers))
            await asyncio.sleep(TICK_SECONDS)


def _on_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # uvloop takes it for a fault when a caller hangs up before its handshake has been answered.
    if "the handler is closed" in str(context.get("exception")):
        log.debug("a caller hung up: %s", context["message"])
    else:
        loop.default_exception_handler(context)
