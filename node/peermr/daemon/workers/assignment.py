"""The node's side of what a slot runs in one go: a task, or a range of maps."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from peermr.daemon.logs.capture import AttemptLog, LogFolder
from peermr.daemon.workers.channel import Hold, Limit, StartOver, TaskResult, WorkerOrder
from peermr.daemon.workers.worker_process import WorkerProcess
from peermr_protocol.events import AttemptEnded, AttemptPaced, Event, MapsReturned
from peermr_protocol.records.attempts import Attempt, Failure, MapOutput, Order

_CUT_AGAIN_SECONDS = 0.01


class Assignment:
    """The attempts that one worker is to run in turn, with their logs.

    `feed` hears of the maps that are given back, and of every result but the last. Before that,
    `adopt` is given the blocks that the result names.
    """

    def __init__(
        self,
        work: WorkerOrder,
        logs: LogFolder,
        feed: Callable[[Event], None],
        adopt: Callable[[tuple[str, ...]], Awaitable[None]],
    ) -> None:
        self._adopt = adopt
        self._work = work
        self._logs = logs
        self._feed = feed
        self._open: list[Order] = [work.order, *work.then]  # those with no result so far
        self._begun = 0  # the place among those of the last that the worker has marked
        self._open_logs: dict[str, AttemptLog] = {}
        self._process: WorkerProcess | None = None
        self.scratch = ""
        """The name of the folder of its latest worker."""

    @property
    def first(self) -> Attempt:
        """The attempt whose result comes next."""
        return self._open[0].attempt

    @property
    def is_alone(self) -> bool:
        return self._work.order.is_alone

    def add_output(self, data: bytes) -> None:
        attempt = self._open[self._begun].attempt
        if attempt.id not in self._open_logs:
            self._open_logs[attempt.id] = AttemptLog(self._logs, attempt)
        self._open_logs[attempt.id].add(data)

    async def run(self, process: WorkerProcess) -> TaskResult | StartOver:
        """Run them, and give the last result. The caller adds its logs, by `with_logs`."""
        self._process, process.on_mark = process, self._on_mark
        process.on_paced = lambda paced: self._feed(AttemptPaced(paced.attempt, paced.seconds))
        self._begun, self.scratch = 0, process.scratch
        process.send(replace(self._work, order=self._open[0], then=tuple(self._open[1:])))
        try:
            while True:
                result: TaskResult | StartOver = await process.receive(TaskResult | StartOver)
                if isinstance(result, StartOver):
                    process.kill()
                    return result
                count = len(result.maps) if isinstance(result, MapOutput) else 1
                if not isinstance(result, Failure) and not self._is_next(result, count):
                    result = await process.end()  # the state machine trusts its own node's results
                process.flush_output()
                if isinstance(result, Failure):
                    process.kill()  # or a retry would meet the failed attempt's globals and threads
                    self._give_back(slice(self._begun))
                    return result
                staged = result.copy if isinstance(result, MapOutput) else result
                if staged is not None and staged.blocks:
                    await self._adopt(staged.blocks)
                if count == len(self._open):
                    return result
                ended = AttemptEnded(self.first.id, self.with_logs(result))
                del self._open[:count]
                self._begun = max(self._begun - count, 0)
                self._feed(ended)
        finally:
            self._process = None

    def cut(self) -> None:
        """Give back the maps that have not begun."""
        process = self._process
        if len(self._open) == self._begun + 1:
            return
        if process is not None:
            if not process.send_at_once(Hold()):
                asyncio.get_running_loop().call_later(_CUT_AGAIN_SECONDS, self._cut_if_running)
                return
            process.flush_output()
            process.send(Limit(self._open[self._begun].attempt.index))
        self._give_back(slice(self._begun + 1, None))

    def with_logs(self, result: TaskResult) -> TaskResult:
        """Close the logs of the attempts that the result ends, and note in it what they hold."""
        count = len(result.maps) if isinstance(result, MapOutput) else 1
        tails = self._close_logs(self._open[:count], failed=isinstance(result, Failure))
        if isinstance(result, Failure):
            return replace(result, log_tail="".join(tails), task=self.first.task)
        return replace(result, printed=len(tails) if isinstance(result, MapOutput) else bool(tails))

    def close(self) -> None:
        self._close_logs(self._open, failed=True)

    def _cut_if_running(self) -> None:
        if self._process is not None:
            self.cut()

    def _on_mark(self, attempt_id: str) -> None:
        """Note that a map has begun, unless it was given back or is of an earlier range."""
        for place in range(self._begun, len(self._open)):
            if self._open[place].attempt.id == attempt_id:
                self._begun = place
                return

    def _is_next(self, result: TaskResult, count: int) -> bool:
        ordered = [order.attempt for order in self._open[:count]]
        if isinstance(result, MapOutput):
            return [each.attempt for each in result.maps] == ordered
        return getattr(result, "attempt", None) == self.first

    def _give_back(self, places: slice) -> None:
        if returned := self._open[places]:
            current = self._open[self._begun]
            del self._open[places]
            self._begun = self._open.index(current)
            self._close_logs(returned, failed=False)
            self._feed(MapsReturned(tuple(order.attempt.id for order in returned)))

    def _close_logs(self, orders: list[Order], *, failed: bool) -> list[str]:
        """Returns the last lines of each that has any."""
        tails = []
        for order in orders if self._open_logs else ():
            if log := self._open_logs.pop(order.attempt.id, None):
                log.close(failed=failed)
                tails.append(log.last_lines())
        return list(filter(None, tails))
