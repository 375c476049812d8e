"""Keeping a map's output for later jobs, and using one that an earlier job has kept.

A kept output is a copy of a file that holds that map alone. Where the later job partitions alike,
it is copied back. Otherwise its pairs, which have been combined already, are partitioned again.
"""

import dataclasses
import hashlib
import os
import shutil
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import itemgetter
from pathlib import Path

from msgspec.structs import replace

from peermr.engine.side_outputs.task_extras import TaskExtras
from peermr.engine.sort import Collector, Merge, Region
from peermr.engine.task import Task, Workspace
from peermr.engine.task_inputs import is_sample
from peermr.errors import PeermrError
from peermr.formats.runs import RunIndex, heat_of
from peermr.job.definition import Job, Step
from peermr.storage.output.kept import KEEP_AFTER_SECONDS
from peermr.storage.urls import is_url
from peermr_protocol.records.attempts import MapOutput, Order, Receipt, Tally
from peermr_protocol.records.lineage import digest_of
from peermr_protocol.records.spec import JobSpec

_COPY_BYTES = 1 << 20
_SPARED_BYTES = 2 << 30  # of the output's disk, or a quarter of a small one
# A job that was not asked to keep its work copies an output only if that adds little to the map's
# time: a hundredth at first, and a tenth at most once the job has run long enough to be kept.
_EARLY_SHARE, _LATE_SHARE = 0.01, 0.1
# What a copy takes, in seconds for the file and in bytes a second.
_LOCAL_COPY = 0.001, 400 << 20
_REMOTE_COPY = 0.03, 40 << 20  # on S3, and with no shared disk
_OWN_FILE_SECONDS = 0.005  # what the shuffle pays for a map that leaves its range


class KeptMaps:
    """For one range of maps. Its outputs pass through `report`."""

    def __init__(
        self,
        spec: JobSpec,
        workspace: Workspace,
        path_of: Callable[[Order], Path],
        report: Callable[[MapOutput], None],
    ) -> None:
        self._spec = spec
        self._staging = workspace.staging
        self._scratch = workspace.scratch
        self._path_of = path_of
        self._report = report
        self._is_asked = spec.keeping is not None and spec.keeping.mode != "unasked"
        self._is_remote = is_url(spec.claim.output) or not spec.claim_visible
        self._last: tuple[Order, bool] | None = None
        self.needs_own_file = False
        """Whether the last map's output is to be delivered before another joins it."""

    def on_finished(self, order: Order, seconds: float, *, has_attachments: bool) -> None:
        self._last = order, has_attachments
        self.needs_own_file = bool(order.key) and self._affords(_OWN_FILE_SECONDS, seconds)

    def report(self, output: MapOutput) -> None:
        last, self.needs_own_file = self._last, False
        if last and last[0].key and last[0].attempt == output.attempt and not output.tally.skipped:
            with suppress(OSError, PeermrError):  # the job itself needs no copy
                output = self._with_copy(output, *last)
        self._report(output)

    def fetch(self, order: Order) -> Path | None:
        """A checked copy of the order's kept output, if one can be had."""
        assert order.kept is not None
        checksum = hashlib.sha256()
        path = self._path_of(order) if self.fits(order) else self._scratch / "kept.runs"
        with suppress(OSError, PeermrError):
            with self._staging.open_part(order.kept.part) as source, path.open("wb") as copy:
                for data in iter(partial(source.read, _COPY_BYTES), b""):
                    checksum.update(data)
                    copy.write(data)
            if checksum.hexdigest() == order.kept.part.sha256:
                return path
        return None

    def fits(self, order: Order) -> bool:
        """Whether the kept output has all its bytes for the same reducers as a new one would."""
        assert order.kept is not None
        ways = (self._partitioning(order, has_attachments) for has_attachments in (False, True))
        return order.kept.partitioning in ways

    def report_fetched(self, order: Order, seconds: float) -> None:
        kept, index = order.kept, _whole_index(self._path_of(order))
        assert kept is not None
        heat = heat_of([sum(map(itemgetter(1), index.regions(r))) for r in index.reducers])
        self._report(MapOutput(order.attempt, kept.digest, kept.tally, seconds, time.time(), heat))

    def _affords(self, seconds: float, map_seconds: float) -> bool:
        is_late = time.time() - self._spec.submitted_at >= KEEP_AFTER_SECONDS
        return self._is_asked or seconds <= map_seconds * (_LATE_SHARE if is_late else _EARLY_SHARE)

    def _with_copy(self, output: MapOutput, order: Order, has_attachments: bool) -> MapOutput:
        size = (path := self._path_of(order)).stat().st_size
        file_seconds, rate = _REMOTE_COPY if self._is_remote else _LOCAL_COPY
        is_worth_it = self._affords(file_seconds + size / rate, output.seconds)
        # Unasked, it also leaves room for the whole shuffle, and for parts as large as that.
        room = size if self._is_asked else 2 * size * self._spec.stages[order.attempt.stage].maps
        if not (is_worth_it and (self._is_remote or _has_room(self._spec.claim.output, room))):
            return output
        with path.open("rb") as source, self._staging.create_part(order.attempt.id) as copy:
            for data in iter(partial(source.read, _COPY_BYTES), b""):
                copy.write(data)
            part = copy.finish(0, is_spare=True)
        times = output.seconds, output.finished_at
        receipt = Receipt(order.attempt, output.digest, part, output.tally, Tally(), *times)
        partitioning = self._partitioning(order, has_attachments)
        receipt = replace(receipt, key=order.key, partitioning=partitioning)
        self._staging.add_receipt(receipt)
        return replace(output, copy=receipt) if receipt.blocks else output

    def _partitioning(self, order: Order, has_attachments: bool) -> str:
        spec, stage = self._spec, self._spec.stages[order.attempt.stage]
        samples = [piece.part.sha256 for piece in order.pieces if is_sample(spec, stage, piece)]
        goes_by_place = has_attachments or stage.kind == "joining"
        place = goes_by_place and (order.attempt.index, stage.maps)
        input_bytes = sum(source.size for source in spec.sources) if has_attachments else 0
        return digest_of([ascii((stage.reducers, place, input_bytes)), *samples])


def without_combiner(step: Step) -> Step:
    return dataclasses.replace(step, combiner=None)


def replay(path: Path, task: Task[Job], step: Step, extras: TaskExtras, output: Collector) -> Tally:
    """Give `output` and `extras` what the map that wrote this file gave them."""
    assert task.order.kept is not None
    index = _whole_index(path)
    # All the values of a key are in the regions of one reducer.
    for reducer in index.reducers:
        regions = [Region(0, str(path), *found) for found in index.regions(reducer)]
        merge = Merge(regions, step.sort_values, task.spec.memory_bytes, task.workspace.scratch)
        for attachment in merge.attachments():
            extras.restore(attachment)
        for keys, values in merge.batches():
            output.feed(zip(keys, values, strict=True))
    path.unlink()
    return task.order.kept.tally


def _has_room(output: str, size: int) -> bool:
    """Whether a copy would leave the job enough for its parts."""
    disk = shutil.disk_usage(os.path.dirname(output))
    return disk.free - size >= min(_SPARED_BYTES, disk.total // 4)


def _whole_index(path: Path) -> RunIndex:
    return RunIndex(path, 0, whole_bytes=sys.maxsize)
