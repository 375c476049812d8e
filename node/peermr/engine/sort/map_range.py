"""The output of a range: neighbouring maps that one worker runs in turn, into one file.

Which maps form a range depends on timing, so nothing that a job can see may depend on it. Each map
therefore has a buffer of its own, with its own spill points, and its combiner and partitioner are
called for it alone. Only what is left after that is shared: a map's combined pairs are poured into
one table, which is partitioned, sorted and written once. A reducer gets the same values in the same
order as if each map had written a file, and each map keeps its own digest and tally.
"""

import _thread
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from peermr.core.sorting import SortBuffer, UnsortedRun
from peermr.engine.reading.repeating import repeating
from peermr.formats.runs import RunWriter, heat_of
from peermr.job.definition import Step
from peermr_protocol.records.attempts import Attempt, FinishedMap, MapOutput

# Finished maps wait this long for the one after them. Then they are delivered without it.
HOLD_SECONDS = 0.5


class MapRange:
    """Call `begin` before each map, `add` after each that succeeds, and `deliver` at the end.

    `on_output` gets each finished file, perhaps in another thread. `path_of` names a file after the
    first of its maps.
    """

    def __init__(
        self, path_of: Callable[[Attempt], Path], on_output: Callable[[MapOutput], None]
    ) -> None:
        self._path_of = path_of
        self._on_output = on_output
        self._lock = _thread.RLock()
        self._finished: list[FinishedMap] = []
        self._file: BinaryIO | None = None
        self._writer: RunWriter | None = None
        self._runs_before: int | None = None  # set once the running map has written to the file
        self._held: UnsortedRun | SortBuffer | None = None
        # Infinite between maps, so that the watcher delivers nothing while the job is being loaded
        # afresh: partitioning a key may need its class.
        self._begun_at = math.inf
        self._pid = os.getpid()
        self._error: Exception | None = None
        self.held_bytes = 0

    def begin(self, attempt: Attempt, step: Step, reducers: int, boundaries: list[bytes]) -> None:
        """Start a map. In total order, `boundaries` are the first keys of reducers 1, 2, ..."""
        self._attempt, self.reducers = attempt, reducers
        self.boundaries = boundaries if step.total_order else None
        self._begun_at = time.monotonic()

    def writer(self) -> RunWriter:
        """The writer for the running map's own runs. The earlier maps' pairs are written first."""
        with self._lock:
            self.write_held()
            writer = self._open()
            if self._runs_before is None:
                self._runs_before = writer.runs
            return writer

    def add(self, finished: FinishedMap, pairs: UnsortedRun | None, weight: int) -> None:
        """The running map has finished. `pairs` are those that it has combined and not written."""
        with self._lock:
            if pairs is not None:
                self._hold(pairs, weight)
            self._finished.append(finished)
            self._runs_before, self._begun_at = None, math.inf

    def write_held(self) -> None:
        with self._lock:
            if self._error is not None:
                raise self._error
            with self._spoiled_by_error():
                held, self._held, self.held_bytes = self._held, None, 0
                if held is not None:
                    run = held.take() if isinstance(held, SortBuffer) else held
                    run.partition(self.reducers, None, self.boundaries)
                    self._open().write_run(run.chunks())

    def deliver(self) -> None:
        """End the file with the maps that have finished, leaving out an unfinished map's runs."""
        with self._lock, self._spoiled_by_error():
            if not self._finished:
                return
            self.write_held()
            writer = self._open()
            writer.finish(self._runs_before)
            assert self._file is not None
            self._file.close()
            first, *then = self._finished
            fields = first.attempt, first.digest, first.tally, first.seconds, time.time()
            self._on_output(MapOutput(*fields, heat_of(writer.region_bytes), then=tuple(then)))
            self._finished, self._file, self._writer, self._runs_before = [], None, None, None

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._finished = []
            if self._file is not None:
                self._file.close()

    def watched(self) -> AbstractContextManager[None]:
        """Deliver the finished maps when a slow one keeps them waiting."""

        def look() -> None:
            with self._lock:
                is_slow = time.monotonic() - self._begun_at > HOLD_SECONDS
                if is_slow and self._runs_before is None:
                    self.deliver()  # if it fails, the next write raises that again

        return repeating(look, HOLD_SECONDS / 4)

    @contextmanager
    def _spoiled_by_error(self) -> Iterator[None]:
        """An error in this block may lose finished maps' pairs, so the file is never delivered."""
        try:
            yield
        except Exception as error:
            self._error = error
            raise
        except BaseException as error:  # such as the `sys.exit` of a job's signal handler
            self._error = RuntimeError(f"writing a map's output was cut short by {error!r}")
            raise

    def _hold(self, pairs: UnsortedRun, weight: int) -> None:
        if self._held is None:  # a lone map's table needs no copy
            self._held, self.held_bytes = pairs, weight
            return
        with self._spoiled_by_error():
            if not isinstance(table := self._held, SortBuffer):
                # It adds up no ints: after an earlier map's float, their sum would round otherwise.
                first, table = table, SortBuffer(False, False, sys.maxsize, lambda run: None)
                table.absorb(first)
            table.absorb(pairs)
            self._held, self.held_bytes = table, table.weight

    def _open(self) -> RunWriter:
        if os.getpid() != self._pid:
            raise RuntimeError("a process that the job forked did not end with os._exit")
        if self._writer is None:
            first = self._finished[0].attempt if self._finished else self._attempt
            self._file = open(self._path_of(first), "wb")  # noqa: SIM115 (until it is delivered)
            self._writer = RunWriter(self._file, self.reducers)
        return self._writer
