"""A node's side of a batch: it leases a worker, and sees the batch through."""

import asyncio
from functools import partial

from peermr.daemon.calls.batch_pump import BatchPump, Feed
from peermr.daemon.calls.pipes import NodePipes
from peermr.daemon.concurrency import Tasks
from peermr.daemon.workers.channel import BatchRan, PipeFilled, RunBatch, WantsPipes
from peermr.daemon.workers.pool import Demand, WorkerPool
from peermr.daemon.workers.worker_process import Lender, WorkerProcess
from peermr.errors import NodeError
from peermr_protocol import events
from peermr_protocol.records.attempts import Failure
from peermr_protocol.records.calls import Batch

_FROM_WORKER = BatchRan | PipeFilled | WantsPipes


class BatchRunner:
    def __init__(self, feed: Feed, pool: WorkerPool, lend: Lender, tasks: Tasks) -> None:
        self._feed = feed
        self._pool = pool
        self._lend = lend
        self._tasks = tasks
        self._running: dict[str, tuple[BatchPump, asyncio.Task[None]]] = {}
        self._pipes: dict[WorkerProcess, NodePipes] = {}

    def start(self, batch: Batch) -> None:
        pump = BatchPump(batch, self._feed)
        task = self._tasks.start(self._run(batch, pump))
        self._running[batch.id] = pump, task
        task.add_done_callback(lambda _: self._running.pop(batch.id))

    def steer(self, effect: events.FeedBatch | events.PauseBatch | events.KillBatch) -> None:
        if effect.batch not in self._running:
            return
        pump, task = self._running[effect.batch]
        match effect:
            case events.FeedBatch(_, data, count):
                pump.add_input(data, count)
            case events.PauseBatch(_, is_paused):
                pump.pause(is_paused)
            case events.KillBatch():
                task.cancel()

    async def _run(self, batch: Batch, pump: BatchPump) -> None:
        demand = Demand(batch.client, batch.libraries, needs=batch.needs, is_alone=batch.is_alone)
        converse = partial(self._converse, pump)
        end = await self._pool.run(
            demand, converse, lambda _: pump.has_begun, pump.add_printed, self._lend
        )
        await pump.finish(end)

    async def _converse(self, pump: BatchPump, worker: WorkerProcess) -> BatchRan | Failure:
        pipes = self._pipes.pop(worker, None)
        try:
            worker.send(RunBatch())
            if pipes is not None:
                pump.connect(pipes, worker)
            while not isinstance(answer := await worker.receive(_FROM_WORKER), BatchRan | Failure):
                if isinstance(answer, PipeFilled):
                    pump.send_output()
                elif pipes is None:
                    pipes = self._open_pipes(worker)
                    pump.connect(pipes, worker)
            return answer
        finally:
            if pipes is not None:
                pump.disconnect()
                self._pipes[worker] = pipes
                if worker.child.ended.done():
                    self._close_pipes(worker)

    def _open_pipes(self, worker: WorkerProcess) -> NodePipes:
        try:
            pipes = NodePipes()
        except OSError as error:
            raise NodeError(f"cannot start a worker: {error}") from error
        pipes.hand_over(worker.send_descriptors)
        worker.child.ended.add_done_callback(lambda _: self._close_pipes(worker))
        return pipes

    def _close_pipes(self, worker: WorkerProcess) -> None:
        """Close its pipes, unless a batch has yet to read the last results from them."""
        if pipes := self._pipes.pop(worker, None):
            pipes.close()
