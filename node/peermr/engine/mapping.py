"""Running a step's mapper over a task's inputs, and skipping the records that it fails on.

Where several calls are in flight, each only gathers its pairs, emits and counts. They are taken
over on the task's own thread, in input order, so a job gives what it would with one call at a time.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import islice
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

from peermr.engine.failures import is_records_fault
from peermr.engine.position import Place, Position
from peermr.engine.side_outputs.skipped_files import SkippedFiles
from peermr.engine.side_outputs.skipped_records import SkipList
from peermr.engine.sort import Collector, NeedsAwaiting, as_pair
from peermr.job import scopes, task_info
from peermr.job.definition import DEFAULT_ASYNC_CONCURRENCY, Step
from peermr.job.scopes import CallScope
from peermr.job.task_info import TaskInfo
from peermr.job.tracebacks import summarize
from peermr_protocol.records.attempts import SkippedRecord

if TYPE_CHECKING:
    from peermr.engine.slow_calls import SlowCall, SlowCalls

Arguments = tuple[Any, Any]

# Calls that have ended wait for an earlier one that has not. With room for this many times
# CONCURRENCY, one call may take that many times as long as the others, and hold none of them up.
WINDOW = 8
# What a call has started and not waited for may yet emit or count, but may also never end.
_STRAGGLER_SECONDS = 5.0


# A call; its place; its record, unless it has a batch; and the batch, to map it record by record if
# it fails. There is one for each record, and a plain tuple is the quickest to make.
_Pending = tuple["SlowCall", Place, Arguments | None, Arguments | None]


class Mapper:
    """Calls one task's mapper and its hooks, and gives their pairs to the collector."""

    def __init__(
        self, step: Step, collector: Collector, position: Position, skipped: SkipList, scratch: Path
    ) -> None:
        self._step = step
        self._collector = collector
        self._position = position
        self._skipped, self._skips = skipped, bool(skipped.limit)
        self._scratch = scratch
        self.records = 0
        self._attempt = scopes.attempt
        self._files = SkippedFiles(self._attempt.output_dir if self._skips else None)
        self._spare_scope = CallScope(self._attempt, self._attempt.info)
        self._slow_calls: SlowCalls | None = None
        self._window = 0  # how many calls may be pending; 0 while they are made one at a time
        self._pending: deque[_Pending] = deque()
        self._afterwards: dict[SlowCall, list[Callable[[], None]]] = {}
        self._info: TaskInfo | None = None  # of the file that the last of those is for
        self._helpers: set[Thread] = set()
        if step.is_async or step.calls_at_once > 1:
            self._overlap_calls(step.calls_at_once)

    def map_batch(self, keys: Sequence[Any], values: Sequence[Any]) -> None:
        self.records += len(values)
        if (batch_mapper := self._step.batch_mapper) is None:
            self._map_each(self._position.follow_records(keys, list(values), self._pending))
            return
        size = self._step.batch_size
        for start in range(0, len(values), size):
            end = start + size
            self._position.gauge.set_done(start - size * len(self._pending), len(values))
            self._map_together(batch_mapper, list(keys[start:end]), list(values[start:end]))

    def map_stream(self, pairs: Iterable[Any]) -> None:
        """Map what the user's reader yields. It is not read ahead, as its records may be huge."""
        records = self._counted(pairs)
        if self._step.batch_mapper is None:
            self._map_each(records)
            return
        while batch := list(islice(records, self._step.batch_size)):
            keys, values = [key for key, _ in batch], [value for _, value in batch]
            self._map_together(self._step.batch_mapper, keys, values)
            self._position.leave_record()

    def run_hook(self, hook: Callable[[], Any]) -> None:
        """An async mapper's hooks run on its loop, which a client session needs to be made on."""
        if self._step.is_async:
            self._run_on_loop(hook)
        else:
            try:
                self._collector.feed(hook())
            except NeedsAwaiting as returned:
                self._await(returned)
        if hook is self._step.mapper_final:
            self._wait_for_stragglers()
        else:  # what it has started is there to serve the calls
            self._helpers = scopes.threads_of(self._attempt)
            self._attempt.coroutines.clear()

    def in_turn(self, action: Callable[[], None]) -> None:
        """Do this once the records so far have been mapped."""
        if self._pending:
            self._afterwards.setdefault(self._pending[-1][0], []).append(action)
        else:
            action()

    def finish(self) -> None:
        """Wait until the records so far have been mapped."""
        if self._pending:
            self._take_pending(leaving=0)
        self._spare_scope.keep()  # a pool's thread may have been just too late for the last call
        if self._step.mapper_final is None:
            self._wait_for_stragglers()

    def close(self) -> None:
        """Give up the calls that are in flight."""
        self._files.close()
        if self._slow_calls is not None:
            self._slow_calls.close()

    def _wait_for_stragglers(self) -> None:
        """For the threads and coroutines that calls have started, as long as these keep ending."""
        if self._slow_calls is not None and self._attempt.coroutines:
            self._run_on_loop(partial(self._slow_calls.outwait_coroutines, _STRAGGLER_SECONDS))
        for thread in scopes.threads_of(self._attempt) - self._helpers:
            if not thread.daemon and thread.is_alive():
                thread.join(_STRAGGLER_SECONDS)
                if thread.is_alive():
                    return

    def _counted(self, pairs: Iterable[Any]) -> Iterator[Arguments]:
        for pair in self._until_the_reader_fails(pairs):
            record = as_pair(pair)
            self.records += 1
            self._position.at_record(record)
            yield record
            self._position.leave_record()

    def _until_the_reader_fails(self, pairs: Iterable[Any]) -> Iterator[Any]:
        """The rest of such a file counts as one bad record."""
        before = self.records
        try:
            yield from pairs
        except Exception as error:
            if not is_records_fault(error):
                raise
            if not self._skipped.has_room_for(error):
                raise
            cause = f"the reader failed: {summarize(error)}"
            if kept := self.records - before:
                cause += f" (records that it had read, and that are kept: {kept:,})"
            self._skipped.records.append(SkippedRecord(self._position.path or "", None, cause))

    def _map_each(self, records: Iterator[Arguments]) -> None:
        mapper = self._step.mapper or _identity
        if not (self._skips or self._window):
            try:
                if mapper is _identity:
                    self._collector.feed(records)
                else:
                    self._collector.map(mapper, records)
            except NeedsAwaiting as returned:
                self._await_mapper(returned)
        for record in () if self._window else records:
            if (error := self._try(mapper, record)) is not None:
                self._skipped.skip_current(error)
            if self._window:
                break
        if self._window:
            self._start_each(mapper, records)

    def _map_together(
        self, batch_mapper: Callable[..., Any], keys: list[Any], values: list[Any]
    ) -> None:
        self._position.at_batch(keys[0], values[0], len(keys))
        arguments = (keys.copy(), values.copy()) if self._skips else (keys, values)
        if self._window:
            scope = CallScope(self._attempt, self._file_info())
            call = self._calls().start(batch_mapper, arguments, scope)
            batch = (keys, values) if self._skips else None
            self._pending.append((call, self._position.pinned(), None, batch))
            self._take_pending(leaving=self._window)
        elif not self._skips:
            self._feed(batch_mapper(*arguments))
        elif self._try(batch_mapper, arguments) is not None:
            self._map_one_by_one(partial(self._try, batch_mapper), keys, values)

    def _map_one_by_one(
        self, attempt: Callable[[Arguments], Exception | None], keys: list[Any], values: list[Any]
    ) -> None:
        for key, value in self._position.follow_records(keys, values):
            if (error := attempt(([key], [value]))) is not None:
                self._skipped.skip_current(error)

    def _feed(self, result: Any) -> None:
        try:
            self._collector.feed(result)
        except NeedsAwaiting as returned:
            self._await_mapper(returned)

    def _await_mapper(self, returned: NeedsAwaiting) -> None:
        """The mapper has turned out to be async, behind a lambda or a decorator."""
        self._await(returned)
        if not self._window:
            self._overlap_calls(self._step.concurrency or DEFAULT_ASYNC_CONCURRENCY, on_loop=True)

    def _await(self, returned: NeedsAwaiting) -> None:
        if self._position.is_aside:  # it is the combiner's
            raise returned
        self._run_on_loop(lambda: returned.result)

    def _try(self, function: Callable[..., Any], arguments: Arguments) -> Exception | None:
        """Collect all that a call makes, or none of it and return its error."""
        if task_info.output_dir_is_known:
            self._files.begin_only_call()
        self._collector.begin(self._scratch)
        # A new scope for each record would take as long as a quick mapper does.
        scope = self._attempt.only_call = self._spare_scope
        try:
            self._feed(function(*arguments))
        except Exception as error:
            self._retire(scope)
            return self._drop(scope, error, was_alone=True)
        self._attempt.only_call = None
        if scope.is_bound:
            self._retire(scope)
        if scope.counters or scope.deferred:
            scope.keep()
        self._collector.commit()
        return None

    def _retire(self, scope: CallScope) -> None:
        self._attempt.only_call = None
        scope.close()
        self._spare_scope = CallScope(self._attempt, self._attempt.info)

    def _drop(self, scope: CallScope, error: Exception, *, was_alone: bool) -> Exception:
        self._collector.rollback()
        if not is_records_fault(error) or self._attempt.fault is not None:
            raise error
        self._files.remove(scope, error, was_alone=was_alone)
        return error

    def _calls(self) -> "SlowCalls":
        if self._slow_calls is None:
            from peermr.engine.slow_calls import SlowCalls  # asyncio is slow to import

            self._slow_calls = SlowCalls(self._attempt)
        return self._slow_calls

    def _overlap_calls(self, most: int, *, on_loop: bool = False) -> None:
        self._window, self._position.has_calls_in_flight = WINDOW * most, True
        self._calls().allow(most, in_threads=not (on_loop or self._step.is_async))

    def _run_on_loop(self, function: Callable[[], Any]) -> None:
        """Call it there, as part of whatever this thread is doing, and take its pairs."""
        own = None if self._attempt.only_call else CallScope(self._attempt, self._attempt.info)
        call = self._calls().start(function, (), own, on_loop=True)
        self._wait(call)
        if own is not None:
            own.info = None  # what it has started goes on for other records
            own.keep()
        self._calls().take(call, self._collector)

    def _wait(self, call: "SlowCall") -> None:
        self._calls().wait(call)
        self._raise_fault()

    def _raise_fault(self) -> None:
        if self._attempt.fault is not None:
            self._position.enter(None)
            raise self._attempt.fault

    def _start_each(self, mapper: Callable[..., Any], records: Iterator[Arguments]) -> None:
        """The records are of one file."""
        start, pending, window = self._calls().start, self._pending, self._window
        attempt, info, place = self._attempt, self._file_info(), self._position.pinned()
        for record in records:
            pending.append((start(mapper, record, CallScope(attempt, info)), place, record, None))
            if len(pending) > window or pending[0][0].has_ended:
                self._take_pending(leaving=window)

    def _file_info(self) -> TaskInfo:
        """A copy of `task()` that stays at the current file."""
        now, last = self._attempt.info, self._info
        if last is None:
            last = self._info = self._attempt.shared_info = copy(now)
        elif last.input_path != now.input_path or last.input_name != now.input_name:
            self._attempt.note_overlapping_files()
            last = self._info = copy(now)
        return last

    def _take_pending(self, *, leaving: int) -> None:
        """Take the oldest calls: those that have ended, and more until so many are left."""
        pending, position, calls = self._pending, self._position, self._calls()
        current = position.pinned()
        while pending and (pending[0][0].has_ended or len(pending) > leaving):
            call, place, record, batch = pending.popleft()
            position.return_to(place, record)
            if not call.has_ended:
                self._wait(call)
            if not self._skips:
                calls.take(call, self._collector)
                assert call.scope is not None
                call.scope.keep()
            elif (error := self._take(call)) is not None and batch is not None:
                self._map_one_by_one(partial(self._repeat, call), *batch)
            elif error is not None:
                self._skipped.skip_current(error)
            if self._afterwards:
                for action in self._afterwards.pop(call, ()):
                    action()
        position.return_to(current)
        calls.fill()
        self._raise_fault()

    def _repeat(self, failed: "SlowCall", arguments: Arguments) -> Exception | None:
        assert failed.scope is not None
        scope = CallScope(self._attempt, failed.scope.info)
        call = self._calls().start(failed.function, arguments, scope, first=True)
        self._wait(call)
        return self._take(call)

    def _take(self, call: "SlowCall") -> Exception | None:
        """As `_try`, for a call that has ended."""
        assert call.scope is not None
        self._collector.begin(self._scratch)
        try:
            self._calls().take(call, self._collector)
        except Exception as error:
            return self._drop(call.scope, error, was_alone=False)
        call.scope.keep()
        self._collector.commit()
        return None


def _identity(key: Any, value: Any) -> list[Arguments]:
    return [(key, value)]
