"""What a kind of task must do: a Python task calls functions, and a stream task runs commands.

A task only turns its input into pairs. Where those go is the same for every kind, and is decided in
`runner.py`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from peermr.engine.position import OnRecord, Position
from peermr.engine.sort import Collector, Merge
from peermr.engine.task_inputs import OpenInput, TaskInput, inputs_of, is_sample
from peermr.engine.total_order import KEYS_OF_A_STABLE_TASK, KeySampler, sample_size
from peermr.job.definition import Job, is_dataset
from peermr.job.environment import Environment
from peermr.job.task_info import TaskInfo
from peermr.storage.blocks import BlockPath
from peermr.storage.output.staging import Staging
from peermr_protocol.records.attempts import Order, Part, Tally
from peermr_protocol.records.spec import JobSpec

AnyJob = TypeVar("AnyJob", bound=Job, covariant=True)


@dataclass(frozen=True)
class Workspace:
    job_folder: Path  # where the code is unpacked, by the first of several workers
    scratch: Path  # this worker's own
    staging: Staging
    block_path: BlockPath | None = None
    on_input: Callable[[str], None] | None = None  # hears of each input, in case the worker dies
    slot: int = 0
    environment: Environment = field(default_factory=dict, repr=False)
    on_record: OnRecord | None = None  # the same for each record, where a death is likely


@dataclass
class Task(ABC, Generic[AnyJob]):
    """One attempt's work."""

    spec: JobSpec
    job: AnyJob
    workspace: Workspace
    order: Order
    position: Position
    info: TaskInfo
    reseed: Callable[[int], None] = lambda seed: None  # the job's random generators

    def __post_init__(self) -> None:
        self.attempt = self.order.attempt
        self.stage = self.spec.stages[self.attempt.stage]
        self.step = self.job.steps[-1 if self.stage.kind == "finishing" else self.stage.step]

    @abstractmethod
    def map(self, output: Collector) -> Tally:
        """Map this task's inputs. In a sampling stage, give the sampled keys and their weights."""

    @abstractmethod
    def reduce(self, merge: Merge, output: Collector) -> Tally:
        """Reduce the merged output of the maps."""

    @property
    def output_format(self) -> str:
        """The format of the job's last parts."""
        return self.spec.output_format

    @property
    def writes_items(self) -> bool:
        """Whether its pairs are a dataset's items, each with the key None."""
        return self.stage.kind != "sampling" and is_dataset(self.job)

    @property
    def spill_bytes(self) -> int:
        """The memory for the sort buffer behind a map's output."""
        return self.spec.memory_bytes

    @property
    def samples(self) -> tuple[Part, ...]:
        """What this step's sampling stage wrote."""
        return tuple(p.part for p in self.order.pieces if is_sample(self.spec, self.stage, p))

    def inputs(self) -> list[TaskInput]:
        staging, block_path = self.workspace.staging, self.workspace.block_path
        inputs = inputs_of(self.spec, self.job, self.order, staging, block_path)
        self.position.gauge.total_bytes = sum(map(self._own_bytes, inputs))
        return inputs

    def _own_bytes(self, each: TaskInput) -> int:
        """What all maps read, a worker may have kept from its last."""
        return 0 if self.stage.inputs[each.number].whole else each.size

    def key_sampler(self, inputs: list[TaskInput]) -> KeySampler:
        """For a sampling stage's task."""
        wanted = sample_size(self.spec.stages[self.attempt.stage + 1].reducers) // self.stage.maps
        keeping = self.spec.keeping
        if keeping is not None and not keeping.stages[self.attempt.stage].by_place:
            wanted = KEYS_OF_A_STABLE_TASK  # which no other file changes
        total_bytes = sum(each.size for each in inputs)
        return KeySampler(wanted, total_bytes, combines=self.step.combiner is not None)

    @contextmanager
    def files_of(self, each: TaskInput) -> Iterator[Iterator[OpenInput]]:
        """Each file in turn, with `task()` and errors naming it."""
        self.describe(each)
        self.position.gauge.begin_input(self._own_bytes(each))
        if each.seed not in (None, self.info.seed) and not self.stage.inputs[each.number].whole:
            self.info.seed = each.seed or 0
            self.reseed(self.info.seed)
        self.position.enter(each.source.label if each.source else None)
        with each.files() as files:
            yield map(self._enter, files)

    def _enter(self, file: OpenInput) -> OpenInput:
        if file.of.source:
            self.info.input_path = file.path
        self.position.enter(file.path, has_offsets=file.format.keyed_by_offset)
        return file

    def describe(self, each: TaskInput) -> None:
        self.info.input_path = each.source.label if each.source else None
        self.info.input_name = (each.source or self.stage.inputs[each.number]).name
