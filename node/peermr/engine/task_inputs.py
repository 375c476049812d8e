"""A task's inputs: splits of the job's sources, and pieces of earlier stages' parts."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from itertools import takewhile
from operator import attrgetter
from typing import Any, BinaryIO

from msgspec import Struct

from peermr.engine.reading.limit import RecordLimit
from peermr.engine.sort import as_pair, yields_of
from peermr.formats import registry
from peermr.formats.interface import WHOLE_FILE, Batch, InputFile, InputFormat, OnBad
from peermr.formats.job_inputs import JobInputs
from peermr.formats.sampling import Sample, pairs_of, sample_range, thin
from peermr.formats.scans.scanning import Scan, files_of_split
from peermr.formats.unpacking.files import Unpacked, format_of
from peermr.job.definition import Job
from peermr.storage.blocks import BlockPath
from peermr.storage.input.read_ahead import ReadAhead
from peermr.storage.output.staging import Staging
from peermr_protocol.records.attempts import Order, Piece
from peermr_protocol.records.spec import JobSpec, ReadOptions, Source, Stage
from peermr_protocol.records.task_keys import is_incremental, seed_of_split

# So few lines are still in the processor's cache when they are mapped, and when they are freed.
SMALL_BATCH_BYTES = 32 << 10


class TaskInput(Struct, frozen=True):
    """A range of a source's bytes, or of a staged part's."""

    job: Job
    number: int  # of the stage's input that it belongs to
    source: Source | None
    format: InputFormat
    start: int
    end: int
    open: Callable[[], AbstractContextManager[BinaryIO]]
    describe: Callable[[BinaryIO], InputFile]
    limit: RecordLimit | None = None  # shared by the files of one input
    scans: Sequence[Scan] = ()
    kept: Callable[[], dict[str, Any]] = dict
    seed: int | None = None  # in an incremental run, each split has its own

    @property
    def size(self) -> int:
        return self.end - self.start

    @contextmanager
    def files(self) -> Iterator[Iterator["OpenInput"]]:
        """One file, or each member of an archive in turn."""
        if not self._is_wanted():
            yield iter(())
            return
        split, kept = range(self.start, self.end), self.kept()
        opened: list[BinaryIO] = []

        def describe(file: BinaryIO) -> InputFile:
            opened.append(file)
            return self.describe(file)

        with files_of_split(self.format, self.open, describe, split, self.scans, kept) as found:
            yield (OpenInput(self, each, opened[0]) for each in takewhile(self._is_wanted, found))

    def _is_wanted(self, _: object = None) -> bool:
        return self.limit is None or self.limit.left > 0


class OpenInput(Struct, frozen=True):
    of: TaskInput
    content: Unpacked
    stored: BinaryIO  # which it is unpacked from

    @property
    def path(self) -> str:
        return self.content.given.path

    @property
    def format(self) -> InputFormat:
        return format_of(self.content.given, self.of.format)

    def share_read(self, keys: Sequence[Any]) -> float:
        """About how much of the task's input has been read, with the batch that has these keys."""
        given, start, end = self.content
        try:
            if end == WHOLE_FILE:  # it is packed
                at, start, end = self.stored.tell(), self.of.start, self.of.end
            else:
                at = self.format.place_after(given, keys)
        except (OSError, ValueError):  # a library has closed it
            return 1.0
        return min((at - start) / max(end - start, 1), 1.0)

    def batches(self, on_bad: OnBad, *, small: bool = False) -> Iterator[Batch]:
        (given, start, end), format = self.content, self.format
        size = SMALL_BATCH_BYTES if small and format.keyed_by_offset else given.batch_bytes

        def read(on_bad: OnBad) -> Iterator[Batch]:
            return format.read(replace(given, on_bad=on_bad, batch_bytes=size), start, end)

        if self.of.limit is None:
            return read(on_bad)
        return self.of.limit.of_batches(read, on_bad, has_offsets=format.keyed_by_offset)

    def users_records(self) -> Iterator[Any]:
        """What the job's own reader makes of the file."""
        assert self.of.job.reader is not None
        records = yields_of(self.of.job.reader, [(self.content.given.file,)])
        return self.of.limit.of_records(records) if self.of.limit else records

    def sample(self, records: int) -> Iterator[Sample]:
        if self.of.format.uses_job_reader:
            return thin(map(as_pair, self.users_records()), records)
        if self.of.source is None or self.of.limit:
            batches = self.batches(lambda error: None)  # the map that reads it reports it
            return thin(pairs_of(batches), records)
        return sample_range(self.format, *self.content, records)


def is_sample(spec: JobSpec, stage: Stage, piece: Piece) -> bool:
    earlier = stage.inputs[piece.input].stage
    return earlier is not None and spec.stages[earlier].kind == "sampling"


def inputs_of(
    spec: JobSpec, job: Job, order: Order, staging: Staging, block_path: BlockPath | None
) -> list[TaskInput]:
    """All that a map is to map, in the order of its stage's inputs."""
    stage = spec.stages[order.attempt.stage]
    pieces = (piece for piece in order.pieces if not is_sample(spec, stage, piece))
    inputs = [_of_part(spec, job, stage, piece, staging) for piece in pieces]
    if stage.reads_sources:
        inputs += _of_sources(spec, job, order, staging, block_path)
    return sorted(inputs, key=attrgetter("number"))


def _of_part(spec: JobSpec, job: Job, stage: Stage, piece: Piece, staging: Staging) -> TaskInput:
    earlier = stage.inputs[piece.input].stage
    assert earlier is not None
    made_by = spec.stages[earlier]
    label = f"the output of step {made_by.step + 1}" + f" ({made_by.label})" * bool(made_by.label)
    return TaskInput(
        job,
        piece.input,
        None,
        registry.input_format(registry.EXACT),
        piece.start,
        piece.end,
        partial(staging.open_part, piece.part),
        partial(InputFile, path=label, options=ReadOptions()),
    )


_described: tuple[tuple[Source, ...], JobInputs] | None = None


def described_sources(spec: JobSpec) -> JobInputs:
    """A worker's tasks share it, and with it what their formats have kept."""
    global _described
    last = _described
    if last is None or last[0] is not spec.sources:
        own = spec.sources[: len(spec.sources) - len(spec.code.large_files)]
        last = _described = spec.sources, JobInputs(own, spec.read)
    return last[1]


def _of_sources(
    spec: JobSpec, job: Job, order: Order, staging: Staging, block_path: BlockPath | None
) -> list[TaskInput]:
    sources = described_sources(spec)
    scans: dict[int, list[Scan]] = {}
    for each in order.scans:
        scanned, open = (
            range(each.split.start, each.split.end),
            partial(staging.open_part, each.part),
        )
        scans.setdefault(each.split.source, []).append(Scan(scanned, each.part.name, open))
    stage, has_seeds = spec.stages[order.attempt.stage], is_incremental(spec)
    own_splits = list(spec.splits_of(stage, order.attempt.index))
    in_order = (spec.sources[split.source] for _, splits in own_splits for split in splits)
    ahead = ReadAhead(spec.id, in_order, block_path)
    return [
        TaskInput(
            job,
            number,
            source,
            registry.input_format(source.format),
            split.start,
            split.end,
            partial(ahead.open, source),
            partial(sources.describe, source),
            limit,
            scans.get(split.source, ()),
            partial(sources.kept_for, source),
            seed_of_split(spec, stage, (number,), split) if has_seeds else None,
        )
        for number, splits in own_splits
        for limit in [None if spec.limit is None else RecordLimit(spec.limit)]
        for split in splits
        for source in [spec.sources[split.source]]
    ]
