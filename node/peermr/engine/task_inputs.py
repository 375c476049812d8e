"""A task's inputs: splits of the job's sources in the first step, and staged parts after that."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

from peermr.engine.sort import as_pair, yields_of
from peermr.formats import registry
from peermr.formats.compression import open_decompressed
from peermr.formats.interface import Batch, InputFile, InputFormat, OnBad
from peermr.formats.records import read_records
from peermr.formats.sampling import sample_range, thin
from peermr.job.definition import Job
from peermr.storage.blocks import BlockPath
from peermr.storage.input.sources import open_source
from peermr.storage.output.staging import Staging
from peermr_protocol.records.attempts import Order
from peermr_protocol.records.spec import JobSpec, Source, Split

# Some records, and how many of the input's records each of them stands for.
Sample = tuple[Batch, int]


@dataclass(frozen=True)
class SplitInput:
    spec: JobSpec
    job: Job
    split: Split
    block_path: BlockPath | None

    @property
    def source(self) -> Source:
        return self.spec.sources[self.split.source]

    @property
    def format(self) -> InputFormat:
        return registry.input_format(self.source.format)

    @property
    def size(self) -> int:
        return self.split.end - self.split.start

    @property
    def label(self) -> str:
        return self.source.path

    def open(self) -> AbstractContextManager[BinaryIO]:
        return open_source(self.source, self.block_path)

    def batches(self, file: BinaryIO, on_bad: OnBad) -> Iterator[Batch]:
        given = InputFile(file, self.source.path, self.spec.read, on_bad)
        return self.format.read(given, self.split.start, self.split.end)

    @contextmanager
    def users_records(self, file: BinaryIO) -> Iterator[Iterator[Any]]:
        """What the job's own reader makes of the file."""
        assert self.job.reader is not None
        with open_decompressed(file, self.source.path) as content:
            yield yields_of(self.job.reader, [(content,)])

    def sample(self, file: BinaryIO, records: int) -> Iterator[Sample]:
        if self.format.uses_job_reader:
            with self.users_records(file) as pairs:
                yield from _thinned(map(as_pair, pairs), records)
        else:
            given, split = InputFile(file, self.source.path, self.spec.read), self.split
            for batch in sample_range(self.format, given, split.start, split.end, records):
                yield batch, 1


@dataclass(frozen=True)
class PartInput:
    open: Callable[[], AbstractContextManager[BinaryIO]]
    size: int
    label: str
    source = None
    format = registry.input_format(registry.EXACT)

    def batches(self, file: BinaryIO, on_bad: OnBad) -> Iterator[Batch]:
        return read_records(file, self.label)

    def sample(self, file: BinaryIO, records: int) -> Iterator[Sample]:
        batches = read_records(file, self.label)
        return _thinned(chain.from_iterable(zip(*batch, strict=True) for batch in batches), records)


TaskInput = SplitInput | PartInput


def inputs_of(
    spec: JobSpec, job: Job, order: Order, staging: Staging, block_path: BlockPath | None
) -> list[TaskInput]:
    stage = spec.stages[order.attempt.stage]
    if stage.step:
        label = f"the output of step {stage.step}"
        return [PartInput(partial(staging.open_part, p), p.size, label) for p in order.parts]
    splits = chain.from_iterable(spec.splits[order.attempt.index :: stage.maps])
    return [SplitInput(spec, job, split, block_path) for split in splits]


def _thinned(pairs: Iterator[tuple[Any, Any]], records: int) -> Iterator[Sample]:
    for (key, value), stands_for in thin(pairs, records):
        yield ([key], [value]), stands_for
