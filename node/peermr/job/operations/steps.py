"""A dataset's steps, and the job that holds them."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from peermr.job.definition import Job, Step
from peermr.job.operations.chain import BroadcastJoin, Chain
from peermr.job.operations.exchanges import ExchangeOperation
from peermr.job.operations.origins import Function, Operation
from peermr_protocol.records.spec import ONE_SLOT, Needs


class ReadSource(Operation, frozen=True, kw_only=True):
    """What a task must know to make items of the files of one `read` or `dataset`."""

    name: str = ""  # of the job's inputs that are its files; planning gives it
    types: dict[str, Function] | None = None
    known_items: int | None = None  # how many it has, if the client has counted them


class DatasetInput(Struct, frozen=True, kw_only=True):
    """One input of a step, and what the step's maps do to its items.

    `columns` and `carried` only save work. None means all. A name may be one that the items lack,
    which is no error here, and to keep more columns changes no result. Empty means that only the
    number of items counts.
    """

    source: ReadSource | int  # files, or the number of an earlier step
    chain: Chain = ()
    side: int = 0  # 1 for a join's right, whose inputs come first. Those of a side are a union.
    whole: bool = False  # it has no maps of its own: a `BroadcastJoin` reads all of it
    columns: tuple[str, ...] | None = None  # those that are needed of the source
    carried: tuple[str, ...] | None = None  # those that are needed after the chain


class DatasetStep(Struct, frozen=True, kw_only=True):
    """Maps over its inputs, numbered as in its `StepPlan`, and reduces if it has an exchange."""

    inputs: tuple[DatasetInput, ...]
    exchange: ExchangeOperation | None = None
    after: Chain = ()  # what the reduces do to the items of the exchange
    reducers: int | None = None
    map_needs: Needs = ONE_SLOT
    reduce_needs: Needs = ONE_SLOT

    def operations(self) -> Iterator[Operation]:
        for each in self.inputs:
            if not isinstance(each.source, int):
                yield each.source
            yield from (op.join if isinstance(op, BroadcastJoin) else op for op in each.chain)
        if self.exchange is not None:
            yield self.exchange
        yield from self.after


class DatasetJob(Job):
    """The job that a dataset is planned into. `settings` are those of a `Job`'s output."""

    def __init__(self, dataset_steps: Sequence[DatasetStep], **settings: Any) -> None:
        # The engine asks a `Step` only whether it has a reducer. The operations do the work.
        steps = [Step(reducer=_stand_in if each.exchange else None) for each in dataset_steps]
        super().__init__(steps=steps, **settings)
        self.dataset_steps = tuple(dataset_steps)

    def functions(self) -> list[object]:
        operations = [op for step in self.dataset_steps for op in step.operations()]
        return [function for op in operations for function in op.functions()]

    def modules_of_batches(self, named: set[str]) -> set[str]:
        """The libraries that its batches need, given the modules that its functions name."""
        operations = [op for step in self.dataset_steps for op in step.operations()]
        formats = {getattr(op, "batch_format", None) for op in operations} - {None}
        frames = {name.partition(".")[0] for name in named} & {"pandas", "polars"}
        libraries = {str(name) for name in formats - {"list"}} | (frames if formats else set())
        return (libraries - {"arrow"}) | {"pyarrow"} if libraries else set()


def _stand_in(key: object, values: object) -> None:
    raise AssertionError("a dataset's step has no reducer to call")
